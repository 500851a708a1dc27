"""Deploying to the test server, and reading what the check says."""

from datetime import timedelta
from pathlib import Path

import pytest

from tests.deploys import shop
from tests.drivers import eventually
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing.replay import check_replay

#: A stuck run is tried again only when its workflow task times out.
RETRY = 3


def deployed(client, *workflows, activities=(), **options):
    """A worker that caches nothing, so it replays each task, and no run sticks to it."""
    return Worker(
        client,
        workflows=workflows,
        activities=[*shop.ACTIVITIES, *activities],
        max_cached_workflows=0,
        graceful_shutdown_timeout=timedelta(0),
        **options,
    )


async def reaches(run, text):
    async def there():
        return text in await run.transcript()

    await eventually(there)


async def parked(client, workflow, *args, **options):
    """Start a run, and wait until it waits for `go`."""
    run = await client.start(workflow, *args, **options)
    await reaches(run, "Signal(go)")
    await settled(client, run.id)
    return run


async def settled(client, id):
    async def idle():
        described = await client.sdk.get_workflow_handle(id).describe()
        return not described.raw_description.HasField("pending_workflow_task")

    await eventually(idle)


async def stuck(run):
    async def status():
        found = await run.status()
        return found.state == "stuck" and found

    return await eventually(status)


async def save(client, id, file):
    file.write_text((await client.sdk.get_workflow_handle(id).fetch_history()).to_json())
    return file


def refusal(workflows, *paths, **options):
    with pytest.raises(AssertionError) as raised:
        check_replay(workflows, *paths, **options)
    return str(raised.value)


def line(comment, file=shop.__file__):
    """The place of the line that ends with this comment."""
    lines = Path(file).read_text().splitlines()
    (number,) = (at for at, text in enumerate(lines, 1) if text.endswith(f"  # {comment}"))
    return f"{file}:{number} "
