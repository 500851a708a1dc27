"""The form of `Ref[T]`: a small object that says where a `T` is stored.

Writing a `Ref` from `Ref.of` stores its value, so it is the one encoding that does I/O.
"""

import hashlib
import re
from collections.abc import Callable
from typing import Any, get_args

import attrs
import msgspec

from ..dsl.failures import CodecError
from ..dsl.refs import NO_STORAGE, Claim, Ref, RefStore, Source
from .errors import Mismatch, StorageFailed, expected
from .forms import Form, FormSource
from .hints import Inferred, identity, spell
from .trials import distance

_LOCATION = re.compile(
    rb'(\{"sha256":"[0-9a-f]{64}"),"size":\d+,"namespace":"[^"]*","driver":"[^"]*","claim":\{[^}]*}}'
)
_IN_WORKFLOW = "a workflow cannot store the value of a Ref; have an activity or a client make it"


def without_locations(data: bytes) -> bytes:
    """JSON with each `Ref` reduced to its hash. Two that are equal may be stored apart."""
    return _LOCATION.sub(rb"\1}", data)


def value_hash(data: bytes) -> str:
    """The hash by which a `Ref` names a value, wherever the `Ref`s inside that are stored."""
    return hashlib.sha256(without_locations(data)).hexdigest()


class _Stored(msgspec.Struct):
    sha256: str
    size: int
    namespace: str
    driver: str
    claim: dict[str, str]


@attrs.frozen
class _Decoder:
    codec: Any
    hint: Any

    def __call__(self, data: bytes) -> Any:
        try:
            return self.codec.decoder(self.hint)(data)
        except CodecError as error:
            crossing = f"the value of a Ref[{spell(self.hint)}]"
            raise CodecError(error.problem, error.path, crossing) from None


def form(hint: Any, converter: FormSource) -> Form:
    [inner] = get_args(hint) or [Any]
    converter.form(inner)  # It must be supported too.
    store, codec = converter.refs or (None, None)
    source = Source(store, _Decoder(codec, inner))
    written_as = inner if get_args(hint) else Inferred

    def write(value: Any) -> Any:
        if type(value) is not Ref:
            raise expected("Ref", value)
        claim, read_as = value.claim, value.source and value.source.decode
        if isinstance(read_as, _Decoder) and identity(read_as.hint) != identity(inner):
            distance.steps += 1  # In a union, the member that it was received as goes first.
        if value.held:
            if store is None or codec is None:
                raise Mismatch(_IN_WORKFLOW if converter.in_workflow else NO_STORAGE)
            claim = value.claim = _put(store, codec.encoder(written_as), value.held[0])
        if claim is None:
            raise Mismatch("this Ref has no value; make one with Ref.of(value)")
        if converter.for_comparison:
            return {"sha256": claim.sha256}
        return dict(zip(_Stored.__struct_fields__, (*claim[:-1], dict(claim.data)), strict=True))

    def read(plain: Any, _: Any = None) -> Any:
        if type(plain) is not dict:
            raise expected("an object for Ref", plain)
        try:
            stored = msgspec.convert(plain, _Stored)
        except msgspec.ValidationError as error:
            raise Mismatch(f"this is not a Ref: {error}") from None
        return Ref(None, Claim(*msgspec.structs.astuple(stored)), source)

    return Form(write, read, {dict}, {Ref}, fields=_Stored.__struct_fields__)


def _put(store: RefStore, encode: Callable[[Any], bytes], value: Any) -> Claim:
    try:
        data = encode(value)
    except CodecError as error:
        raise Mismatch(error.problem, ".load()" + error.path.removeprefix("$")) from None
    try:
        return store.put(data)
    except Exception as error:
        raise StorageFailed(error) from None
