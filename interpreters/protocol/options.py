"""The options that users write, in the form that effects carry."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from ...codecs import Codec
from ...codecs.crossings import encode
from ...dsl import (
    Retry,
    UsageError,
)
from ...dsl.context import AttributeValue
from ...dsl.options import seconds
from ...dsl.signatures import type_of
from .effects import (
    Properties,
    Retries,
    Settings,
)

#: An undo lists this among the errors that it does not retry. Unlike its summary, its retry policy
#: is shown to its worker and by a describe.
UNDO_MARK = "yieldwork.Undo"
#: In the same place, this says that the heartbeat timeout only notices a lost worker. The worker
#: keeps it up, however seldom the activity sends heartbeats of its own.
KEEP_ALIVE_MARK = "yieldwork.KeepAlive"
_TIMEOUT = 300.0
_DURATIONS = {
    "heartbeat",
    "delay",
    "grace",
    "local_retry_threshold",
    *(n for n in Settings.__struct_fields__ if "timeout" in n),
}


@functools.lru_cache(maxsize=1024)
def retries(retry: Retry) -> Retries:
    """A retry policy as drivers take it."""
    first = seconds(retry.first)
    never = tuple(each if isinstance(each, str) else each.__name__ for each in retry.never)
    cap = max(first, seconds(retry.cap))
    return Retries(retry.attempts, first, retry.factor, cap, never, retry.then == "park")


def settings(options: Mapping[str, Any]) -> Settings:
    """The plain ones among a command's options, as drivers take them."""
    plain = {name: value for name, value in options.items() if name in Settings.__struct_fields__}
    for name in _DURATIONS.intersection(plain):
        plain[name] = seconds(plain[name])
    if "retry" in plain:
        plain["retry"] = retries(plain["retry"])
    return Settings(**plain)


def properties(
    codec: Codec, values: Iterable[AttributeValue], memo: Mapping[str, object] | None
) -> Properties:
    """Search attributes and memo, encoded."""
    attributes = []
    for each in values:
        if not isinstance(each, AttributeValue):
            raise UsageError(f"write SearchAttribute(name, T).set(value), not {each!r}")
        name, kind = each.attribute.name, None if each.value is None else each.attribute.type
        data = encode(codec, each.value, kind, f"search attribute {name}")
        attributes.append((name, each.attribute.kind, data))
    fields = [(k, encode(codec, v, type_of(v), f"memo {k}")) for k, v in (memo or {}).items()]
    return Properties(tuple(attributes), tuple(fields))


@functools.lru_cache(maxsize=1024)
def activity_settings(*options: tuple[str, Any]) -> tuple[Settings, Settings]:
    """An activity's settings with the defaults filled in: as a step, and as an undo."""
    given = settings(dict(options))
    if given.local and (given.heartbeat or given.task_queue):
        raise UsageError("a local activity takes neither heartbeat= nor task_queue=")
    if given.local_retry_threshold and not given.local:
        raise UsageError("local_retry_threshold= has a meaning only with local=True")
    given = replace(given, timeout=given.timeout or given.total_timeout or _TIMEOUT)
    summary = f"undo: {given.summary}" if given.summary else "undo"
    as_undo = given.retry or retries(Retry(attempts=None))
    return (
        replace(given, retry=given.retry or retries(Retry())),
        replace(given, retry=replace(as_undo, never=(*as_undo.never, UNDO_MARK)), summary=summary),
    )


def wait_for_deploy(tries: int) -> float:
    """The seconds until work that no worker could read or run is offered to the workers again."""
    return min(0.5 * 1.5 ** min(tries - 1, 20), 600)
