"""`Stream.emit` in a simulated activity. It takes no time, so its items all arrive as it ends."""

from typing import TYPE_CHECKING, Any

import msgspec

from ...codecs.failures import FailureData, encode_failure
from ...dsl import LimitExceeded
from ...dsl.streams import Stream
from ...interpreters.protocol.effects import SendMessage
from ...interpreters.protocol.events import Outcome
from ...interpreters.protocol.streams import (
    FLUSH,
    Flush,
    Outbox,
    Source,
    batch_bytes,
    encode_item,
    escape_result,
    no_room_for_items,
)

if TYPE_CHECKING:
    from .run import SimulatedRun


class SimulatedEmitter:
    """What a worker does with the items of one attempt."""

    def __init__(self, caller: SimulatedRun, owner: tuple[str, ...], local: bool) -> None:
        """`owner` begins with the id and the run id of the run that gets the items."""
        self._caller, self._id, self._run_id = caller, owner[0], owner[1]
        self._outbox = Outbox(caller.limits, with_result=local)

    def emit(self, step: str, attempt: int, stream: Stream[Any], value: object) -> None:
        """Keep an item of one call."""
        data = encode_item(self._caller.codec, stream, value)
        self._outbox.add(Source(stream.name, step, attempt), data)

    def flush(self, outcome: Outcome) -> Outcome:
        """Send the items to the run, and answer what the attempt then ends with."""
        outbox, failed = self._outbox, isinstance(outcome, FailureData)
        try:
            if outbox and outbox.with_result:
                crashed = isinstance(outcome, FailureData) and outcome.retryable
                return outcome if crashed else outbox.attach_to(outcome)
            if outbox:
                self._send()
        except LimitExceeded as refusal:
            if outbox.with_result or not failed:
                return encode_failure(self._caller.codec, refusal)
        return escape_result(outcome) if isinstance(outcome, bytes) else outcome

    def _send(self) -> None:
        owner = self._caller.server.runs[self._id]
        while self._outbox and owner.outcome is None and owner.run_id == self._run_id:
            data = msgspec.json.encode(Flush(self._outbox.take(batch_bytes(owner.limits))))
            if refusal := owner.usage().refusal(owner.limits, len(data)):
                raise refusal
            if not owner.has_room_for(len(data)):
                raise no_room_for_items("bytes")
            owner.receive(SendMessage(owner.start.id, FLUSH, (data,)), lambda _: None)
