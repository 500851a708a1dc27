"""`yieldwork worker`: serve a task queue until told to stop."""

import asyncio
import contextlib
import functools
import inspect
import re
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from datetime import timedelta
from http import HTTPStatus
from typing import Any

import temporalio.worker
from temporalio.service import RPCError

from ..dsl import ServerUnavailable
from ..dsl.workflows import workflow_definition
from ..interpreters.client import Client
from ..interpreters.client.client import DEFAULT_TASK_QUEUE
from ..interpreters.workflow import Worker
from . import loading, ports, references
from .catalogue import Catalogue, Function
from .connection import Connection, reach_namespace, target
from .outcomes import Misuse, Status
from .stopping import stop_requests
from .terminal import say

_KEYWORDS = {
    *inspect.signature(temporalio.worker.Worker).parameters,
    *inspect.signature(Worker).parameters,
} - {"client", "task_queue", "workflows", "activities", "codec", "options"}
_PROBE_SECONDS = 2


@contextlib.asynccontextmanager
async def serving(
    client: Client,
    queues: Collection[str],
    catalogue: Catalogue,
    activities: Sequence[Function],
    options: dict[str, Any],
) -> AsyncIterator[None]:
    """Poll each queue for the length of the block, and then drain them all together."""
    for name in sorted(options.keys() - _KEYWORDS - {"observer"}):
        raise Misuse(f"--options cannot set {name}{loading.suggestion(name, _KEYWORDS)}")
    with loading.as_misuse("start a worker"):
        workers = [
            Worker(
                client,
                task_queue=queue,
                workflows=catalogue.workflows,
                activities=activities,
                **options,
            )
            for queue in queues
        ]
    try:
        async with contextlib.AsyncExitStack() as stack:
            for worker in workers:
                await stack.enter_async_context(worker)
            yield
            await asyncio.gather(*(worker.shutdown() for worker in workers))
    except RuntimeError as error:
        # The SDK has no class for a server that turns a worker away.
        if not re.search("worker (validation )?failed", str(error), re.IGNORECASE):
            raise
        raise ServerUnavailable(f"the worker stopped: {error.__cause__ or error}") from None


async def work(
    catalogue: Catalogue,
    connection: Connection,
    *,
    task_queue: str | None,
    every_queue: bool,
    supplied: Sequence[str],
    drain: float,
    metrics: str | None,
    ready: str | None,
) -> Status:
    """Serve until a signal comes, then give running activities `drain` seconds to finish."""
    queues = [task_queue] if task_queue else _own_queues(catalogue)
    if every_queue:
        queues = sorted({*queues, *catalogue.queues()})
    elif len(queues) > 1:
        raise Misuse(f"the workflows belong to {' and '.join(queues)}; choose with --task-queue")
    async with contextlib.AsyncExitStack() as stack:
        activities = catalogue.activities(await references.activities(supplied, stack))
        if not activities and not catalogue.workflows:
            raise Misuse("there is no @workflow or @activity to serve in those modules")
        catalogue.warn_of_missing(activities)
        probed = stack.enter_context(ports.listen(ready, "--ready")) if ready else None
        metrics = metrics and ports.free_address(metrics, "--metrics")
        client = await connection.open(metrics=metrics)
        options = {"graceful_shutdown_timeout": timedelta(seconds=drain)}
        stop = stack.enter_context(stop_requests("stopped without draining"))
        async with serving(
            client, queues, catalogue, activities, options | connection.worker_options
        ):
            if probed:
                say(f"readiness at http://{ports.address_of(probed)}/")
                answer = functools.partial(_answer_probe, client, stop.is_set)
                stack.callback((await asyncio.start_server(answer, sock=probed)).close)
            if metrics:
                say(f"metrics at http://{metrics}/metrics")
            say(
                f"serving task queue {', '.join(queues)} at {target(client)} "
                f"(workflows: {len(catalogue.workflows)}, activities: {len(activities)})"
            )
            await stop.wait()
            say(f"draining for up to {drain:g} s")
    say("stopped")
    return Status.OK


def _own_queues(catalogue: Catalogue) -> list[str]:
    declared = {workflow_definition(each).task_queue for each in catalogue.roots}
    return sorted({each or DEFAULT_TASK_QUEUE for each in declared or [None]})


async def _answer_probe(
    client: Client,
    draining: Callable[[], bool],
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    unheard = OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError
    with contextlib.closing(writer), contextlib.suppress(*unheard):
        await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), _PROBE_SECONDS)
        ready = not draining() and await _reachable(client)
        status = HTTPStatus.OK if ready else HTTPStatus.SERVICE_UNAVAILABLE
        writer.write(f"HTTP/1.0 {status} {status.phrase}\r\nContent-Length: 0\r\n\r\n".encode())
        await writer.drain()


async def _reachable(client: Client) -> bool:
    try:
        await reach_namespace(client, seconds=_PROBE_SECONDS)
    except RPCError:
        return False
    return True
