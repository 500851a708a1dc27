"""One running attempt of an activity: its heartbeats, and stopping it when its time is up."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from temporalio import activity, worker
from temporalio.api.common.v1 import Payload, Payloads
from temporalio.client import AsyncActivityCancelledError
from temporalio.common import RawValue
from temporalio.service import RPCError

from ..protocol.activities import ServedActivity
from ..protocol.batches import ResumedCall
from ..protocol.bindings import EarlierAttempts
from ..protocol.map_batches import MapRules
from ..protocol.options import KEEP_ALIVE_MARK
from ..protocol.streams import EmittedInProcess
from ..sdk import wire
from . import heartbeats
from .deadlines import ServerClock
from .direct_info import DirectInfo, changed_info
from .heartbeat_room import HeartbeatRoom
from .history_room import despite_cancels
from .stored_attempt import StoredAttempt

_BATCH_CALL: ContextVar[ResumedCall] = ContextVar("call")
# The SDK does much work on each heartbeat before it drops most, so it is given one this often.
_SEND_SECONDS = 0.02


class AttemptStopped(Exception):
    """Why the worker stopped an attempt. The SDK logs it."""

    def __init__(self, reason: str, timeout: str | None) -> None:
        super().__init__(f"the worker stopped this attempt, because {reason}")
        #: The kind of timeout that has passed, if that is why.
        self.timeout = timeout


class _Stop(RawValue):
    """Heartbeat details that cannot be encoded, which is how an interceptor cancels an attempt.

    The SDK answers those with its usual cancel. It has no other public way into a thread, and this
    one respects `no_thread_cancel_exception` and `shield_thread_cancel_exception`.
    """

    reason: AttemptStopped

    def __init__(self, reason: AttemptStopped) -> None:
        vars(self)["reason"] = reason

    def __repr__(self) -> str:
        return str(self.reason)

    @property
    def payload(self) -> Payload:
        raise self.reason


def _id(call: ResumedCall) -> str:
    return f"call-{call.number}"


class RunningAttempt(worker.ActivityOutboundInterceptor):
    """Stands between an attempt and the SDK's `info` and `heartbeat`."""

    #: The loop's time at which it is stopped, just before the server times it out.
    deadline: float | None = None
    #: It was stopped because of this problem with its heartbeat details.
    refusal: Exception | None = None
    #: It runs in another process, whose heartbeats arrive in a thread that must not raise.
    in_process = False
    #: The attempts that its step had inline.
    earlier: EarlierAttempts | None = None
    #: Takes a stream's name and an item that such a process has emitted.
    on_item: Callable[[str, bytes], None]
    #: What stores its large heartbeat details.
    stored: StoredAttempt | None = None
    _timer: asyncio.TimerHandle | None = None
    _keeping_alive: asyncio.Task[None] | None = None
    _sending: asyncio.Task[None] | None = None
    _over = _timed_out = False
    _next_send = 0.0
    #: The call of a batch that began last.
    _call: ResumedCall | None = None
    #: For a batch of a `Map`, whose calls are told of the run that yielded it.
    map_rules: MapRules | None = None

    def __init__(
        self, next: worker.ActivityOutboundInterceptor, served: ServedActivity, room: HeartbeatRoom
    ) -> None:
        self.next, self.served, self._room = next, served, room
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._sent = next.info().heartbeat_details
        #: The size up to which details need no check for room, beyond what any may have.
        self._reserved = 0
        #: When each call that sends its own heartbeats last did. A lone activity's key is "".
        self._own: dict[str, float] = {}
        #: The latest details of each call, and those that the calls of a batch began with.
        self._details: dict[str, bytes] = {}
        self._resumed: dict[str, bytes] = {}
        self._changed = False

    def begin(self, clock: ServerClock) -> None:
        """Start the attempt's timers. The SDK itself stops a local activity on time."""
        info = self.next.info()
        if not info.is_local and (deadline := clock.deadline(info, self._loop.time())):
            self.deadline = deadline
            self._timer = self._loop.call_at(
                deadline, self._time_out, "start to close", "its timeout passed"
            )
        if info.heartbeat_timeout:
            seconds = info.heartbeat_timeout.total_seconds()
            always = wire.never_retries(info.retry_policy, KEEP_ALIVE_MARK)
            self._keeping_alive = self._loop.create_task(self._keep_alive(seconds, always))

    def function_ended(self) -> None:
        """Keep the attempt alive while its outcome waits for room in history."""
        self._own.clear()

    def end(self) -> None:
        """Stop the attempt's timers, and send no more heartbeats."""
        self._over = True
        for pending in (self._timer, self._keeping_alive, self._sending):
            if pending:
                pending.cancel()

    def is_late(self) -> bool:
        """Whether a timeout has passed, which the server is about to report."""
        return self._timed_out or (self.deadline is not None and self._loop.time() >= self.deadline)

    async def flush(self) -> None:
        """Wait until the last details are with the SDK, since the next attempt needs them."""
        # A thread's result can arrive before the callback of its last heartbeat has run.
        self._send_soon()
        if self._sending:
            await despite_cancels(self._sending)
        info = self.next.info()
        # The SDK sends them with the failure, and for a standalone activity the server drops those.
        if self._details and info.workflow_id is None and not isinstance(info, DirectInfo):
            with contextlib.suppress(RPCError, AsyncActivityCancelledError):
                await despite_cancels(self._loop.create_task(self._room.record(info, self._sent)))

    def begin_batch(self, calls: Sequence[ResumedCall]) -> None:
        """Take each call's details from the batch's last attempt, or else from an earlier batch."""
        self._resumed = {_id(call): call.heartbeat for call in calls if call.heartbeat}
        self._details = heartbeats.unpack_batch(self._sent)
        self._resumed.update(self._details)

    def begin_call(self, call: ResumedCall) -> None:
        """Have `info` and `heartbeat` stand for one call of a batch, in this task or thread."""
        _BATCH_CALL.set(call)
        self._call = call

    def end_call(self, call: ResumedCall, succeeded: bool) -> bytes:
        """Stop watching a call of a batch, and give the details for its next attempt."""
        if not self._own and not self._details and not self._resumed:
            return b""
        id = _id(call)
        self._own.pop(id, None)
        if succeeded:  # The calls that still run need the room.
            self._details.pop(id, None)
        return self._details.get(id, self._resumed.get(id, b""))

    def info(self) -> activity.Info:
        info = self.next.info()
        if earlier := self.earlier:
            last = heartbeats.decode_details(activity.payload_converter(), earlier.heartbeat)
            attempt, last = info.attempt + earlier.count, [*(info.heartbeat_details or last)]
            return changed_info(info, attempt=attempt, heartbeat_details=last)
        if self._call is None:
            return info
        call = _BATCH_CALL.get(self._call)
        details = self._resumed.get(_id(call))
        return changed_info(
            info,
            **self._ids_of(call, info),
            activity_type=self.served.signature.name,
            attempt=call.attempt + info.attempt - 1,
            heartbeat_details=heartbeats.decode_details(activity.payload_converter(), details)
            if details
            else [],
        )

    def _ids_of(self, call: ResumedCall, batch: activity.Info) -> dict[str, Any]:
        """Each call has an id of its own, since activities use theirs to be idempotent."""
        if (rules := self.map_rules) is None:
            return {"activity_id": "".join((*batch.activity_id.rpartition("/")[:2], _id(call)))}
        # An item's attempts may be in different runs, and such a key must not change.
        id, run_id, workflow = rules.owner
        return {
            "activity_id": f"{rules.id}/item-{call.number}",
            "workflow_id": id,
            "workflow_run_id": run_id,
            "workflow_type": workflow,
        }

    def heartbeat(self, *details: Any) -> None:
        if details and type(details[0]) is EmittedInProcess:
            return self.on_item(*details[0])
        try:
            data = heartbeats.encode_details(activity.payload_converter(), details)
            if refusal := heartbeats.oversize(self.served, len(data)):
                raise refusal
        except Exception as error:
            if not self.in_process:
                raise
            return self._refuse(error)
        id = "" if self._call is None else _id(_BATCH_CALL.get(self._call))
        self._details[id], self._own[id] = data, self._loop.time()
        if self._changed:
            return None  # These go with the send that is already due.
        self._changed = True
        if threading.get_ident() == self._thread:
            self._send_when_due()
        else:
            self._loop.call_soon_threadsafe(self._send_when_due)

    def _send_when_due(self) -> None:
        if self._loop.time() < self._next_send:
            self._loop.call_at(self._next_send, self._send_soon)
        else:
            self._send_soon()

    def _send_soon(self) -> None:
        if self._changed and not self._over and (self._sending is None or self._sending.done()):
            self._sending = self._loop.create_task(self._send_changes())

    async def _send_changes(self) -> None:
        while self._changed and not self._over:
            self._changed, self._next_send = False, self._loop.time() + _SEND_SECONDS
            if self._call is None:
                data = self._details[""]
                details = [*map(RawValue, Payloads.FromString(data).payloads)]
            else:
                data = heartbeats.pack_batch(self._details)
                details = [wire.raw(data)]
            try:
                if self.stored:
                    details = await self.stored.store_details(details, self._send_again)
                await self._reserve(details, len(data))
            except Exception as error:  # A payload codec may have raised it.
                return self._refuse(error)
            self._send(details)

    async def _reserve(self, details: Sequence[RawValue], size: int) -> None:
        if refusal := heartbeats.oversize(self.served, size):
            raise refusal
        info, small = self.next.info(), heartbeats.small_bytes(self.served.limits)
        if isinstance(info, DirectInfo):  # They go in a journal, which keeps its own room.
            return
        size = self.served.limits.stored(size)
        # Details may grow by an eighth without another check. When they shrink, so does that.
        if size <= max(small, self._reserved) or info.is_local or info.workflow_id is None:
            self._reserved = min(self._reserved, size + size // 8)
        elif await self._room.reserve(info, details, size):
            self._reserved = size + size // 8
        else:
            raise heartbeats.no_room(self.served)

    def _send(self, details: Sequence[Any]) -> None:
        if not self._over:
            self._sent = details
            self.next.heartbeat(*details)

    def _send_again(self) -> None:
        self._send(self._sent)

    async def _keep_alive(self, timeout: float, always: bool) -> None:
        """Send heartbeats for an activity until it sends its own, or else `always`."""
        # The SDK holds most of these back, as far as the worker's throttle settings say.
        period = left = min(timeout / 4, 1)
        while True:
            await asyncio.sleep(min(period, left))  # A quick attempt needs none.
            if always:
                self._own.clear()
            now = self._loop.time()
            left = min(self._own.copy().values(), default=now) + timeout - now
            if left <= 0:
                return self._time_out(
                    "heartbeat", "it sent no heartbeat within its heartbeat timeout"
                )
            if not self._own:
                self._send(self._sent)

    def _time_out(self, kind: str, reason: str) -> None:
        self._timed_out = True
        self.stop(reason, kind)

    def _refuse(self, refusal: Exception) -> None:
        self.refusal = refusal
        self.stop("its heartbeat details were refused")

    def stop(self, reason: str, timeout: str | None = None) -> None:
        """Have the SDK cancel the attempt."""
        if not self._over:
            self._over = True  # The SDK sends only the newest heartbeat, so none may follow.
            self.next.heartbeat(_Stop(AttemptStopped(reason, timeout)))
