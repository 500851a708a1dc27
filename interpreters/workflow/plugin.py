"""yieldwork inside a stock SDK worker or replayer."""

import asyncio
import contextlib
import copy
import uuid
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any

from temporalio import activity, worker, workflow
from temporalio.client import Client, WorkflowHistory
from temporalio.common import WorkerDeploymentVersion
from temporalio.converter import DataConverter

from ...codecs import Codec
from ...dsl import Context, Operation
from ...dsl.activities import is_dynamic
from ..kernel import Observer
from ..protocol.activities import serve
from ..protocol.limits import Limits
from ..protocol.registration import register
from ..sdk import eager
from ..sdk.payload_sizes import measure_encoding
from ..storage import with_refs
from ..storage.driver import FETCH_THEIR_OWN, driver_of
from . import builtin, inline_host
from .activities import CallInterceptor, WorkerActivities, unknown_activity
from .builtin_host import ActivityRelay, BuiltinHost
from .history_room import HistoryRoom
from .host import EXTERN, Host, WorkerState
from .inspection import Inspection
from .monitoring import BUG_REPORTER, BugReporter
from .run_logs import RunLogs
from .stopping import stop_activity
lazy from .nexus import service_handlers
lazy from .sandbox import SandboxedHost, require_importable, with_passthrough

# The SDK's number of slots for activities, and again for local ones, where none is given.
_DEFAULT_SLOTS = 100
# How long each further step of a worker's shutdown gets once the event loop is being closed.
_TEARDOWN_SECONDS = 0.25
# How long a run waits for the worker that has it in memory. With the SDK's default, an inline
# program would be taken over from a dead worker only after fifteen seconds.
_SDK_STICKY_TIMEOUT, _STICKY_TIMEOUT = timedelta(seconds=10), timedelta(seconds=4)

for _logger in (activity.logger, workflow.logger):
    _logger.base_logger.addFilter(Context.log_filter)


def _extend(config: Any, key: str, items: Iterable[Any]) -> None:
    config[key] = [*config.get(key, ()), *items]


def _thread_pool(config: worker.WorkerConfig) -> ThreadPoolExecutor:
    slots = config.get("max_concurrent_activities") or _DEFAULT_SLOTS
    slots += config.get("max_concurrent_local_activities") or _DEFAULT_SLOTS
    # Threads start on demand, and a tuner has no fixed number of slots.
    return ThreadPoolExecutor(10_000 if config.get("tuner") else slots, "activity")


def _without_plugins(client: Client, *first: Any) -> Client:
    """The client as its plugins have configured it, with the interceptors `first` before its own.

    The SDK applies a client's plugins to every worker that is made from it.
    """
    config = client.config(active_config=True)
    config["plugins"], config["interceptors"] = [], [*first, *config["interceptors"]]
    return Client(**config)


@contextlib.contextmanager
def _exit_with_the_loop() -> Iterator[None]:
    """Keep cancelling this task if every task is cancelled, as `asyncio.run` does when it ends.

    That also cancels the SDK's pollers, and its shutdown can then wait for them for ever. The first
    cancel must come at once: the last step of that shutdown waits in a thread that no cancel stops,
    and which the process would wait for as it exits.
    """
    loop, task, inside = asyncio.get_running_loop(), asyncio.current_task(), True

    def cancel_again() -> None:
        if inside and task:
            task.cancel()
            loop.call_later(_TEARDOWN_SECONDS, cancel_again)

    # Nothing else knows of this task, so only a cancel of all tasks ends it early.
    idle = loop.create_task(asyncio.Event().wait())
    idle.add_done_callback(lambda _: cancel_again())
    try:
        yield
    finally:
        inside = False
        idle.cancel()


class _Interceptor(worker.Interceptor):
    """Holds what belongs to one worker, and hands its `WorkerState` to the workflow class."""

    #: Set for a worker. A replayer runs no activities.
    activities: WorkerActivities
    inline: inline_host.InlineHost
    bugs: BugReporter | None = None

    def __init__(self, plugin: Plugin, state: WorkerState) -> None:
        self.plugin, self.state = plugin, state
        self.threads: ThreadPoolExecutor | None = None

    def intercept_activity(
        self, next: worker.ActivityInboundInterceptor
    ) -> worker.ActivityInboundInterceptor:
        return CallInterceptor(next, self.activities)

    def workflow_interceptor_class(
        self, input: worker.WorkflowInterceptorClassInput
    ) -> type[worker.WorkflowInboundInterceptor]:
        if self.state.workflows:
            input.unsafe_extern_functions[EXTERN] = lambda: self.state
            input.unsafe_extern_functions[BUG_REPORTER] = lambda: self.bugs
        return Inspection


class Plugin(worker.Plugin):
    """Adds workflows and activities to a `temporalio.worker.Worker` or `Replayer`.

    Ordinary workflows beside them keep their converter and their sandbox. `operations` maps a Nexus
    operation to the workflow that serves it. `sandbox=True` runs ours inside the SDK's sandbox as
    well. `observer` gives the `Observer` that is to watch a run id.
    """

    _serves_builtins = True

    def __init__(
        self,
        *,
        workflows: Iterable[Callable[..., Any]] = (),
        activities: Iterable[Callable[..., Any]] = (),
        operations: Mapping[Operation[Any, Any], Callable[..., Any]] | None = None,
        codec: Codec | None = None,
        limits: Limits | None = None,
        sandbox: bool = False,
        observer: Callable[[str], Observer] | None = None,
    ) -> None:
        activities = tuple(activities)
        self._codec, self._limits = codec or Codec(), (limits or Limits()).for_one_client()
        self._operations = dict(operations or {})
        workflows = (*workflows, *self._operations.values())
        self._workflows = register(workflows, self._codec, activities)
        self._sandbox = sandbox
        if sandbox:
            require_importable(self._workflows.values())
        self._activities = serve(activities, self._codec, self._limits)
        self._observer = observer

    def name(self) -> str:
        return "yieldwork"

    def configure_worker(self, config: worker.WorkerConfig) -> worker.WorkerConfig:
        interceptor = self._install(config, config["client"].data_converter)
        if config["client"].data_converter.external_storage is None:
            # Above 1, the SDK makes a task for each payload, even with nowhere to fetch it from.
            config["max_workflow_task_external_storage_concurrency"] = 1
        if callback := config.get("patch_activation_callback"):
            # It decides the user's patches. Ours record what a run has already decided.
            config["patch_activation_callback"] = lambda patch: (
                patch.patch_id.startswith("yw.") or callback(patch)
            )
        private = interceptor.state.private
        client, served = config["client"], self._activities.values()
        for each in served:
            each.codec = interceptor.state.codec
        sync = any(not each.is_async for each in served)
        if sync and config.get("activity_executor") is None:
            config["activity_executor"] = interceptor.threads = _thread_pool(config)
        activities = WorkerActivities(
            served, client, self._limits, private, config.get("activity_executor")
        )
        interceptor.activities = activities
        _extend(config, "activities", activities.definitions)
        interceptor.inline = inline_host.InlineHost(
            activities, self._workflows, interceptor.state.codec, self._limits
        )
        activities.host_inline = interceptor.inline.interceptor
        if served:
            _extend(config, "activities", [inline_host.declaration])
        if config.get("sticky_queue_schedule_to_start_timeout") == _SDK_STICKY_TIMEOUT:
            config["sticky_queue_schedule_to_start_timeout"] = _STICKY_TIMEOUT
        if served and not any(map(is_dynamic, config["activities"])):
            _extend(config, "activities", [unknown_activity(private)])
        # This interceptor must be the outermost, and the SDK puts a client's before a worker's.
        inherited = client.config(active_config=True)["interceptors"]
        if any(isinstance(each, worker.Interceptor) for each in inherited):
            config["client"] = _without_plugins(client, activities)
        else:
            config["interceptors"] = [activities, *config["interceptors"]]
        if self._operations:
            services = service_handlers(self._operations, self._codec, self._limits, private)
            _extend(config, "nexus_service_handlers", services)
        return config

    def configure_replayer(self, config: worker.ReplayerConfig) -> worker.ReplayerConfig:
        self._install(config, config.get("data_converter", DataConverter.default))
        return config

    async def run_worker(
        self, worker: worker.Worker, next: Callable[[worker.Worker], Awaitable[None]]
    ) -> None:
        config = worker.config(active_config=True)
        interceptor = self._installed(config)
        interceptor.inline.configure(config)
        await measure_encoding(config["client"], self._limits.encoding)
        # Its runs may hold the `Ref`s of another namespace, and neither store nor load a value.
        driver = driver_of(config["client"].data_converter)
        noting = driver and asyncio.create_task(driver.note_use())
        starts_here = bool(self._workflows) and not interceptor.state.versioned
        interceptor.bugs = BugReporter(config["client"])
        fetching = FETCH_THEIR_OWN.set(interceptor.activities.served)
        try:
            with (
                _exit_with_the_loop(),
                eager.serving(config["client"], config["task_queue"], starts_here),
            ):
                async with self._builtins_of(config, interceptor.activities.history_room):
                    await next(worker)
        finally:
            if noting:
                noting.cancel()
            interceptor.bugs.close()
            FETCH_THEIR_OWN.reset(fetching)
            interceptor.state.close()
            interceptor.inline.close()
            if interceptor.threads:
                interceptor.threads.shutdown(wait=False)

    @contextlib.asynccontextmanager
    async def run_replayer(
        self,
        replayer: worker.Replayer,
        histories: AsyncIterator[WorkflowHistory],
        next: Callable[..., contextlib.AbstractAsyncContextManager[Any]],
    ) -> AsyncIterator[AsyncIterator[worker.WorkflowReplayResult]]:
        state = self._installed(replayer.config(active_config=True)).state

        async def noted() -> AsyncIterator[WorkflowHistory]:
            async for history in histories:
                state.replayed[history.run_id] = history
                yield history

        try:
            async with next(replayer, noted()) as results:
                yield results
        finally:
            state.close()

    def _install(self, config: Any, converter: DataConverter) -> _Interceptor:
        private = converter.payload_codec is not None
        versioned = getattr(config.get("deployment_config"), "use_worker_versioning", False)
        namespace = config["client"].namespace if "client" in config else config["namespace"]
        codec = with_refs(self._codec, converter, namespace)
        state = WorkerState(
            self._workflows, codec, self._limits, private, self._observer, versioned
        )
        interceptor = _Interceptor(self, state)
        _extend(config, "interceptors", [interceptor])
        if self._workflows:
            host = Host if self._serves_builtins else BuiltinHost
            _extend(config, "workflows", [SandboxedHost if self._sandbox else host])
            if self._sandbox:
                config["workflow_runner"] = with_passthrough(config["workflow_runner"])
        return interceptor

    def _installed(self, config: Any) -> _Interceptor:
        found = (each for each in config["interceptors"] if isinstance(each, _Interceptor))
        return next(each for each in found if each.plugin is self)

    def _observed(self, observer: Observer) -> Plugin:
        plugin = copy.copy(self)
        plugin._observer = lambda _: observer
        return plugin

    def builtin_worker(
        self,
        client: Client,
        task_queue: str,
        interceptors: Sequence[worker.Interceptor] = (),
        room: HistoryRoom | None = None,
        executor: ThreadPoolExecutor | None = None,
    ) -> worker.Worker:
        """The worker for the library's own workflows and activities, beside `task_queue`."""
        client = _without_plugins(client)
        plugin = Plugin(workflows=builtin.WORKFLOWS, codec=self._codec, limits=self._limits)
        plugin._serves_builtins = False
        # The SDK lets one process poll a queue twice only under different build ids.
        build = WorkerDeploymentVersion("yieldwork", uuid.uuid4().hex)
        logs = RunLogs(client, self._observed if self._workflows else None, interceptors)
        room = room or HistoryRoom(client, self._limits)
        return worker.Worker(
            client,
            task_queue=builtin.task_queue_for(task_queue),
            workflows=[ActivityRelay],
            activities=[
                builtin.remote_activity(client, task_queue, room, logs),
                stop_activity(client),
            ],
            plugins=[plugin],
            deployment_config=worker.WorkerDeploymentConfig(build, use_worker_versioning=False),
            interceptors=interceptors,
            workflow_task_executor=executor,
            max_concurrent_activities=builtin.SLOTS,
            # An interpreted run is not resumed until its holder has left the dead process.
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
            workflow_task_poller_behavior=worker.PollerBehaviorSimpleMaximum(2),
            activity_task_poller_behavior=worker.PollerBehaviorSimpleMaximum(2),
        )

    def _builtins_of(self, config: worker.WorkerConfig, room: HistoryRoom) -> Any:
        if not self._serves_builtins:
            return contextlib.nullcontext()
        theirs = [i for i in config["interceptors"] if not isinstance(i, _Interceptor)]
        return self.builtin_worker(config["client"], config["task_queue"], theirs, room)
