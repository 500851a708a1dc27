"""`explore` crashes the host of an inline program. Its other faults mean what they do outside."""

import contextlib

import pytest

from tests.explore.bank import (
    Books,
    Declined,
    append,
    balanced,
    book,
    booking,
    keys,
    notify,
    remove,
    smallest_plan,
    unbook,
)
from tests.inline.switch import inlined
from yieldwork.dsl import (
    Activity,
    Compensate,
    Failure,
    Inline,
    Program,
    Retry,
    Sleep,
    Timeout,
    workflow,
)
from yieldwork.testing import Simulation, explore

HOST_FAULTS = ["crash", "hand_back"]


def bookings() -> Program[list[str]]:
    first = yield from booking("a")
    second = yield from booking("b", retry=Retry(attempts=1))
    yield Sleep(1)
    return [first, second, (yield from booking("c"))]


@workflow
def sound() -> Program[list[str]]:
    return (yield from bookings())


@workflow
def sound_in_part() -> Program[list[str]]:
    kept = yield from Timeout(Inline(bookings), 60)
    yield Activity(notify)
    return kept


def test_each_step_gets_a_crash_on_either_side_of_its_checkpoint_and_a_hand_back():
    with inlined(sound):
        plans = keys(explore(balanced(sound), kinds=HOST_FAULTS, depth=1))
    faults, steps = ("crash:before", "crash:after", "hand_back"), ("book", "book#2", "book#3")
    assert sorted(plans) == sorted([[], *([f"{f}:{step}"] for f in faults for step in steps)])


@pytest.mark.parametrize("program", [sound, sound_in_part])
def test_a_sound_saga_survives_any_two_faults(program):
    with inlined(sound):
        report = explore(balanced(program), failures={book: Declined(51)}, depth=2)
    assert {"crash", "hand_back", "cancel", "lost"} <= {
        fault.kind for path in report.paths for fault in path.faults
    }


@workflow(inline=True)
def not_idempotent() -> Program[list[str]]:
    yield booking("a")
    return ["a", (yield from Compensate(Activity(append, "b"), undo=Activity(remove, "b")))]


@workflow(inline=True)
def ignores_the_unknown() -> Program[list[str]]:
    step = Activity(book, "a", retry=Retry(attempts=1))
    return [(yield from Compensate(step, undo=Activity(unbook, "a"), if_unknown=None))]


@workflow(inline=True)
def undoes_what_never_happened() -> Program[list[str]]:
    step = Activity(append, "a", retry=Retry(attempts=1))
    return [(yield from Compensate(step, undo=Activity(remove, "a")))]


@pytest.mark.parametrize(
    ("program", "fault"),
    [
        (not_idempotent, "crash:after:append"),
        (ignores_the_unknown, "crash:after:book"),
        (undoes_what_never_happened, "crash:before:append"),
    ],
)
def test_a_crash_finds_a_planted_bug(program, fault):
    assert smallest_plan(balanced(program), kinds=HOST_FAULTS) == [fault]


def endings(program, **options):
    """For each plan: every call of an activity, and how the run ended."""
    found = {}

    def scenario(faults):
        calls = []

        def noting(fn, fake):
            return lambda *args: (calls.append((fn.__name__, *args)), fake(*args))[1]

        fakes = {fn: noting(fn, fake) for fn, fake in Books().fakes().items()}
        run = Simulation(fakes=fakes, faults=faults).start(program)
        with contextlib.suppress(Failure):
            calls.append(run.result())
        found[tuple(fault.key for fault in faults.injected)] = calls, run.status().state

    explore(scenario, failures={book: Declined(51)}, **options)
    return found


@pytest.mark.parametrize("kind", ["fail", "lost", "lost_then_fail", "repeat", "cancel"])
def test_other_faults_have_the_same_plans_and_effects_inline(kind):
    as_usual = endings(sound, kinds=[kind], depth=2)
    with inlined(sound):
        assert endings(sound, kinds=[kind], depth=2) == as_usual
    assert len(as_usual) > 2


def test_a_hand_back_changes_nothing():
    with inlined(sound):
        found = endings(sound, kinds=["hand_back"], depth=3)
    assert len(found) >= 8 and all(each == found[()] for each in found.values())
