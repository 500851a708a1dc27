"""Declaring a workflow."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar, TypeVarTuple, overload

import attrs

from .command import Program
from .failures import UsageError
from .messages import Update
from .options import require_name
from .signatures import Signature, read_signature

F = TypeVar("F", bound=Callable[..., Program[Any]])
Ts = TypeVarTuple("Ts")


@attrs.frozen(eq=False, slots=False)
class WorkflowDefinition:
    """What `@workflow` attaches to a function."""

    fn: Callable[..., Program[Any]]
    name: str
    id: Callable[..., str] | None
    task_queue: str | None
    updates: Mapping[str, Update[Any, Any]]
    fail_on: tuple[type[Exception], ...]
    versioning: Literal["pinned", "auto_upgrade"] | None

    @functools.cached_property
    def signature(self) -> Signature:
        """Read on first use, so that annotations may name classes defined further down."""
        return read_signature(self.name, self.fn, skip=0, program=True)

    def id_for(self, args: Sequence[object]) -> str | None:
        """The id that `id=` gives these arguments, with the workflow's defaults filled in."""
        if self.id is None:
            return None
        bound = inspect.signature(self.fn).bind(*args)
        bound.apply_defaults()
        made = self.id(*bound.args)
        require_name(made, f"the result of {self.name}'s id= function")
        return made


def place_of(fn: Callable[..., Any]) -> str:
    """`file:line` of a function's definition."""
    code = getattr(inspect.unwrap(fn), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else repr(fn)


@overload
def workflow(fn: F, /) -> F: ...
@overload
def workflow(
    *,
    name: str | None = None,
    id: Callable[..., str] | None = None,
    task_queue: str | None = None,
    updates: Sequence[Update[Any, Any]] = (),
    fail_on: Sequence[type[Exception]] | type[Exception] = (),
    versioning: Literal["pinned", "auto_upgrade"] | None = None,
) -> Callable[[F], F]: ...
def workflow(
    fn: F | None = None,
    /,
    *,
    name: str | None = None,
    id: Callable[..., str] | None = None,
    task_queue: str | None = None,
    updates: Sequence[Update[Any, Any]] = (),
    fail_on: Sequence[type[Exception]] | type[Exception] = (),
    versioning: Literal["pinned", "auto_upgrade"] | None = None,
) -> F | Callable[[F], F]:
    """Declare a generator function as a workflow, and return the function itself.

    `id` maps the arguments to the run's id, so that a repeated start attaches. `updates` lists
    the updates that it accepts. `fail_on` lists exceptions that fail the run, as a `Failure`
    does, where they would otherwise suspend it as bugs.
    """

    def declare(fn: F) -> F:
        if not callable(fn):
            raise UsageError(f"@workflow takes keywords only: write @workflow(name={fn!r})")
        own = inspect.unwrap(fn)
        subject = f"{place_of(fn)}: workflow {fn.__name__}"
        if inspect.iscoroutinefunction(own) or inspect.isasyncgenfunction(own):
            raise UsageError(f"{subject} is `async def`; write `def`, and `yield from` for `await`")
        if not inspect.isgeneratorfunction(own):
            raise UsageError(
                f"{subject} never yields; write `yield from Activity(...)`, or "
                "`return (yield from helper())` to hand over to a sub-program"
            )
        if id is not None and not callable(id):
            raise UsageError(f"{subject}: id= takes a function of the workflow's arguments")
        if versioning not in (None, "pinned", "auto_upgrade"):
            raise UsageError(f"{subject}: versioning= is 'pinned' or 'auto_upgrade'")
        accepted = {update.name: update for update in updates}
        if len(accepted) < len(updates):
            raise UsageError(f"{subject} lists two updates of one name")
        errors = (fail_on,) if isinstance(fail_on, type) else tuple(fail_on)
        vars(fn)["__yieldwork_workflow__"] = WorkflowDefinition(
            fn, name or fn.__name__, id, task_queue, accepted, errors, versioning
        )
        return fn

    return declare if fn is None else declare(fn)


def workflow_definition(fn: object) -> WorkflowDefinition:
    """What `@workflow` attached to `fn`."""
    found: WorkflowDefinition | None = getattr(fn, "__yieldwork_workflow__", None)
    if found is not None:
        return found
    name = getattr(fn, "__name__", repr(fn))
    if inspect.isgenerator(fn):
        raise UsageError(
            f"pass the workflow and its arguments apart: ({name}, ...), not {name}(...)"
        )
    raise UsageError(f"{name} is not a workflow; put @workflow above it")


def workflow_id(fn: Callable[[*Ts], Program[Any]], /, *args: *Ts) -> str:
    """The id under which `fn` runs with `args`. It is the same in every process."""
    definition = workflow_definition(fn)
    made = definition.id_for(args)
    if made is None:
        raise UsageError(f"{definition.name} declares no id; write @workflow(id=...)")
    return made
