"""The driver that the SDK's external storage calls, and what it does when the store is down."""

import asyncio
import contextlib
import dataclasses
import hashlib
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Self

import msgspec
from temporalio import activity, client, converter
from temporalio.api.common.v1 import Payload
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.converter import DataConverter, StorageDriverClaim
from temporalio.service import ConnectConfig, RPCError, ServiceClient

from ...dsl import ServerUnavailable, UsageError
from ..sdk.errors import rpc_failure
from ..sdk.threads import in_thread
from . import values
from .files import NAMESPACES, Storage, StorageLike
from .labels import LabellingCodec, deferred, is_our_argument

NAME = "yieldwork"
#: How long a client or a workflow task tries before it reports an outage, in seconds.
PATIENCE = 3.0
#: Whether to wait out an outage. By default an activity does, and nothing else.
WAITS: ContextVar[bool | None] = ContextVar("waits for storage", default=None)
#: In a worker: the activities whose attempts fetch their own arguments.
FETCH_THEIR_OWN: ContextVar[Collection[str] | None] = ContextVar("fetch their own", default=None)

_LOG = logging.getLogger("yieldwork")


class Namespace(msgspec.Struct, frozen=True):
    """A namespace that uses a store. Its id tells it from one of that name on another server."""

    name: str
    id: str = ""

    @property
    def file(self) -> str:
        """Where the store has it on record."""
        return f"{NAMESPACES}/{hashlib.sha256(msgspec.json.encode(self)).hexdigest()[:32]}"


async def identify(service: ServiceClient | None, name: str) -> Namespace:
    """The namespace of this name. It has no id if the server will not say."""
    try:
        if service:
            request = DescribeNamespaceRequest(namespace=name)
            found = await service.workflow_service.describe_namespace(request, retry=True)
            return Namespace(name, found.namespace_info.id)
    except RPCError as error:
        if isinstance(failure := rpc_failure(error), ServerUnavailable):
            raise failure from None
    return Namespace(name)


class Driver(converter.StorageDriver):
    """Stores payloads in a `Storage`, and records there which namespaces do."""

    activity_type: str | None = None

    def __init__(self, storage: Storage, service: ServiceClient | None, namespace: str) -> None:
        self.storage, self._service, self._namespace = storage, service, namespace
        self._recorded: set[str] = set()
        self._has_read: set[bool] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return Driver, (self.storage, None, "")

    def for_activity(self, name: str | None) -> Driver:
        """A copy that knows which activity its payloads belong to."""
        other = Driver(self.storage, self._service, self._namespace)
        other._recorded, other._has_read = self._recorded, self._has_read
        other.activity_type = name
        return other

    def name(self) -> str:
        return NAME

    def type(self) -> str:
        return NAME

    async def store(
        self, context: converter.StorageDriverStoreContext, payloads: Sequence[Payload]
    ) -> list[StorageDriverClaim]:
        async def write(payload: Payload) -> str:
            await self._record(context.namespace or self._namespace)
            return await in_thread(values.write, self.storage, payload)

        keys = [await _retrying(write, each, WAITS.get()) for each in payloads]
        kinds = ({"argument": "yes"} if is_our_argument(each) else {} for each in payloads)
        return [StorageDriverClaim({"key": k} | kind) for k, kind in zip(keys, kinds, strict=True)]

    async def retrieve(
        self, context: converter.StorageDriverRetrieveContext, claims: Sequence[StorageDriverClaim]
    ) -> list[Payload]:
        served = FETCH_THEIR_OWN.get()
        starting = self.activity_type and served is not None and not activity.in_activity()

        async def payload_for(claim: Mapping[str, str]) -> Payload:
            if starting and self.activity_type in (served or ()) and "argument" in claim:
                return deferred(claim.get("key", ""))
            return await self.fetch(claim.get("key", ""), waits=True if starting else WAITS.get())

        return [await payload_for(each.claim_data) for each in claims]

    async def fetch(self, key: str, *, waits: bool | None) -> Payload:
        """The payload with this key. `waits` is as `WAITS`."""
        return await _retrying(self._read, key, waits)

    async def _read(self, key: str) -> Payload:
        payload = await in_thread(values.read, self.storage, key)
        if not self._has_read:
            self._has_read.add(True)
            await self.note_use()
        return payload

    async def note_use(self) -> None:
        """Record that this namespace's runs may refer to values, so that pruning searches it."""
        with contextlib.suppress(ServerUnavailable):  # It may have only the right to read.
            await self._record(self._namespace)

    async def _record(self, name: str) -> None:
        if name and name not in self._recorded:
            namespace = await identify(self._service, name)
            await in_thread(self.storage.create)
            await in_thread(self.storage.write, namespace.file, msgspec.json.encode(namespace))
            self._recorded.add(name)


async def _retrying[T](work: Callable[[Any], Awaitable[T]], arg: object, waits: bool | None) -> T:
    waits = activity.in_activity() if waits is None else waits
    began, pause = time.monotonic(), 0.05
    warn_at = began
    while True:
        try:
            return await work(arg)
        except ServerUnavailable as error:
            if not waits and time.monotonic() + pause - began > PATIENCE:
                raise
            if time.monotonic() >= warn_at:
                _LOG.warning("%s; trying again", error)
                warn_at = time.monotonic() + 60
        await asyncio.sleep(pause)
        pause = min(2 * pause, 2)


@dataclasses.dataclass(frozen=True)
class _ExternalStorage(converter.ExternalStorage, converter.WithSerializationContext):
    """Tells the driver which activity a payload is for, which the SDK's own context does not."""

    def with_context(self, context: converter.SerializationContext) -> Self:
        if not isinstance(context, converter.ActivitySerializationContext):
            return self
        driver: Any = self.drivers[0]
        return dataclasses.replace(self, drivers=[driver.for_activity(context.activity_type)])


def driver_of(data_converter: DataConverter) -> Driver | None:
    """Our driver, if the converter has it."""
    storage = data_converter.external_storage
    found = storage.drivers[0] if isinstance(storage, _ExternalStorage) else None
    return found if isinstance(found, Driver) else None


def with_storage(
    data_converter: DataConverter,
    storage: StorageLike,
    *,
    service: ServiceClient | None = None,
    namespace: str = "",
) -> DataConverter:
    """The converter with our storage, for where there is no `Client`, as in `check_replay`."""
    codec = data_converter.payload_codec
    if data_converter.external_storage and not driver_of(data_converter):
        raise UsageError("the data converter has external storage already, so leave out storage=")
    storage = storage if isinstance(storage, Storage) else Storage(storage)
    if codec and not isinstance(codec, LabellingCodec):
        codec = LabellingCodec(codec, storage.threshold)
    driver = Driver(storage, service, namespace)
    external = _ExternalStorage([driver], payload_size_threshold=storage.threshold)
    return dataclasses.replace(data_converter, payload_codec=codec, external_storage=external)


class StoragePlugin(client.Plugin):
    """Gives an SDK client our storage. Put it after any plugin that sets a data converter."""

    def __init__(self, storage: StorageLike) -> None:
        self._storage = storage if isinstance(storage, Storage) else Storage(storage)

    def configure_client(self, config: client.ClientConfig) -> client.ClientConfig:
        config["data_converter"] = with_storage(
            config["data_converter"],
            self._storage,
            service=config["service_client"],
            namespace=config["namespace"],
        )
        return config

    async def connect_service_client(
        self, config: ConnectConfig, next: Callable[[ConnectConfig], Awaitable[ServiceClient]]
    ) -> ServiceClient:
        return await next(config)
