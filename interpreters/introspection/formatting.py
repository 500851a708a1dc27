"""Values and commands as one line of text, with no address or hash order in it."""

import dataclasses
import enum
import functools
import random
import re
from collections.abc import Iterable, Mapping
from datetime import date, time, timedelta
from string.templatelib import Template
from types import FunctionType, MethodType
from typing import Any

import attrs

from ...dsl import Channel, Command, Lock, Operation, Query, Request, SearchAttribute, State, Update
from ...dsl.activities import Activity, Method, activity_name
from ...dsl.command import walk
from ...dsl.context import AttributeValue
from ...dsl.signatures import Named
from ...dsl.streams import Stream

_PLAIN = {type(None), bool, int, float}
_DECLARED = (Channel, Update, State, Stream, Query, Operation, SearchAttribute, Named)
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_DEPTH = 40
# Only a value in external storage is this long. Copying it would hold up its workflow task.
_LONGEST = 5_000_000
_command_fields = functools.cache(attrs.fields)
_UNITS = (("d", 86_400_000), ("h", 3_600_000), ("m", 60_000))


def format_duration(seconds: float) -> str:
    """A duration as `3d2h`, `1m30s` or `0.25s`."""
    left, text = round(abs(seconds) * 1000), "-" * (seconds < 0)
    for unit, size in _UNITS:
        if left >= size:
            text += f"{left // size}{unit}"
            left %= size
    return text + f"{left / 1000:g}s" if left or abs(seconds) < 1 else text


def printable(text: str) -> str:
    """`text` with line breaks and terminal controls escaped."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def format_value(value: Any, path: tuple[int, ...] = ()) -> str:
    """A value much as `repr` gives it. Fields declared with `repr=False` are left out."""
    kind: Any = type(value)
    if kind is str or kind is bytes:
        return repr(value) if len(value) < _LONGEST else _beginning_of(value)
    if kind in _PLAIN:
        return hex(value) if kind is int and value.bit_length() > 10_000 else repr(value)
    if kind is FunctionType:
        return _format_function(value)
    # It tells objects apart as `id` does, but `id` would call the guard's audit hook.
    if (address := object.__hash__(value)) in path or len(path) > _DEPTH:
        return "..."
    path = (*path, address)
    if (fields := _fields(kind)) is not None:
        inside = []
        for name in fields:
            inside.append(f"{name}={format_value(getattr(value, name, None), path)}")
        return f"{kind.__name__}({', '.join(inside)})"
    if isinstance(value, list | tuple):
        items = ", ".join([format_value(each, path) for each in value])
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, Mapping):
        pairs = [f"{format_value(k, path)}: {format_value(v, path)}" for k, v in value.items()]
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, set | frozenset):
        return (
            f"{{{', '.join(sorted(format_value(each, path) for each in value))}}}"
            if value
            else "set()"
        )
    return _format_other(value, path)


def _beginning_of(text: str | bytes) -> str:
    return f"{text[:100]!r}... ({len(text):,} {'characters' if type(text) is str else 'bytes'})"


@functools.lru_cache(maxsize=1024)
def _fields(kind: Any) -> tuple[str, ...] | None:
    if issubclass(kind, (*_DECLARED, Command, Method, Request, AttributeValue)):
        return None
    if attrs.has(kind):
        return tuple(field.name for field in attrs.fields(kind) if field.repr)
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind) if field.repr)
    if isinstance(model := getattr(kind, "model_fields", None), dict):
        return tuple(name for name, field in model.items() if field.repr)
    return getattr(kind, "_fields", None) if issubclass(kind, tuple) else None


def _format_other(value: Any, path: tuple[int, ...]) -> str:
    if isinstance(value, _DECLARED):
        return value.name
    if isinstance(value, Command):
        return format_command(value)
    if isinstance(value, Request):
        return f"{value.update.name}({format_value(value.value, path)})"
    if isinstance(value, AttributeValue):
        return f"{value.attribute.name}={format_value(value.value, path)}"
    if isinstance(value, Template):
        parts = (p if isinstance(p, str) else f"{{{format_value(p.value, path)}}}" for p in value)
        return f"t{''.join(parts)!r}"
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, timedelta):
        return format_duration(value.total_seconds())
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, BaseException):
        return format_call(type(value).__name__, value.args)
    if isinstance(value, Method):
        return activity_name(value.fn)
    if isinstance(value, MethodType | type):
        return _format_function(value)
    if isinstance(value, Lock | random.Random) or _plain_object(type(value)):
        return f"<{type(value).__name__}>"
    return _ADDRESS.sub("", repr(value))


def _format_function(fn: Any) -> str:
    return "lambda" if fn.__name__ == "<lambda>" else activity_name(fn)


def _plain_object(kind: Any) -> bool:
    return kind.__repr__ is object.__repr__


def format_call(name: str, args: Iterable[Any]) -> str:
    """`name(args)`."""
    return f"{name}({', '.join(map(format_value, args))})"


def format_command(command: Command[Any]) -> str:
    """A command as it would be written, less the commands inside it, which get their own lines."""
    if type(command) is Activity and not command.options:
        return format_call("Activity", (command.fn, *command.args))
    words: list[str] = []
    kind: Any = type(command)
    for field in _command_fields(kind):
        value = getattr(command, name := field.name)
        if name in {"args", "values", "names"}:
            words += map(format_value, value)
        elif name == "options":
            for option, each in value.items():
                words.append(f"{option}={format_value(each)}")
        elif name == "commands":
            words.append(f"{len(value)} branches" if len(value) != 1 else "1 branch")
        elif isinstance(value, Command):
            words.append("...")
        elif field.default is attrs.NOTHING or value != field.default:
            words.append(f"{name}={format_value(value)}" if field.kw_only else format_value(value))
    return f"{kind.__name__}({', '.join(words)})"


def name_of(command: Command[Any]) -> str:
    """The name of the first activity, workflow or program in a command, or else of its class."""
    for part in walk(command):
        for field in ("fn", "workflow", "program", "operation", "update", "channel"):
            if (target := getattr(part, field, None)) is not None:
                return format_value(target)
    return type(command).__name__
