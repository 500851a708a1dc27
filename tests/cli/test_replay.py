import uuid

import pytest

from tests.cli import shop
from tests.cli.console import ORDER
from tests.drivers import eventually
from yieldwork.testing import Simulation


@pytest.fixture
async def query(cli, temporal_client):
    """Finds one completed checkout."""
    id = str(uuid.uuid4())
    await cli("run", "shop:checkout", ORDER, "--id", id)
    await listed(temporal_client, f"WorkflowId = '{id}'")
    return f"WorkflowId = '{id}'"


async def listed(client, query):
    async def count():
        return (await client.sdk.count_workflows(query)).count

    await eventually(count)


async def test_saved_histories_catch_a_later_change_without_a_server(cli, query, dead_address):
    done = await cli("replay", "shop", "--query", query, "--save", "histories", FORCE_COLOR="1")
    assert (done.status, done.out) == (0, "1 run replayed\n")
    assert "1/1" in done.err
    offline = {"TEMPORAL_ADDRESS": dead_address}

    cli.edit("Activity(charge, order)", "Activity(charge, attrs.evolve(order, quantity=2))")
    changed = await cli("replay", "shop", "--history", "histories", **offline)
    assert (changed.status, changed.err) == (1, "")
    assert f" {cli.line_of('Activity(charge')} in checkout" in changed.out
    lenient = await cli("replay", "shop", "--history", "histories", "--ignore-arguments", **offline)
    assert lenient.status == 0


async def test_by_default_it_takes_the_open_runs_of_the_workflows(cli, temporal_client):
    name = f"it's {uuid.uuid4()}"
    source = "from shop import Sleep, Program, workflow\n"
    source += f"@workflow(name={name!r})\ndef waits() -> Program[None]:\n    yield Sleep(3600)\n"
    cli.write("own.py", source)
    run = await temporal_client.start_named(name, returns=None)
    await listed(temporal_client, f'WorkflowId = "{run.id}"')
    assert (await cli("replay", "own")).out == "1 run replayed\n"


async def test_an_unreadable_file_fails_the_check(cli):
    cli.write("torn.json", '{"events": [')
    done = await cli("replay", "shop", "--history", "torn.json")
    assert done.status == 1 and "torn.json" in done.out and "not JSON" in done.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--history", "absent"], "absent"),
        (["--query", "Nonsense ="], "invalid query"),
        (["--query", "WorkflowId = 'nobody'"], "finds no runs"),
    ],
)
async def test_nothing_to_replay_is_a_misuse(cli, arguments, message):
    assert message in (await cli("replay", "shop", *arguments)).complaint(2)


async def test_a_report_escapes_what_the_output_cannot_encode(cli):
    sim = Simulation()
    sim.record(sim.start(shop.echo, "Łask")).save(cli.folder / "run.json")
    cli.edit("    return text\n", "    return text + '!'\n")
    done = await cli("replay", "shop", "--history", "run.json", PYTHONIOENCODING="cp1252")
    assert done.status == 1, done.err
    assert r'from "\u0141ask" to "\u0141ask!"' in done.out
