"""On the wire the order saga is ordinary Temporal."""

import asyncio
import json
import uuid

from examples import order_saga
from yieldwork.interpreters.workflow import Worker

RECEIPT = {"paid": "39.90", "approved_by": "ops"}


def order():
    return {"id": str(uuid.uuid4()), "item": "kettle", "total": "39.90", "country": "NZ"}


def shop(client):
    return Worker(client, workflows=[order_saga.checkout], activities=order_saga.ACTIVITIES)


async def test_a_plain_sdk_client_starts_and_signals_it(temporal_client):
    plain, sent = temporal_client.sdk, order()
    async with shop(temporal_client):
        queue = temporal_client.task_queue
        run = await plain.start_workflow("checkout", sent, id=sent["id"], task_queue=queue)
        await run.signal("approval", {"by": "ops"})
        assert await run.result() == {**RECEIPT, "tracking": f"parcel-{sent['id']}"}


async def test_the_temporal_cli_starts_and_signals_it(temporal_client):
    sent = order()
    address = temporal_client.sdk.service_client.config.target_host

    async def temporal(verb, *words):
        common = ["--address", address, "--workflow-id", sent["id"], "--output", "json"]
        process = await asyncio.create_subprocess_exec(
            "temporal", "workflow", verb, *common, *words, stdout=asyncio.subprocess.PIPE
        )
        output, _ = await process.communicate()
        assert process.returncode == 0
        return output

    async with shop(temporal_client):
        queue = temporal_client.task_queue
        await temporal("start", "--type", "checkout", "-t", queue, "--input", json.dumps(sent))
        await temporal("signal", "--name", "approval", "--input", '{"by": "ops"}')
        result = json.loads(await temporal("result"))["result"]
    assert result == {**RECEIPT, "tracking": f"parcel-{sent['id']}"}
