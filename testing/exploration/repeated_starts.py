"""A caller that has had no answer, and so makes its start again and waits for that result.

Temporal itself never does this. A start whose options make a repeat safe is of the kind `"start"`.
One whose options ask for the work to be done again is a `"duplicate"`, which is off by default,
since only the user knows whether that caller ever retries.
"""

import contextlib

from ...dsl import Failure
from ...interpreters.local.run import OnOutcome
from ...interpreters.protocol import effects, requests
from ...interpreters.protocol.events import Outcome
from ...interpreters.protocol.starts import StartPlan, start_or_attach
from ..simulation.run import SimulatedRun
from ..simulation.server import Server
from .delays import Work
from .faults import FaultKind, Faults, Injection


def _replaces(plan: StartPlan, run: SimulatedRun) -> bool:
    """Whether a repeat would now make a new run in place of this one."""
    if run.outcome is None:
        return plan.if_running == "terminate"
    rerun = plan.start.rerun
    return rerun == "always" or (rerun == "if_failed" and run.state != "completed")


def _only_attaches(plan: StartPlan, run: SimulatedRun) -> bool:
    return plan.start.message is None and not _replaces(plan, run)


def _is_duplicate(plan: StartPlan, run: SimulatedRun) -> bool:
    """Whether a repeat would now redo work that has not failed, because its options say so."""
    if _replaces(plan, run):
        return plan.start.rerun == "always" or run.state not in ("failed", "timed_out")
    message = plan.start.message
    return run.outcome is None and message is not None and message.key is None


class RepeatedStarts:
    """Offers and injects repeats of the starts that a scenario makes, in one simulation."""

    def __init__(self, server: Server, faults: Faults) -> None:
        self._server, self._faults = server, faults
        #: The scenario's latest start of each id that it chose.
        self._plans: dict[str, StartPlan] = {}
        self._offered_during: set[SimulatedRun] = set()
        self._offered_after: set[SimulatedRun] = set()
        #: The runs that a repeat has met, and the new runs that repeats have made.
        self._met: set[SimulatedRun] = set()
        self._reruns: list[SimulatedRun] = []

    def note(self, plan: StartPlan) -> None:
        """Remember one of the scenario's starts."""
        if plan.start.name not in self._faults.spared:
            self._plans[plan.start.id] = plan

    def offer_during(self, run: SimulatedRun, moment: str, words: str) -> Work | None:
        """Offer a repeat while a run is open, and answer what sets it off if it is planned."""
        if not (plan := self._plans.get(run.start.id)):
            return None
        # With nothing to deliver it can only attach or be refused, which is alike at every moment.
        if run in self._offered_during and _only_attaches(plan, run):
            return None
        self._offered_during.add(run)
        if not (key := self._offer(plan, run, moment, words)):
            return None

        def repeat_soon() -> None:
            self._server.clock.later(0, lambda: self._repeat(plan, key))

        return repeat_soon

    def offer_after(self, run: SimulatedRun) -> None:
        """Offer a repeat once a run has closed."""
        plan = self._plans.get(run.start.id)
        if plan and run not in self._offered_after and self._server.runs[run.start.id] is run:
            self._offered_after.add(run)
            if key := self._offer(plan, run, "after", "after its run ends"):
                self._repeat(plan, key)

    def follow(self, effect: effects.WatchRun, on_outcome: OnOutcome) -> OnOutcome:
        """The callback for the scenario's wait for a result, which moves on to any rerun."""
        run = self._server.runs.get(effect.id)
        if effect.id not in self._plans or run is None or run.outcome is not None:
            return on_outcome

        def answer(outcome: Outcome) -> None:
            if run in self._met:
                self._server.perform(effect, self.follow(effect, on_outcome))
            else:
                on_outcome(outcome)

        def ended(outcome: Outcome) -> None:
            # Whether the start is repeated is settled at the end of the task that closes the run.
            self._server.clock.later(0, lambda: answer(outcome))

        return ended

    def waiting_rerun(self) -> SimulatedRun | None:
        """A run that a repeat has made and that is still open. Each is given once."""
        self._reruns = [run for run in self._reruns if run.outcome is None]
        return self._reruns.pop() if self._reruns else None

    def _offer(self, plan: StartPlan, run: SimulatedRun, moment: str, words: str) -> str | None:
        """The key of the repeat at this moment, if it is planned."""
        kind: FaultKind = "duplicate" if _is_duplicate(plan, run) else "start"
        name = run.definition.name
        key = self._faults.unique_name(f"{kind}:{name}:{moment}")
        repeat = Injection(kind, key, f"the caller starts {name} again {words}")
        if _only_attaches(plan, run):
            planned = self._faults.choose_alone(repeat)
        else:
            planned = self._faults.choose([repeat]) is not None
        if planned:
            self._met.add(run)
        return key if planned else None

    def _repeat(self, plan: StartPlan, token: str) -> None:
        server, id = self._server, plan.start.id
        start = start_or_attach(server.codec, plan.under(id, token=token))
        request, earlier = requests.for_client(start, server.limits), server.runs[id]

        def advance(outcome: Outcome | None) -> None:
            # A caller whose repeat is refused learns that its first start stands, and uses that.
            with contextlib.suppress(StopIteration, Failure):
                server.perform(next(request) if outcome is None else request.send(outcome), advance)

        advance(None)
        if server.runs[id] is not earlier:
            self._reruns.append(server.runs[id])
