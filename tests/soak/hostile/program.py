"""The workflow that plays a case: a flood from its client, its moves, and then its ending."""

import itertools

from tests.limits.scaled import LIMITS
from tests.soak.hostile import moves
from tests.soak.hostile.cases import Case
from tests.soak.hostile.moves import (
    Order,
    Refused,
    apply,
    attempt,
    branch,
    digest,
    echo,
    finish,
    note,
    step,
)
from yieldwork.dsl import (
    Activity,
    All,
    Call,
    Child,
    Compensate,
    ContinueAsNew,
    Info,
    Poll,
    Program,
    Retry,
    Send,
    Serve,
    Sleep,
    Spawn,
    Timeout,
    Until,
    workflow,
)

#: What each case's program saw of its moves, which a run that fails cannot return.
SEEN: dict[str, list[str]] = {}


class PlantedBug(Exception):
    pass


async def report(id: str, seen: list[str]) -> None:
    SEEN[id] = seen


@workflow(fail_on=[ConnectionError])
def unreliable(name: str) -> Program[None]:
    number = (yield from Info()).attempt
    yield step(f"{name}.{number}")
    if number < 3:
        raise ConnectionError


@workflow
def endless(name: str) -> Program[None]:
    yield step(name)
    yield Until(lambda: False)


@workflow
def sender(to: str) -> Program[None]:
    for _ in range(LIMITS.signals // 2):
        yield Send(note, "x" * (LIMITS.payload_bytes - 100), to=to)


def _fill_history(name, how):
    """Goes on until it is refused."""
    size = LIMITS.payload_bytes - 1_000
    for turn in itertools.count():
        names = [f"{name}.{turn}.{number}" for number in range(12)]
        if how == "events":
            yield All(step(names[0]), *[Sleep(0.001) for _ in range(60)])
        elif how == "arguments":
            yield All(*[branch("activity", Order(each, "x" * size, 1)) for each in names])
        else:
            kind = "activity" if how == "results" else "child"
            yield All(*[branch(kind, Order(each, None, size)) for each in names])


def _end(case):
    name, how, text = f"{case.id}/end", case.ending.how, "x" * case.ending.size
    if how == "return":
        return text
    if how == "fail":
        raise Refused(text)
    if how == "bug":
        raise PlantedBug
    if how == "failed undo":
        undo = Activity(apply, Order(name, None, case.ending.size, fails=True))
        yield Compensate(Activity(apply, Order(name)), undo=undo)
        raise Refused("")
    if how in ("cancel", "terminate"):
        yield Until(lambda: False)
    elif how == "timeout":
        yield Timeout(Child(endless, name), 0.2)
    elif how == "child timeout":
        yield Child(endless, name, timeout=0.2)
    elif how == "retry":
        yield Child(unreliable, name, retry=Retry(attempts=2 + len(text) % 2, first=0.01))
    elif how in ("carry", "commit"):
        yield ContinueAsNew(case, text[: LIMITS.payload_bytes // 2], undos=how)
    elif how == "signals":
        yield Child(sender, case.id)
    else:
        yield from _fill_history(name, how)
    return ""


@workflow(updates=[echo, finish])
def hostile(case: Case, carried: str | None) -> Program[str]:
    if carried is not None:
        raise Refused(carried)
    yield step(f"{case.id}/first")
    yield Spawn(Serve(echo, moves.repeat))
    yield from moves.wait_for_close()
    seen = [] if case.flood.how == "unread signals" else [digest((yield from Poll(note)))]
    for number, move in enumerate(case.moves):
        seen.append((yield from attempt(Call(moves.PLAY[move.kind], f"{case.id}/{number}", move))))
    yield Activity(report, case.id, seen)
    return (yield from _end(case))


WORKFLOWS = [hostile, unreliable, endless, sender, moves.placing, moves.inbox]
ACTIVITIES = [report, apply, moves.withdraw]
