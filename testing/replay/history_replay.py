"""Replaying histories with the SDK's own replayer, while an observer notes what the code does."""

import contextlib
import functools
import re
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from temporalio import worker
from temporalio.client import WorkflowHistory
from temporalio.converter import DataConverter
from temporalio.runtime import Runtime, TelemetryConfig

from ...codecs import Codec
from ...codecs.payloads import codec_for
from ...interpreters.kernel import Run
from ...interpreters.protocol.limits import Limits
from ...interpreters.transcript import Line
from ...interpreters.workflow import Plugin, builtin
from .alignment import compare_with_history
from .comparison import Difference, last_command
from .effect_log import EffectLog
from .histories import ParsedHistory, as_a_worker_sees
from .reads import noting_reads

if TYPE_CHECKING:
    from .check import ReplayOptions, Workflows

_MESSAGE_LENGTH = 300
_DEADLOCK = "Potential deadlock detected"


class _HistoryObserver(EffectLog):
    """Watches the history that is being replayed."""

    run: Run | None = None

    def __init__(self, history: WorkflowHistory, parsed: ParsedHistory, lines: list[Line]) -> None:
        super().__init__()
        self.history, self.lines = history, lines
        self._unused_markers = {
            each.step.name for each in parsed.log.taken if each.step.kind == "Version"
        }

    def turn_started(self, run: Run) -> None:
        super().turn_started(run)
        self.run, self.task = run, run.driver.history()[0]

    def patch_checked(self, name: str) -> None:
        # The SDK remembers its first answer for a name, so asking again does nothing more.
        if self.run and name in self._unused_markers and self.run.driver.patched(name):
            self._unused_markers.remove(name)
            self.marker_used(name)


@functools.cache
def _quiet_runtime() -> Runtime:
    """The SDK's core would print each failure that the check is about to explain."""
    return Runtime(telemetry=TelemetryConfig(logging=None))


def _sdk_message(failure: Exception | None) -> str:
    """The message in one of the SDK's failures, less the dump of its core's structures."""
    found = re.search(r'message: "((?:[^"\\]|\\.)*)"', str(failure))
    return (found[1] if found else str(failure))[:_MESSAGE_LENGTH]


class HistoryReplayer:
    """One SDK replayer for any number of histories, one at a time."""

    _observer: _HistoryObserver

    def __init__(self, options: ReplayOptions) -> None:
        self._options = options
        self._converter = options.get("data_converter") or DataConverter.default
        self._namespace = options.get("namespace", "default")

    async def start(self, workflows: Workflows, stack: contextlib.AsyncExitStack) -> None:
        """Start the replayer, until `stack` closes."""
        plugin = Plugin(
            workflows=[*workflows, *builtin.WORKFLOWS],
            codec=noting_reads(
                codec_for(self._options.get("codec") or Codec(), self._converter),
                lambda data, kind: self._observer.value_decoded(data, kind),
            ),
            limits=self._options.get("limits") or Limits(),
            observer=lambda _: self._observer,
        )
        replayer = worker.Replayer(
            workflows=[],
            plugins=[plugin],
            interceptors=[*self._options.get("interceptors", ())],
            data_converter=self._converter,
            namespace=self._namespace,
            runtime=_quiet_runtime(),
            workflow_task_executor=stack.enter_context(ThreadPoolExecutor(1, "replay")),
        )

        async def histories() -> AsyncIterator[WorkflowHistory]:
            while True:
                yield self._observer.history

        results = replayer.workflow_replay_iterator(histories())
        self._results = await stack.enter_async_context(results)

    async def differences(
        self, history: WorkflowHistory, effect_log: EffectLog
    ) -> list[Difference]:
        """How the code no longer fits a history."""
        parsed = ParsedHistory(history, self._converter, self._namespace)
        try:
            await parsed.read()
        except Exception as error:
            return [Difference("unreadable", f"its events cannot be read: {error!r}")]
        history = as_a_worker_sees(history)
        if len(history.events) == 1:
            return []  # It was closed before any code ran.
        observer = self._observer = _HistoryObserver(history, parsed, effect_log.lines)
        failure = (await anext(self._results)).replay_failure
        if observer.run is None:
            return [Difference("unreadable", f"the SDK cannot start it: {_sdk_message(failure)}")]
        stopped = observer.task if failure else None
        found = compare_with_history(observer.run, observer.effects, parsed, stopped)
        if _DEADLOCK in str(failure):  # It was stopped part way, so a missing step says nothing.
            found = [each for each in found if not each.stops_the_run]
        if failure and not any(each.stops_the_run for each in found):
            place = last_command(observer.run)[1]
            problem = f"the SDK refuses it: {_sdk_message(failure)}"
            found.append(Difference("step", problem, place=place))
        return found
