"""Keeping a run within Temporal's limits: each operation is issued, held back or refused.

Sizes and `Limits` may differ when a run is replayed. So a decision that rests on them is recorded
as a patch marker, and replay follows the marker. The usual decision, to go ahead, records nothing.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ...codecs.failures import encode_failure
from ...dsl import AlreadyStarted, Failure, LimitExceeded
from ..protocol.effects import CallNexus, Effect, Properties, Quota, SetProperties
from ..protocol.limits import Limits, history_full, no_room, payload_of
from .operations import PendingOperation
from .scope import Scope

if TYPE_CHECKING:
    from .run import Run

# What an activity adds to history when it has a workflow task to itself, rounded up.
_EVENTS_EACH = 7
_BYTES_EACH = 400
# After this many refusals for want of history, the program is taken to be swallowing them.
_REFUSALS = 100
# The SDK lists a run's markers in a search attribute, until their names take 2,048 bytes.
# A run is flagged early enough for the flag to be listed.
_LISTED_MARKER_BYTES, _FLAGGED_MARKER_BYTES = 2_048, 1_500
# Stored in markers: too large a payload; history is full from here on; too many pending; too many
# bytes in this workflow task; no room in history even for an undo of this size.
_VERDICTS = ("size", "history", "count", "bytes", "room")


class Admission:
    """Counts what a run has used of each limit, and keeps the operations that must wait."""

    def __init__(self, run: Run, limits: Limits) -> None:
        self._run, self.limits = run, limits
        self.replaying = False
        self.history_full = False
        #: For `Run.new_rule`: how often replay has found no marker for each rule.
        self.missed_rules: dict[str, int] = {}
        self.in_use: dict[Quota | None, int] = defaultdict(int)
        self.held: dict[Quota | None, deque[PendingOperation]] = {}
        # A quota's size is set when it fills. Local activities that overlap are not
        # grouped on replay as they were live, so they go one at a time.
        self._capacity: dict[Quota | None, int] = {"local": 1}
        self._decisions = self._refusals = self._signals = 0
        #: By kind, how many checks there have been since the last operation was decided on.
        self._checks: dict[str, int] = {}
        #: While the present workflow task has no room for more bytes: what waits for the next.
        self._next_task: deque[PendingOperation] | None = None
        self._task = self._task_bytes = 0
        #: The run's search attributes and memo, once it has changed them.
        self._properties: Properties | None = None
        self._failed = False
        self._markers: set[str] = set()
        self._marker_bytes = 0

    def decide(self, key: str, judge: Callable[[], str | None], *verdicts: str) -> str | None:
        """Record what `judge` says; on replay, answer the one of `verdicts` that was recorded."""
        return self._recall(key, verdicts) if self.replaying else self._record(key, judge())

    def _record(self, key: object, verdict: str | None) -> str | None:
        patched = self._run.patched
        recorded = verdict and patched(f"yw.{key}") and patched(f"yw.{key}.{verdict}")
        return verdict if recorded else None

    def _recall(self, key: object, verdicts: Sequence[str]) -> str | None:
        if self._run.patched(f"yw.{key}"):
            for each in verdicts:
                if self._run.patched(f"yw.{key}.{each}"):
                    return each
        return None

    def count_marker(self, name: str) -> None:
        """Count a patch marker, and flag a run with so many that a search may miss later ones."""
        if name in self._markers:
            return
        self._markers.add(name)
        self._marker_bytes += len(name.encode()) + 3
        if self.replaying:
            return
        listed = self._marker_bytes if self._marker_bytes <= _LISTED_MARKER_BYTES else 0
        self.count_task_bytes(len(name) + _BYTES_EACH + listed)
        if self._marker_bytes > _FLAGGED_MARKER_BYTES:
            # Replay passes over a deprecated marker, so a deploy may change where this one falls.
            self._run.driver.deprecate_patch("yw.full")

    def exceeds(self, sent: int | Effect) -> bool:
        """Whether an effect, or a payload of so many bytes, is too large to send."""
        size = self.limits.stored(sent) if isinstance(sent, int) else self.limits.size_of(sent)
        return self._decide_size(size > self.limits.payload_bytes)

    def _count_check(self, kind: str) -> int:
        """How many checks of this kind have come before this one, since the last operation.

        They are counted apart, so that a deploy can add one without renaming every later decision.
        """
        earlier = self._checks.get(kind, 0)
        self._checks[kind] = earlier + 1
        return earlier

    def _decide_size(self, too_large: bool) -> bool:
        number = self._count_check("s") + 1
        if not (too_large or self.replaying):
            return False
        verdict = "size" if too_large else None
        return bool(self.decide(f"{self._decisions}s{number}", lambda: verdict, "size"))

    def is_large_signal(self, size: int) -> bool:
        """Whether a few signals of this size could take a full history past the server's limit."""
        large = (
            self.limits.payload_bytes // 20 < self.limits.stored(size) <= self.limits.payload_bytes
        )
        # Signals that are held back or refused share a decision's number, so each adds its own.
        key, earlier = f"{self._decisions}l", self._count_check("l")
        if self.decide(f"{key}{earlier or ''}", lambda: "room" if large else None, "room"):
            return True
        return bool(earlier and self.replaying and self._recall(key, ["room"]))  # Format 1.

    def require_fit(self, size: int, what: str, effects: Iterable[Effect] = ()) -> None:
        """Refuse a payload that is too large, or `effects` that would be refused when issued."""
        refusal = None if self.replaying else self._misfit(size, what, effects)
        if self._decide_size(refusal is not None):
            raise (
                refusal
                or self._misfit(size, what, effects)
                or LimitExceeded(f"{what} is too large")
            )

    def _misfit(self, size: int, what: str, effects: Iterable[Effect]) -> LimitExceeded | None:
        refusals = filter(None, map(self.limits.refusal, effects))
        return self.limits.oversize(size, what) or next(refusals, None)

    def count_task_bytes(self, size: int) -> tuple[int, int]:
        """Add to what the present workflow task sends. Answers the history's events and bytes."""
        history = self._run.driver.history()
        if history[0] != self._task:
            self._task, self._task_bytes = history[0], 0
        self._task_bytes += size
        return history

    def when_task_has_room(self, then: Callable[[], None]) -> None:
        """Call `then` in a workflow task that has room for the payload that closes a run."""
        self.count_task_bytes(0)
        crowded = self._task_bytes > self.limits.payload_bytes + _BYTES_EACH
        # A program that restarts in place may come here again with no operation in between.
        key = f"{self._decisions}c{self._count_check('c') or ''}"
        if self.decide(key, lambda: "bytes" if crowded else None, "bytes"):
            self._run.operations.start_timer(0.001, then, "waiting for the next task")
        else:
            then()

    def overfull(self, size: int = 0) -> bool:
        """Whether history is past even the room that it keeps for a last result or message."""
        return self.nearly_full(size - self.limits.payload_bytes)

    def decide_overfull(self, key: str) -> bool:
        """Whether history is `overfull`, as it was first decided."""
        return bool(self.decide(key, lambda: "history" if self.overfull() else None, "history"))

    def check_signal(self) -> None:
        """End a run whose history is being filled by signals that it has not asked for."""
        self._signals += 1
        if not self._failed and self.decide_overfull(f"a{self._signals}"):
            self.fail_run()

    def nearly_full(self, size: int = 0, undos: int = 0) -> bool:
        """Whether history has only just the room to finish what is pending and undo the rest."""
        run, operations = self._run, self._run.operations
        events, used = self.count_task_bytes(0)
        owed = run.undos.owed + operations.possible_undos + undos + len(operations.pending) + 1
        used += self._task_bytes + size + run.undos.owed_bytes + owed * _BYTES_EACH
        too_long = events + owed * _EVENTS_EACH > self.limits.history_events
        return bool(events) and (too_long or used > self.limits.history_bytes)

    def refuse_new_work(self, scope: Scope | None) -> LimitExceeded | None:
        """The refusal of a scope's work once history is full. Undos and cleanup still go on."""
        while scope is not None:
            if scope.in_undo or scope.shields or (scope.running and scope.protected()):
                return None
            scope = scope.parent
        self._refusals += 1
        if self._refusals == _REFUSALS:
            self.fail_run()
        return history_full()

    def fail_run(self) -> None:
        """Have the run undo its work and fail, while history still has room for that."""
        self.history_full = self._failed = True
        self._run.fail_scope(self._run.root, history_full())

    def admit_held(self) -> bool:
        """Let in what was held, as far as there is room, and say whether there was any.

        It comes after the program has seen an outcome, which may cancel what is held.
        """
        moved = False
        if "activity" in self.held:
            self._run.children.stop_unused_watches(self._run)
        for quota, held in list(self.held.items()):
            while held and self.in_use[quota] < self._capacity[quota] and self._next_task is None:
                self.admit(held.popleft(), was_held=True)
                moved = True
            if not held:
                del self.held[quota]
        return moved

    def admit(self, operation: PendingOperation, was_held: bool = False) -> None:
        """Issue an operation, hold it back, or end it with `LimitExceeded`."""
        quota, effect = operation.quota, operation.effect
        if operation.over:
            return
        new_work = self.history_full and not operation.essential
        if new_work and (refusal := self.refuse_new_work(operation.scope)):
            return self._refuse(operation, refusal)
        if self._next_task is not None:
            return self._next_task.append(operation)
        if quota in self._capacity:
            behind = not was_held and self.held.get(quota)
            if behind or self.in_use[quota] >= self._capacity[quota]:
                return self.held.setdefault(quota, deque()).append(operation)
        taken = self._run.operations.activity_ids
        if taken and (id := effect.activity_id()) in taken:
            return self._refuse(operation, AlreadyStarted(id, "another pending activity has it"))
        self._decisions += 1
        self._checks.clear()
        if self.replaying:
            verdict = self._recall(self._decisions, _VERDICTS)
        elif verdict := self._judge(operation):
            verdict = self._record(self._decisions, verdict)
        if verdict is None:
            if type(effect) is SetProperties:
                self._properties = self._merged(effect)
            return self._run.operations.issue(operation)
        if verdict == "size":
            refusal = self._size_refusal(effect) or LimitExceeded("over a size limit")
            return self._refuse(operation, refusal)
        if verdict == "room":
            return self._refuse(operation, no_room(payload_of(effect)))
        if verdict == "history":
            self.history_full = True
        elif verdict == "count":
            self._capacity[quota] = self.in_use[quota]
        else:
            self._next_task = deque()
            self._run.operations.start_timer(0.001, self._on_next_task, "waiting for the next task")
        self.admit(operation, was_held)

    def largest_results(self) -> int:
        """How many results of the largest size the history has room for."""
        return (
            self.limits.history_bytes - self._run.driver.history()[1]
        ) // self.limits.payload_bytes

    def _merged(self, effect: SetProperties) -> Properties:
        return (self._properties or self._run.driver.properties()).merged(effect.properties)

    def _size_refusal(self, effect: Effect) -> LimitExceeded | None:
        merged = self._merged(effect) if type(effect) is SetProperties else None
        return (merged and self.limits.properties_refusal(merged)) or self.limits.refusal(effect)

    def _refuse(self, operation: PendingOperation, refusal: Failure) -> None:
        failure = replace(encode_failure(self._run.codec, refusal), unstarted=True)
        self._run.operations.deliver(operation, failure)

    def _judge(self, operation: PendingOperation) -> str | None:
        limits, quota = self.limits, operation.quota
        if self._size_refusal(effect := operation.effect):
            # The markers of a great many refusals can fill a task or a history too.
            if not self.history_full and self.nearly_full():
                return "history"
            return "bytes" if self._task_bytes > limits.task_bytes else "size"
        # The arguments of a local activity never reach the server.
        size = (0 if quota == "local" else limits.size_of(effect)) + _BYTES_EACH
        if self.nearly_full(size, len(operation.steps)):
            if not self.history_full:
                return "history"
            # Undos made from large results can outgrow the room kept. Small ones must still run.
            used = self._run.driver.history()[1] + self._task_bytes
            if size > max(limits.room_for_undos(used), limits.small_result_bytes + _BYTES_EACH):
                return "room"
        most = limits.pending_operations if quota == "nexus" else limits.pending
        if type(effect) is CallNexus and effect.unbounded:
            most = min(most, max(self.largest_results() // 2, 1))
        if quota and self.in_use[quota] >= most:
            return "count"
        if not self._fits_task(size, quota):
            return "bytes"
        self._task_bytes += size
        return None

    def _fits_task(self, size: int, quota: Quota | None) -> bool:
        used, limits = self._task_bytes, self.limits
        # A local activity may yet add an outcome of the largest size to this task.
        if self._task and (quota == "local" or self.in_use["local"]):
            return not used or used + size <= limits.spare_task_bytes
        return used <= limits.spare_task_bytes or used + size <= limits.task_bytes

    def _on_next_task(self) -> None:
        waiting, self._next_task = self._next_task, None
        if not self._task:  # With no history, nothing else tells one task from the next.
            self._task_bytes = 0
        for operation in waiting or ():
            self.admit(operation)
