"""The points at which `explore` can put faults into a simulation."""

import abc
from typing import TYPE_CHECKING, Literal

from ...interpreters.local.run import OnOutcome
from ...interpreters.protocol.effects import AskUpdate, Effect, RunActivity, RunEffect, SendMessage
from ...interpreters.protocol.starts import StartPlan
from .activity_call import ActivityCall
from .attempts import Attempts

if TYPE_CHECKING:
    from .run import SimulatedRun
    from .server import Server

type HostFault = Literal["hand back", "crash before it starts", "crash after it ends"]


class FaultPlan(abc.ABC):
    """What `Simulation(faults=)` takes."""

    @abc.abstractmethod
    def attach(self, server: Server) -> Injector:
        """The injector for a new simulation."""


class Injector:
    """Is called wherever a simulation could go wrong. This base class injects nothing."""

    def has_injected(self) -> bool:
        """Whether there has been a fault yet."""
        return False

    def started(self, run: SimulatedRun, caller: SimulatedRun | None, cause: Effect | None) -> None:
        """A run is about to begin. If `caller` waits for it, `cause` is the effect that asked."""

    def client_starts(self, plan: StartPlan) -> None:
        """The test is about to make a start, under an id that it or the workflow has chosen."""

    def wrap_client_outcome(self, effect: RunEffect, on_outcome: OnOutcome) -> OnOutcome:
        """The callback for one of the test's own requests."""
        return on_outcome

    def task_ended(self, run: SimulatedRun) -> None:
        """A run has finished a workflow task."""

    def raised(self, error: BaseException) -> None:
        """A bug in a workflow or in the test is about to be raised to the scenario."""

    def idle(self) -> bool:
        """Nothing more is due. Release some delayed work, and say whether there was any."""
        return False

    def attempts(self, work: ActivityCall, on_outcome: OnOutcome) -> Attempts:
        """Start an activity."""
        return Attempts(work, on_outcome)

    def hosted_step(
        self, run: SimulatedRun, segment: RunActivity, step: RunActivity
    ) -> HostFault | None:
        """What is to happen to the host of an inline step that is about to start."""
        return None

    def wrap_reply(self, run: SimulatedRun, effect: AskUpdate, on_outcome: OnOutcome) -> OnOutcome:
        """The callback for the reply to an `Ask`, which may delay that reply."""
        return on_outcome

    def delays_message(
        self, run: SimulatedRun, effect: SendMessage | AskUpdate, on_outcome: OnOutcome, waits: bool
    ) -> bool:
        """Whether the injector will deliver a message later. If it `waits`, so does its sender."""
        return False
