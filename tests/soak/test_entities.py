import random

import pytest
from msgspec.structs import replace

from tests.soak.entities import check, session
from tests.soak.entity_cases import BULK, PAYLOAD, SIZE, read
from tests.soak.program import Refused
from yieldwork.dsl import (
    Activity,
    All,
    Channel,
    Child,
    Compensate,
    Failure,
    LimitExceeded,
    NotHandled,
    Program,
    Shield,
    Sleep,
    TimedOut,
    Update,
    workflow,
)
from yieldwork.interpreters.kernel import root, unwinding
from yieldwork.interpreters.kernel.admission import Admission
from yieldwork.interpreters.kernel.commands import batches, children, continue_as_new
from yieldwork.interpreters.kernel.mailbox import Mailbox
from yieldwork.interpreters.protocol import effects, starts
from yieldwork.testing import Fake, Limits, Simulation


def test_generated_entities_keep_every_rule():
    assert len(session(0, 300)) > 200


def newest_first(mailbox, unread=Mailbox.unread):
    return unread(mailbox)[::-1]


def forgetting_a_cancel(run, scope):
    yield from unwinding.await_children(run, scope)
    scope.cancel_pending = False


def with_early_arguments(run, scope, asked, hand_over=continue_as_new.prepare_next_run):
    _, args = continue_as_new._final_arguments(run, asked)
    return replace((yield from hand_over(run, scope, asked)), args=args)


def not_waiting(run, scope, id, watch, grace, stop=children._stop_child):
    return stop(run, scope, id, watch, 0)


def never_stopping(run, scope, id, watch, grace):
    yield watch.waiters.wait(scope, cancellable=False)


def as_if_its_own(*args, starting=starts.start_or_attach):
    return True, (yield from starting(*args))[1]


@pytest.mark.parametrize(
    ("rule", "owner", "name", "broken"),
    [
        ("a_step_is_kept", continue_as_new, "_undos_to_carry", lambda *_: []),
        ("a_step_is_kept", batches.Batcher, "_abort", lambda s, c: s._end(c, batches.CANCELLED)),
        ("a_step_is_kept|children", children, "_stop_child", not_waiting),
        ("an_update_is_seen|a_signal", continue_as_new, "recent_keys", lambda *_: []),
        ("a_caller_is_told", Mailbox, "refuse_waiting_updates", lambda *_: None),
        ("state_holds", root, "prepare_next_run", with_early_arguments),
        ("serve_keeps", Mailbox, "_passes_check", lambda *_: True),
        ("a_signal", Mailbox, "unread", newest_first),
        ("a_cancel_is_never", continue_as_new, "await_children", forgetting_a_cancel),
        ("children_are", children, "_stop_child", never_stopping),
        ("no_other_run", starts, "start_or_attach", as_if_its_own),
        ("pending_activities", effects.RunActivity, "quota", lambda effect: None),
        ("history_stays", Admission, "nearly_full", lambda *_: False),
        ("every_run_replays", Admission, "_record", lambda run, key, verdict: verdict),
        ("nothing_hangs", unwinding, "discard", lambda *_: None),
    ],
)
def test_a_rule_broken_on_purpose_is_noticed(monkeypatch, rule, owner, name, broken):
    monkeypatch.setattr(owner, name, broken)
    for seed in range(3_000):
        try:
            check(read(random.Random(seed).randbytes(SIZE)))
        except AssertionError as error:
            if str(error).startswith(tuple(rule.split("|"))):
                return
    pytest.fail("no case noticed")


def make(size: int) -> str:
    if not size:
        raise Refused("nothing")
    return "x" * size


def unmake(size: int) -> None: ...


@workflow
def make_all(sizes: list[int]) -> Program[None]:
    steps = [Compensate(Activity(make, size), undo=Activity(unmake, size)) for size in sizes]
    yield All(*steps, batch=5)
    yield Sleep(1)


def undone_by(sizes, **limits):
    undone = []
    fakes = {make: Fake(make, takes=2), unmake: undone.append}
    sim = Simulation(fakes=fakes, limits=Limits(payload_bytes=PAYLOAD, **limits))
    run = sim.start(make_all, sizes)
    with pytest.raises(Failure) as raised:
        run.result()
    return sorted(undone), type(raised.value)


OVERFLOWING = [BULK["big"], BULK["huge"]]


def test_a_call_whose_result_did_not_fit_is_undone_when_another_of_its_batch_fails():
    assert undone_by([0, *OVERFLOWING]) == (OVERFLOWING, Refused)


def test_a_call_whose_result_did_not_fit_is_undone_when_the_history_is_full():
    assert undone_by(OVERFLOWING, history_events=28) == (OVERFLOWING, LimitExceeded)


@workflow
def wide(count: int, batch: int | None, first: int) -> Program[None]:
    def step(size):
        undo = Activity(unmake, size)
        return Compensate(Activity(make, size), undo=undo, if_unknown=undo)

    yield All(*map(step, [1, 1, first, *range(2, count)]), batch=batch)
    raise Refused("afterwards")


def fail_wide(*args, **limits):
    """Answer what was made, what was undone, and the length of the history."""
    made, undone = [], []
    fakes = {make: Fake(lambda size: made.append(len(make(size))) or "", takes=1)}
    sim = Simulation(fakes={**fakes, unmake: Fake(undone.append, takes=1)}, limits=Limits(**limits))
    run = sim.start(wide, *args)
    with pytest.raises((Refused, LimitExceeded)):
        run.result()
    return sorted(made), sorted(undone), sim.record(run).runs[0].tasks[-1].history_events


def test_history_keeps_room_for_the_undo_of_each_call_in_a_batch():
    made, undone, events = fail_wide(400, 20, 1, history_events=1_000, pending=2)
    assert set(made) <= set(undone) and 100 <= len(made) < 400
    assert events <= 1_000


@pytest.mark.parametrize("batch", [None, 2])
def test_a_step_that_was_only_held_back_is_not_unknown(batch):
    made, undone, _ = fail_wide(100, batch, 0, pending=1)
    assert made == undone and made[:2] == [1, 1]


nudge, unlisted = Channel("nudge", None), Update("unlisted", None, None)


@workflow
def stubborn(seconds: int) -> Program[int]:
    yield Shield(Sleep(seconds))
    return 7


@workflow
def parent(message: str, seconds: int, grace: int) -> Program[None]:
    options = {"signal": (nudge, None)} if message == "signal" else {"update": (unlisted, None)}
    yield Compensate(
        Child(stubborn, seconds, grace=grace, **options),
        undo=lambda result: Activity(unmake, result),
        if_unknown=Activity(unmake, 0),
    )
    raise Refused("afterwards")


@pytest.mark.parametrize(("message", "seconds"), [("signal", 0), ("update", 5)])
def test_a_child_that_completes_though_its_message_failed_is_undone(message, seconds):
    undone = []
    run = Simulation(fakes={unmake: undone.append}).start(parent, message, seconds, 60)
    with pytest.raises(Refused):
        run.result()
    assert undone == [7]
    assert "warning: the message" in run.transcript()


def test_a_child_that_outlasts_its_grace_after_its_message_failed_is_unknown():
    undone = []
    with pytest.raises(TimedOut) as raised:
        Simulation(fakes={unmake: undone.append}).execute(parent, "update", 5, 1)
    assert undone == [0]
    assert [type(each) for each in raised.value.others] == [NotHandled]
