"""The kernel's effects as a history would hold them, so that the two can be compared in order."""

from collections import deque
from collections.abc import Sequence

from ...interpreters.kernel import Run
from ...interpreters.protocol import effects
from ..simulation.steps import LoggedStep, StepLog
from .comparison import Difference, compare
from .effect_log import LoggedEffect
from .histories import ParsedHistory

# These reach history when they end, or when the SDK gets to them, not when they are asked for.
_UNORDERED = ("LocalActivity", "Reply", "Abort")


def compare_with_history(
    run: Run, emitted: Sequence[LoggedEffect], parsed: ParsedHistory, stopped: int | None
) -> list[Difference]:
    """How what the code has just done differs from what the history holds.

    If the SDK refused the history, `stopped` is the last task that it gave the code.
    """
    recorded = parsed.log.taken
    # Replay runs together the tasks that a local activity spanned.
    timed = not any(taken.step.kind == "LocalActivity" for taken in recorded)
    aborts = {taken.step.name for taken in recorded if taken.step.kind == "Abort"}

    def left_out(taken: LoggedStep) -> bool:
        """Whether this is an abort that the SDK had no need to send."""
        name = taken.step.name or ""
        if taken.step.kind != "Abort" or name in aborts:
            return False
        over = name in parsed.ended and (parsed.ended[name] < taken.task or not timed)
        # A Nexus call is asked to stop only once it has started, which it may never do.
        return over or name.startswith("Nexus(")

    yielded = [taken for taken in _sent(emitted) if not left_out(taken)]
    started = [taken for taken in yielded if taken.step.kind == "LocalActivity"]
    if parsed.busy and len(started) > sum(each.step.kind == "LocalActivity" for each in recorded):
        yielded = [taken for taken in yielded if taken is not started[-1]]
        timed = False
    recorded = _reordered(recorded, yielded)
    if stopped is not None:  # The code had no chance to take the steps of later tasks.
        recorded[len(yielded) :] = [t for t in recorded[len(yielded) :] if t.task <= stopped]
    return compare(run, recorded, yielded, parsed.last_completed, timed=timed)


def _sent(emitted: Sequence[LoggedEffect]) -> list[LoggedStep]:
    """The steps that reach the server. One that is aborted in its own task never does."""
    aborted = {(d.number, d.task) for d in emitted if isinstance(d.effect, effects.Abort)}
    log, stoppable = StepLog(), set()
    for logged in emitted:
        match logged.effect:
            case effects.Abort() if logged.number not in stoppable:
                continue
            case effects.WatchRun(child=True):
                continue
            case effects.Abort() | effects.CancelRun() | str():
                pass
            case _ if (logged.number, logged.task) in aborted:
                continue
            case effects.SendMessage() | effects.StartRun(child="awaited" | "detached"):
                pass
            case _:
                stoppable.add(logged.number)
        log.add(*logged)
    return log.taken


def _reordered(recorded: Sequence[LoggedStep], yielded: Sequence[LoggedStep]) -> list[LoggedStep]:
    """The recorded steps, with each unordered one moved to where the code takes it."""

    def key(taken: LoggedStep) -> tuple[str, str | None]:
        return taken.step.kind, taken.step.name if taken.step.kind == "Abort" else None

    waiting: dict[tuple[str, str | None], deque[int]] = {}
    for index, taken in enumerate(recorded):
        if taken.step.kind in _UNORDERED:
            waiting.setdefault(key(taken), deque()).append(index)
    moves = {}
    for position, taken in enumerate(yielded):
        queue = waiting.get(key(taken))
        if queue and recorded[queue[0]].step.matches(taken.step):
            moves[queue.popleft()] = position
    result = [taken for index, taken in enumerate(recorded) if index not in moves]
    for index, position in moves.items():
        result.insert(position, recorded[index]._replace(task=yielded[position].task))
    return result
