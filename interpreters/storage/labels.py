"""What the driver and pruning must know of a payload, also when it is encrypted."""

import secrets
from collections.abc import Awaitable, Callable, Collection, Sequence

import msgspec
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.converter import PayloadCodec, SerializationContext, WithSerializationContext

from ..protocol.stored_keys import keys_in
from ..sdk import wire

_LABEL, _ARGUMENT = "yieldwork.storage", "argument"
# It never leaves the process, so no sender's value can pass for what `deferred` makes.
_DEFERRED = f"deferred-{secrets.token_hex(8)}"


def keys_in_payload(payload: Payload) -> set[str]:
    """The keys of the values that a payload refers to."""
    return keys_in(payload.data).union(*map(keys_in, payload.metadata.values()))


def is_our_argument(payload: Payload) -> bool:
    """Whether yieldwork encoded this as an argument. It may have been through a payload codec."""
    label = payload.metadata.get(_LABEL, b"")
    return label.startswith(_ARGUMENT.encode()) or not wire.is_foreign([RawValue(payload)])


def deferred(key: str) -> Payload:
    """What the SDK is given for an argument that the activity's attempt will fetch itself."""
    data = msgspec.json.encode({_DEFERRED: key})
    return Payload(metadata={"encoding": b"json/plain", _DEFERRED: b""}, data=data)


def deferred_key(argument: object) -> str | None:
    """The key in what `deferred` made. The SDK hands that over raw, or as parsed JSON."""
    if isinstance(argument, RawValue) and _DEFERRED in argument.payload.metadata:
        argument = msgspec.json.decode(argument.payload.data)
    return str(argument[_DEFERRED]) if type(argument) is dict and _DEFERRED in argument else None


class LabellingCodec(PayloadCodec, WithSerializationContext):
    """The user's payload codec, with the keys of a payload's `Ref`s left readable beside it.

    Pruning then needs no encryption key, and loads no value. The label also tells the driver
    which large payloads are our arguments.
    """

    def __init__(self, inner: PayloadCodec, threshold: int) -> None:
        self.inner, self._threshold = inner, threshold

    def with_context(self, context: SerializationContext) -> LabellingCodec:
        if isinstance(self.inner, WithSerializationContext):
            return LabellingCodec(self.inner.with_context(context), self._threshold)
        return self

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        if any(map(_stands_for_another, payloads)):
            return await _one_by_one(self.encode, payloads)
        labels = [*map(self._label_of, payloads)]
        encoded = await self.inner.encode(payloads)
        if len(encoded) != len(labels):  # A codec may join payloads.
            labels = [set[str]().union(*labels)] * len(encoded)
        return [*map(_labelled, encoded, labels, strict=True)]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        if any(map(_stands_for_another, payloads)):
            return await _one_by_one(self.decode, payloads)
        return await self.inner.decode([_labelled(each, ()) for each in payloads])

    def _label_of(self, payload: Payload) -> set[str]:
        # A codec may make a payload somewhat larger, and so take it past the threshold.
        argument = is_our_argument(payload) and 2 * len(payload.data) >= self._threshold
        return keys_in_payload(payload) | ({_ARGUMENT} if argument else set())


def _stands_for_another(payload: Payload) -> bool:
    """Whether it only names a stored payload. It then stays readable, for pruning."""
    return bool(payload.external_payloads) or _DEFERRED in payload.metadata


async def _one_by_one(
    convert: Callable[[list[Payload]], Awaitable[list[Payload]]], payloads: Sequence[Payload]
) -> list[Payload]:
    return [*([each] if _stands_for_another(each) else await convert([each])) for each in payloads]


def _labelled(payload: Payload, words: Collection[str]) -> Payload:
    if not words and _LABEL not in payload.metadata:
        return payload
    copy = Payload()
    copy.CopyFrom(payload)
    copy.metadata.pop(_LABEL, None)
    if words:
        copy.metadata[_LABEL] = " ".join(sorted(words)).encode()
    return copy
