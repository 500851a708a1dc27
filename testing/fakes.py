"""What stands in for activities, workflows and Nexus operations in a simulation."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import attrs

from ..codecs.faults import Fault
from ..dsl import Activity, CodecError, Duration, Operation, Program, Retry, UsageError
from ..dsl.activities import activity_name
from ..dsl.options import seconds
from ..dsl.signatures import Signature
from ..dsl.workflows import WorkflowDefinition
from ..interpreters.kernel.events import Outcome
from ..interpreters.kernel.serving import Served

# Longer than any simulation, for the timeouts of the activity inside a faked workflow.
_FOR_EVER = 100 * 365 * 86_400


@attrs.frozen
class Fake:
    """A function to call in place of the real thing, once `takes` has passed on the clock.

    It gets the decoded arguments. What it returns or raises crosses back as the real one's would.
    """

    fn: Callable[..., Any] = attrs.field(validator=attrs.validators.is_callable())
    takes: Duration = attrs.field(default=0, kw_only=True)

    @takes.validator
    def _not_negative(self, _: object, takes: Duration) -> None:
        if seconds(takes, "Fake(takes=)") < 0:
            raise UsageError("Fake(takes=) must not be negative")


def name_of(faked: Any) -> str:
    """The name that a key of `fakes` stands for."""
    if isinstance(faked, Operation):
        return f"{faked.service}/{faked.name}"
    if definition := getattr(faked, "__yieldwork_workflow__", None):
        return str(definition.name)
    return faked if isinstance(faked, str) else activity_name(faked)


def stand_in(signature: Signature) -> WorkflowDefinition:
    """A workflow that does nothing but call the fake of its own name, and hears a cancel."""

    def program(*args: Any) -> Program[Any]:
        types = [kind for _, kind in signature.takes(len(args)) or ()]
        options: Any = {"timeout": _FOR_EVER, "heartbeat": _FOR_EVER, "retry": Retry(attempts=1)}
        call = Activity.named(
            signature.name, *args, returns=signature.returns, types=types, **options
        )
        return (yield from call)

    definition = WorkflowDefinition(program, signature.name, None, None, {}, (), None)
    vars(definition)["signature"] = signature
    return definition


def call(served: Served, args: Sequence[bytes], *, fake: bool, attempt: int, id: str) -> Outcome:
    """Call a fake or a real activity. A fault in the test itself is raised, not retried."""
    name = served.signature.name
    try:
        values = served.arguments(args)
        value = served.fn(*values) if fake else _really(served, values, attempt, id)
        if inspect.isawaitable(value):
            value = _finish(value)
    except AssertionError:
        raise
    except Exception as error:
        if fake and isinstance(error, TypeError) and not _accepts(served.fn, len(args)):
            raise UsageError(f"the fake of {name} cannot take its {len(args)} arguments") from None
        return served.fault(error)
    try:
        return served.result(value)
    except Exception as error:
        if fake and isinstance(error, CodecError):
            raise UsageError(f"the fake of {name} returned the wrong type: {error}") from None
        failed: Fault = served.fault(error)
        return failed


def _accepts(fn: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(fn).bind(*[None] * count)
    except TypeError:
        return False
    return True


def _really(served: Served, values: Sequence[Any], attempt: int, id: str) -> Any:
    """Run a real activity where `temporalio.activity.info()` and `heartbeat()` work."""
    import dataclasses

    from temporalio.testing import ActivityEnvironment

    environment = ActivityEnvironment()
    workflow_id, _, activity_id = id.rpartition("/")
    environment.info = dataclasses.replace(
        environment.info,
        activity_type=served.signature.name,
        activity_id=activity_id,
        workflow_id=workflow_id,
        attempt=attempt,
    )
    return environment.run(served.fn, *values)


def _finish(work: Awaitable[Any]) -> Any:
    """Await on a loop of its own, in a thread, since the caller may be inside a loop already."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    async def wait() -> Any:
        return await work

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, wait()).result()
