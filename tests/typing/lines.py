"""Checked by mypy and pyright, never run. A line that ends in `# rejected` must be an error."""

import random
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Literal, assert_type

import attrs

from yieldwork.dsl import (
    Activity,
    All,
    Ask,
    Attempt,
    Call,
    Channel,
    Child,
    Compensate,
    Context,
    ContinueAsNew,
    Dynamic,
    Emit,
    Expose,
    Failure,
    HistoryFull,
    Info,
    Inline,
    Join,
    Lock,
    Locked,
    Log,
    Map,
    NewId,
    Nexus,
    Now,
    Observe,
    Operation,
    Pages,
    Patched,
    Poll,
    Program,
    Publish,
    Query,
    Race,
    Random,
    Read,
    Receive,
    Ref,
    Reply,
    Retry,
    SearchAttribute,
    Send,
    Serve,
    Shield,
    Signal,
    Sleep,
    Spawn,
    Start,
    State,
    Stream,
    Timeout,
    Update,
    activity,
    workflow,
    workflow_id,
)
from yieldwork.interpreters.client import BlockingClient, Client, Handle
from yieldwork.testing import Simulation


@attrs.frozen
class Hold:
    id: str


async def reserve(sku: str, qty: int = 1) -> Hold:
    return Hold(sku)


@activity(timeout=30)
def release(hold: Hold) -> None: ...


class Bank:
    async def charge(self, amount: int) -> str:
        return ""


def part(count: int) -> Program[float]:
    yield Sleep(count)
    return 1.0


@workflow(id=lambda sku: sku)
def order(sku: str) -> Program[Hold]:
    return (yield from Activity(reserve, sku))


holds = Channel("holds", Hold)
either = Channel("either", int | str)
stop = Channel("stop", None)
add = Update("add", int, str)
level = State("level", list[int])
price = Query("price", str, float)
quote = Operation("shop", "quote", str, Hold)


def accepted() -> Program[None]:
    hold = assert_type((yield from Activity(reserve, "a", 2, timeout=timedelta(1))), Hold)
    assert_type((yield from Activity(reserve, "a")), Hold)
    assert_type((yield from Activity(release, hold)), None)
    assert_type((yield from Activity.method(Bank.charge, 3)), str)
    assert_type((yield from Activity.named("x", 1, returns=list[Hold])), list[Hold])
    assert_type((yield from Signal(holds)), Hold)
    assert_type((yield from Signal(either)), int | str)
    assert_type((yield from Signal(stop)), None)
    assert_type((yield from Poll(holds)), list[Hold])
    won = yield from Race(Signal(holds), Sleep(3))
    assert_type(won, tuple[Literal[0], Hold] | tuple[Literal[1], None])
    match won:
        case 0, value:
            assert_type(value, Hold)
        case _:
            pass
    assert_type((yield from Race(*[Call(part, n) for n in range(9)])), tuple[int, float])
    assert_type((yield from All(Signal(holds), Call(part, 1))), tuple[Hold, float])
    assert_type((yield from All(*[Call(part, n) for n in range(9)], limit=2)), tuple[float, ...])
    step = Compensate(Activity(reserve, "a"), undo=lambda held: Activity(release, held))
    assert_type((yield from step), Hold)
    assert_type((yield from Compensate(undo=Activity(release, hold))), None)
    assert_type((yield from Timeout(Shield(Locked(Lock(), Signal(holds))), 3)), Hold)
    assert_type((yield from Inline(part, 1)), float)
    assert_type((yield from All(Signal(holds), Inline(part, 1))), tuple[Hold, float])
    task = yield from Spawn(Call(part, 1))
    assert_type((yield from Join(task)), float)
    assert_type((yield from Child(order, "a")), Hold)
    run = yield from Start(order, "a", delay=3)
    assert_type((yield from Join(run)), Hold)
    assert_type((yield from Ask(add, 1, to=run)), str)
    assert_type((yield from Read(level, of="id")), list[int])
    assert_type((yield from Read(price, "a", of=run)), float)
    assert_type((yield from Nexus(quote, "a", endpoint="e")), Hold)
    request = yield from Receive(add)
    assert_type(request.value, int)
    yield Reply(request, "ok")
    yield Send(stop, to=run)
    yield Publish(level, [1])
    yield Expose(price, lambda sku: len(sku) / 2)
    yield Spawn(Serve(add, lambda amount: f"{amount}"))
    assert_type((yield from Now()), datetime)
    assert_type((yield from Random()), random.Random)
    assert_type((yield from NewId()), str)
    assert_type((yield from part(1)), float)


async def outside(client: Client, sim: Simulation) -> None:
    unchanged: Callable[[str], Program[Hold]] = order
    assert_type(workflow_id(unchanged, "a"), str)
    assert_type(await client.execute(order, "a"), Hold)
    run = await client.interpret(order, "a", id="o")
    assert_type(await run.result(), Hold)
    assert_type(await run.ask(add, 1), str)
    assert_type(await client.handle(order, "o").read(level), list[int])
    assert_type(sim.start(order, "a").result(), Hold)
    await client.start(order, 1)  # rejected
    await run.send(holds, "h")  # rejected
    sim.start(order)  # rejected


def rejected() -> Program[None]:
    sleeps = [Sleep(1)]
    yield Activity(reserve, 1)  # rejected
    yield Activity(reserve)  # rejected
    yield Activity(reserve, "a", timout=3)  # rejected
    yield Activity(reserve, "a", timeout="3s")  # rejected
    yield Activity.method(Bank.charge, "3")  # rejected
    yield Race(sleeps)  # rejected
    yield All(Sleep(1) for _ in "ab")  # rejected
    yield All(part(1), Sleep(1))  # rejected
    yield Call(part, "1")  # rejected
    yield Inline(part, "1")  # rejected
    yield Inline(part)  # rejected
    yield Child(order, 1)  # rejected
    yield from Compensate(Call(part, 1), undo=lambda held: Activity(release, held))  # rejected
    yield Send(holds, "h", to="id")  # rejected
    yield Ask(add, "1", to="id")  # rejected
    yield Publish(level, "high")  # rejected
    yield Signal("holds")  # rejected
    yield part(1)  # rejected
    yield 5  # rejected


tenant = Context("tenant", str)


def count(amount: int, *, unit: str = "") -> None: ...


def ordinary_python() -> Program[None]:
    assert_type(tenant.get(), str)
    assert_type(tenant.get(None), str | None)
    with tenant.bind("acme"):
        assert_type((yield from Attempt(Activity(reserve, "a"))), Hold | Failure)
    assert_type((yield from Observe(count, 1, unit="kg")), None)
    yield Log("sent", extra={"sku": "a"})
    info = yield from Info()
    assert_type(info.scheduled, datetime | None)
    assert_type(info.attribute(SearchAttribute("Qty", int)), int | None)
    tenant.bind(1)  # rejected
    yield Observe(count, "1")  # rejected
    yield Observe(count, 1, units="kg")  # rejected
    yield Attempt(part(1))  # rejected


move = Channel("move", tuple[int, str], spread=True)
other = Channel("other", Dynamic)


@workflow
def yields_nothing(a: int, b: int) -> int:
    return a + b


@workflow(name="Sum", signals=[move, other])
def renamed(a: int) -> str:
    return str(a)


@workflow
def continues(left: int) -> Program[int]:
    if not left:
        return 0
    return (yield from ContinueAsNew(left - 1, task_queue="next"))


def ported() -> Program[None]:
    assert_type((yield from Signal(move)), tuple[int, str])
    assert_type((yield from Signal(other)).name, str)
    assert_type((yield from Patched("id")), bool)
    assert_type((yield from NewId(version=7)), str)
    assert_type((yield from Child(yields_nothing, 1, 2, parent_close="terminate")), int)
    assert_type((yield from Child(renamed, 1)), str)
    started = yield from Start(order, "a", update=(add, 1), key="k")
    assert_type(started.reply, str)
    assert_type((yield from Join(started)), Hold)
    yield Child(yields_nothing, 1)  # rejected
    yield Start(order, "a", parent_close="terminate")  # rejected
    yield Send(move, (1, 2), to="id")  # rejected
    yield NewId(version=5)  # rejected
    yield ContinueAsNew(1, queue="next")  # rejected


async def mending(run: Handle[Hold], client: Client, sim: Simulation) -> None:
    status = await run.status()
    assert_type(status.needs_attention, bool)
    assert_type(status.failing[0].attempt, int)
    await run.resolve(status.failing[0].id, 1, reason="by hand", by="ann")
    await run.retry(1)  # rejected
    sim.start(order, "a").undo(wait=False)
    client.list(attention="yes")  # rejected
    Retry(then="pause")  # rejected


async def replies(client: Client, blocking: BlockingClient, sim: Simulation) -> Handle[Hold]:
    assert_type((await client.interpret(order, "a", update=(add, 1))).reply, str)
    assert_type(blocking.start(order, "a", update=(add, 1)).reply, str)
    assert_type(blocking.interpret(order, "a", update=(add, 1)).reply, str)
    assert_type(sim.start(order, "a", update=(add, 1), id="o").reply, str)
    assert_type(sim.schedule("daily", order, "a", cron="@daily").status().started, int)
    sim.schedule("daily", order, 1, cron="@daily")  # rejected
    run = await client.start(order, "a", update=(add, 1))
    assert_type(run.reply, str)
    return run


def streaming(held: Stream[Hold], hold: Hold) -> Program[None]:
    assert_type((yield from HistoryFull()), None)
    yield Emit(held, hold)
    held.emit(hold)
    yield Emit(held, "a")  # rejected
    held.emit("a")  # rejected


async def reading(run: Handle[Hold], sim: Simulation) -> None:
    async for item in run.stream(Stream("either", int | str), after=3):
        assert_type(item.value, int | str)
    assert_type(next(sim.start(order, "a").stream(Stream("held", Hold))).value, Hold)
    run.stream(holds)  # rejected


def measure(text: str) -> int:
    return len(text)


async def measure_later(text: str) -> int:
    return len(text)


def measure_in_a_run(text: str) -> Program[int]:
    return (yield from Activity(measure, text))


def list_texts(cursor: int | None) -> tuple[list[str], int | None]:
    return [], cursor


def add_up(numbers: list[int]) -> int:
    return sum(numbers)


def average(numbers: list[int]) -> str:
    return str(numbers)


def mapping() -> Program[None]:
    assert_type((yield from Map(measure, ["a"], limit=2, timeout=3)).results, list[int])
    assert_type((yield from Map(measure_later, Pages(list_texts))).failures[0].item, str)
    assert_type((yield from Map(measure_in_a_run, ["a"], undo=measure)).results, list[int])
    assert_type((yield from Map(measure, Pages(list_texts), reduce=add_up)).value, int)
    Map(measure, [1])  # rejected
    Map(measure, ["a"], reduce=average)  # rejected
    yield Map(measure, ["a"], limt=2)  # rejected


async def refs(text: Ref[str]) -> Ref[list[int]]:
    assert_type(text.load(), str)
    assert_type(await text.load_async(), str)
    await refs(Ref.of("a"))
    await refs(Ref.of(1))  # rejected
    await Client.connect(storage=1)  # rejected
    return Ref.of([])
