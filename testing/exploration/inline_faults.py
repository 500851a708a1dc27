"""What can go wrong with the host of an inline program, and with the steps that it hands back."""

from ...interpreters.protocol.effects import RunActivity
from ..simulation.activity_call import ActivityCall
from ..simulation.attempts import START_TO_CLOSE
from ..simulation.injection import HostFault
from ..simulation.run import SimulatedRun
from .activity_faults import ActivityFault, gives_up
from .faults import FaultKind, Faults, Injection

_HOST_FAULTS: list[tuple[HostFault, FaultKind, str, str]] = [
    ("hand back", "hand_back", "hand_back", "the host hands its journal back before {}"),
    ("crash before it starts", "crash", "crash:before", "the host dies just before {} starts"),
    (
        "crash after it ends",
        "crash",
        "crash:after",
        "the host dies after {}, before its checkpoint",
    ),
]


class InlineFaults:
    """For one simulation."""

    def __init__(self, faults: Faults) -> None:
        self._faults = faults
        #: By run id and activity id, the steps that have had an attempt, with what the rest meet.
        self._attempted: dict[tuple[str, str | None], ActivityFault | None] = {}
        self._segments: dict[int, RunActivity] = {}

    def begins(self, segment: RunActivity) -> bool:
        """Whether this hosting activity is met for the first time."""
        known, self._segments[id(segment)] = id(segment) in self._segments, segment
        return not known

    def host_fault(self, run: SimulatedRun, step: RunActivity) -> HostFault | None:
        """What happens to the host around a step."""
        faults = self._faults
        if faults.exhausted():
            return None
        name = faults.unique_name(f"inline {step.name}").removeprefix("inline ")
        # To a spared step a crash would be a lost attempt.
        possible = _HOST_FAULTS[:1] if step.name in faults.spared else _HOST_FAULTS
        choice = faults.choose(
            [
                Injection(kind, f"{key}:{name}", words.format(name))
                for _, kind, key, words in possible
            ]
        )
        return None if choice is None else possible[choice][0]

    def note(self, work: ActivityCall, fault: ActivityFault | None) -> None:
        """A fault that is to hold for every attempt of a hosted step must outlast its host."""
        if not work.hosted:
            return
        failure = (fault.failure or (START_TO_CLOSE if fault.lost else None)) if fault else None
        lasts = failure and (not failure.retryable or gives_up(work.effect.settings, failure.type))
        self._attempted[_key(work)] = ActivityFault(failure=failure) if lasts else None

    def is_retry(self, work: ActivityCall) -> bool:
        """Whether an activity is the further attempts of a hosted step."""
        return _key(work) in self._attempted

    def fault_of_retry(self, work: ActivityCall) -> ActivityFault | None:
        """What those attempts meet."""
        return self._attempted.pop(_key(work))


def _key(work: ActivityCall) -> tuple[str, str | None]:
    return work.caller.run_id, work.effect.settings.id
