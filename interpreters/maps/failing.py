"""The items that a coordinator is retrying, which `status()` shows as one failing step."""

from collections.abc import Callable, Iterable, Mapping

from ...codecs.failures import encode_failure
from ...dsl import ActivityFailed
from ..protocol.actions import FAILED_BY_HAND, Mend
from ..protocol.map_batches import Span
from ..protocol.status import FailingStep
from . import results, spans
from .calls import Environment
from .forms import Failed, Job, Part, Segment


def _failing(among: Iterable[Span]) -> list[Span]:
    return [each for each in among if each.attempt > 1]


class FailingItems:
    """`running` has the coordinator's parts by their ids, and `changed` wakes it."""

    def __init__(
        self,
        job: Job,
        environment: Environment,
        running: Mapping[str, Part],
        changed: Callable[[], None],
    ) -> None:
        self._job, self._environment = job, environment
        self._running, self._changed = running, changed
        #: By a part's id, the action that waits for the failing items that it was given.
        self._requests: dict[str, Mend] = {}

    def report(self) -> None:
        """Show what is failing."""
        plan, tally = self._job.plan, self._job.tally
        failing = _failing(tally.waiting)
        for id in self._parts_to_mend():
            failing += _failing(self._running[id].spans)
        attempt = max((each.attempt - 1 for each in failing), default=0)
        step = FailingStep("items", plan.step.name, attempt, tally.last_error, plan.undoing)
        self._environment.report_failing(step if failing else None, self._act)

    def part_ended(self, id: str) -> None:
        """Apply an action to the items that were failing in this part, and have been given back."""
        if request := self._requests.pop(id, None):
            self._apply(request, self._running[id].spans)

    def _parts_to_mend(self) -> list[str]:
        """The running parts, less those whose failing items are already to be skipped or failed."""
        requests = self._requests
        return [id for id in self._running if id not in requests or requests[id].action == "retry"]

    def _act(self, request: Mend) -> None:
        self._requests.update(dict.fromkeys(self._parts_to_mend(), request))
        self._apply(request, self._job.tally.waiting)
        self._changed()

    def _apply(self, request: Mend, among: list[Span]) -> None:
        """Act on the waiting items that were failing in `among`."""
        tally, name = self._job.tally, self._job.plan.step.name
        # Items that had failed never share a span with those that had not.
        indexes = {each.first + n for each in _failing(among) for n in range(len(each.items))}
        failing = [each for each in tally.waiting if each.first in indexes]
        tally.waiting = [each for each in tally.waiting if each.first not in indexes]
        if request.action == "retry":
            for each in failing:
                each.earlier, each.heartbeat, each.due, each.since = each.attempt - 1, b"", 0, 0
            tally.waiting[:0] = failing
            return
        ended = [Segment(each.first, each.first + len(each.items), []) for each in failing]
        tally.segments = results.merged(tally.segments + ended)
        if request.action == "skip":
            tally.done += spans.count_in(failing)
            return
        error = ActivityFailed(name, FAILED_BY_HAND, str(request.author))
        failure = encode_failure(self._environment.codec, error)
        for each in failing:
            tally.failures += [Failed(*item, failure) for item in enumerate(each.items, each.first)]
