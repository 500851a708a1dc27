"""Arguments, options and properties as the SDK takes them."""

import functools
import hashlib
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import msgspec
from temporalio.api.common.v1 import Payload
from temporalio.api.common.v1 import RetryPolicy as RetryMessage
from temporalio.common import (
    Priority,
    RawValue,
    RetryPolicy,
    SearchAttributeKey,
    SearchAttributePair,
    TypedSearchAttributes,
    WorkflowIDReusePolicy,
)

from ...codecs.payloads import from_payload, to_payload
from ..protocol.carryover import split_start
from ..protocol.effects import (
    AskUpdate,
    Properties,
    Retries,
    RunActivity,
    SendMessage,
    Settings,
    StartRun,
)
from ..protocol.events import NOTHING

_INTERNAL_TAG = "yieldwork"
_KEY_PREFIX = "key:"
# In the metadata of arguments that yieldwork encoded. A worker that cannot read those is too old.
_MARK = "yw"
# Holds `Context` values: in the metadata of a message's first payload, or in an activity's last.
_BOUND = "yieldwork.context"
_BOUND_PREFIX = b'{"%b":' % _BOUND.encode()
_REUSE_POLICIES = {
    "never": WorkflowIDReusePolicy.REJECT_DUPLICATE,
    "always": WorkflowIDReusePolicy.ALLOW_DUPLICATE,
    "if_failed": WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY,
}


def raw(data: bytes) -> RawValue:
    """JSON as a value that skips the SDK's converter, but not the client's payload codec."""
    return RawValue(to_payload(data))


def raws(args: Sequence[bytes]) -> list[RawValue]:
    """Each of `args` as `raw` gives it, with the mark that says that yieldwork encoded it."""
    payloads = [*map(to_payload, args)]
    for payload in payloads:
        payload.metadata[_MARK] = b""
    return [*map(RawValue, payloads)]


def is_foreign(values: Sequence[Any]) -> bool:
    """Whether these arguments lack that mark. With none, there is no telling."""
    return not (values and type(values[0]) is RawValue and _MARK in values[0].payload.metadata)


def args_with(
    args: Sequence[bytes], extra: bytes | None, bound: bytes | None = None
) -> list[RawValue]:
    """The user's arguments, followed by a key or a carryover if there is one.

    A message's `Context` values go in a payload's metadata. A header would miss the payload codec.
    """
    values = raws(args) + ([] if extra is None else [internal(extra)])
    if bound is not None:
        values = values or [internal(b"")]
        values[0].payload.metadata[_BOUND] = bound
    return values


def bound_of(values: Sequence[RawValue]) -> bytes | None:
    """The `Context` values that `args_with` has added."""
    return values[0].payload.metadata.get(_BOUND) if values else None


def activity_args(effect: RunActivity) -> list[RawValue]:
    """An activity's arguments, followed by its `Context` values if it has any.

    Those are no metadata, which the SDK drops when a call leaves out a parameter.
    """
    # A last argument that only looks like such values must not be taken for them.
    if effect.bound is None and split_bound(effect.args)[1] is None:
        return raws(effect.args)
    return raws((*effect.args, _BOUND_PREFIX + (effect.bound or b"{}") + b"}"))


def split_bound(args: Sequence[bytes]) -> tuple[Sequence[bytes], bytes | None]:
    """The reverse of `activity_args`."""
    if args and args[-1].startswith(_BOUND_PREFIX):
        return args[:-1], args[-1][len(_BOUND_PREFIX) : -1]
    return args, None


def data_of(value: RawValue | None) -> bytes:
    """The JSON in a raw value. Code in other languages may return no payload at all."""
    return NOTHING if value is None else from_payload(value.payload)


def internal(data: bytes) -> RawValue:
    """Our own bytes, tagged so that `split_args` can tell them from the user's arguments."""
    return RawValue(Payload(metadata={"encoding": b"binary/plain", _INTERNAL_TAG: b"1"}, data=data))


def split_args(values: Sequence[RawValue]) -> tuple[tuple[bytes, ...], bytes | None]:
    """The user's arguments, and the `internal` bytes that follow them, if any."""
    if values and _INTERNAL_TAG in values[-1].payload.metadata:
        return tuple(map(data_of, values[:-1])), values[-1].payload.data or None
    return tuple(map(data_of, values)), None


def signal_args(message: SendMessage) -> list[RawValue]:
    """A signal's arguments, followed by its sender's key if it has one."""
    key = None if message.key is None else message.key.encode()
    return args_with(message.args, key, message.bound)


def key_digest(key: str) -> str:
    """An update's key as its run knows it. It has to fit in an id."""
    return hashlib.sha256(key.encode()).hexdigest()[:32]


def update_id(update: AskUpdate) -> str | None:
    """The id that stands for an update's key, which the server too deduplicates by."""
    return None if update.key is None else f"{_KEY_PREFIX}{update.name}:{key_digest(update.key)}"


def update_key(id: str, name: str) -> str | None:
    """The key's digest, if this is an id that `update_id` made."""
    prefix = f"{_KEY_PREFIX}{name}:"
    return id.removeprefix(prefix) if id.startswith(prefix) else None


def duration(seconds: float | None) -> timedelta | None:
    """Seconds as the SDK takes them."""
    return None if seconds is None else timedelta(seconds=seconds)


class _CachedRetryPolicy(RetryPolicy):
    """Checked and converted once, where the SDK would do both for each activity."""

    @functools.cached_property
    def _message(self) -> RetryMessage:
        message = RetryMessage()
        super().apply_to_proto(message)
        return message

    def apply_to_proto(self, proto: RetryMessage) -> None:
        proto.MergeFrom(self._message)


@functools.lru_cache(maxsize=1024)
def retry_policy(retry: Retries | None) -> RetryPolicy | None:
    """A retry policy as the SDK takes it. Cached: do not mutate."""
    if retry is None:
        return None
    first, cap = timedelta(seconds=retry.first), timedelta(seconds=retry.cap)
    return _CachedRetryPolicy(first, retry.factor, cap, retry.attempts or 0, list(retry.never))


def never_retries(policy: RetryPolicy | None, name: str) -> bool:
    """Whether a policy lists this among the errors that it does not retry, as it does our marks."""
    return policy is not None and name in (policy.non_retryable_error_types or ())


def _shared_options(settings: Settings) -> dict[str, Any]:
    options: dict[str, Any] = {"retry_policy": retry_policy(settings.retry)}
    if settings.task_queue:
        options["task_queue"] = settings.task_queue
    if settings.priority or settings.fairness_key or settings.fairness_weight:
        weight = settings.fairness_weight and float(settings.fairness_weight)
        options["priority"] = Priority(settings.priority, settings.fairness_key, weight)
    return options


@functools.lru_cache(maxsize=1024)
def activity_options(settings: Settings) -> dict[str, Any]:
    """The keywords that workflow activities and standalone ones share. Cached: do not mutate."""
    options = {
        **_shared_options(settings),
        "result_type": RawValue,
        "start_to_close_timeout": duration(settings.timeout),
        "schedule_to_close_timeout": duration(settings.total_timeout),
        "schedule_to_start_timeout": duration(settings.queue_timeout),
        "heartbeat_timeout": duration(settings.heartbeat),
        "summary": settings.summary,
    }
    return {name: value for name, value in options.items() if value is not None}


def start_options(start: StartRun, task_queue: str) -> dict[str, Any]:
    """The keywords that starts from a client and from a workflow share."""
    settings, carryover = split_start(start)
    pairs = [SearchAttributePair(k, v) for k, v in attributes(start.properties) if v is not None]
    return {
        "task_queue": task_queue,
        **_shared_options(settings),
        "args": args_with(start.args, carryover),
        "id": start.id,
        "result_type": RawValue,
        "id_reuse_policy": _REUSE_POLICIES[start.rerun],
        "execution_timeout": duration(settings.timeout),
        "run_timeout": duration(settings.run_timeout),
        "task_timeout": duration(settings.task_timeout),
        "memo": memo(start.properties) or None,
        "search_attributes": TypedSearchAttributes(pairs) if pairs else None,
        "static_summary": settings.summary,
        "static_details": settings.details,
        **({"cron_schedule": settings.cron} if settings.cron else {}),
    }


def attributes(properties: Properties) -> list[tuple[SearchAttributeKey[Any], Any]]:
    """Search attributes as typed keys with their values."""
    return [
        (
            getattr(SearchAttributeKey, f"for_{kind}")(name),
            msgspec.json.decode(data, type=datetime | None if kind == "datetime" else Any),
        )
        for name, kind, data in properties.attributes
    ]


def memo(properties: Properties) -> dict[str, RawValue | None]:
    """Memo fields, with `None` for those to remove."""
    return {name: None if data == NOTHING else raw(data) for name, data in properties.memo}


def properties_of(attributes: TypedSearchAttributes, memo: Mapping[str, Payload]) -> Properties:
    """The reverse of `attributes` and `memo`."""
    return Properties(
        tuple((pair.key.name, "", msgspec.json.encode(pair.value)) for pair in attributes),
        tuple((name, from_payload(payload)) for name, payload in memo.items()),
    )
