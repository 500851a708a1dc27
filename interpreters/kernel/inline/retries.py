"""An inline step has one attempt in its host. Any further ones are an ordinary activity's."""

from datetime import datetime
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ....codecs.failures import CANCELLED, FailureData
from ....dsl import Activity, Cancelled
from ....dsl.signatures import Named
from ...protocol import journal
from ...protocol.bindings import EarlierAttempts, with_earlier
from ...protocol.effects import RunActivity
from ...protocol.events import Outcome
from ..commands.activities import wait_on_timer
from ..scope import Routine, Scope
from ..steps import note_attempts, set_verdict

if TYPE_CHECKING:
    from ..run import Run


def retry_as_usual(
    run: Run, scope: Scope, effect: RunActivity, entry: journal.Step, since: datetime
) -> Routine[Outcome]:
    """The final outcome of a step that began at `since`, and whose first attempt has failed."""
    failure, settings = entry.outcome, effect.settings
    assert isinstance(failure, FailureData) and settings.retry
    note_attempts(scope, failure)
    if failure in (CANCELLED, journal.NEEDS_ACTIVITY) and scope.cancel_due():
        raise Cancelled
    if failure != journal.NEEDS_ACTIVITY:
        retry, failing = settings.retry, run.status.failing
        named = replace(failure, activity_id=settings.id or "")
        failure = named if retry.park and failure.retryable else failure
        wait = retry.wait_after(1, failure.type, entry.retry_after)
        if wait is None or not failure.retryable or failure.unstarted or scope.cancel_due():
            return failure
        if total := settings.total_timeout:
            total -= (run.driver.now() - since).total_seconds() + wait
            if total <= 0:
                return failure
        first = min(retry.first * retry.factor, retry.cap)
        retry = replace(retry, attempts=retry.attempts and retry.attempts - 1, first=first)
        effect = replace(effect, settings=replace(settings, retry=retry, total_timeout=total))
        # An activity that is called by name may be another SDK's, which takes no further argument.
        if isinstance(command := scope.waits_for, Activity) and not isinstance(command.fn, Named):
            earlier = EarlierAttempts(1, entry.heartbeat)
            effect = replace(effect, bound=with_earlier(effect.bound, earlier))
        failing.note(scope, effect.name, named, 1)
        yield from wait_on_timer(run, scope, wait, f"retrying {effect.name}")
        if failing.has_request(scope):
            return failure
    set_verdict(scope, "retried")
    outcome: Outcome = yield run.operations.perform(scope, effect)
    return outcome
