"""What a newer release sends, and an older worker cannot read, waits for a worker that can."""

import contextlib
import enum
import types
from datetime import timedelta

import pytest
from temporalio import activity as sdk_activity
from temporalio.client import WorkflowFailureError, WorkflowUpdateFailedError
from temporalio.worker import Interceptor, WorkflowInboundInterceptor

from tests.corpus import steps
from tests.deploys.live import RETRY, stuck
from tests.drivers import eventually
from tests.sagas.gates import history
from yieldwork.dsl import (
    Activity,
    All,
    Ask,
    Call,
    Channel,
    Compensate,
    ContinueAsNew,
    NotHandled,
    Program,
    Publish,
    Retry,
    RunCancelled,
    Serve,
    ServerUnavailable,
    Signal,
    Spawn,
    State,
    Unread,
    Update,
    activity,
    workflow,
)
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import check_replay

OldCoin = enum.StrEnum("OldCoin", ["eur", "usd"])
NewCoin = enum.StrEnum("NewCoin", ["eur", "usd", "nzd"])
EUR, USD, NZD = NewCoin
ONCE = Retry(attempts=1)
order = Channel("order", str)
taken = State("taken", list[str])


def release(Coin):
    """One release of a till, which knows the members of `Coin`."""
    paid, quote = Channel("paid", Coin), Update("quote", Coin, str)

    @workflow(name="till", updates=[quote])
    def till(first: Coin, earlier: list[str]) -> Program[list[str]]:
        coins = [*earlier]

        def take():
            while True:
                coins.append((yield from Signal(paid)).value)
                yield Publish(taken, coins)

        yield Publish(taken, coins)
        yield steps.undoable(first.value)
        yield Spawn(Serve(quote, lambda coin: coin.upper()))
        yield Spawn(Call(take))
        if (yield from Signal(order)) == "continue":
            yield ContinueAsNew(lambda: (first, [*coins, "continued"]), undos="carry")
        return coins

    @workflow(name="draws")
    def draws() -> Program[str]:
        return (yield from Activity.named("draw", returns=Coin)).value

    return types.SimpleNamespace(till=till, paid=paid, quote=quote, draws=draws)


OLD, NEW = release(OldCoin), release(NewCoin)


@pytest.fixture
def client(temporal_client):
    steps.reset()
    return temporal_client


def worker(client, *workflows, activities=(), **options):
    served = [steps.step, steps.revert, *activities]
    options["sticky_queue_schedule_to_start_timeout"] = timedelta(seconds=1)
    options["graceful_shutdown_timeout"] = steps.NO_TIME
    return Worker(client, workflows=workflows, activities=served, **options)


async def waiting(run, until=eventually):
    """Wait until the run's status says what it cannot do, and answer that."""

    async def error():
        return (await run.status()).error

    return await until(error)


async def has_taken(run, coins, until=eventually):
    async def there():
        return await run.read(taken) == coins

    await until(there)


async def replays(client, run, folder, *workflows):
    (folder / "run.json").write_text((await history(client, run)).to_json())
    check_replay(workflows, folder)


async def test_a_new_input_waits_whole_until_a_new_worker_completes_it(client, tmp_path):
    async with worker(client, OLD.till):
        run = await client.start(NEW.till, NZD, [], task_timeout=RETRY)
        await run.send(NEW.paid, EUR)
        error = (await stuck(run)).error
    assert "nzd" in error and "waits for a worker that can read its input" in error
    assert steps.LEDGER == []
    async with worker(client, NEW.till):
        await has_taken(run, ["eur"])
        await run.send(order, "close")
        assert await run.result() == ["eur"]
    assert steps.LEDGER == ["nzd"]
    await replays(client, run, tmp_path, NEW.till)


async def draw() -> NewCoin:
    return NZD


async def test_a_new_result_waits_for_a_new_worker(client):
    async with worker(client, OLD.draws, activities=[draw]):
        run = await client.start(OLD.draws, task_timeout=RETRY)
        assert "nzd" in (await stuck(run)).error
    async with worker(client, NEW.draws):
        assert await run.result() == "nzd"


async def held(start, until=eventually):
    """An old till that has taken one coin, cannot read the second, and has a third behind it."""
    run = await start(OLD.till, OldCoin.eur, [])
    for coin in (EUR, NZD, USD):
        await run.send(NEW.paid, coin)
    error = await waiting(run, until)
    assert "a message on paid waits for a worker" in error and "nzd" in error
    return run


async def test_a_new_signal_holds_up_only_its_channel_until_it_is_skipped(driver):
    async with driver(OLD.till) as stage:
        run = await held(stage.start, stage.until)
        assert await run.ask(NEW.quote, USD) == "USD"
        assert (await run.status()).state == "running"
        assert await run.read(taken) == ["eur"]
        with pytest.raises(NotHandled, match="try 'paid'"):
            await run.skip("order")
        await run.skip("paid", reason="sent by mistake")
        await has_taken(run, ["eur", "usd"], stage.until)
        assert (await run.status()).error is None
        await run.send(order, "close")
        assert await run.result() == ["eur", "usd"]
        assert (await run.status()).unread == (Unread("paid", "nzd"),)


async def test_a_cancel_unwinds_a_run_that_holds_a_signal(driver):
    async with driver(OLD.till) as stage:
        run = await held(stage.start, stage.until)
        await run.cancel()
        with pytest.raises(RunCancelled):
            await run.result()
        status = await run.status()
    assert stage.ledger == ["eur", "-eur"]
    assert status.error is None
    assert status.unread == (Unread("paid", "nzd"), Unread("paid", "usd"))


@pytest.mark.parametrize("between", [[], ["continued"]], ids=["in one run", "in the next run"])
async def test_a_new_worker_reads_a_held_signal_and_those_behind_it(client, tmp_path, between):
    async with worker(client, OLD.till):
        run = await held(client.start)
        if between:
            await run.send(order, "continue")
            await has_taken(run, ["eur", *between])
            assert "a message on paid waits" in await waiting(run)
    async with worker(client, NEW.till):
        await has_taken(run, coins := ["eur", *between, "nzd", "usd"])
        assert (await run.status()).error is None
        await run.send(order, "close")
        assert await run.result() == coins
        assert (await run.status()).unread == ()
    await replays(client, run, tmp_path, NEW.till)


async def test_a_signal_that_was_skipped_stays_skipped_under_a_new_worker(client):
    async with worker(client, OLD.till):
        run = await held(client.start)
        await run.skip("paid")
    async with worker(client, NEW.till):
        await run.send(NEW.paid, NZD)
        await has_taken(run, ["eur", "usd", "nzd"])
        assert (await run.status()).unread == (Unread("paid", "nzd"),)


async def test_the_sender_of_a_new_update_is_told_to_try_again(driver):
    async with driver(OLD.till) as stage:
        run = await stage.start(OLD.till, OldCoin.eur, [])
        with pytest.raises(ServerUnavailable, match=r"try again.*nzd"):
            await run.ask(NEW.quote, NZD, key="first")
        assert await run.ask(NEW.quote, USD, key="first") == "USD"
        await run.send(order, "close")
        await run.result()


@workflow
def asks(till: str) -> Program[str]:
    return (yield from Ask(NEW.quote, NZD, to=till))


class Refusals(Interceptor):
    """Counts the updates that a worker's runs refuse."""

    count = 0

    def workflow_interceptor_class(self, input):
        refusals = self

        class Counting(WorkflowInboundInterceptor):
            def handle_update_validator(self, input):
                try:
                    self.next.handle_update_validator(input)
                except Exception:
                    refusals.count += 1
                    raise

        return Counting


@pytest.mark.parametrize("how", ["start", "interpret"])
async def test_an_ask_waits_for_a_worker_that_can_read_it(client, how):
    refusals = Refusals()
    async with worker(client, OLD.till, asks, interceptors=[refusals]):
        till = await client.start(OLD.till, OldCoin.eur, [])
        run = await getattr(client, how)(asks, till.id)
        await eventually(lambda: refusals.count >= 2)
    async with worker(client, NEW.till, asks):
        assert await run.result() == "NZD"


#: The parameters that the old worker's activity has, if it has one, and those of the new one's.
CHANGES = {
    "new_value": ("old coin", "new coin"),
    "one_more_argument": ("old coin", "coin and note"),
    "one_argument_fewer": ("coin and note", "old coin"),
    "no_arguments": ("old coin", "none"),
    "new_activity": (None, "new coin"),
    "new_activity_without_arguments": (None, "none"),
}
ARGUMENTS = {
    "none": [],
    "old coin": [OldCoin.eur],
    "new coin": [NZD],
    "coin and note": [OldCoin.eur, "tip"],
}


def paying(name, parameters):
    def pay(*values):
        steps.LEDGER.append((name, list(values), sdk_activity.info().attempt))

    async def none() -> None:
        pay()

    async def old_coin(coin: OldCoin) -> None:
        pay(coin)

    async def new_coin(coin: NewCoin) -> None:
        pay(coin)

    async def coin_and_note(coin: OldCoin, note: str) -> None:
        pay(coin, note)

    functions = dict(zip(ARGUMENTS, (none, old_coin, new_coin, coin_and_note), strict=True))
    return activity(name=name)(functions[parameters])


OLD_ACTIVITIES = [paying(name, old) for name, (old, _) in CHANGES.items() if old]
NEW_ACTIVITIES = {name: paying(name, new) for name, (_, new) in CHANGES.items()}


@workflow
def pays(change: str, form: str, role: str) -> Program[None]:
    args = ARGUMENTS[CHANGES[change][1]]
    call = Activity(NEW_ACTIVITIES[change], *args, retry=ONCE, local=form == "local")
    command = All(call, call, batch=2) if form == "batched" else call
    if role == "step":
        yield Compensate(command, undo=Activity(steps.revert, "in doubt"))
    else:
        yield Compensate(undo=command)
        raise steps.Declined(1)


@workflow
def occupies_the_slot() -> Program[None]:
    yield Activity(steps.held, "slot", retry=ONCE)


@pytest.mark.parametrize("how", ["start", "interpret"])
async def test_a_call_that_a_worker_cannot_run_costs_no_attempt(client, how):
    # An interpreted run calls a local activity in its own process, where no release differs.
    forms = ["single", "batched", *(["local"] if how == "start" else [])]
    roles = ["step", "undo"]  # They alternate, so that each change and each form has both.
    cases = [
        (change, form, roles[(row + column) % 2])
        for row, change in enumerate(CHANGES)
        for column, form in enumerate(forms)
    ]
    old = [*OLD_ACTIVITIES, steps.held]
    async with worker(client, pays, occupies_the_slot, activities=old, max_concurrent_activities=1):
        runs = {case: await getattr(client, how)(pays, *case) for case in cases}
        for case, run in runs.items():
            assert f"{case[0]} waits for a worker that can run it" in await waiting(run), case
        # The server may hand an attempt to a poll that is being closed, so leave none open.
        await client.start(occupies_the_slot)
        await eventually(lambda: "slot" in steps.BEGUN)
    assert steps.LEDGER == []
    async with worker(client, pays, occupies_the_slot, activities=NEW_ACTIVITIES.values()):
        for (*_, role), run in runs.items():
            with pytest.raises(steps.Declined) if role == "undo" else contextlib.nullcontext():
                await run.result()
            assert (await run.status()).owed == ()
    calls = [change for change, form, _ in cases for _ in range(2 if form == "batched" else 1)]
    assert sorted(steps.LEDGER) == sorted((c, ARGUMENTS[CHANGES[c][1]], 1) for c in calls)


@pytest.mark.parametrize("form", ["single", "batched"])
@pytest.mark.parametrize("how", ["start", "interpret"])
async def test_a_step_that_no_worker_could_run_is_not_in_doubt_when_cancelled(client, how, form):
    async with worker(client, pays, activities=OLD_ACTIVITIES):
        run = await getattr(client, how)(pays, "new_value", form, "step")
        await waiting(run)
        await run.cancel()
        with pytest.raises(RunCancelled):
            await run.result()
        status = await run.status()
    assert (steps.LEDGER, status.owed, status.error) == ([], (), None)


async def test_a_plain_clients_malformed_input_fails_the_run(client):
    async with worker(client, OLD.till):
        options = {"id": client.task_queue, "task_queue": client.task_queue}
        with pytest.raises(WorkflowFailureError) as raised:
            await client.sdk.execute_workflow("till", args=["nzd", []], **options)
    assert raised.value.cause.type == "CodecError"


async def test_a_plain_clients_malformed_signal_is_skipped_and_its_update_refused(client):
    async with worker(client, OLD.till):
        run = await client.start(OLD.till, OldCoin.eur, [])
        plain = client.sdk.get_workflow_handle(run.id)
        for coin in ("nzd", "usd"):
            await plain.signal("paid", coin)
        await has_taken(run, ["usd"])
        with pytest.raises(WorkflowUpdateFailedError) as raised:
            await plain.execute_update("quote", "nzd")
        assert raised.value.cause.type == "CodecError"
        assert (await run.status()).error is None
