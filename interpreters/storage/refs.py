"""The values of `Ref`s, kept through a client's payload codec and its storage driver."""

import asyncio
import functools
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from temporalio import converter
from temporalio.api.common.v1 import Payload

from ...codecs import Codec
from ...codecs.payloads import from_payload, to_payload
from ...codecs.refs import value_hash
from ...dsl import UsageError
from ...dsl.refs import Claim, StoredValueError
from ..sdk.threads import block_on, in_thread, running_loop
from .driver import WAITS

_LOG = logging.getLogger("yieldwork")
# A `Ref` goes from run to run, so a payload codec is given this in place of a workflow's id.
_OWNER = "yieldwork.ref"


def with_refs(codec: Codec, data_converter: converter.DataConverter, namespace: str) -> Codec:
    """`codec`, able to store and load the values of `Ref`s if there is external storage."""
    if (storage := data_converter.external_storage) is None:
        return codec
    store = _Store(storage, data_converter.payload_codec, namespace, running_loop())
    return codec.with_ref_store(store)


class _Store:
    """A `RefStore` over any driver."""

    def __init__(
        self,
        storage: converter.ExternalStorage,
        codec: converter.PayloadCodec | None,
        namespace: str,
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        self._storage, self._codec, self._namespace, self._loop = storage, codec, namespace, loop

    def __reduce__(self) -> tuple[Any, ...]:
        return _Store, (self._storage, self._codec, self._namespace)

    def put(self, data: bytes) -> Claim:
        sha256 = value_hash(data)
        driver, claim = self._block_on(self._store(to_payload(data)))
        return Claim(sha256, len(data), self._namespace, driver, dict(claim.claim_data))

    def get(self, claim: Claim) -> bytes:
        if running_loop():
            _warn_of_blocking()
        return _checked(claim, self._block_on(self._retrieve(claim)))

    async def get_async[T](self, claim: Claim, decode: Callable[[bytes], T]) -> T:
        if self._loop and self._loop.is_running() and self._loop is not running_loop():
            return await in_thread(lambda: decode(self.get(claim)))
        payload = await self._retrieve(claim)
        return await in_thread(lambda: decode(_checked(claim, payload)))

    def _block_on[T](self, work: Coroutine[Any, Any, T]) -> T:
        # An event loop must not be held for the length of an outage.
        token = WAITS.set(False if running_loop() else WAITS.get())
        try:
            return block_on(work, self._loop)
        finally:
            WAITS.reset(token)

    def _codec_for(self, namespace: str) -> converter.PayloadCodec | None:
        codec = self._codec
        if isinstance(codec, converter.WithSerializationContext):
            return codec.with_context(converter.WorkflowSerializationContext(namespace, _OWNER))
        return codec

    async def _store(self, payload: Payload) -> tuple[str, converter.StorageDriverClaim]:
        if codec := self._codec_for(self._namespace):
            [payload] = await codec.encode([payload])
        select, driver = self._storage.driver_selector, self._storage.drivers[0]
        if select:  # It cannot keep a `Ref`'s value in history, so `None` means the first driver.
            asked = converter.StorageDriverSelectContext(namespace=self._namespace)
            driver = select(asked, payload) or driver
        context = converter.StorageDriverStoreContext(namespace=self._namespace)
        [claim] = await driver.store(context, [payload])
        return driver.name(), claim

    async def _retrieve(self, claim: Claim) -> Payload:
        drivers = {each.name(): each for each in self._storage.drivers}
        if claim.driver not in drivers:
            raise UsageError(f"this Ref needs the storage driver {claim.driver[:100]!r}")
        asked = [converter.StorageDriverClaim(claim.data)]
        found = await drivers[claim.driver].retrieve(
            converter.StorageDriverRetrieveContext(), asked
        )
        codec = self._codec_for(claim.namespace)
        [payload] = await codec.decode(found) if codec else found
        return payload


def _checked(claim: Claim, payload: Payload) -> bytes:
    data = from_payload(payload)
    if value_hash(data) != claim.sha256:
        problem = "is not the one that its Ref names: it was altered, or a payload codec is missing"
        raise StoredValueError(" ".join(claim.data.values())[:200], problem)
    return data


@functools.cache
def _warn_of_blocking() -> None:
    _LOG.warning("ref.load() holds up the event loop; in async code, use `await ref.load_async()`")
