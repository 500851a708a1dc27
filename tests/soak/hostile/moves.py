"""What a hostile program does before it ends. Each move answers with what it saw."""

import zlib
from typing import Any

import attrs

from tests.drivers import ENDPOINT, serves
from tests.limits.scaled import ATTRIBUTES
from tests.soak.hostile.cases import ODD_IDS, ODD_VALUES, POLICIES
from yieldwork.dsl import (
    Activity,
    All,
    Ask,
    Call,
    Cancel,
    Channel,
    Child,
    Compensate,
    Failure,
    Join,
    Nexus,
    Operation,
    Poll,
    Program,
    Publish,
    Race,
    Read,
    Receive,
    Reply,
    Send,
    Serve,
    Shield,
    Signal,
    Sleep,
    Spawn,
    Start,
    Started,
    State,
    Update,
    Upsert,
    workflow,
)

#: The effects that stand, each named for its case first.
STANDING: set[str] = set()

note, close = Channel("note", Any), Channel("close", None)
echo, grow, finish = (
    Update("echo", Any, Any),
    Update("grow", int, str),
    Update("finish", None, None),
)
page = State("page", str)


@attrs.define
class Refused(Failure):
    report: str


@attrs.frozen
class Order:
    """An effect to apply. The answer is `value`, or with a `size` that much text or a refusal."""

    name: str
    value: Any = None
    size: int = 0
    fails: bool = False


place = Operation("hostile", "place", Order, Any)


def digest(value):
    return f"{type(value).__name__} {zlib.crc32(ascii(value).encode()):x}"


async def apply(order: Order) -> Any:
    if order.fails:
        raise Refused("x" * order.size)
    STANDING.add(order.name)
    return "x" * order.size if order.size else order.value


async def withdraw(name: str, padding: str = "") -> None:
    STANDING.discard(name)


def undoable(name, command):
    return Compensate(command, undo=Activity(withdraw, name))


def step(name, **options):
    return undoable(name, Activity(apply, Order(name), **options))


@serves(place)
@workflow
def placing(order: Order) -> Program[Any]:
    yield step(order.name)
    if order.fails:
        raise Refused("x" * order.size)
    return "x" * order.size if order.size else order.value


def repeat(value: Any) -> Any:
    return value


@workflow(updates=[echo, grow, finish])
def inbox(size: int) -> Program[str]:
    """Takes messages until it is closed, by a signal or by an update."""
    yield Publish(page, "x" * size)
    yield Spawn(Serve(echo, repeat))
    yield Spawn(Serve(grow, lambda size: "x" * size))
    yield from wait_for_close()
    return digest(sorted(map(digest, (yield from Poll(note)))))


def wait_for_close():
    index, request = yield from Race(Signal(close), Receive(finish))
    if index:
        yield Reply(request, None)


def attempt(command):
    """The result of a command, or the class of its failure once its work has been undone."""
    try:
        return digest((yield command))
    except Failure as failure:
        return type(failure).__name__


def _with_inbox(name, commands, size=0, closes_by_update=False):
    run = yield from Start(inbox, size, id=name)
    seen = yield from All(*[Call(attempt, each) for each in commands(run)])
    yield Ask(finish, None, to=run) if closes_by_update else Send(close, None, to=run)
    return sorted(seen), (yield from Join(run))


def carry(name, how, value, size):
    """Send a value across one kind of boundary, or have `size` bytes come back across it."""
    sent, asked = Order(name, [value]), Order(name, value, size)
    if how in ("signal", "update"):
        message = (
            (lambda run: [Send(note, value, to=run)])
            if how == "signal"
            else lambda run: [Ask(echo, value, to=run)]
        )
        return (yield from _with_inbox(name, message))
    if how == "memo":
        return (yield from Upsert(memo={"odd": value}))
    if size:
        asked = Order(name, None, size)
    commands = {
        "argument": lambda: Activity(apply, sent),
        "result": lambda: Activity(apply, asked),
        "local": lambda: Activity(apply, asked, local=True),
        "child": lambda: Child(placing, sent),
        "child result": lambda: Child(placing, asked),
        "nexus": lambda: Nexus(place, asked, endpoint=ENDPOINT),
        "failure": lambda: Activity(apply, attrs.evolve(asked, fails=True)),
        "child failure": lambda: Child(placing, attrs.evolve(asked, fails=True)),
        "summary": lambda: Activity(apply, Order(name), summary=value),
        "details": lambda: Child(placing, Order(name), details=value),
    }
    return (yield from undoable(name, commands[how]()))


def large(name, move):
    text = "x" * move.size
    if move.how == "undo":
        undo = Activity(withdraw, name, text)
        return (yield from Compensate(Activity(apply, Order(name)), undo=undo))
    if move.how == "reply":
        return (yield from _with_inbox(name, lambda run: [Ask(grow, move.size, to=run)]))
    if move.how == "state":
        return (yield from _with_inbox(name, lambda run: [Read(page, of=run)], move.size))
    return (yield from carry(name, move.how, text, move.size))


def odd(name, move):
    return (yield from carry(name, move.how, ODD_VALUES[move.pick % len(ODD_VALUES)], 0))


def properties(name, move):
    text, seen = "x" * move.size, []
    for number in range(move.pick % 7, move.pick % 7 + move.count):
        memo, value, order = {f"field{number}": text}, ATTRIBUTES[number].set(text), Order(name)
        command = {
            "memo": Upsert(memo=memo),
            "attribute": Upsert(value),
            "child memo": undoable(name, Child(placing, order, memo=memo)),
            "child attribute": undoable(name, Child(placing, order, search_attributes=[value])),
        }[move.how]
        seen.append((yield from attempt(command)))
    return seen


def _start_and_join(order, **options):
    return (yield from Join((yield from Start(placing, order, **options))))


def branch(how, order):
    """One branch of a fan-out, with its undo."""
    command = {
        "activity": Activity(apply, order),
        "batch": Activity(apply, order),
        "local": Activity(apply, order, local=True),
        "child": Child(placing, order),
        "start": Shield(Call(_start_and_join, order)),
        "nexus": Nexus(place, order, endpoint=ENDPOINT),
        "timer": Sleep(0.001),
    }[how]
    return undoable(order.name, command)


def wide(name, move):
    failing = move.pick % (2 * move.count)
    orders = [Order(f"{name}.{n}", n, move.size, n == failing) for n in range(move.count)]
    branches = [branch(move.how, each) for each in orders]
    return (yield from All(*branches, batch=12 if move.how == "batch" else None))


def odd_id(name, move):
    id = name.ljust(move.size, "x") if move.size else name + ODD_IDS[move.pick % len(ODD_IDS)]
    if move.how == "key":
        return (
            yield from _with_inbox(
                name, lambda run: [Send(note, 1, to=run, key=id), Ask(echo, 1, to=run, key=id)]
            )
        )
    if move.how == "unknown":
        commands = [
            Send(note, 1, to=id),
            Ask(echo, 1, to=id),
            Read(page, of=id),
            Cancel(Started(id)),
        ]
        return (yield from All(*[Call(attempt, each) for each in commands]))
    if move.how == "activity":
        return (yield from step(name, id=id))
    if move.how == "child":
        return (yield from undoable(name, Child(placing, Order(name), id=id)))
    return (yield from undoable(name, Call(lambda: _start_and_join(Order(name), id=id))))


def reuse(name, move):
    policy, same = POLICIES[move.pick % len(POLICIES)], move.count % 2
    if move.how == "activity":
        return (yield from All(step(f"{name}.0", id=name), step(f"{name}.1", id=name)))
    if move.how == "running":
        run = yield from Start(inbox, 0, id=name)
        again = yield from attempt(Call(_attaches, Start(inbox, 1 - same, id=name, **policy)))
        yield Send(close, None, to=run)
        return again, (yield from Join(run))
    seen, first = [], Order(f"{name}.0", 0, fails=move.how == "failed")
    for order in (first, first if same else Order(f"{name}.1", 1)):
        yield Compensate(undo=Activity(withdraw, order.name))
        started = Call(lambda order=order: _start_and_join(order, id=name, **policy))
        command = Child(placing, order, id=name, **policy) if move.how == "child" else started
        seen.append((yield from attempt(command)))
    return seen


def _attaches(start):
    return (yield from start).attached


def messages(name, move):
    """All alike, since which of them a full run refuses depends on their order of arrival."""
    signals = "signals" in move.how

    def commands(run):
        kind, subject = (Send, note) if signals else (Ask, echo)
        if "keyed" in move.how:
            return [kind(subject, 1, to=run, key=str(n % 5)) for n in range(min(move.count, 18))]
        return [kind(subject, 1, to=run) for _ in range(move.count)]

    return (yield from _with_inbox(name, commands, closes_by_update=signals))


PLAY = {
    "large": large,
    "odd": odd,
    "property": properties,
    "wide": wide,
    "id": odd_id,
    "reuse": reuse,
    "messages": messages,
}
