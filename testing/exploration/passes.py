"""One call of a scenario under one plan, and the account of it if it fails."""

import textwrap
from collections.abc import Callable, Sequence

import msgspec
from msgspec.structs import replace

from ...codecs.failures import FailureData
from ...dsl import Blocked, RunNotFound, UndoFailed
from ...interpreters.introspection.formatting import printable
from ..replay.recording_replay import differences
from ..simulation.run import SimulatedRun
from .faults import Faults
from .path_recorder import PathRecorder

_MOST_RUNS_SHOWN = 10
# pytest's ways out of a test that are not failures. It cannot be imported from here.
_NOT_FAILURES = ("Skipped", "XFailed", "Exit")


class Unreplayable(AssertionError):
    """A run does something else when it is given the same events again."""


class Pass:
    """Calls the scenario. `error` is then what it raised, or a bug or replay error that it hid."""

    def __init__(
        self, scenario: Callable[[Faults], object], faults: Faults, replayed: set[int]
    ) -> None:
        __tracebackhide__ = True
        self.faults = faults
        self.error: BaseException | None = None
        self.returned: object = None
        try:
            try:
                self.returned = scenario(faults)
            finally:
                self.endings = tuple((run.start.id, _ending(run)) for run in faults.runs)
                for run, (_, ending) in zip(faults.runs, self.endings, strict=True):
                    if isinstance(run.recorder, PathRecorder):
                        run.recorder.finish(run.run, ending)
                for server in faults.servers:
                    server.close()
            if faults.error:
                raise faults.error
            for run in faults.runs:
                _require_replay(run, replayed)
        except KeyboardInterrupt, SystemExit:
            raise
        except BaseException as error:
            if type(error).__name__ in _NOT_FAILURES and not isinstance(error, Exception):
                raise
            self.error = error

    def lines(self) -> list[str]:
        """The transcripts of its runs, one after another."""
        return [f"{run.start.id} {line}" for run in self.faults.runs for line in run.recorder.lines]

    def failure_message(self, rerun: str) -> str:
        """The plan in plain words, the error, the transcripts, and how to see it again."""
        injected, runs = self.faults.injected, self.faults.runs
        count = f"{len(injected)} fault{'s' * (len(injected) > 1)}"
        heading = f"the scenario fails with {count}:" if injected else "the scenario fails unharmed"
        plan = [f"  {place}. {printable(each.words)}" for place, each in enumerate(injected, 1)]
        error = f"{type(self.error).__name__}: {self.error}".removesuffix(": ")
        parts = ["\n".join([heading, *plan]), "\n".join([error, *self._advice()])]
        for run in runs[:_MOST_RUNS_SHOWN]:
            transcript = textwrap.indent(run.recorder.transcript(), "  ")
            parts.append(f"Transcript of {printable(run.start.id)}:\n{transcript}")
        if len(runs) > _MOST_RUNS_SHOWN:
            parts.append(f"({len(runs) - _MOST_RUNS_SHOWN} more runs are not shown)")
        return "\n\n".join([*parts, f"Rerun just this plan with:\n  {rerun}"])

    def _advice(self) -> Sequence[str]:
        if not self.faults.injected or isinstance(self.error, Blocked):
            return ()
        if any(map(_has_step_in_doubt, self.faults.runs)):
            return (
                "A step may have taken effect, and its undo needs the result that it never gave. "
                "Give its Compensate an if_unknown=, or allow for what status().owed reports.",
            )
        if any(ending == UndoFailed.__name__ for _, ending in self.endings):
            return (
                "An undo failed for good, so its step stands and the run raised UndoFailed. Drop "
                "its retry= and total_timeout= to retry it without limit, or allow for UndoFailed.",
            )
        outcomes = [
            run.outcome.type for run in self.faults.runs if isinstance(run.outcome, FailureData)
        ]
        if isinstance(self.error, RunNotFound) or type(self.error).__name__ in outcomes:
            return (
                "A fault may close a run early. If that is all this is, put what the scenario does "
                "with the run inside `with contextlib.suppress(Failure):`, and assert after it.",
            )
        return ()


def _ending(run: SimulatedRun) -> str:
    failed = run.state == "failed"
    return run.outcome.type if failed and isinstance(run.outcome, FailureData) else run.state


def _has_step_in_doubt(run: SimulatedRun) -> bool:
    return any("may have taken effect" in reason for _, reason in run.run.status.note.owed)


def _require_replay(run: SimulatedRun, replayed: set[int]) -> None:
    """A run with the very events and commands of one that has replayed is itself a replay of it.

    Many faults change only when things happen, which counts only if that run has read the time.
    """
    times = tuple(turn.time for log in run.logs for turn in log.turns)
    logs = [
        replace(log, turns=[replace(turn, time=None) for turn in log.turns]) for log in run.logs
    ]
    key = untimed = hash(msgspec.msgpack.encode(logs, enc_hook=lambda _: None))
    timed = hash((untimed, times))
    if untimed in replayed or timed in replayed:
        return

    def on_now() -> None:
        nonlocal key
        key = timed

    if found := differences(run, on_now):
        raise Unreplayable(f"{run.start.id} does not replay:\n" + "\n".join(map(str, found)))
    replayed.add(key)
