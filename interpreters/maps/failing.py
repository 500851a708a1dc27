"""The items that a coordinator is retrying, which `status()` shows as one failing step."""

from collections.abc import Callable, Collection

from ...codecs.failures import encode_failure
from ...dsl import ActivityFailed
from ..protocol.actions import FAILED_BY_HAND, Mend
from ..protocol.status import FailingStep
from . import results, spans
from .calls import Environment
from .forms import Failed, Job, Segment


class FailingItems:
    """`running` has the ids of the coordinator's parts, and `changed` wakes it."""

    def __init__(
        self,
        job: Job,
        environment: Environment,
        running: Collection[str],
        changed: Callable[[], None],
    ) -> None:
        self._job, self._environment = job, environment
        self._running, self._changed = running, changed
        #: The last action, and the parts that had items out when it came.
        self._request: Mend | None = None
        self._out: set[str] = set()

    def report(self) -> None:
        """Show what is failing. Call it before handing items out, which may then fail again."""
        job, tally = self._job, self._job.tally
        failing = [each for each in tally.waiting if each.attempt > 1]
        if failing or not self._running:
            attempt = max((each.attempt - 1 for each in failing), default=0)
            step = FailingStep(
                "items", job.plan.step.name, attempt, tally.last_error, job.plan.undoing
            )
            self._environment.report_failing(step if failing else None, self._act)

    def part_ended(self, id: str) -> None:
        """Have the last action reach the items that this part has given back."""
        if self._request and id in self._out:
            self._apply(self._request)

    def _act(self, request: Mend) -> None:
        self._request, self._out = request, set(self._running)
        self._apply(request)
        self._changed()

    def _apply(self, request: Mend) -> None:
        tally, name = self._job.tally, self._job.plan.step.name
        failing = [each for each in tally.waiting if each.attempt > 1]
        tally.waiting = [each for each in tally.waiting if each.attempt == 1]
        if request.action == "retry":
            for each in failing:
                each.due = 0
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
