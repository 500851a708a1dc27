import uuid

import pytest

from tests.cli import shop
from tests.cli.console import PATIENCE
from tests.drivers import eventually


@pytest.fixture
def order():
    return shop.Order(uuid.uuid4().hex[:8], shop.Decimal(1))


async def reaches(run, text):
    async def there():
        return text in await run.transcript()

    await eventually(there, PATIENCE)


async def sticks(run):
    async def stuck():
        return (await run.status()).state == "stuck"

    await eventually(stuck, PATIENCE)


async def test_it_finds_the_module_and_shows_where_each_branch_waits(cli, temporal_client, order):
    worker = await cli.worker("shop", "--task-queue", temporal_client.task_queue)
    run = await temporal_client.start(shop.approved, order)
    await reaches(run, "Sleep(")
    worker.popen.terminate()
    await worker.ended()
    cli.write("script.py", "raise SystemExit('approved must not be looked for here')")
    done = await cli("trace", run.id)
    stream, state = done.out.split("\n\n")
    assert done.status == 0
    assert stream.count(f"  {cli.line_of('Activity(reserve')}\n") == 2
    race = (
        f"  {cli.line_of('Race(Signal')}: match (yield from Race(Signal(approval), Sleep(3600))):"
    )
    assert state.splitlines() == [
        f"{run.id}: running",
        "race[0] waits for Signal(approval)",
        race,
        "race[1] waits for Sleep(3600)",
        race,
    ]


async def test_a_deploy_that_breaks_a_run_is_traced_to_its_line(cli, temporal_client, order):
    command = "shop", "--task-queue", temporal_client.task_queue
    old = await cli.worker(*command)
    run = await temporal_client.start(shop.approved, order)
    await reaches(run, "Sleep(")
    old.popen.terminate()
    await old.ended()
    step = "    yield Activity(charge, order)\n"
    cli.edit("    match (yield", f"{step}    match (yield")
    await cli.worker(*command)
    await run.send(shop.approval, "ops")
    await sticks(run)
    done = await cli("trace", run.id, "shop")
    assert done.status == 4
    assert f"{cli.line_of(step)}: {step.strip()}" in done.out
    cli.edit(step, "")
    assert "a worker with this code will resume it" in (await cli("trace", run.id)).out


async def test_a_bug_is_traced_to_its_line(cli, temporal_client):
    await cli.worker("shop", "--task-queue", temporal_client.task_queue)
    run = await temporal_client.start(shop.divides, shop.Order("7", shop.Decimal(1), 0))
    await sticks(run)
    done = await cli("trace", run.id)
    assert done.status == 4 and "ZeroDivisionError" in done.out
    assert f"{cli.line_of('12 //')}: return 12 // order.quantity" in done.out


async def test_a_queue_with_no_worker_is_pointed_out(cli, temporal_client, order):
    run = await temporal_client.start(shop.checkout, order)
    done = await cli("trace", run.id)
    assert f"no worker is polling task queue {temporal_client.task_queue}" in done.out


async def test_a_delayed_run_is_not_shown_as_begun(cli, temporal_client, order):
    run = await temporal_client.start(shop.checkout, order, delay=3600)
    done = await cli("trace", run.id)
    assert done.status == 0 and "no worker has begun it yet" in done.out


async def test_an_activity_that_keeps_failing_is_pointed_out(cli, temporal_client, order):
    cli.edit('print("a stray print")', 'raise OSError("the bank is \\x1b[31mdown")')
    worker = await cli.worker("shop", "--task-queue", temporal_client.task_queue)
    run = await temporal_client.start(shop.checkout, order)
    await worker.says("Completing activity as failed", times=2)
    done = await cli("trace", run.id)
    assert "after OSError: the bank is \\x1b[31mdown" in done.out
    assert "\x1b" not in worker.err


async def test_a_closed_run_is_shown_with_those_that_it_continues(cli):
    id = str(uuid.uuid4())
    cli.edit('f"child-{rounds}"', f'f"{id}-{{rounds}}"')
    await cli("run", "shop:family", "2", "--id", id)
    done = await cli("trace", id)
    assert (done.status, done.out.count("Child(echo")) == (0, 2)
    assert done.out.endswith(f"{id}: completed\n")
