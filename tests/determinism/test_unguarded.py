"""`with unguarded():` lifts the guard for its own block, and never for anything else."""

import contextlib
import threading
import time

import pytest

from yieldwork.dsl import NonDeterminism, Program, Sleep, UsageError, unguarded, workflow
from yieldwork.interpreters.determinism import guarded
from yieldwork.testing import Simulation


def read_clock():
    with unguarded():
        return time.time()


def test_a_block_and_what_it_calls_may_do_anything(tmp_path):
    def step():
        with unguarded():
            read_clock()
            guarded(lambda: (tmp_path / "seen").write_text(str(time.time() > 0)))
        return "done"

    assert guarded(step) == "done"
    assert (tmp_path / "seen").read_text() == "True"


def test_outside_a_step_it_does_nothing():
    assert read_clock() > 0
    with unguarded(), pytest.raises(NonDeterminism):
        guarded(lambda: time.time())


def test_the_guard_is_back_after_a_block_that_ends_or_raises():
    def raising():
        with contextlib.suppress(KeyError), unguarded():
            raise KeyError(time.time())
        time.monotonic()

    for step in (raising, lambda: (read_clock(), time.monotonic())):
        with pytest.raises(NonDeterminism, match="monotonic"):
            guarded(step)


def test_a_block_does_not_forgive_an_earlier_fault():
    def step():
        with contextlib.suppress(NonDeterminism):
            time.monotonic()
        read_clock()

    with pytest.raises(NonDeterminism, match="monotonic"):
        guarded(step)


def pauses_inside():
    with unguarded():
        yield 1
        yield time.time()


def test_a_yield_inside_is_an_error_at_its_line_and_later_steps_are_guarded():
    program = pauses_inside()
    line = pauses_inside.__code__.co_firstlineno + 2
    with pytest.raises(UsageError, match=f"{__file__}:{line}: this yields inside"):
        guarded(next, program)
    with pytest.raises(NonDeterminism):
        guarded(next, program)
    assert guarded(lambda: "the next step") == "the next step"


def test_a_generator_suspended_inside_a_block_lifts_nothing_for_its_consumer():
    with pytest.raises(NonDeterminism, match="monotonic"):
        guarded(lambda: [time.monotonic() for _ in pauses_inside()])


def test_a_block_lifts_nothing_for_a_step_on_another_thread():
    refused = []

    def neighbour():
        with pytest.raises(NonDeterminism) as raised:
            guarded(lambda: time.time())
        refused.append(raised.value)

    def step():
        with unguarded():
            thread = threading.Thread(target=neighbour)
            thread.start()
            thread.join()

    guarded(step)
    assert len(refused) == 1


@workflow
def stamps() -> Program[bool]:
    yield Sleep(0.01)
    with unguarded():
        started = time.time() > 0
    return started


def test_a_yield_inside_that_the_check_cannot_see_fails_the_run():
    @workflow
    def program() -> Program[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(unguarded())
            yield Sleep(1)

    with pytest.raises(UsageError, match="this yields inside"):
        Simulation().execute(program)


async def test_a_workflow_may_use_it_under_every_driver(driver):
    async with driver(stamps) as stage:
        assert await (await stage.start(stamps)).result() is True
