"""How much a run may ask of Temporal."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from ...dsl import LimitExceeded, ServerUnavailable
from ...dsl.options import require_count
from .effects import Effect

_ADVICE = "store the data elsewhere and pass a reference"


def _positive(_: object, field: attrs.Attribute[int], value: int) -> None:
    require_count(value or 0, f"Limits({field.name}=)")


def payload_of(effect: Effect) -> str:
    """What a refusal calls an effect's payload."""
    return f"the payload of {getattr(effect, 'name', 'this command')}"


def history_full() -> LimitExceeded:
    """The refusal of new work."""
    return LimitExceeded(
        "the run's history is nearly at Temporal's limit; "
        "use ContinueAsNew when Info().should_continue is true"
    )


def stalled_updates(names: Sequence[str]) -> ServerUnavailable:
    """The refusal of an update when a run has as many in flight as the server allows."""
    return ServerUnavailable(
        f"the run takes no more updates until it receives those that wait: {', '.join(names)}"
    )


def no_room(what: str) -> LimitExceeded:
    """The refusal of a payload that would take a history to the server's cap."""
    return LimitExceeded(f"{what}: the run's history has no room for it; {_ADVICE}")


def no_room_for_answer(id: str) -> LimitExceeded:
    """The same, for another run's reply, state or result."""
    return no_room(f"the answer from run {id}")


class SERVER:
    updates_in_flight = 10


@attrs.frozen(kw_only=True)
class Limits:
    """Bounds a little inside the server's defaults, past which it stalls or terminates a run.

    Sizes are measured before the client's payload codec; lower them if it inflates by over 4%.
    """

    #: Bytes in the arguments of one call, or in one result or message. The server allows 2 MiB.
    payload_bytes: int = attrs.field(default=2_000_000, validator=_positive)
    #: Bytes in an id or a name.
    id_bytes: int = attrs.field(default=1_000, validator=_positive)
    #: Bytes of commands in one workflow task; the rest wait for the next. The server allows 4 MiB.
    task_bytes: int = attrs.field(default=1_500_000, validator=_positive)
    #: Activities pending at once, and likewise children and signals. The server allows 2,000.
    pending: int = attrs.field(default=1_000, validator=_positive)
    #: Nexus operations pending at once.
    pending_operations: int = attrs.field(default=30, validator=_positive)
    #: Events in a history, counting those that its undos will need. The server allows 51,200.
    history_events: int = attrs.field(default=50_000, validator=_positive)
    #: Bytes in a history, counted likewise. The server allows 50 MiB.
    history_bytes: int = attrs.field(default=44_000_000, validator=_positive)
    #: Bytes of heartbeat details in all of a run's pending activities. The server allows 8 MiB for
    #: these, the memo and the rest of a run's state.
    heartbeat_bytes: int = attrs.field(default=4_000_000, validator=_positive)

    @property
    def small_result_bytes(self) -> int:
        """A payload so small that the most that can be pending fits in the server's margin."""
        return self.history_bytes // (10 * self.pending)

    def room_for_results(self, used: int) -> int:
        """What is left for results. A lone step that was let in always has room for its own."""
        return self.history_bytes + self.payload_bytes - used

    def checks_result(self, size: int, local: bool = False) -> bool:
        """Whether a worker must see that there is room before it returns an activity's result."""
        return size > self.small_result_bytes and not local

    def room_for_undos(self, used: int) -> int:
        """What is left for the work that a full history does not refuse."""
        return self.history_bytes + 3 * self.payload_bytes - used

    def oversize(self, size: int, what: str) -> LimitExceeded | None:
        """The refusal of a payload of `size` bytes, if it is too large."""
        if size <= self.payload_bytes:
            return None
        return LimitExceeded(
            f"{what}: {size:,} bytes is over the limit of {self.payload_bytes:,}; {_ADVICE}"
        )

    def refusal(self, effect: Effect) -> LimitExceeded | None:
        """The refusal of an effect, if its payloads or ids are too large."""
        for name in effect.ids():
            if name and len(name.encode()) > self.id_bytes:
                return LimitExceeded(f"the id {name[:40]!r}... is over {self.id_bytes:,} bytes")
        size = effect.size()
        if size <= self.payload_bytes:
            return None
        return self.oversize(size, payload_of(effect))
