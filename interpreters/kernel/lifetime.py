"""A run's timeouts and retries.

Temporal's own would end a run without its undos, and would drop its signals. So a timeout here is
a cancel, and a retry is a continue-as-new that gives the next run the same input and signals.
"""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ...codecs.failures import FailureData
from ..protocol.activities import failure_size
from ..protocol.batches import shortened
from ..protocol.carryover import CarriedSignal, Carryover, RunPolicy
from ..protocol.effects import Continue, Settings
from ..protocol.events import Message
from ..protocol.same_start import summarize
from .commands.activities import wait_on_timer
from .facts import RunFacts
from .operations import PendingOperation
from .scope import Routine, Scope
from .streams import encode_carryover

if TYPE_CHECKING:
    from .run import Run

# A larger failure goes to the next attempt as its type and message, so that it never stops a retry.
_FAILURE_BYTES = 16_000


class Lifetime:
    """What a run was started with, and how it is to end."""

    #: The name of the option whose time has passed, if one has.
    timed_out: str | None = None
    #: Whether the run's cancel is among the events yet to be handled, and whether it has come.
    cancel_due = cancel_requested = False
    _timer: PendingOperation | None = None

    def __init__(self, run: Run, args: Sequence[bytes], carryover: Carryover | None) -> None:
        self._run, self._first_input = run, None if carryover and not carryover.first else args
        #: What a retry starts from.
        self.args, self.carryover = tuple(args), carryover or Carryover()
        self.policy, self.facts = self.carryover.policy, RunFacts(run)
        self._inherited_unread = list(self.carryover.note.unread) if self.carryover.note else []
        #: If it may be retried: every signal since it began, for the retry to take again.
        self.signals: list[Message] | None = [] if self.policy and self.policy.retry else None
        #: A retry cannot get back to this run's input: work from before it has undos, a caller
        #: has been told of a change to it, or a handler's work has been committed.
        self.input_outdated = bool(self.carryover.undos)

    def begin(self, scope: Scope) -> Routine[None]:
        """Start the timers, and wait out the back-off of a retry."""
        run, policy = self._run, self.policy
        if policy is None or not run.new_rule("lifetime"):
            self.policy = None
            return
        # The server creates a cron run as soon as the last has ended, long before it is due.
        begun = run.driver.now() if policy.cron else run.driver.info().started
        due = begun.timestamp() + policy.delay
        if policy.timeout and policy.deadline is None:
            policy = self.policy = replace(policy, deadline=due + policy.timeout)
        self._start_timer(policy, due)
        if policy.backoff:
            yield from wait_on_timer(run, scope, policy.delay, f"before attempt {policy.attempt}")

    def restart(self, scope: Scope, changes: Settings) -> Routine[None]:
        """Give a program that restarts in this run the delay and timeout of a new run."""
        run, delay = self._run, changes.delay or 0
        self.input_outdated = True
        if policy := self.next_policy(changes):
            self.policy = replace(
                self.policy or policy, run_timeout=policy.run_timeout, retry=policy.retry
            )
            if policy.run_timeout:
                self._start_timer(policy, run.driver.now().timestamp() + delay)
        yield from wait_on_timer(run, scope, delay, "the delay of ContinueAsNew")

    def _start_timer(self, policy: RunPolicy, due: float) -> None:
        """Time the earlier of the two timeouts, for a program that is `due` to begin then."""
        operations, now = self._run.operations, self._run.driver.now().timestamp()
        if self._timer:
            operations.drop(self._timer)
        end, kind = policy.deadline, "timeout"
        if policy.run_timeout and (end is None or due + policy.run_timeout < end):
            end, kind = due + policy.run_timeout, "run_timeout"
        if end is not None and end > now:
            expire = functools.partial(self._expire, kind)
            self._timer = operations.start_timer(max(end - now, 0.001), expire, f"the run's {kind}")
        elif end is not None:
            self._expire(kind)

    def _expire(self, kind: str) -> None:
        if not self.cancel_requested:
            self.timed_out = kind
            self._run.note(self._run.root, f"{kind} passed")
            self._run.cancel(self._run.root)

    def first_args(self) -> tuple[str, ...] | None:
        """What a later start with this id is compared with. Runs of format 1 did not carry it."""
        first = self._first_input
        return self.carryover.first_args if first is None else summarize(first)

    def next_policy(self, changes: Settings) -> RunPolicy | None:
        """The policy of the run that continues this one."""
        if not (self.policy or changes.run_timeout or changes.retry):
            return None
        policy = self.policy or RunPolicy()
        return RunPolicy(
            policy.timeout,
            changes.run_timeout or policy.run_timeout,
            changes.retry or policy.retry,
            changes.delay or 0,
            deadline=policy.deadline,
        )

    def retry_wait(self, failure: FailureData) -> float | None:
        """The seconds until the run is retried after this failure, or `None` if it is not."""
        policy, timed_out = self.policy, self._run.status.note.timed_out
        if not (policy and policy.retry) or self.cancel_requested or self.input_outdated:
            return None
        if not (self.timed_out == "run_timeout" if timed_out else failure.retryable):
            return None
        wait = policy.retry.wait_after(policy.attempt, "Timeout" if timed_out else failure.type)
        left = (policy.deadline or float("inf")) - self._run.driver.now().timestamp()
        return wait if wait is not None and wait < left else None

    def retry(self, wait: float, failure: FailureData) -> Continue:
        """The effect that starts the next attempt."""
        assert self.policy is not None
        signals = list(map(CarriedSignal.of, self.signals or ()))
        note = self._run.status.for_next_run()
        carryover = replace(
            self.carryover,
            messages=signals,
            policy=replace(self.policy, delay=wait, backoff=True, attempt=self.policy.attempt + 1),
            first=False,
            last_failure=failure if failure_size(failure) < _FAILURE_BYTES else shortened(failure),
            first_args=self.first_args(),
            # The signals that this attempt left half handled are among those taken again.
            note=note and replace(note, unread=self._inherited_unread),
        )
        return Continue(self.args, encode_carryover(self._run, carryover, self.args))
