from tests.cli.console import get

# The dev server has no setting that makes it refuse the call, so the SDK's client refuses it.
AS_ON_CLOUD = """
from temporalio.service import RPCError, RPCStatusCode, ServiceClient

async def refuse(self, **options):
    raise RPCError("Request unauthorized.", RPCStatusCode.PERMISSION_DENIED, b"")

ServiceClient.check_health = refuse
options = {"api_key": "key", "tls": False}
"""


async def test_a_worker_is_ready_where_a_health_check_is_refused(cli, temporal_client):
    cli.write("cloud.py", AS_ON_CLOUD)
    options = "--task-queue", temporal_client.task_queue, "--options", "cloud:options"
    worker = await cli.worker("shop", "--ready", "0", *options)
    assert (await get(await worker.says(r"readiness at (\S+)")))[0] == 200
