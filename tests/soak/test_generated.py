import asyncio
import random

import pytest

from tests.soak.cases import read
from tests.soak.real import CaseWorker
from tests.soak.simulated import check, for_cases
from yieldwork.interpreters.kernel import mailbox, scope, unwinding
from yieldwork.interpreters.kernel.commands import branches


def test_generated_programs_keep_every_rule():
    for_cases(800, 0, check)


def oldest_first(registry, scope, take=unwinding.UndoRegistry.take):
    return take(registry, scope)[::-1]


@pytest.mark.parametrize(
    ("rule", "owner", "name", "broken"),
    [
        ("work_is_undone", branches, "discard", lambda run, scope: run.cancel(scope)),
        ("undos_run_newest_first", unwinding.UndoRegistry, "take", oldest_first),
        ("undos_wait|only_a_bare", unwinding, "await_detached_losers", lambda *_: ()),
        ("a_failed_undo", unwinding, "merge", lambda first, later: first or later),
        ("cancelled_is_thrown", scope, "in_finally", lambda program: False),
        ("each_message|a_message", mailbox.Mailbox, "put_back", lambda *_: None),
    ],
)
def test_a_rule_broken_on_purpose_is_noticed(monkeypatch, rule, owner, name, broken):
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(AssertionError, match=f"^({rule})"):
        for seed in range(3_000):
            check(read(random.Random(seed).randbytes(200)))


@pytest.mark.timeout(900)
@pytest.mark.parametrize("driver", ["workflow", "client"])
async def test_a_real_server_agrees_with_the_simulation(temporal_client, driver):
    case_worker = CaseWorker(temporal_client)
    sample = [read(random.Random(seed).randbytes(200)) for seed in range(6)]
    async with case_worker.worker:
        assert all(await asyncio.gather(*(case_worker.agrees(case, driver) for case in sample)))
