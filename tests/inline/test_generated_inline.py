import asyncio

import pytest

from tests.soak.inline.compare import CaseWorker, check
from yieldwork.interpreters.kernel.inline import base, scope


def inline_steps(hosted):
    return sum(name.startswith("do") for name in hosted)


def test_generated_programs_do_the_same_inline(hosted):
    steps = sum(map(check, range(250)))
    assert inline_steps(hosted) > 0.4 * steps > 400


@pytest.mark.parametrize(
    ("owner", "name", "broken"),
    [
        (scope.InlineScope, "holds_cancel", base.InlineProgram.holds_cancel),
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
    case_worker = CaseWorker(temporal_client)
    async with case_worker.worker:
        steps = await asyncio.gather(*map(case_worker.check, range(6)))
    assert inline_steps(hosted) > 0.3 * sum(steps) > 0
