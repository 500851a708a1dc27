from datetime import timedelta

from tests.corpus.case import case
from tests.corpus.steps import Declined, crash, decline, flaky, held, step
from yieldwork.dsl import (
    Activity,
    ActivityFailed,
    All,
    Call,
    Info,
    Log,
    NewId,
    Now,
    Program,
    Race,
    Random,
    Retry,
    Sleep,
    Until,
    Upsert,
    Version,
    workflow,
)

QUICKLY = Retry(attempts=3, first=0.01)


@case("a", outcome="AB", ledger=["a", "b"])
@workflow
def chain(first: str, second: str = "b") -> Program[str]:
    one = yield from Activity(step, first)
    yield Sleep(0.01)
    two = yield Activity(step, second, timeout=timedelta(seconds=30), summary="second", priority=2)
    return one + two


@case(outcome=7, ledger=["a", "b"])
@workflow
def handled_failure() -> Program[int]:
    try:
        yield Activity(decline, 51)
    except Declined as declined:
        assert declined.code == 51
        yield Activity(step, "a")
        yield Activity(step, "b")
    return 7


@case(outcome=ActivityFailed, ledger=["a"])
@workflow
def retries() -> Program[None]:
    yield Activity(flaky, "a", 3, retry=QUICKLY)
    yield Activity(crash, "no route", retry=QUICKLY)


@case(outcome="Timeout")
@workflow
def attempt_times_out() -> Program[str]:
    try:
        return (yield from Activity(held, "a", timeout=0.1, retry=Retry(attempts=1)))
    except ActivityFailed as failed:
        return failed.type


def shout(name: str) -> Program[str]:
    return (yield from Activity(step, name)) + "!"


@case(outcome=["A!", "B!", "C", "D"], ledger=["b", "a", "c", "d"])
@workflow
def composed() -> Program[list[str]]:
    shouted = []

    def late() -> Program[str]:
        yield Until(lambda: shouted)
        return (yield from shout("a"))

    def early() -> Program[str]:
        shouted.append((yield from shout("b")))
        return shouted[0]

    pair = yield from All(Call(late), Call(early))
    assert (yield from All()) == ()
    return [*pair, *(yield from All(Activity(step, "c"), Activity(step, "d"), limit=1))]


@case(outcome=1)
@workflow
def timers_race() -> Program[int]:
    yield Sleep(0)
    yield Sleep(until=(yield from Now()) - timedelta(days=1))
    index, _ = yield from Race(Sleep(timedelta(days=3)), Sleep(0.02))
    return index


@case(outcome="v2")
@workflow
def context() -> Program[str]:
    began = yield from Now()
    yield Sleep(until=began + timedelta(milliseconds=50))
    assert (yield from Now()) > began
    assert 0 <= (yield from Random()).random() < 1
    assert (yield from NewId()) != (yield from NewId())
    assert (yield from Info()).workflow == "context"
    yield Log("reached %s", "the end")
    yield Upsert(memo={"stage": "done"})
    return (yield from Version("ending", "v1", "v2"))


@case(outcome=["A", "B", "C"], ledger=["a", "b", "c"])
@workflow
def local_activities() -> Program[list[str]]:
    return list((yield from All(*[Activity(step, name, local=True) for name in "abc"])))


@case(outcome=["A", "B", "C"], ledger=["a", "c", "b"])
@workflow
def batched() -> Program[list[str]]:
    calls = [Activity(flaky, name, 2 if name == "b" else 1, retry=QUICKLY) for name in "abc"]
    return list((yield from All(*calls, batch=3)))
