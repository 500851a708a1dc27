"""The kernel's effects as the SDK's workflow calls, and their outcomes as events."""

import asyncio
import contextvars
import functools
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

from msgspec.structs import replace
from temporalio import workflow
from temporalio.common import Priority, RawValue
from temporalio.workflow import ActivityCancellationType, ParentClosePolicy

from ...codecs.failures import CANCELLED, UNSTARTED, FailureData
from ..kernel import Run
from ..protocol import effects, journal
from ..protocol.effects import Effect, RunEffect
from ..protocol.events import NOTHING, Done, Outcome
from ..protocol.status import NOTE_MEMO
from ..sdk import errors, wire
from . import builtin
from .activity_ids import ActivityIds

_WAIT = ActivityCancellationType.WAIT_CANCELLATION_COMPLETED
_NEVER_SENT = -1


class EffectExecutor:
    """Performs one run's effects.

    The order of commands is part of a history. The SDK issues an activity's command at once, but
    most others only when an asyncio task next runs. So `perform` returns true when its caller must
    yield to the event loop before the next effect.
    """

    def __init__(self, kernel: Run, info: workflow.Info) -> None:
        self._kernel, self._info = kernel, info
        self._finished: list[asyncio.Future[Any]] = []
        # All futures share one callback and one context, which saves two allocations for each.
        self._on_done, self._context = self._finished.append, contextvars.Context()
        self._pending: dict[asyncio.Future[Any], tuple[int, Effect]] = {}
        #: What to cancel to stop each operation.
        self._cancellables: dict[int, asyncio.Future[Any] | workflow.NexusOperationHandle[Any]] = {}
        #: For an operation that cannot be stopped once sent, the history's length when it was
        #: requested. That identifies the workflow task, at whose end it is sent.
        self._requested_at: dict[int, int] = {}
        self._abort_when_started: set[int] = set()
        self._children: dict[str, asyncio.Future[Any]] = {}
        self._ids = ActivityIds()
        kernel.status.failing.activity_ids = self._ids.pending

    def busy(self) -> bool:
        """Whether there is anything to collect or for the kernel to do."""
        return bool(self._finished) or self._kernel.busy()

    def collect(self) -> list[tuple[int, Effect]]:
        """Give the kernel the outcomes that have come, and return aborts that had to wait."""
        due: list[tuple[int, Effect]] = []
        for future in self._finished:
            number, effect = self._pending.pop(future)
            self._cancellables.pop(number, None)
            id = self._ids.pending.pop(number, None)
            failed = future.cancelled() or future.exception()
            if type(effect) is effects.RunActivity and not failed:
                self._kernel.push(Done(number, wire.data_of(future.result())))
                continue
            outcome = self._outcome(future, number, effect)
            if self._requested_at.pop(number, None) == _NEVER_SENT and outcome == CANCELLED:
                outcome = UNSTARTED
            if id and isinstance(outcome, FailureData) and outcome.retryable:
                outcome = replace(outcome, activity_id=str(id))  # A parked step keeps its id.
            if outcome is not None:
                self._abort_when_started.discard(number)
                self._kernel.push(Done(number, outcome))
            elif number in self._abort_when_started:
                due.append((number, effects.Abort()))
        self._finished.clear()
        return sorted(due, key=lambda pair: pair[0]) if due else due

    def perform(self, number: int, effect: Effect) -> bool:
        """Begin an effect, and say whether its command is yet to be issued."""
        if type(effect) is effects.RunActivity:
            start, options = _activity_starter(effect.settings)
            if id := self._ids.assign(number, effect.settings.id):
                options = {**options, "activity_id": id}
            self._track(
                number, effect, start(effect.name, args=wire.activity_args(effect), **options)
            )
            return False
        match effect:
            case effects.Abort():
                return self._abort(number)
            case effects.StartTimer():
                self._track(number, effect, workflow.sleep(effect.seconds, summary=effect.summary))
            case effects.Answer():
                caller: Any = effect.caller
                caller.set_result(effect.outcome)
            case effects.WriteLog():
                workflow.logger.log(effect.level, "%s", effect.text, extra=effect.extra)
            case effects.Count():
                workflow.metric_meter().create_counter(effect.name).add(1, effect.labels)
            case effects.SetProperties():
                upsert(effect.properties)
            case effects.Continue():
                _continue_as_new(effect)
            case effects.Barrier():
                # The SDK's core answers a command that is cancelled before it is sent in a further
                # activation of this task, and none of that reaches history.
                handle = self._start_builtin(number, effects.GetStatus(""), _WAIT)
                self._track(number, effect, handle)
                asyncio.get_running_loop().call_soon(handle.cancel)
            case effects.WatchRun(child=True):
                self._track(number, effect, self._children.pop(effect.id))
            case effects.CallNexus() | RunEffect():
                self._track(number, effect, self._request(number, effect))
                if not effect.read_only:
                    self._requested_at[number] = self._info.get_current_history_length()
        return True

    def _request(self, number: int, effect: effects.CallNexus | RunEffect) -> Awaitable[Any]:
        match effect:
            case effects.CallNexus():
                client = workflow.create_nexus_client(
                    service=effect.service, endpoint=effect.endpoint
                )
                return client.start_operation(
                    effect.operation,
                    wire.raw(effect.args[0]),
                    output_type=RawValue,
                    schedule_to_close_timeout=wire.duration(effect.settings.timeout),
                    schedule_to_start_timeout=wire.duration(effect.settings.queue_timeout),
                    start_to_close_timeout=wire.duration(effect.settings.run_timeout),
                    headers=dict(effect.headers) or None,
                    summary=effect.settings.summary,
                )
            case _ if effect.relayed():
                stopping = ActivityCancellationType.TRY_CANCEL if effect.read_only else _WAIT
                return self._start_builtin(number, effect, stopping)
            case effects.StartRun():
                # The SDK's default, to terminate children, would skip their undos.
                awaited = effect.child == "awaited"
                policy = ParentClosePolicy.REQUEST_CANCEL if awaited else ParentClosePolicy.ABANDON
                if effect.settings.parent_close == "terminate":
                    policy = ParentClosePolicy.TERMINATE
                options = wire.start_options(effect, self._info.task_queue)
                return workflow.start_child_workflow(
                    effect.name, parent_close_policy=policy, **options
                )
            case effects.SendMessage():
                other = workflow.get_external_workflow_handle(effect.id)
                return other.signal(effect.name, args=wire.signal_args(effect))
        return workflow.get_external_workflow_handle(effect.id).cancel()

    def _start_builtin(
        self, number: int, effect: RunEffect, cancellation: ActivityCancellationType
    ) -> asyncio.Future[Any]:
        id = self._ids.assign(number, None)
        if isinstance(effect, effects.PauseUnstarted):
            ids = [str(self._ids.pending.get(each, "")) for each in (*effect.numbers, number)]
            effect = replace(effect, activity_ids=tuple(ids))
        if isinstance(effect, effects.ReserveRoom) and effect.for_child and self._info.parent:
            effect = replace(effect, run_id=self._info.parent.run_id)
        return builtin.start(effect, self._info, cancellation, id)

    def _track(self, number: int, effect: Effect, work: Awaitable[Any]) -> None:
        future = work if isinstance(work, asyncio.Future) else asyncio.ensure_future(work)
        self._pending[future] = number, effect
        self._cancellables[number] = future
        future.add_done_callback(self._on_done, context=self._context)

    def _abort(self, number: int) -> bool:
        sent = self._requested_at.get(number, 0) not in (0, self._info.get_current_history_length())
        if sent:  # Cancelling now would lose its outcome. A Nexus call is cancelled once started.
            self._abort_when_started.add(number)
        elif work := self._cancellables.pop(number, None):
            work.cancel()
            if number in self._requested_at:
                self._requested_at[number] = _NEVER_SENT
        return True

    def _outcome(self, future: asyncio.Future[Any], number: int, effect: Effect) -> Outcome | None:
        if future.cancelled():
            return CANCELLED
        if error := future.exception():
            match effect:
                case effects.WatchRun(child=True):
                    return errors.run_failure(error, effect.id)
                case effects.SendMessage() | effects.CancelRun():
                    return errors.external_failure(error, effect.id)
                case effects.CallNexus():
                    return errors.nexus_failure(error)
                case effects.RunActivity(name=journal.INLINE):
                    return errors.hosting_failure(error)
            return errors.failure_of(error)
        result = future.result()
        match effect:
            case effects.CallNexus() if isinstance(result, workflow.NexusOperationHandle):
                self._track(number, effect, result)  # It has started; now wait for its result.
                self._cancellables[number] = result
                return None
            case effects.CallNexus() | effects.WatchRun(child=True):
                return wire.data_of(result)
            case effects.StartRun() if effect.child:
                self._children[effect.id] = result
                return NOTHING
        return NOTHING if result is None else builtin.decode_outcome(result)


class _InheritedPriority(Priority):
    """The run's own priority. Being false, it spares the SDK an empty message for each activity."""

    def __bool__(self) -> bool:
        return False


@functools.lru_cache(maxsize=1024)
def _activity_starter(settings: effects.Settings) -> tuple[Callable[..., Any], dict[str, Any]]:
    """The SDK's function for an activity with these settings, and its keywords."""
    options = {"priority": _InheritedPriority(), **wire.activity_options(settings)}
    options["cancellation_type"] = _WAIT
    if settings.local:
        del options["priority"]
        options["local_retry_threshold"] = wire.duration(settings.local_retry_threshold)
    return workflow.start_local_activity if settings.local else workflow.start_activity, options


def _continue_as_new(effect: effects.Continue) -> NoReturn:
    # Left to itself, the SDK would carry the memo as it was before any upsert.
    fields = workflow.info().raw_memo.items()
    memo = {name: RawValue(payload) for name, payload in fields if name != NOTE_MEMO}
    upgrade = workflow.ContinueAsNewVersioningBehavior.AUTO_UPGRADE if effect.upgrade else None
    options: dict[str, Any] = {
        "workflow": effect.name,
        "task_queue": effect.settings.task_queue,
        "task_timeout": wire.duration(effect.settings.task_timeout),
        "backoff_start_interval": wire.duration(effect.settings.delay),
        "initial_versioning_behavior": upgrade,
    }
    workflow.continue_as_new(args=wire.args_with(effect.args, effect.carried), memo=memo, **options)


def upsert(properties: effects.Properties) -> None:
    """Change the run's search attributes and memo."""
    attributes = wire.attributes(properties)
    if updates := [key.value_unset() if v is None else key.value_set(v) for key, v in attributes]:
        workflow.upsert_search_attributes(updates)
    workflow.upsert_memo(wire.memo(properties))
