"""Letting a message reach a run during its last step, or as it continues as new.

That is when a program may have read its messages for the last time. Only the scenario's own
messages are used, in their order: either one is late, or the last step is slow until one comes.
Which step is the last is known only after a pass, so that is when these faults are listed.
"""

from collections import Counter
from collections.abc import Iterator

from ...dsl import Serve
from ...interpreters.kernel import Run
from ..simulation.run import SimulatedRun
from .activity_faults import ActivityFault
from .delays import Delay, Delays
from .faults import Faults, Injection
from .race_delays import awaited_message

_CONTINUE = "continue"


class MessageTiming:
    """Offers and injects the faults of the kind `"message"`, in one simulation."""

    def __init__(self, faults: Faults, delays: Delays) -> None:
        self._faults, self._delays = faults, delays
        self._last_steps: dict[Run, str] = {}
        self._sent: Counter[SimulatedRun] = Counter()
        #: Steps that wait for the next message to a run.
        self._slow_steps: dict[Delay, SimulatedRun] = {}
        #: Messages that wait for a moment: `during:` and a step, or `continue`.
        self._late_messages: dict[Delay, str] = {}

    def step_began(self, waiting: list[SimulatedRun], step_id: str, fault: ActivityFault) -> None:
        """Note a step that these runs wait for, and deliver any message that was kept for it."""
        for run in waiting:
            self._last_steps[run.run] = step_id
        for delay, moment in self._late_messages.items():
            if moment == f"during:{step_id}" and not delay.released:
                fault.takes_time = True
                self._delays.release(delay)

    def task_ended(self) -> None:
        """Deliver the messages that were kept for a continue-as-new, ahead of the next run."""
        for delay in self._late_messages:
            if delay.run.closed and not delay.released:
                self._delays.release(delay, at_once=True)

    def offer_slow_step(self, run: SimulatedRun, step_id: str, step: str) -> Delay | None:
        """The delay for a step, if it is to last until the next message to `run`."""
        present, sent = run.run, self._sent[run]

        def matters() -> bool:
            return self._sent[run] > sent and self._last_step(run, present) == step_id

        key = self._faults.unique_name(f"message:during:{step_id}:{run.definition.name}")
        words = f"{step} is slow, so the next message to {run.definition.name} arrives during it"
        if self._faults.choose([Injection("message", key, words)], matters) is None:
            return None
        self._slow_steps[delay := Delay(present)] = run
        return delay

    def message_sent(self, run: SimulatedRun) -> None:
        """Count a message to a run, open or closed, and let a step that waited for it finish."""
        self._sent[run] += 1
        for delay, recipient in self._slow_steps.items():
            if recipient is run and not delay.released:
                self._delays.release(delay)

    def offer_late_message(self, run: SimulatedRun, name: str, message_id: str) -> Delay | None:
        """The delay for a message, if it is to arrive as the present run comes to its end."""
        present, earlier_step = run.run, self._last_steps.get(run.run)
        waits = (branch.waits_for for branch in present.branches() if branch.running)
        if any(awaited_message(each) == name and not isinstance(each, Serve) for each in waits):
            return None  # Without it, the run would not take the same path to its end.

        def moments() -> Iterator[str]:
            if run.run is not present:
                yield _CONTINUE
            if (last := self._last_step(run, present)) and last != earlier_step:
                yield f"during:{last}"

        def words(moment: str) -> str:
            # The step may be one that only this message brings about.
            when = f"{moment.replace(':', ' ', 1)}, or after the run if that does not come"
            if moment == _CONTINUE:
                when = f"as {run.definition.name} continues as new"
            return f"the message {message_id} is late, to arrive {when}"

        moment = self._faults.choose_suffix("message", f"message:{message_id}:", moments, words)
        if moment is None:
            return None
        self._late_messages[delay := Delay(present)] = moment
        return delay

    def _last_step(self, run: SimulatedRun, present: Run) -> str | None:
        """The step that `present` began last, if it has gone on to close or to continue."""
        ended = run.outcome is not None or run.run is not present
        return self._last_steps.get(present) if ended else None
