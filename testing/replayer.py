"""Histories through the SDK's own replayer, which has the last word, while a witness looks on."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import re
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from temporalio import worker, workflow
from temporalio.client import WorkflowHistory
from temporalio.converter import DataConverter
from temporalio.runtime import Runtime, TelemetryConfig

from ..codecs import Codec
from ..interpreters.kernel import Run
from ..interpreters.protocol.effects import Effect
from ..interpreters.protocol.limits import Limits
from ..interpreters.transcript import Line
from ..interpreters.workflow import Plugin, builtin
from .alignment import compare_with_history
from .comparison import Difference, last_command
from .histories import Past, as_a_worker_sees
from .witness import Witness

_MESSAGE_LENGTH = 300


class _Case(Witness):
    """Watches the history that is being replayed."""

    run: Run | None = None
    #: The latest workflow task that the code has been given.
    task = 0

    def __init__(self, history: WorkflowHistory, past: Past, lines: list[Line]) -> None:
        super().__init__()
        self.history, self.lines = history, lines
        self._unclaimed = {each.step.name for each in past.log.taken if each.step.kind == "Version"}

    def turn_started(self, run: Run) -> None:
        super().turn_started(run)
        self.run, self.task = run, run.driver.history()[0]

    def turn_ended(self, effects: Sequence[tuple[int, Effect]]) -> None:
        for number, effect in effects:
            self.performed(number, effect, self.task)

    def patch_checked(self, name: str) -> None:
        # The SDK remembers its first answer for a name, so asking again does nothing more.
        if self.run and name in self._unclaimed and self.run.driver.patched(name):
            self._unclaimed.remove(name)
            self.claimed(name, self.task)


class _Watching(worker.Interceptor):
    def __init__(self, current: Callable[[], _Case]) -> None:
        self._current = current

    def workflow_interceptor_class(
        self, input: worker.WorkflowInterceptorClassInput
    ) -> type[worker.WorkflowInboundInterceptor]:
        current = self._current

        class Outbound(worker.WorkflowOutboundInterceptor):
            def info(self) -> workflow.Info:
                # The replayer gives the name of a queue of its own, which would look like a change.
                started = current().history.events[0].workflow_execution_started_event_attributes
                return dataclasses.replace(self.next.info(), task_queue=started.task_queue.name)

        class Inbound(worker.WorkflowInboundInterceptor):
            def init(self, outbound: worker.WorkflowOutboundInterceptor) -> None:
                self.next.init(Outbound(outbound))

        return Inbound


@functools.cache
def _quiet_runtime() -> Runtime:
    """The SDK's core would print each failure that the check is about to explain."""
    return Runtime(telemetry=TelemetryConfig(logging=None))


def _gist(failure: Exception | None) -> str:
    """The message in one of the SDK's failures, less the dump of its core's structures."""
    found = re.search(r'message: "((?:[^"\\]|\\.)*)"', str(failure))
    return (found[1] if found else str(failure))[:_MESSAGE_LENGTH]


class HistoryReplayer:
    """One SDK replayer for any number of histories, one at a time."""

    _case: _Case

    def __init__(
        self,
        workflows: Sequence[Callable[..., Any]],
        codec: Codec,
        limits: Limits,
        converter: DataConverter | None,
        interceptors: Sequence[worker.Interceptor],
        namespace: str,
    ) -> None:
        self._converter, self._namespace = converter or DataConverter.default, namespace
        self._interceptors = [*interceptors, _Watching(lambda: self._case)]
        self._plugin = Plugin(
            workflows=[*workflows, *builtin.WORKFLOWS],
            codec=codec,
            limits=limits,
            observer=lambda _: self._case,
        )

    async def start(self, stack: contextlib.AsyncExitStack) -> None:
        """Start the replayer, until `stack` closes."""
        replayer = worker.Replayer(
            workflows=[],
            plugins=[self._plugin],
            interceptors=self._interceptors,
            data_converter=self._converter,
            namespace=self._namespace,
            runtime=_quiet_runtime(),
            workflow_task_executor=stack.enter_context(ThreadPoolExecutor(1, "replay")),
        )

        async def histories() -> AsyncIterator[WorkflowHistory]:
            while True:
                yield self._case.history

        self._results = await stack.enter_async_context(
            replayer.workflow_replay_iterator(histories())
        )

    async def differences(self, history: WorkflowHistory, witness: Witness) -> list[Difference]:
        """How the code no longer fits a history."""
        past = Past(history, self._converter, self._namespace)
        try:
            await past.read()
        except Exception as error:
            return [Difference("unreadable", f"its events cannot be read: {error!r}")]
        history = as_a_worker_sees(history)
        if len(history.events) == 1:
            return []  # It was closed before any code ran.
        case = self._case = _Case(history, past, witness.lines)
        failure = (await anext(self._results)).replay_failure
        if case.run is None:
            return [Difference("unreadable", f"the SDK cannot start it: {_gist(failure)}")]
        found = compare_with_history(case.run, case.deeds, past, case.task if failure else None)
        if failure and not any(each.kind != "arguments" for each in found):
            place = last_command(case.run)[1]
            found.append(Difference("step", f"the SDK refuses it: {_gist(failure)}", place=place))
        return found
