"""The client, with which a program outside Temporal starts, finds and schedules runs."""

import asyncio
import functools
import uuid
from collections.abc import Callable, Collection, Sequence
from datetime import timedelta
from typing import Any, Self, TypeForm, Unpack, overload

import msgspec
import temporalio.client
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.envconfig import ClientConfig

from ...codecs import Codec
from ...codecs.payloads import codec_for
from ...dsl import Duration, Program, ServerUnavailable, StartOptions, Update, UsageError
from ...dsl.options import (
    InterpretBesideUpdate,
    InterpretOptions,
    OptionsBesideUpdate,
    ScheduleOptions,
    check_options,
    seconds,
)
from ...dsl.signatures import Named
from ...dsl.workflows import workflow_definition
from ..protocol import starts
from ..protocol.effects import GetStatus, ReserveRoom, RunEffect, TerminateRun
from ..protocol.events import Outcome
from ..protocol.limits import Limits
from ..protocol.requests import HandleRequests
from ..protocol.starts import StartPlan
from ..sdk import remote
from ..sdk.errors import builtin_failure, typed_errors
from ..sdk.payload_sizes import measure_encoding
from ..sdk.threads import encode_off_loop
from ..storage import StorageLike, StoragePlugin, with_refs
from ..workflow.history_room import HistoryRoom
from . import sigterm
from .handle import Handle
from .listing import Listing, RunFilter
from .schedules import Schedule, create_or_replace
from .server_transport import ServerTransport
lazy from ..protocol.registration import register
lazy from ..storage import Pruned, prune
lazy from .holder_workers import HolderWorkers
lazy from .interpreter import Interpreter
lazy from .leases import Leases
lazy from .run import FOR_THE_OWNER, ClientRun

DEFAULT_TASK_QUEUE = "default"
_CONNECT_SECONDS = 5
_ABANDON_AFTER = timedelta(minutes=10)


def load_connect_config(profile: str | None, env: dict[str, str] | None = None) -> dict[str, Any]:
    """The SDK's environment configuration, as keywords of its `Client.connect`."""
    try:
        return dict(ClientConfig.load_client_connect_config(profile, override_env_vars=env))
    except Exception as error:
        # The lines after the first quote the file, which may hold a key.
        problem = str(error).partition("\n")[0]
    raise UsageError(f"the Temporal connection settings cannot be read: {problem}")


class Client:
    """Starts and finds runs. `sdk` is the Temporal client underneath."""

    def __init__(
        self,
        sdk: temporalio.client.Client,
        *,
        task_queue: str = DEFAULT_TASK_QUEUE,
        codec: Codec | None = None,
        limits: Limits | None = None,
    ) -> None:
        self.sdk, self.task_queue = sdk, task_queue
        codec = codec_for(codec or Codec(), sdk.data_converter)
        self.codec = with_refs(codec, sdk.data_converter, sdk.namespace)
        self.limits = (limits or Limits()).for_one_client()
        self._room = HistoryRoom(sdk, self.limits)
        #: For `interpret`: the runs that this process owns, and what it needs of the server.
        self.owned: dict[str, ClientRun] = {}
        self.has_standalone_activities: bool | None = None

    @functools.cached_property
    def leases(self) -> Leases:
        """For `interpret`, whose code is loaded only by a process that calls it."""
        return Leases(self)

    @functools.cached_property
    def holders(self) -> HolderWorkers:
        """Also for `interpret`."""
        return HolderWorkers(self)

    @classmethod
    async def connect(
        cls,
        address: str | None = None,
        *,
        profile: str | None = None,
        task_queue: str = DEFAULT_TASK_QUEUE,
        codec: Codec | None = None,
        limits: Limits | None = None,
        storage: StorageLike | None = None,
        **options: Any,
    ) -> Self:
        """Connect as the SDK's environment configuration says, or else to `localhost:7233`.

        `storage` is a folder or an fsspec URL for large values, shared by clients and workers.
        Other keywords go to the SDK's `Client.connect`, and override that configuration.
        """
        config = load_connect_config(profile) | options
        if storage is not None:
            config["plugins"] = [*config.get("plugins", ()), StoragePlugin(storage)]
        target = config["target_host"] = address or config.get("target_host") or "localhost:7233"
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                sdk = await temporalio.client.Client.connect(**config)
        except (RuntimeError, TimeoutError) as error:
            raise ServerUnavailable(f"cannot reach a Temporal server at {target}") from error
        except AssertionError as error:
            if "fork" not in str(error):
                raise
            raise UsageError(
                "this process was forked from one that had connected to Temporal; connect only "
                "after the fork, or pass runtime= a new temporalio.runtime.Runtime"
            ) from error
        return cls(sdk, task_queue=task_queue, codec=codec, limits=limits)

    @overload
    async def start[*Ts, T, A, U](
        self,
        workflow: Callable[[*Ts], Program[T]],
        /,
        *args: *Ts,
        update: tuple[Update[A, U], A],
        **options: Unpack[OptionsBesideUpdate],
    ) -> Handle[T, U]: ...
    @overload
    async def start[*Ts, T](
        self, workflow: Callable[[*Ts], Program[T]], /, *args: *Ts, **options: Unpack[StartOptions]
    ) -> Handle[T]: ...
    async def start(self, workflow: Any, /, *args: Any, **options: Any) -> Handle[Any]:  # type: ignore[misc]
        """Start a durable run on a worker, or attach to the one that has its id."""
        plan = await encode_off_loop(self.plan, workflow, args, options)
        id = plan.start.id
        transport = ServerTransport(self, None if isinstance(workflow, Named) else workflow, id)
        request = starts.update_or_start if "update" in options else starts.start_or_attach
        created, reply = await transport.drive(request(self.codec, plan))
        return Handle(
            HandleRequests(self.codec, id, plan.signature.returns, plan.start.ours),
            transport,
            reply,
            not created,
        )

    async def start_named[T](
        self,
        name: str,
        /,
        *args: object,
        returns: TypeForm[T],
        types: Sequence[Any] | None = None,
        **options: Unpack[StartOptions],
    ) -> Handle[T]:
        """Start a workflow by name. Arguments are encoded as `types`, or else as their classes."""
        named: Any = Named(name, returns, types)
        return await self.start(named, *args, **options)

    async def execute[*Ts, T](
        self, workflow: Callable[[*Ts], Program[T]], /, *args: *Ts, **options: Unpack[StartOptions]
    ) -> T:
        """Start a durable run and wait for its result."""
        return await (await self.start(workflow, *args, **options)).result()

    @overload
    async def interpret[*Ts, T, A, U](
        self,
        workflow: Callable[[*Ts], Program[T]],
        /,
        *args: *Ts,
        update: tuple[Update[A, U], A],
        **options: Unpack[InterpretBesideUpdate],
    ) -> Handle[T, U]: ...
    @overload
    async def interpret[*Ts, T](
        self,
        workflow: Callable[[*Ts], Program[T]],
        /,
        *args: *Ts,
        **options: Unpack[InterpretOptions],
    ) -> Handle[T]: ...
    async def interpret(self, workflow: Any, /, *args: Any, **options: Any) -> Handle[Any]:  # type: ignore[misc]
        """Run a workflow in this process, or resume the run with its id whose process has died.

        Its activities run on the workers, except for those in `activities`. If it is left without
        a process for `abandon_after`, it is cancelled, and workers run its undos.
        """
        activities = tuple(options.pop("activities", ()))
        abandon_after = seconds(options.pop("abandon_after", _ABANDON_AFTER), "abandon_after=")
        plan = await encode_off_loop(self.plan, workflow, args, options)
        (definition,) = register([workflow], self.codec, activities).values()
        await self._learn_capabilities()
        await measure_encoding(self.sdk, self.limits.encoding)
        sigterm.install()
        interpreter = Interpreter(self, definition, plan, activities, abandon_after)
        created, reply = await interpreter.start()
        requests = HandleRequests(self.codec, plan.start.id, plan.signature.returns)
        return Handle(requests, interpreter, reply, not created)

    @overload
    def handle[T](self, workflow: Callable[..., Program[T]], id: str) -> Handle[T]: ...
    @overload
    def handle[T](self, workflow: str, id: str, *, returns: TypeForm[T]) -> Handle[T]: ...
    def handle(self, workflow: Any, id: str, *, returns: Any = Any) -> Handle[Any]:
        """A handle on the run with this id. Nothing is asked of the server yet."""
        if isinstance(workflow, str):
            return Handle(
                HandleRequests(self.codec, id, returns, ours=False), ServerTransport(self, None, id)
            )
        returns = workflow_definition(workflow).signature.returns
        return Handle(HandleRequests(self.codec, id, returns), ServerTransport(self, workflow, id))

    def list(
        self, workflow: Callable[..., Program[Any]] | str | None = None, **where: Unpack[RunFilter]
    ) -> Listing:
        """The matching runs: iterate with `async for`, or take one `page()` at a time.

        The server's index lags a moment behind the runs.
        """
        return Listing(self, workflow, where)

    async def count(
        self, workflow: Callable[..., Program[Any]] | str | None = None, **where: Unpack[RunFilter]
    ) -> int:
        """How many runs `list` would give."""
        return await self.list(workflow, **where).count()

    async def schedule[*Ts](
        self,
        id: str,
        workflow: Callable[[*Ts], Program[Any]],
        /,
        *args: *Ts,
        **options: Unpack[ScheduleOptions],
    ) -> Schedule:
        """Create the schedule with this id, or replace its times, arguments and options.

        One that someone has paused stays paused, unless `paused=` says otherwise.
        """
        return await create_or_replace(self, id, workflow, args, options)

    def schedule_handle(self, id: str) -> Schedule:
        """A handle on the schedule with this id. Nothing is asked of the server yet."""
        return Schedule(self, id)

    async def prune_storage(
        self,
        *,
        dry_run: bool = False,
        older_than: Duration = timedelta(days=1),
        also: Sequence[Client] = (),
        forget: Collection[str] = (),
    ) -> Pruned:
        """Delete the stored values that no retained run, activity or schedule refers to.

        Values younger than `older_than` stay, since they may be on their way into a history. Every
        namespace that has used the storage is searched. One on another server needs a client in
        `also`; one that no longer exists must be named in `forget`.
        """
        others = [each.sdk for each in also]
        return await prune(
            self.sdk, dry_run=dry_run, older_than=older_than, also=others, forget=forget
        )

    def plan(self, workflow: Any, args: Sequence[Any], options: Any) -> StartPlan:
        """A start, checked and encoded, with a default id and task queue filled in."""
        check_options("start", options, StartOptions)
        plan = starts.plan(self.codec, workflow, args, options)
        token = str(uuid.uuid4()) if "update" in options else None
        return plan.with_defaults(
            lambda: f"{plan.start.name}-{uuid.uuid4()}", self.task_queue, token=token
        )

    async def perform(
        self, effect: RunEffect, task_queue: str | None = None, request_id: str | None = None
    ) -> Outcome:
        """Carry out an effect on a run. An interpreted run passes its `task_queue`."""
        owned = self.owned.get(effect.id)
        if owned and owned.outcome is None and isinstance(effect, FOR_THE_OWNER):
            outcome = await owned.submit(effect, from_run=task_queue is not None)
            # Once it has closed, only the server has the run id that its undo runs go by.
            if not (isinstance(effect, GetStatus) and owned.outcome is not None):
                return outcome
        if isinstance(effect, ReserveRoom):
            return msgspec.json.encode(await self._room.answer(effect))
        if refusal := await self._room.refuse_signal(effect):
            return builtin_failure(refusal)
        outcome = await remote.perform(self.sdk, task_queue or self.task_queue, effect, request_id)
        if owned and isinstance(effect, TerminateRun):
            owned.displace()
        return outcome

    async def _learn_capabilities(self) -> None:
        if self.has_standalone_activities is None:
            request = DescribeNamespaceRequest(namespace=self.sdk.namespace)
            with typed_errors():
                described = await self.sdk.workflow_service.describe_namespace(request, retry=True)
            capabilities = described.namespace_info.capabilities
            self.has_standalone_activities = capabilities.standalone_activities
