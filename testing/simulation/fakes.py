"""What stands in for activities, workflows and Nexus operations in a simulation."""

from collections.abc import Callable
from typing import Any

import attrs

from ...dsl import Activity, Duration, Operation, Program, Retry, UsageError
from ...dsl.activities import Method, activity_name
from ...dsl.options import seconds
from ...dsl.signatures import Named, Signature
from ...dsl.workflows import WorkflowDefinition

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
    """The name of an activity, workflow or operation, however it is given."""
    if isinstance(faked, Named):
        return faked.name
    if isinstance(faked, Method):
        return activity_name(faked.fn)
    if isinstance(faked, Operation):
        return f"{faked.service}/{faked.name}"
    if definition := getattr(faked, "__yieldwork_workflow__", None):
        return str(definition.name)
    return faked if isinstance(faked, str) else activity_name(faked)


def fake_workflow(signature: Signature) -> WorkflowDefinition:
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
