"""`HistoryFull`.

Its answer rests on sizes and `Limits`, which may differ on replay. So a run records a patch marker
where it first finds its history full, and replay follows that. Until then it records nothing.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ....dsl import Command
from ....dsl.history import HistoryFull
from ..scope import Routine, Scope
from ..waiters import Waiters

if TYPE_CHECKING:
    from ..run import Run


class HistoryWatch(Waiters):
    """The scopes in `HistoryFull`."""

    _full = False
    _checked_at: tuple[int, ...] = ()

    def is_due(self) -> bool:
        """Whether the run should continue as new now."""
        run, mailbox = self._run, self._run.mailbox
        # History grows only with messages and operations. Counting those names each point of a run
        # in a way that does not depend on how the SDK groups events into tasks.
        busy = sum(run.admission.in_use.values())
        point = mailbox.signals + mailbox.updates, run.operations.issued, busy
        if not self._full and point != self._checked_at:
            self._checked_at = point
            if run.admission.replaying or self._measure():
                self._full = run.patched(f"yw.h{'.'.join(map(str, point))}")
        # A backlog too large to carry must be read first.
        return self._full and not mailbox.overflowing()

    def wake_if_due(self) -> bool:
        """Resume them all if it should, and say whether it should."""
        if due := self.is_due():
            self.wake_all()
        return due

    def _measure(self) -> bool:
        run, limits, info = self._run, self._run.admission.limits, self._run.driver.info()
        counts = (
            (info.history_events, limits.history_events),
            (info.history_bytes, limits.history_bytes),
            (run.mailbox.signals, limits.signals),
            # Updates that wait would go to the next run, and might fill that at once too.
            (run.mailbox.updates - run.mailbox.waiting_updates(), limits.updates),
        )
        half_used = any(2 * used >= most for used, most in counts)
        return half_used or info.should_continue or run.admission.history_full


def _watch(run: Run) -> HistoryWatch:
    if run.mailbox.history_watch is None:
        run.mailbox.history_watch = HistoryWatch(run)
    return run.mailbox.history_watch


def history_full(run: Run, scope: Scope, command: HistoryFull) -> Routine[None]:
    if not (watch := _watch(run)).is_due():
        yield watch.wait(scope)


def wins_at_once(run: Run, commands: Iterable[Command[Any]]) -> bool:
    """Whether a `HistoryFull` ends this race. A backlog of messages must not keep it from that."""
    return HistoryFull in map(type, commands) and _watch(run).is_due()
