import asyncio

import pytest

from tests.soak.inline.compare import CaseWorker, check, check_hand_backs
from yieldwork.interpreters.kernel.inline import scope


def inline_steps(hosted):
    return sum(name.startswith("do") for name in hosted)


def test_generated_programs_do_the_same_inline(hosted):
    steps = sum(map(check, range(250)))
    assert inline_steps(hosted) > 0.4 * steps > 400


def test_a_hand_back_before_any_step_changes_nothing():
    assert sum(map(check_hand_backs, range(20))) > 30


@pytest.mark.parametrize(
    ("owner", "name", "broken"),
    [
        (scope.InlineScope, "_release_cancel", lambda self: None),
        (scope, "set_verdict", lambda *_: None),
        (scope, "_time_in", lambda *_: 0),
    ],
)
def test_a_rule_broken_on_purpose_is_noticed(monkeypatch, owner, name, broken):
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(AssertionError, match="differs when inline"):
        for seed in range(1_000):
            check(seed)


async def test_they_do_the_same_on_a_real_server(temporal_client, hosted):
    case_worker = CaseWorker(temporal_client, max_cached_workflows=0)
    async with case_worker.worker:
        steps = await asyncio.gather(*map(case_worker.check, range(12)))
    assert inline_steps(hosted) > 0.3 * sum(steps) > 0
