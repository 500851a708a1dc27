"""The simulation's stand-in for Temporal's server and workers."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from ...codecs import Codec
from ...codecs.failures import CANCELLED, UNSTARTED, FailureData, encode_failure
from ...dsl import (
    Failure,
    NexusFailed,
    Operation,
    RunCancelled,
    RunNotFound,
    RunTerminated,
    RunTimedOut,
    UsageError,
)
from ...dsl.signatures import Signature
from ...dsl.workflows import WorkflowDefinition
from ...interpreters.local.run import OnOutcome, Stop
from ...interpreters.local.segment import Copies
from ...interpreters.protocol import effects
from ...interpreters.protocol.actions import UNDO_PREFIX, Rerun, UndoRequest
from ...interpreters.protocol.activities import ServedActivity, serve
from ...interpreters.protocol.batches import BATCH
from ...interpreters.protocol.effects import CallNexus, Effect, RunActivity, RunEffect, StartRun
from ...interpreters.protocol.events import Origin, Outcome
from ...interpreters.protocol.journal import INLINE
from ...interpreters.protocol.limits import Limits, no_room_for_answer
from ...interpreters.protocol.map_batches import is_of_map
from ...interpreters.protocol.names import ActivityNames
from ...interpreters.protocol.outcomes import failed_with
from ...interpreters.protocol.registration import BUILT_IN, find_workflow, register
from ...interpreters.protocol.starts import check_operation, plan_operation, start_or_attach
from . import fakes
from .activity_call import ActivityCall
from .clock import VirtualClock
from .event_loop import LazyEventLoop
from .fakes import Fake
from .injection import FaultPlan, Injector
from .map_batches import MapBatchCall
from .run import SimulatedRun
from .segments import SimulatedSegment


class Server:
    """Keeps the runs of one simulation, and carries out their operations on its clock."""

    def __init__(
        self,
        faked: Mapping[Any, Fake | Callable[..., Any]],
        activities: Iterable[Callable[..., Any]],
        operations: Mapping[Operation[Any, Any], Callable[..., Any]],
        codec: Codec,
        limits: Limits,
        versions: Mapping[str, str],
        start: datetime,
        seed: int,
        faults: FaultPlan | None,
        interceptors: Sequence[Any] = (),
    ) -> None:
        self.interceptors = interceptors
        self.codec, self.limits, self.versions, self.seed = codec, limits, versions, seed
        self.clock = VirtualClock(start)
        #: For async activities. It is closed whenever the clock stops being run.
        self.loop = LazyEventLoop()
        self.runs: dict[str, SimulatedRun] = {}
        #: Every run that was started as a child, by its first run id.
        self._children: dict[str, SimulatedRun] = {}
        self.woken: dict[SimulatedRun, None] = {}
        self.started = 0
        #: By run id, the inline programs that a worker would have in memory.
        self.copies: dict[str, Copies] = {}
        names = ActivityNames()
        for key in faked:
            names.add(key, {})
        self._fakes = {
            fakes.name_of(key): each if isinstance(each, Fake) else Fake(each)
            for key, each in faked.items()
        }
        #: The fakes that have been called, each with the signature of the real activity.
        self._served_fakes: dict[str, ServedActivity] = {}
        self._known = [*activities, *filter(callable, faked)]
        self._activities = serve(activities, codec, limits)
        for operation, workflow in operations.items():
            check_operation(operation, workflow)
        self._operations = {fakes.name_of(key): each for key, each in operations.items()}
        self._workflows: dict[str, WorkflowDefinition] = {}
        self._calls = 0
        self._fake_workflows: set[WorkflowDefinition] = set()
        self.injector = faults.attach(self) if faults else Injector()
        #: Whether the clock is being run, so that a caller from outside cannot wait.
        self.running = False

    def close(self) -> None:
        """End the generators of every run."""
        for run in self.runs.values():
            run.run.close()
        for copies in self.copies.values():
            copies.close()

    def is_fake(self, run: SimulatedRun) -> bool:
        """Whether a run is the fake of a workflow or of a Nexus operation."""
        return run.definition in self._fake_workflows

    def add(self, workflows: Iterable[Callable[..., Any]]) -> None:
        """Register workflows, as a worker would."""
        known = [each for each in self._known if not hasattr(each, "__yieldwork_workflow__")]
        self._workflows.update(register(workflows, self.codec, known))

    def launch(self, caller: SimulatedRun, effect: Effect, on_outcome: OnOutcome) -> Stop:
        """Begin one of a run's operations."""
        if isinstance(effect, RunActivity):
            if effect.name == INLINE:
                return SimulatedSegment(caller, effect, on_outcome).abort
            return self.injector.attempts(self.activity_call(caller, effect), on_outcome).abort
        return self._launch_call(caller, effect, on_outcome)

    def _launch_call(self, caller: SimulatedRun, effect: Effect, on_outcome: OnOutcome) -> Stop:
        """Begin an operation on another run or a Nexus service."""
        if isinstance(effect, effects.AskUpdate):
            on_outcome = self.injector.wrap_reply(caller, effect, on_outcome)
        begun = False
        stop: Stop | None = None

        def begin() -> None:
            nonlocal begun, stop
            begun = True
            if isinstance(effect, CallNexus):
                stop = self._nexus(caller, effect, on_outcome)
            elif isinstance(effect, RunEffect):
                self.perform(effect, functools.partial(answered, effect), caller)

        def answered(asked: RunEffect, outcome: Outcome) -> None:
            if (
                isinstance(outcome, bytes)
                and asked.relayed()
                and not caller.has_room_for(len(outcome))
            ):
                outcome = self._failure(no_room_for_answer(asked.id))
            on_outcome(outcome)

        def abort() -> None:
            if stop:
                stop()
            elif not begun and not isinstance(effect, effects.CancelRun):
                withdraw()
                self.clock.later(0, lambda: on_outcome(UNSTARTED))

        withdraw = self.clock.later(0, begin)
        return abort

    def perform(
        self,
        effect: RunEffect,
        on_outcome: OnOutcome,
        caller: SimulatedRun | None = None,
        call: CallNexus | None = None,
        origin: Origin | None = None,
    ) -> None:
        """Carry out an operation on a run, now. A start may be on behalf of a Nexus `call`."""
        run = self.runs.get(effect.id)
        if isinstance(effect, effects.WatchRun) and effect.first_run_id:
            run = self._children.get(effect.first_run_id)
        if run and isinstance(effect, effects.SendMessage | effects.AskUpdate):
            waits = caller is not None or not self.running
            if self.injector.delays_message(run, effect, on_outcome, waits):
                return None
        if isinstance(effect, effects.ReserveRoom):
            return on_outcome(b"true" if run is None or run.reserve(effect) else b"false")
        if run and isinstance(effect, Rerun):
            effect = effect.repeating(run.beginnings[0].start)
        if not isinstance(effect, StartRun):
            if run is None:
                return on_outcome(self._failure(RunNotFound(effect.id)))
            return run.receive(effect, on_outcome, caller is not None)
        state = run.state if run else None
        failed = effect.rerun == "if_failed" and state != "completed"
        if run is None or (run.outcome is not None and (effect.rerun == "always" or failed)):
            definition = self._workflow(effect.name, caller)
            if definition in self._fake_workflows:  # It has nothing to undo, and hears no cancel.
                effect = replace(effect, ours=False)
            parent = caller.start.id if caller and effect.child else None
            run = self.runs[effect.id] = SimulatedRun(self, definition, effect, parent)
            self.injector.started(run, caller, effect if effect.child == "awaited" else call)
            if effect.name.startswith(UNDO_PREFIX):  # Its undos name what the closed run did.
                closed = self.runs[msgspec.json.decode(effect.args[0], type=UndoRequest).id]
                run.recorder.callees.update(closed.recorder.callees)
            if caller and effect.name in BUILT_IN:  # It calls by name what its caller was given.
                run.recorder.callees.update(caller.recorder.callees)
            run.begin(origin)
            if caller and effect.child:
                caller.child_run_ids[effect.id], self._children[run.run_id] = run.run_id, run
        run.receive_start(effect, on_outcome, caller is not None)

    def _failure(self, failure: Exception) -> FailureData:
        return encode_failure(self.codec, failure)

    def _workflow(self, name: str, caller: SimulatedRun | None) -> WorkflowDefinition:
        callees = caller.recorder.callees if caller else {}
        callee = callees.get(("workflow", name)) or callees.get(("operation", name))
        target, signature = callee or (None, None)
        if signature and name in self._fakes:
            definition = fakes.fake_workflow(signature)
            self._fake_workflows.add(definition)
            return definition
        if name not in self._workflows and callable(target):
            self.add([target])
        if (found := find_workflow(self._workflows, name)) is None:
            raise UsageError(f"{name} is unknown here; add it to fakes=, workflows= or operations=")
        return found

    def activity_call(self, caller: SimulatedRun, effect: RunActivity) -> ActivityCall:
        """What each attempt of an activity is to call."""
        name, callees = effect.name, caller.recorder.callees
        batched = ("activity", name) not in callees and name.endswith(BATCH)
        name = name.removesuffix(BATCH) if batched else name
        fake = self._fakes.get(name)
        if fake:
            signature: Signature = callees["activity", name][1]
            served = self._served_fakes.get(name)
            if served is None or served.signature is not signature:
                served = ServedActivity(fake.fn, signature, self.codec, self.limits)
                self._served_fakes[name] = served
        elif name in self._activities:
            served = self._activities[name]
        else:
            raise UsageError(
                f"activity {name} is neither faked nor listed; write "
                f"Simulation(fakes={{{name}: ...}}), or activities=[{name}] to run it for real"
            )
        self._calls += 1
        id = effect.settings.id or str(self._calls)
        kind = MapBatchCall if batched and is_of_map(effect.args[0]) else ActivityCall
        return kind(served, effect, caller, id, fake)

    def _nexus(self, caller: SimulatedRun, effect: CallNexus, on_outcome: OnOutcome) -> Stop | None:
        name, id = f"{effect.service}/{effect.operation}", f"nexus-{self.started}"
        start, created, outcomes = (
            StartRun(id, name, effect.args, effects.Settings()),
            True,
            list[Outcome](),
        )
        if name in self._operations and name not in self._fakes:
            self.add([self._operations[name]])
            try:
                plan = plan_operation(self.codec, self._operations[name], effect.args[0], id)
                start, request = plan.start, start_or_attach(self.codec, plan)
                while True:  # With no message, the server answers each of its effects at once.
                    asked = request.send(outcomes.pop()) if outcomes else next(request)
                    self.perform(asked, outcomes.append, caller, effect)
            except StopIteration as stop:
                created = stop.value[0]
            except Failure as error:
                on_outcome(self._failure(error))
                return None
        else:
            self.perform(start, outcomes.append, caller, effect)

        def ended(outcome: Outcome) -> None:
            expire()
            if failed_with(outcome, RunCancelled):
                outcome = CANCELLED
            elif failed_with(outcome, RunTerminated, RunTimedOut):
                assert isinstance(outcome, FailureData)
                outcome = self._failure(NexusFailed(f"{outcome.type}: {outcome.message}"))
            on_outcome(outcome)

        # An operation starts at once here, so the shorter of the other two timeouts decides.
        limits = {"schedule": effect.settings.timeout, "start": effect.settings.run_timeout}
        since, timeout = min(limits.items(), key=lambda each: each[1] or math.inf)
        late = self._failure(NexusFailed(f"Timeout: the {since} to close timeout passed"))
        expire = self.clock.later(timeout, lambda: on_outcome(late)) if timeout else lambda: None
        self.perform(effects.WatchRun(start.id), ended)
        if created:
            return lambda: self.perform(effects.CancelRun(start.id), lambda _: None)
        return lambda: ended(CANCELLED)  # Only the caller that started a run cancels it.
