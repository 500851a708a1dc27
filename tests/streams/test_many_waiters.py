"""Many scopes in `Until` wake in order, and in linear time if they do so newest first."""

import pytest
from temporalio.worker import Replayer

from yieldwork.dsl import All, Call, Program, Until, workflow
from yieldwork.interpreters.client.server_transport import histories
from yieldwork.interpreters.kernel import conditions
from yieldwork.interpreters.workflow import Plugin, Worker
from yieldwork.testing import Simulation


@workflow
def countdown(count: int) -> Program[tuple[list[int], int]]:
    """Each pair of waiters is woken by the next newer pair. Answers their order, and the calls."""
    turn, woken, calls = count // 2 - 1, [], 0

    def is_due(number: int) -> bool:
        nonlocal calls
        calls += 1
        return turn == number // 2

    def wait(number: int) -> Program[None]:
        nonlocal turn
        yield Until(lambda: is_due(number))
        woken.append(number)
        turn -= len(woken) % 2 == 0

    yield All(*(Call(wait, number) for number in range(count)))
    return woken, calls


@pytest.mark.parametrize(("live", "replayed"), [(5_000, 10**9), (10**9, 5_000)])
async def test_the_order_is_kept_and_replays_with_or_without_the_marker(
    temporal_client, monkeypatch, live, replayed
):
    monkeypatch.setattr(conditions, "_STRICT_CALLS", live)
    async with Worker(temporal_client, workflows=[countdown]):
        run = await temporal_client.start(countdown, 300)
        woken, _ = await run.result()
    assert woken == [number + odd for number in range(298, -1, -2) for odd in (0, 1)]
    history = await anext(histories(temporal_client, run.id))
    markers = sum(each.HasField("marker_recorded_event_attributes") for each in history.events)
    assert markers == (live < replayed)
    monkeypatch.setattr(conditions, "_STRICT_CALLS", replayed)
    await Replayer(workflows=[], plugins=[Plugin(workflows=[countdown])]).replay_workflow(history)


def test_calls_grow_with_the_waiters_and_not_with_their_square(monkeypatch):
    monkeypatch.setattr(conditions, "_STRICT_CALLS", 5_000)
    _, calls = Simulation().execute(countdown, 2_000)
    assert calls < 10 * 2_000
