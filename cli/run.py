"""`yieldwork run`: one workflow from start to result."""

import asyncio
import contextlib
import functools
import shlex
import tempfile
import uuid
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, TextIO

from ..dsl import (
    AlreadyStarted,
    CodecError,
    Failure,
    Map,
    NonDeterminism,
    RunCancelled,
    ServerRefused,
    ServerUnavailable,
)
from ..interpreters.client import Client, Handle
from ..interpreters.client.interpreter import Interpreter
from ..interpreters.protocol.registration import register
from . import arguments, loading, local_state, references, runs
from .catalogue import Catalogue, Function, workflow_at, workflows_in
from .connection import Connection, target
from .diagnosis import explaining_delays
from .embedded import embedded_server
from .map_progress import showing_progress
from .outcomes import Misuse, Status
from .stopping import stop_requests
from .stream import Stream
from .terminal import as_json, print_error, say
from .user_code import objects_named_by
from .worker import serving

_STREAM_SECONDS, _STATUS_SECONDS = 0.05, 0.5


class _Result(NamedTuple):
    value: Any = None
    error: BaseException | None = None
    #: Whether the error is a mistake in the program, though it may be a `Failure`.
    bug: bool = False


async def run(
    reference: str,
    words: Sequence[str],
    connection: Connection,
    *,
    durable: bool,
    id: str | None,
    task_queue: str | None,
    supplied: Sequence[str],
    results: TextIO,
) -> Status:
    """Run the workflow at `reference`: on the workers of `task_queue`, or else on one made here."""
    module, workflow = workflow_at(reference)
    if task_queue and not connection.configured:
        raise Misuse("--task-queue needs the server that its workers poll; give --address")
    (definition,) = register([workflow], connection.codec).values()
    args = arguments.decode(words, definition.signature, connection.codec)
    with loading.as_misuse(f"work out the id of {definition.name}"):
        id = id or definition.id_for(args) or f"{definition.name}-{uuid.uuid4()}"
    catalogue, stream = Catalogue([module], [workflow]), Stream(id)
    if any(not (each.is_activity or callable(each.target)) for each in catalogue.mentions):
        catalogue = Catalogue([module], [workflow, *workflows_in(module)])
    # A queue that nobody else polls, so this process takes no task that is meant for another.
    # An interpreted run that is resumed must find its queue again.
    unique = uuid.uuid4() if durable else uuid.uuid5(uuid.NAMESPACE_OID, id)
    queue = task_queue or f"yieldwork-run-{unique.hex[:12]}"
    queues, resume = {queue}, ""

    async with contextlib.AsyncExitStack() as stack:
        if not task_queue:
            activities = catalogue.activities(await references.activities(supplied, stack))
            catalogue.warn_of_missing(activities)
        if not connection.configured:
            connection.embed(await stack.enter_async_context(embedded_server()))
            queues |= catalogue.queues()
            # The values need last no longer than this server's histories.
            connection.store_by_default_in(stack.enter_context(tempfile.TemporaryDirectory()))
        elif not task_queue:
            home = shlex.quote(reference.rpartition(":")[0])
            # The workers of another queue could not read a folder here.
            if not (connection.has_storage or catalogue.queues()):
                connection.store_by_default_in(local_state.STORAGE)
                stack.callback(local_state.hide_from_git)
                home += f" --storage {local_state.STORAGE}" * connection.has_storage
            resume = f"; `yieldwork worker {home} --task-queue {queue}` serves its queue"
        client = await connection.open()
        stop = stack.enter_context(stop_requests(f"left {id} unfinished{resume * durable}"))
        if not task_queue:
            options = connection.worker_options | {"observer": stream.recorder}
            await stack.enter_async_context(serving(client, queues, catalogue, activities, options))
        handle, ours = await _start(client, workflow, args, durable, id, queue)
        where = f"{'' if connection.configured else 'the embedded server at '}{target(client)}"
        say(f"run {id} on {where}" if ours else f"run {id} exists; waiting for its result", "dim")
        if durable and (task_queue or not ours):
            stack.enter_context(explaining_delays(client, id))
        # The stream does not see a run that other workers serve.
        stream.has_map |= any(each is Map for each in objects_named_by(workflow))
        async with showing_progress(handle, lambda: stream.has_map):
            ending = await _follow(client, handle, stream, stop, ours, resume * ours)
        if isinstance(ending, Status):
            status = ending
        elif ending.error is None:
            data = client.codec.encode(ending.value, definition.signature.returns)
            print(as_json(data, results.encoding), file=results, flush=True)
            status = Status.OK
        else:
            status = _print_failure(id, ending.error, bug=ending.bug, interrupted=stop.is_set())
        if stream.detached:
            say(f"runs begun with Start have no worker once this command ends{resume}", "yellow")
        return status


async def _start(
    client: Client, workflow: Function, args: Sequence[Any], durable: bool, id: str, queue: str
) -> tuple[Handle[Any], bool]:
    """The run, and whether it is this command that started it."""
    method: Callable[..., Awaitable[Handle[Any]]] = client.start if durable else client.interpret
    start = functools.partial(method, workflow, *args, id=id, task_queue=queue)
    try:
        with contextlib.suppress(AlreadyStarted):
            return await start(if_running="fail", if_closed="fail"), True
        return await start(if_running="attach", if_closed="attach"), False
    except AlreadyStarted:
        raise Misuse(f"the id {id} belongs to a run of another workflow") from None
    except ServerRefused, ServerUnavailable:
        raise
    except Failure as error:
        raise Misuse(str(error)) from None


async def _follow(
    client: Client,
    handle: Handle[Any],
    stream: Stream,
    stop: asyncio.Event,
    ours: bool,
    resume: str,
) -> _Result | Status:
    """The run's result, or the status to exit with where it will give none."""
    result = asyncio.create_task(_result(handle))
    watching = asyncio.create_task(_watch(client, handle, stream, result))
    stopping = asyncio.create_task(stop.wait())
    try:
        await asyncio.wait([watching, stopping], return_when=asyncio.FIRST_COMPLETED)
        if not watching.done():
            if not ours:
                print_error(f"stopped waiting for {handle.id}, which goes on")
                return Status.INTERRUPTED
            say("cancelling and undoing; Ctrl-C again abandons the run", "yellow")
            try:
                await handle.cancel()
            except ServerUnavailable:
                print_error(f"the server does not answer, so {handle.id} may go on{resume}")
                return Status.NO_SERVER
        if stuck := await watching:
            print_error(stuck + resume)
            return Status.STUCK
    finally:
        for task in (result, watching, stopping):
            task.cancel()
    return result.result()


def _print_failure(id: str, error: BaseException, *, bug: bool, interrupted: bool) -> Status:
    if isinstance(error, RunCancelled) and error.id == id:
        print_error(f"{id} was cancelled")
        return Status.INTERRUPTED if interrupted else Status.FAILED
    if not bug:
        print_error(f"{id} failed: {type(error).__name__}" + (f": {error}" if str(error) else ""))
        return Status.FAILED
    print_error(f"{id} has a bug: {loading.explain(error)}")
    return Status.STUCK


async def _result(handle: Handle[Any]) -> _Result:
    while True:
        try:
            return _Result(await handle.result())
        except ServerUnavailable as error:
            # The run itself may have failed with this; otherwise it is still there to wait for.
            with contextlib.suppress(ServerUnavailable):
                if (await handle.status()).state == "failed":
                    return _Result(error=error)
            say("the server does not answer; still waiting", "yellow")
            await asyncio.sleep(1)
        except (Exception, NonDeterminism) as error:
            if isinstance(handle.transport, Interpreter):
                local = handle.transport.run
                return _Result(error=error, bug=local is not None and error is local.run.bug)
            if isinstance(error, CodecError) and (await handle.status()).state == "completed":
                raise Misuse(f"{handle.id} completed, but this cannot be read: {error}") from None
            return _Result(error=error)


async def _watch(
    client: Client, handle: Handle[Any], stream: Stream, result: asyncio.Task[Any]
) -> str | None:
    """Wait until there is a result, or say why a durable run or one of its children is stuck."""
    local = handle.transport if isinstance(handle.transport, Interpreter) else None
    shown = 0
    while True:
        await asyncio.wait([result], timeout=_STREAM_SECONDS if local else _STATUS_SECONDS)
        if recorder := local and local.run and local.run.recorder:
            for line in recorder.lines[max(shown - recorder.dropped, 0) :]:
                stream.show(line, handle.id)
            shown = recorder.dropped + len(recorder.lines)
        if result.done():
            return None
        # An interpreted run that is left would lose its undos, so it waits for Ctrl-C or a fix.
        for id in () if local else (handle.id, *sorted(stream.with_bugs - {handle.id})):
            with contextlib.suppress(ServerUnavailable):
                status = (await runs.describe(client, id, brief=True)).status
                if status.state == "stuck":
                    return f"{id} is stuck, with nothing undone: {status.error}"
