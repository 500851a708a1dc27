import contextlib

import pytest

from examples.agent import (
    ACTIVITIES,
    Decision,
    Message,
    Question,
    Token,
    agent,
    decisions,
    events,
    look_up,
    refunded,
    take_back,
)
from tests.examples.outside import completes, endings
from yieldwork.dsl import RunNotFound
from yieldwork.testing import Simulation


def start(**options):
    refunded.clear()
    sim = Simulation(activities=ACTIVITIES, **options)
    return sim.start(agent, [Message("user", "Please refund order 17")])


def converse(run, decide):
    """Read the stream to its end, answering each question, and give the text."""
    text = ""
    for item in run.stream(events):
        if isinstance(item.value, Token):
            text += item.value.text
        elif decision := decide(item.value):
            with contextlib.suppress(RunNotFound):
                run.send(decisions, decision)
    return text


def approve(question):
    return Decision(question.turn, True)


def test_an_approved_refund_is_made_and_all_that_the_model_wrote_is_read(snapshot):
    run = start()
    assert converse(run, approve) == (
        "Let me look at that order. It arrived broken, so I will refund it. "
        "The refund of order 17 is done. "
    )
    assert refunded == {"17"}
    assert run.transcript() == snapshot


@pytest.mark.parametrize(
    "decide",
    [lambda asked: Decision(asked.turn, False), lambda asked: Decision(0, True), lambda _: None],
    ids=["refused", "another question approved", "no answer"],
)
def test_nothing_is_refunded_without_an_approval(decide):
    assert converse(start(), decide).endswith("is not approved. ")
    assert not refunded


def test_a_reader_that_reconnects_goes_on_where_it_was():
    run = start()
    asked = next(item for item in run.stream(events) if isinstance(item.value, Question))
    run.send(decisions, approve(asked.value))
    rest = "".join(item.value.text for item in run.stream(events, after=asked.offset))
    assert rest.strip() == run.result()


def test_under_any_two_faults_a_refund_stands_only_if_the_agent_says_so():
    def scenario(faults):
        run = start(faults=faults)
        converse(run, approve)
        assert bool(refunded) == (completes(run) and run.result().endswith("is done."))

    assert endings(scenario, spare=[look_up, take_back]) == {
        "completed",
        "cancelled",
        "ActivityFailed",
    }
