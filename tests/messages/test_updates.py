import asyncio
import uuid

import pytest
import temporalio.client

from tests.corpus.messages import account, balance, covers, withdraw
from tests.corpus.steps import ACTIVITIES, Declined, slow, step, undoable
from tests.drivers import eventually, wait_for_line
from yieldwork.dsl import (
    Activity,
    AlreadyStarted,
    Ask,
    Call,
    Channel,
    Compensate,
    Expose,
    Failure,
    LimitExceeded,
    Lock,
    Locked,
    NotHandled,
    Program,
    Query,
    Read,
    Receive,
    Reply,
    RunCancelled,
    RunNotFound,
    Serve,
    ServerUnavailable,
    Signal,
    Spawn,
    Start,
    Status,
    Unanswered,
    Update,
    workflow,
)
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Worker, builtin

go = Channel("go", None)
work = Update("work", str, str)


async def test_state_and_keyed_replies_outlast_the_run(driver):
    async with driver(account) as stage:
        run = await stage.start(account, 10)
        assert await run.ask(withdraw, 10, key="k" * 1000) == 0
        await run.result()
        assert (await run.read(balance), await run.read(covers, 1)) == (0, False)
        assert await run.ask(withdraw, 10, key="k" * 1000) == 0
        with pytest.raises(RunNotFound):
            await run.ask(withdraw, 1)


async def test_a_refused_request_does_not_use_up_its_key(driver):
    async with driver(account) as stage:
        run = await stage.start(account, 10)
        with pytest.raises(Declined):
            await run.ask(withdraw, 0, key="k")
        with pytest.raises(ServerUnavailable, match="try again: update withdraw"):
            await run.ask(Update("withdraw", str, int), "all", key="k")
        assert await run.ask(withdraw, 10, key="k") == 0


async def test_a_start_that_carries_an_update_starts_once_and_is_checked(driver):
    id = str(uuid.uuid4())
    async with driver(account) as stage:
        with pytest.raises(Declined, match="402"):
            await stage.start(account, 10, id=id, update=(withdraw, 11))
        replies = [
            (await stage.start(account, 10, id=id, update=(withdraw, 5))).reply for _ in "ab"
        ]
        assert replies == [5, 0]


@workflow(updates=[work])
def serves_under_a_lock() -> Program[None]:
    lock = Lock()

    def twice(name):
        yield Activity(step, f"{name}1")
        return (yield from Activity(step, f"{name}2"))

    yield Spawn(Serve(work, lambda name: Locked(lock, Call(twice, name))))
    yield Signal(go)


async def test_more_callers_than_the_server_admits_at_once_are_all_answered(driver):
    names = "abcdefghijklmnopqrstuvwxy"
    async with driver(serves_under_a_lock) as stage:
        run = await stage.start(serves_under_a_lock)
        replies = await asyncio.gather(*(run.ask(work, name) for name in names))
        assert replies == [f"{name.upper()}2" for name in names]
        assert [each[0] for each in stage.ledger[::2]] == [each[0] for each in stage.ledger[1::2]]
        await run.terminate()


@workflow(updates=[work])
def serves_until_told(ending: str) -> Program[None]:
    def handle(name):
        yield undoable(name)
        yield Signal(Channel("finish", None))
        return name

    yield Spawn(Serve(work, handle, limit=1))
    yield Signal(go)
    if ending == "fail":
        raise Declined(1)


@workflow
def asks(id: str, name: str) -> Program[str]:
    try:
        return (yield from Ask(work, name, to=id))
    except Unanswered as failure:
        return f"unanswered, received={failure.received}"


@workflow
def host(ending: str) -> Program[str]:
    return (yield from Start(serves_until_told, ending)).id


@pytest.mark.parametrize(
    ("ending", "reply", "ledger"),
    [
        ("return", "a", ["a"]),
        ("fail", "unanswered, received=True", ["a", "-a"]),
        ("cancel", "unanswered, received=True", ["a", "-a"]),
        ("terminate", "unanswered, received=True", ["a"]),
    ],
)
async def test_a_caller_learns_what_became_of_its_request(driver, ending, reply, ledger):
    async with driver(serves_until_told, asks, host) as stage:
        id = await (await stage.start(host, ending)).result()
        run, caller = stage.handle(serves_until_told, id), await stage.start(asks, id, "a")
        await wait_for_line(stage, run, "Signal(finish)")
        if ending in ("cancel", "terminate"):
            await getattr(run, ending)()
        else:
            await run.send(go)
        if ending == "return":
            await run.send(Channel("finish", None))
        assert await caller.result() == reply
        assert stage.ledger == ledger


@workflow(updates=[work])
def never_receives() -> Program[None]:
    yield Signal(go)


@pytest.mark.parametrize("how", ["start", "interpret"])
async def test_a_request_that_was_never_received_says_so(temporal_client, how):
    client = temporal_client
    async with Worker(client, workflows=[never_receives]):
        run = await getattr(client, how)(never_receives)
        asking = asyncio.ensure_future(run.ask(work, "a"))

        async def accepted():
            history = await client.sdk.get_workflow_handle(run.id).fetch_history()
            return "UPDATE_ACCEPTED" in history.to_json()

        await (eventually(accepted) if how == "start" else run.status())
        await asyncio.sleep(0)
        await run.send(go)
        with pytest.raises(Unanswered) as raised:
            await asking
        assert raised.value.received is False


@workflow(updates=[work])
def replies_at_length() -> Program[None]:
    request = yield from Receive(work)
    try:
        yield Reply(request, "x" * 3_000_000)
    except LimitExceeded:
        yield Reply(request, Declined(413))


async def test_a_reply_that_is_too_large_can_be_replaced(driver):
    async with driver(replies_at_length) as stage:
        with pytest.raises(Declined, match="413"):
            await (await stage.start(replies_at_length)).ask(work, "a")


share = Query("share", int, float)


@workflow
def divides() -> Program[None]:
    yield Expose(share, lambda parts: 1 / parts)
    yield Signal(go)


async def test_a_query_that_raises_harms_nothing(driver):
    async with driver(divides) as stage:
        run = await stage.start(divides)
        with pytest.raises(NotHandled, match="ZeroDivisionError"):
            await run.read(share, 0)
        assert await run.read(share, 4) == 0.25
        await run.send(go)
        await run.result()


@workflow
def addresses_nobody() -> Program[list[str]]:
    seen = []
    for command in (Ask(work, "a", to="nobody"), Read(balance, of="nobody"), Status("nobody")):
        try:
            yield command
        except Failure as failure:
            seen.append(repr(failure))
    return seen


async def test_an_unknown_run_is_not_found(driver):
    async with driver(addresses_nobody) as stage:
        assert (
            await (await stage.start(addresses_nobody)).result() == ["RunNotFound(id='nobody')"] * 3
        )
        nobody = stage.handle(account, "nobody")
        for call in (nobody.result, nobody.status, nobody.transcript):
            with pytest.raises(RunNotFound):
                await call()
        await nobody.cancel()
        await nobody.terminate()


@workflow(updates=[work])
def serves_slowly() -> Program[None]:
    yield Spawn(Serve(work, lambda name: Activity(slow, name)))
    yield Signal(go)


@workflow
def asks_with_an_undo() -> Program[None]:
    other = yield from Start(serves_slowly)
    yield Compensate(Ask(work, "a", to=other), undo=lambda _: Ask(work, "-a", to=other))
    yield Signal(go)


async def test_an_ask_that_is_retried_and_cancelled_applies_once_and_is_undone(driver, monkeypatch):
    monkeypatch.setattr(builtin, "_POLL_SECONDS", 0.2)
    async with driver(asks_with_an_undo, serves_slowly) as stage:
        run = await stage.start(asks_with_an_undo)
        await stage.begun("a")
        await run.cancel()
        with pytest.raises(RunCancelled):
            await run.result()
        assert stage.ledger == ["a", "-a"]


class Requests(temporalio.client.Interceptor):
    """Notes the names of a client's requests."""

    def __init__(self):
        self.names = []

    def intercept_client(self, next):
        names = self.names

        class Noting:
            def __getattr__(self, name):
                names.append(name)
                return getattr(next, name)

        return Noting()


async def test_a_start_that_carries_an_update_takes_two_requests(temporal_client, id):
    requests, sdk = Requests(), temporal_client.sdk
    sdk = type(sdk)(**sdk.config() | {"interceptors": [requests]})
    client = Client(sdk, task_queue=temporal_client.task_queue)

    async def requests_of(funds, **options):
        requests.names.clear()
        await client.start(account, funds, id=id, update=(withdraw, 1), **options)
        return requests.names

    async with Worker(temporal_client, workflows=[account], activities=ACTIVITIES):
        assert await requests_of(10) == ["describe_workflow", "start_update_with_start_workflow"]
        to_the_open_run = ["describe_workflow", "start_workflow_update"]
        assert await requests_of(10) == to_the_open_run
        assert await requests_of(11, if_running="attach") == to_the_open_run
        with pytest.raises(AlreadyStarted, match="another value"):
            await requests_of(11)
        assert await client.handle(account, id).read(balance) == 7
