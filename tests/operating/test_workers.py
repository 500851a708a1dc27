import re

from temporalio.client import Client as Sdk

from tests.cli import shop
from tests.cli.console import PATIENCE, get
from tests.drivers import eventually
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.sdk.dev_server import start_server

ORDER = shop.Order("7", shop.Decimal(1))
DEV = ("shop", "--dev", "--port", "0", "--ui-port", "0")


async def test_sigterm_lets_an_activity_finish_and_fails_readiness(cli, temporal_client):
    worker = await cli.worker("shop", "--task-queue", temporal_client.task_queue, "--ready", "0")
    url = await worker.says(r"readiness at (http://127\.0\.0\.1:\d+/)")
    assert (await get(url))[0] == 200
    run = await temporal_client.start(shop.gates, ["a"])
    await cli.begun("a")
    worker.popen.terminate()
    await worker.says("draining")
    assert (await get(url))[0] == 503
    cli.write("open-a", "")
    assert (await worker.ended()).status == 0
    await cli.worker("shop", "--task-queue", temporal_client.task_queue)
    assert await run.result() == [worker.popen.pid]


async def test_an_activity_that_outlasts_the_drain_goes_to_another_worker(cli, temporal_client):
    command = "shop", "--task-queue", temporal_client.task_queue, "--drain", "0"
    first = await cli.worker(*command)
    run = await temporal_client.start(shop.gates, ["a"])
    await cli.begun("a")
    first.popen.terminate()
    assert (await first.ended()).status == 0
    cli.write("open-a", "")
    second = await cli.worker(*command)
    assert await run.result() == [second.popen.pid]


async def test_two_processes_share_a_queue_and_one_carries_on_alone(cli, temporal_client):
    cli.write("deploy.py", "options = {'max_concurrent_activities': 2}")
    command = "shop", "--task-queue", temporal_client.task_queue, "--options", "deploy:options"
    leaving, staying = await cli.worker(*command), await cli.worker(*command)
    runs = {name: await temporal_client.start(shop.gates, [name]) for name in "abcdefgh"}
    await eventually(lambda: len(cli.ledger) == 4, PATIENCE)
    leaving.popen.terminate()
    await leaving.says("draining")
    for name in runs:
        cli.write(f"open-{name}", "")
    pids = [(await run.result())[0] for run in runs.values()]
    assert (await leaving.ended()).status == 0
    assert set(pids) == {leaving.popen.pid, staying.popen.pid}
    assert sorted(entry.split()[1] for entry in cli.ledger) == list(runs)


async def test_metrics_count_the_work_done(cli, temporal_client):
    worker = await cli.worker("shop", "--task-queue", temporal_client.task_queue, "--metrics", "0")
    url = await worker.says(r"metrics at (http://127\.0\.0\.1:\d+/metrics)")
    await temporal_client.execute(shop.checkout, ORDER)

    async def counted():
        _, body = await get(url)
        return re.search(r'^temporal_workflow_completed\{.*"checkout".*\} 1$', body, re.MULTILINE)

    assert await eventually(counted)


async def test_a_worker_is_not_ready_once_its_server_has_gone(cli):
    async with await start_server() as server:
        address = server.client.service_client.config.target_host
        worker = await cli.worker("shop", "--ready", "0", "--address", address)
        url = await worker.says(r"readiness at (\S+)")
        assert (await get(url))[0] == 200
    assert (await get(url))[0] == 503


async def test_workflows_of_two_queues_need_a_choice(cli):
    cli.edit("@workflow\ndef gates", "@workflow(task_queue='gates')\ndef gates")
    assert "default and gates; choose with" in (await cli("worker", "shop")).complaint(2)


async def dev_client(worker):
    return Client(await Sdk.connect(await worker.says(r"server at (\S+),")))


async def test_dev_reloads_past_a_broken_file_and_keeps_runs_over_a_restart(cli, dead_address):
    first = await cli.worker(*DEV, TEMPORAL_ADDRESS=dead_address, TEMPORAL_API_KEY="unused")
    status, page = await get(await first.says(r"UI at (\S+),") + "/")
    assert status == 200 and "<html" in page.lower()
    client = await dev_client(first)
    run = await client.start(shop.approved, ORDER)
    await eventually(lambda: cli.ledger, PATIENCE)

    cli.edit("    return text\n", "    return text.upper(\n")
    await first.says("waiting for a change")
    cli.edit("text.upper(\n", "text.upper()\n")
    await first.says("serving task queue", times=2)
    assert await client.execute(shop.echo, "new") == "NEW"
    first.ctrl_c()
    assert (await first.ended()).status == 0
    assert "Traceback" not in first.err

    second = await cli.worker(*DEV)
    run = (await dev_client(second)).handle(shop.approved, run.id)
    await run.send(shop.approval, "ops")
    assert (await run.result(), cli.ledger) == ("ops", ["reserve 7"])
    second.popen.terminate()
    assert (await second.ended()).status == 0
