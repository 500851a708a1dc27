"""The value of a signal, an update, a query or a start, as a name and a list of payloads."""

from collections.abc import Sequence
from typing import Any, get_args

import msgspec

from ...codecs import Codec
from ...codecs.crossings import decode, decode_message, encode, encode_message
from ...dsl import Channel, Dynamic, Query, State, Update, UsageError
from ...dsl.annotations import without_alias
from ...dsl.signatures import Named, Signature, type_of
from ...dsl.workflows import WorkflowDefinition

type Declared = Channel[Any] | Update[Any, Any] | Query[Any, Any] | State[Any]


def _type_and_crossing(declared: Declared) -> tuple[Any, str]:
    if isinstance(declared, Channel):
        return declared.type, f"signal {declared.name}"
    if isinstance(declared, Update):
        return declared.request, f"update {declared.name}"
    return declared.argument if isinstance(declared, Query) else None, f"query {declared.name}"


def payload_types(declared: Declared) -> list[Any]:
    """The type of each of a message's payloads, or of none if their number is not fixed."""
    kind, _ = _type_and_crossing(declared)
    if isinstance(declared, State) or not declared.spread:
        return [] if kind is Dynamic else [kind]
    parts = get_args(without_alias(kind))
    return [] if ... in parts else list(parts)


def _require_dynamic(value: object, crossing: str) -> Dynamic:
    if not isinstance(value, Dynamic):
        raise UsageError(f"{crossing} takes Dynamic(name, args), not {value!r}")
    return value


def encode_value(codec: Codec, declared: Declared, value: object) -> tuple[str, tuple[bytes, ...]]:
    """The name under which to send a message, and its payloads."""
    kind, crossing = _type_and_crossing(declared)
    if kind is Dynamic:
        call = _require_dynamic(value, crossing)
        return call.name, tuple(encode(codec, each, type_of(each), crossing) for each in call.args)
    if not isinstance(declared, State) and declared.spread:
        items = msgspec.json.decode(encode(codec, value, kind, crossing), type=list[msgspec.Raw])
        return declared.name, tuple(map(bytes, items))
    return declared.name, encode_message(codec, value, kind, crossing)


def decode_value(codec: Codec, declared: Declared, name: str, args: Sequence[bytes]) -> Any:
    """The value of a message that came under `name`."""
    kind, crossing = _type_and_crossing(declared)
    if kind is Dynamic:
        return decode_dynamic(codec, name, args)
    if not isinstance(declared, State) and declared.spread:
        return decode(codec, b"[%b]" % b",".join(args), kind, crossing)
    return decode_message(codec, args, kind, crossing)


def decode_dynamic(codec: Codec, name: str, args: Sequence[bytes]) -> Dynamic:
    """A call that nothing is declared for."""
    return Dynamic(name, [decode(codec, each, Any, f"arguments of {name}") for each in args])


def call_of(definition: WorkflowDefinition, args: Sequence[Any]) -> tuple[Signature, Sequence[Any]]:
    """The signature and arguments with which to start a workflow, be it a dynamic one or not."""
    if not definition.dynamic:
        return definition.signature, args
    call = _require_dynamic(args[0] if len(args) == 1 else args, f"workflow {definition.name}")
    return Named(call.name, definition.signature.returns, None).signature(call.args), call.args
