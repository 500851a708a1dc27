"""The replay check: would this code carry on the runs that other code began?

temporalio is loaded only when there is a history to replay.
"""

import contextlib
import os
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Sequence
from typing import Any, TypedDict, Unpack

import attrs
lazy from temporalio.client import WorkflowHistory

from ...codecs import Codec
from ...dsl import UsageError
from ...interpreters.introspection.formatting import printable
from ...interpreters.protocol.interpreted import ACTIVITY_RELAY, TERMS_MEMO
from ...interpreters.protocol.limits import Limits
from ...interpreters.protocol.registration import find_workflow, register
from ...interpreters.transcript import Transcript
from ..simulation.event_loop import LazyEventLoop
from ..simulation.recordings import Recording
from .comparison import Difference
from .effect_log import EffectLog
from .recording_replay import replay
from .sources import ReplaySource, fetch, files, read, sdk_client
lazy from .history_replay import HistoryReplayer
lazy from .journal_replay import differences
lazy from .sources import AnyClient

type Workflows = Iterable[Callable[..., Any]]

# One change to a loop's body changes the arguments of every pass.
_SHOWN = 5


class ReplayOptions(TypedDict, total=False):
    """What the worker is given, as far as replay depends on it."""

    codec: Codec | None
    limits: Limits | None
    #: The SDK's `DataConverter`, for its payload codec.
    data_converter: Any
    interceptors: Sequence[Any]
    #: For a payload codec that picks its key by namespace.
    namespace: str
    #: `False` accepts changed arguments, as Temporal does.
    arguments: bool


@attrs.frozen
class Verdict:
    """How one history or recording fared. `transcript` is what the code did with it."""

    source: str
    workflow: str
    id: str
    differences: tuple[Difference, ...]
    transcript: Transcript = attrs.field(repr=False)

    @property
    def passed(self) -> bool:
        """Whether nothing differs."""
        return not self.differences

    def __str__(self) -> str:
        name = f"{self.workflow} {self.id} ({self.source})" if self.workflow else self.source
        shown = [*map(str, self.differences)]
        if len(shown) > _SHOWN + 1:  # The last is the one that would stop a worker.
            shown[_SHOWN - 1 : -1] = [f"and {len(shown) - _SHOWN} more"]
        lines = [f"  {line}" for text in shown for line in text.splitlines()]
        return "\n".join([printable(name) + (": replays" if self.passed else ":"), *lines])


def summary(results: Iterable[Verdict]) -> str:
    """A count, and every failing run."""
    results = list(results)
    failed = [str(each) for each in results if not each.passed]
    runs = f"{len(results)} run{'s' * (len(results) != 1)}"
    if not failed:
        return f"{runs} replayed"
    return "\n\n".join([f"{len(failed)} of {runs} failed to replay", *failed])


def check_replay(
    workflows: Workflows, /, *paths: str | os.PathLike[str], **options: Unpack[ReplayOptions]
) -> list[Verdict]:
    """Replay history files, saved recordings and folders of both against `workflows`.

    Raises one `AssertionError` that reports every failing run, or `UsageError` if there is no run.
    """
    __tracebackhide__ = True
    results = verdicts(workflows, map(read, files(*paths)), **options)
    with LazyEventLoop() as loop:
        return _require_passed(loop.wait_for(_gathered(results)))


async def check_replay_on_server(
    workflows: Workflows,
    client: AnyClient,
    query: str,
    /,
    *,
    limit: int | None = None,
    **options: Unpack[ReplayOptions],
) -> list[Verdict]:
    """`check_replay` over the runs that a visibility query finds, with the client's codecs."""
    __tracebackhide__ = True
    sdk = sdk_client(client)
    inherited: ReplayOptions = {
        "codec": getattr(client, "codec", None),
        "limits": getattr(client, "limits", None),
        "data_converter": sdk.data_converter,
        "namespace": sdk.namespace,
    }
    sources = fetch(client, query, limit)
    results = await _gathered(verdicts(workflows, sources, **(inherited | options)))
    if not results:
        raise UsageError(f"the query {query!r} finds no runs in the namespace {sdk.namespace}")
    return _require_passed(results)


async def verdicts(
    workflows: Workflows,
    sources: Iterable[ReplaySource] | AsyncIterable[ReplaySource],
    /,
    **options: Unpack[ReplayOptions],
) -> AsyncGenerator[Verdict]:
    """A verdict for each source, from `load` or `fetch`, as soon as it is ready."""
    async with contextlib.AsyncExitStack() as stack:
        checker = _Checker(workflows, options, stack)
        if isinstance(sources, AsyncIterable):
            async for source in sources:
                yield await checker.verdict(source)
        else:
            for source in sources:
                yield await checker.verdict(source)


async def _gathered(results: AsyncIterable[Verdict]) -> list[Verdict]:
    return [each async for each in results]


def _require_passed(results: list[Verdict]) -> list[Verdict]:
    __tracebackhide__ = True
    if not all(each.passed for each in results):
        raise AssertionError(summary(results))
    return results


class _Checker:
    """Sends each source to its kind of replay."""

    def __init__(
        self, workflows: Workflows, options: ReplayOptions, stack: contextlib.AsyncExitStack
    ) -> None:
        if callable(workflows):
            raise UsageError("the replay check takes a list of workflows, such as [checkout]")
        if unknown := options.keys() - ReplayOptions.__optional_keys__:
            known = ", ".join(sorted(ReplayOptions.__optional_keys__))
            raise UsageError(f"the replay check has no option {min(unknown)}; it has: {known}")
        self._options, self._stack = options, stack
        self._codec = options.get("codec") or Codec()
        self._limits = options.get("limits") or Limits()
        self._workflows = list(workflows)
        self._definitions = register(self._workflows, self._codec)
        self._replayer: HistoryReplayer | None = None

    async def verdict(self, source: ReplaySource) -> Verdict:
        content, effect_log = source.content, EffectLog()
        if isinstance(content, Difference):
            name, id, found = "", "", [content]
        elif isinstance(content, Recording):
            name, id = content.workflow, content.id
            found = self._recording(content, effect_log)
        else:
            started = content.events[0].workflow_execution_started_event_attributes
            name, id = started.workflow_type.name, content.workflow_id
            if TERMS_MEMO in started.memo.fields or name == ACTIVITY_RELAY:
                found = await self._journal(name, content, effect_log)
            else:
                found = [] if name.startswith("yieldwork.") else self._missing_workflow(name)
                found = found or await self._history(content, effect_log)
        if not self._options.get("arguments", True):
            found = [each for each in found if each.kind != "arguments"]
        return Verdict(source.name, name, id, tuple(found), effect_log.transcript())

    def _missing_workflow(self, name: str) -> list[Difference]:
        if find_workflow(self._definitions, name):
            return []
        known = ", ".join(sorted(self._definitions)) or "none"
        problem = (
            f"no workflow is named {name} now (given: {known}); "
            f'list it, or if it was renamed, write @workflow(name="{name}")'
        )
        return [Difference("workflow", problem)]

    def _recording(self, recording: Recording, effect_log: EffectLog) -> list[Difference]:
        found: list[Difference] = []
        for count, run in enumerate(recording.runs, 1):
            name = run.workflow or recording.workflow
            if (definition := find_workflow(self._definitions, name)) is None:
                return found + self._missing_workflow(name)
            given = definition, self._codec, self._limits, effect_log
            prefix = f"run {count} of {len(recording.runs)}, " * (len(recording.runs) > 1)
            for each in replay(recording, run, *given):
                found.append(attrs.evolve(each, problem=prefix + each.problem))
            effect_log.next_run()
        return found

    async def _journal(
        self, name: str, history: WorkflowHistory, effect_log: EffectLog
    ) -> list[Difference]:
        """Replay an interpreted run. No worker needs its program, so that may be missing."""

        if name == ACTIVITY_RELAY or not (definition := find_workflow(self._definitions, name)):
            return []
        return await differences(definition, history, self._options, effect_log)

    async def _history(self, history: WorkflowHistory, effect_log: EffectLog) -> list[Difference]:
        if self._replayer is None:
            self._replayer = HistoryReplayer(self._options | {"codec": self._codec})
            await self._replayer.start(self._workflows, self._stack)
        return await self._replayer.differences(history, effect_log)
