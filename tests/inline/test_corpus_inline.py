import pytest

from tests.corpus import cases
from tests.drivers import DRIVERS
from tests.inline.switch import inlined

CASES = cases()


async def lines(driver, client, case, **options):
    """Its transcript, less the cancel's line: an inline step shows only once its segment ends."""
    async with DRIVERS[driver](client, case.workflows, **options) as stage:
        run = await case.play(stage)
        text = (await run.transcript()).untimed().replace(run.id, "<run>")
        return [line for line in text.splitlines() if "cancel requested" not in line]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    ("driver", "options"),
    [("simulation", {}), ("workflow", {"max_cached_workflows": 0})],
    ids=["simulation", "server"],
)
async def test_inline_changes_no_outcome_effect_or_line(name, driver, options, temporal_client):
    case = CASES[name]
    as_usual = await lines("simulation", temporal_client, case)
    with inlined(*case.workflows):
        assert await lines(driver, temporal_client, case, **options) == as_usual


async def test_the_corpus_does_run_steps_inline(temporal_client, hosted):
    for case in CASES.values():
        with inlined(*case.workflows):
            await lines("simulation", temporal_client, case)
    assert len(hosted) > 40
