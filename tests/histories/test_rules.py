"""Runs that release 0.1.0 recorded replay where today's rules would have done otherwise."""

import pytest

from tests.histories import RECORDING, message_rules
from tests.histories.rules import (
    PROGRAMS,
    STORE,
    WORKFLOWS,
    add,
    continues_beside_serve,
    serves_and_continues,
)
from tests.histories.test_stored import assert_names_no_machine, assert_replays_in_flight
from yieldwork.dsl import ContinueAsNew, Program, workflow
from yieldwork.testing import check_replay

each_program = pytest.mark.parametrize("name", [each.__name__ for each in PROGRAMS])


@workflow(name="continues_beside_serve", updates=[add])
def continues_late(runs: int) -> Program[int]:
    return (yield from serves_and_continues(runs, ContinueAsNew(lambda: (2,))))


#: The programs, with the one change that today's code asks of them.
UPGRADED = [continues_late if each is continues_beside_serve else each for each in WORKFLOWS]


def histories(name):
    return sorted((STORE / name).glob("[0-9]*.json"))


@each_program
def test_the_histories_and_the_recording_replay_whole(name):
    assert (STORE / name / RECORDING).exists() and (STORE / name / f"1-{name}.json").exists()
    assert len(check_replay(WORKFLOWS, STORE / name)) == len(list((STORE / name).iterdir()))


@each_program
async def test_a_run_replays_from_each_point_at_which_it_was_in_flight(name):
    await assert_replays_in_flight(UPGRADED, histories(name))


async def test_a_run_that_has_yet_to_continue_beside_serve_needs_the_upgrade():
    with pytest.raises(AssertionError, match=r"write ContinueAsNew\(lambda"):
        await assert_replays_in_flight(WORKFLOWS, histories("continues_beside_serve"))


@pytest.mark.parametrize("name", [each.__name__ for each in message_rules.PROGRAMS])
def test_a_history_of_messages_or_other_runs_replays_whole(name):
    assert len(check_replay(message_rules.WORKFLOWS, STORE / name)) == 1


def test_no_stored_run_names_the_machine_that_made_it():
    assert_names_no_machine(STORE)
