"""How much a run may ask of Temporal."""

import json
import math
import sys
from collections.abc import Sequence
from typing import Any

import attrs

from ...dsl import LimitExceeded, ServerUnavailable
from ...dsl.options import require_count
from . import server_limits as server
from .effects import AskUpdate, Effect, Properties, SendMessage, StartRun, StartTimer

_ADVICE = "connect with storage=, or store the data elsewhere and pass a reference"
# What stands for a payload in external storage, and the metadata of a memo field or an attribute.
_REFERENCE_BYTES, _FIELD_BYTES = 500, 60
# Sizes are those of JSON, but `bytes` are sent as they are, and not in base64.
_LEAST_SHARE = 0.74
#: The size from which yieldwork's own storage takes a payload, unless it is told another.
STORED_FROM = 32 * 1024
# A summary of up to so many characters is within the allowance for every command.
_SHORT_LABEL = 200


def _positive(_: object, field: attrs.Attribute[int], value: int) -> None:
    require_count(value or 0, f"Limits({field.name}=)")


def payload_of(effect: Effect) -> str:
    """What a refusal calls an effect's payload."""
    return f"the payload of {getattr(effect, 'name', 'this command')}"


def history_full() -> LimitExceeded:
    """The refusal of new work."""
    return LimitExceeded(
        "the run's history is nearly at Temporal's limit; "
        "use ContinueAsNew once HistoryFull() answers"
    )


def stalled_updates(names: Sequence[str]) -> ServerUnavailable:
    """The refusal of an update when a run has as many in flight as the server allows."""
    return ServerUnavailable(
        f"the run takes no more updates until it receives those that wait: {', '.join(names)}"
    )


def no_room(what: str) -> LimitExceeded:
    """The refusal of a payload that would take a history to the server's cap."""
    return LimitExceeded(f"{what}: the run's history has no room for it; {_ADVICE}")


def no_room_for_signal(signal: SendMessage) -> LimitExceeded:
    """The same, as the sender of a signal is told it."""
    return no_room(f"signal {signal.name} to {signal.id}")


def no_room_for_answer(id: str) -> LimitExceeded:
    """The same, for another run's reply, state or result."""
    return no_room(f"the answer from run {id}")


@attrs.define
class PayloadEncoding:
    """What a client's payload codec and external storage do to the size of a payload."""

    #: The bytes that come out for each that goes in, and those added to every payload.
    ratio: float = 1
    overhead: int = 0
    #: From this size on, a payload is stored elsewhere, and history holds a reference.
    stored_from: float = math.inf
    #: The payload codec makes some payloads smaller, so that any of them may stay below that size.
    compresses: bool = False
    measured: bool = False


def _limit(default: int) -> Any:
    return attrs.field(default=default, validator=_positive)


@attrs.frozen(kw_only=True)
class Limits:
    """Bounds a little inside the server's defaults, past which it stalls or terminates a run.

    Sizes count as they are after the client's payload codec and external storage.
    """

    #: Bytes in the arguments of one call, or in one result or signal.
    payload_bytes: int = _limit(2_000_000)
    #: Bytes in an update's request. One workflow task must hold all that can be in flight, and
    #: the server adds to the task up to 2 MiB of events that arrive during it.
    update_bytes: int = _limit(2_050_000 // server.UPDATES_IN_FLIGHT.default)
    #: Bytes in an id or a name.
    id_bytes: int = _limit(server.ID.default)
    #: Bytes in one workflow task; further commands wait for the next.
    task_bytes: int = _limit(1_500_000)
    #: Activities pending at once, and likewise children and signals.
    pending: int = _limit(server.PENDING_ACTIVITIES.default // 2)
    #: Nexus operations pending at once.
    pending_operations: int = _limit(server.NEXUS.default)
    #: Events in a history, counting those that its undos will need.
    history_events: int = _limit(50_000)
    #: Bytes in a history, counted likewise.
    history_bytes: int = _limit(44_000_000)
    #: Bytes of heartbeat details in all of a run's pending activities.
    heartbeat_bytes: int = _limit(4_000_000)
    #: Bytes in a run's memo, after every upsert.
    memo_bytes: int = _limit(2_000_000)
    #: Bytes in one search attribute and in all of them, and how many. Temporal adds a few itself.
    attribute_bytes: int = _limit(server.ATTRIBUTE.default)
    attributes_bytes: int = _limit(36_000)
    attributes: int = _limit(90)
    #: Signals and updates that one run accepts.
    signals: int = _limit(server.SIGNALS.default)
    updates: int = _limit(server.UPDATES.default)
    encoding: PayloadEncoding = attrs.field(factory=PayloadEncoding, eq=False, repr=False)

    def for_one_client(self) -> Limits:
        """The same limits, with an `encoding` of their own to be measured."""
        return attrs.evolve(self, encoding=PayloadEncoding())

    def with_storage(self) -> Limits:
        """The same limits, counting sizes as a client with `storage=` does."""
        encoding = attrs.evolve(self.encoding, stored_from=STORED_FROM, measured=True)
        return attrs.evolve(self, encoding=encoding)

    def stored(self, size: int) -> int:
        """What a payload of `size` bytes takes on the server."""
        encoding = self.encoding
        if not encoding.measured:
            return size
        if size * _LEAST_SHARE >= encoding.stored_from and not encoding.compresses:
            return _REFERENCE_BYTES
        most = max(encoding.stored_from, _REFERENCE_BYTES)
        return int(min(size * encoding.ratio + encoding.overhead, most))

    def size_of(self, effect: Effect) -> int:
        """What an effect's payloads take on the server."""
        sizes = map(len, effect.payloads())
        size = sum(map(self.stored, sizes) if self.encoding.measured else sizes)
        if type(effect) is StartTimer:
            return size + self._label_size(effect.summary)
        if (settings := getattr(effect, "settings", None)) and (
            settings.summary or settings.details
        ):
            return size + self._label_size(settings.summary) + self._label_size(settings.details)
        return size

    def _label_size(self, text: str | None) -> int:
        """A summary or details are a payload too, which the server counts only with the task."""
        return self.stored(len(json.dumps(text))) if text and len(text) > _SHORT_LABEL else 0

    @property
    def plain_payload_bytes(self) -> int:
        """The most that is within `payload_bytes` after a payload codec: the size of a page."""
        return int((self.payload_bytes - self.encoding.overhead) / self.encoding.ratio)

    @property
    def largest_payload_bytes(self) -> int:
        """The largest payload that is not refused. With external storage there is none."""
        stored = self.encoding.stored_from <= self.payload_bytes
        return sys.maxsize if stored else self.plain_payload_bytes

    @property
    def small_result_bytes(self) -> int:
        """A payload so small that the most that can be pending fits in the server's margin."""
        return self.history_bytes // (10 * self.pending)

    @property
    def spare_task_bytes(self) -> int:
        """What fits in a task beside the largest payload and the events that arrive during it."""
        return self.task_bytes // 20

    def room_for_results(self, used: int) -> int:
        """What is left for results. A lone step that was let in always has room for its own."""
        return self.history_bytes + self.payload_bytes - used

    def checks_result(self, size: int, local: bool = False) -> bool:
        """Whether a worker must see that there is room before it returns an activity's result."""
        return self.stored(size) > self.small_result_bytes and not local

    def room_for_undos(self, used: int) -> int:
        """What is left for the work that a full history does not refuse."""
        return self.history_bytes + 3 * self.payload_bytes - used

    def oversize(self, size: int, what: str) -> LimitExceeded | None:
        """The refusal of a payload of `size` bytes, if it is too large."""
        return _over(self.stored(size), self.payload_bytes, what)

    def refusal(self, effect: Effect) -> LimitExceeded | None:
        """The refusal of an effect, if its payloads, ids or properties are too large."""
        for name in effect.ids():
            try:
                if name and len(name.encode()) > self.id_bytes:
                    return LimitExceeded(f"the id {name[:40]!r}... is over {self.id_bytes:,} bytes")
            except UnicodeEncodeError as error:
                return LimitExceeded(f"the id {error.object[:40]!r} cannot be written as UTF-8")
        if (size := self.size_of(effect)) > self.payload_bytes:
            return _over(size, self.payload_bytes, payload_of(effect))
        if type(effect) is AskUpdate:
            return _over(size, self.update_bytes, f"the request of update {effect.name}")
        if type(effect) is StartRun:
            message = effect.message and self.refusal(effect.message)
            return message or self.properties_refusal(effect.properties)
        return None

    def properties_refusal(self, properties: Properties) -> LimitExceeded | None:
        """The refusal of a run's search attributes and memo, taken as a whole."""
        total = 0
        for name, _, data in properties.attributes:
            # The SDK writes these itself, and escapes whatever is not ASCII.
            size = len(json.dumps(json.loads(data), separators=(",", ":")))
            if refusal := _over(size, self.attribute_bytes, f"search attribute {name}"):
                return refusal
            total += len(name) + size + _FIELD_BYTES
        memo = sum(
            len(name) + self.stored(len(data)) + _FIELD_BYTES for name, data in properties.memo
        )
        for used, most, what in (
            (len(properties.attributes), self.attributes, "search attributes"),
            (total, self.attributes_bytes, "bytes of search attributes"),
            (memo, self.memo_bytes, "bytes of memo"),
        ):
            if used > most:
                return LimitExceeded(f"the run would have over {most:,} {what}; {_ADVICE}")
        return None


def _over(size: int, most: int, what: str) -> LimitExceeded | None:
    if size <= most:
        return None
    return LimitExceeded(f"{what}: {size:,} bytes is over the limit of {most:,}; {_ADVICE}")


def can_be_large(kind: object) -> bool:
    """Whether a value of this type may take any noticeable room in a history."""
    return kind not in (None, type(None), bool, int, float)
