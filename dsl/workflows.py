"""Declaring a workflow."""

import functools
import inspect
import re
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, Literal, Protocol, overload

import attrs

from .annotations import annotations_of, signature_of
from .command import Program
from .failures import UsageError
from .messages import Channel, Dynamic, Update
from .options import require_name
from .signatures import Signature, declared_result, read_signature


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
    signals: Mapping[str, Channel[Any]] = attrs.field(factory=dict)
    #: Whether it runs for every name that no other workflow of its worker has.
    dynamic: bool = False
    inline: bool = False

    def route(self, is_update: bool, name: str) -> str:
        """The name of the declaration that takes a message: its own, or else a `Dynamic` one's."""
        listed: Mapping[str, Any] = self.updates if is_update else self.signals
        if not listed or name in listed:
            return name
        return next((each.name for each in listed.values() if _is_dynamic(each)), name)

    @functools.cached_property
    def signature(self) -> Signature:
        """Read on first use, so that annotations may name classes defined further down."""
        return read_signature(self.name, self.fn, skip=0, program=True)

    def id_for(self, args: Sequence[object]) -> str | None:
        """The id that `id=` gives these arguments, with the workflow's defaults filled in."""
        if self.id is None:
            return None
        bound = signature_of(self.fn).bind(*args)
        bound.apply_defaults()
        made = self.id(*bound.args)
        require_name(made, f"the result of {self.name}'s id= function")
        return made


def place_of(fn: Callable[..., Any]) -> str:
    """`file:line` of a function's definition."""
    code = getattr(inspect.unwrap(fn), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else repr(fn)


def _is_dynamic(declared: Channel[Any] | Update[Any, Any]) -> bool:
    return (declared.type if isinstance(declared, Channel) else declared.request) is Dynamic


def _by_name(subject: str, kind: str, declared: Sequence[Any]) -> dict[str, Any]:
    listed = {each.name: each for each in declared}
    if len(listed) < len(declared):
        raise UsageError(f"{subject} lists two {kind} of one name")
    if sum(map(_is_dynamic, declared)) > 1:
        raise UsageError(f"{subject} lists two Dynamic {kind}")
    return listed


def _has_plain_result(fn: Callable[..., Any]) -> bool:
    """Whether a function is annotated to return something other than a program."""
    declared = declared_result(fn)
    unresolved = getattr(declared, "__resolved_str__", "")
    is_program = declared is Generator or re.match(r"[\w.]*\b(Program|Generator)\b", unresolved)
    return "return" in annotations_of(fn) and not is_program


def _as_program(fn: Callable[..., Any]) -> Callable[..., Program[Any]]:
    """A workflow that yields nothing, as a generator function."""

    @functools.wraps(fn)
    def program(*args: Any, **keywords: Any) -> Program[Any]:
        yield from ()
        return fn(*args, **keywords)

    return program


class _Declare(Protocol):
    @overload
    def __call__[F: Callable[..., Program[Any]]](self, fn: F, /) -> F: ...
    @overload
    def __call__[**P, R](self, fn: Callable[P, R], /) -> Callable[P, Program[R]]: ...


@overload
def workflow[F: Callable[..., Program[Any]]](fn: F, /) -> F: ...
@overload
def workflow[**P, R](fn: Callable[P, R], /) -> Callable[P, Program[R]]: ...
@overload
def workflow(
    *,
    name: str | None = None,
    id: Callable[..., str] | None = None,
    task_queue: str | None = None,
    updates: Sequence[Update[Any, Any]] = (),
    fail_on: Sequence[type[Exception]] | type[Exception] = (),
    versioning: Literal["pinned", "auto_upgrade"] | None = None,
    signals: Sequence[Channel[Any]] = (),
    dynamic: bool = False,
    inline: bool = False,
) -> _Declare: ...
def workflow(
    fn: Any = None,
    /,
    *,
    name: str | None = None,
    id: Callable[..., str] | None = None,
    task_queue: str | None = None,
    updates: Sequence[Update[Any, Any]] = (),
    fail_on: Sequence[type[Exception]] | type[Exception] = (),
    versioning: Literal["pinned", "auto_upgrade"] | None = None,
    signals: Sequence[Channel[Any]] = (),
    dynamic: bool = False,
    inline: bool = False,
) -> Any:
    """Declare a generator function as a workflow, and return the function itself.

    `id` maps the arguments to the run's id, so that a repeated start attaches. `updates` lists
    the updates that it accepts. `fail_on` lists exceptions that fail the run, as a `Failure`
    does, where they would otherwise suspend it as bugs.

    `signals` lists its channels, which is needed only if one is `Dynamic`. A `dynamic` workflow
    takes one `Dynamic` argument, and runs for every name that its worker has no workflow for.
    A function with nothing to yield is annotated with its plain result, and becomes a generator.

    `inline=True` runs the whole workflow as `Inline` runs a sub-program.
    """

    def declare(fn: Any) -> Any:
        if not callable(fn):
            raise UsageError(f"@workflow takes keywords only: write @workflow(name={fn!r})")
        own = inspect.unwrap(fn)
        subject = f"{place_of(fn)}: workflow {fn.__name__}"
        if inspect.iscoroutinefunction(own) or inspect.isasyncgenfunction(own):
            raise UsageError(f"{subject} is `async def`; write `def`, and `yield from` for `await`")
        plain = not inspect.isgeneratorfunction(own)
        if plain and not _has_plain_result(own):
            raise UsageError(
                f"{subject} never yields; write `yield from Activity(...)`, or "
                "`return (yield from helper())` to hand over to a sub-program; if it has nothing "
                "to yield, annotate it with its plain result, as in `-> int`"
            )
        if id is not None and not callable(id):
            raise UsageError(f"{subject}: id= takes a function of the workflow's arguments")
        if versioning not in (None, "pinned", "auto_upgrade"):
            raise UsageError(f"{subject}: versioning= is 'pinned' or 'auto_upgrade'")
        accepted, heard = (
            _by_name(subject, "updates", updates),
            _by_name(subject, "signals", signals),
        )
        fn = _as_program(fn) if plain else fn
        errors = (fail_on,) if isinstance(fail_on, type) else tuple(fail_on)
        vars(fn)["__yieldwork_workflow__"] = WorkflowDefinition(
            fn,
            name or fn.__name__,
            id,
            task_queue,
            accepted,
            errors,
            versioning,
            heard,
            dynamic,
            inline,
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


def workflow_id[*Ts](fn: Callable[[*Ts], Program[Any]], /, *args: *Ts) -> str:
    """The id under which `fn` runs with `args`. It is the same in every process."""
    definition = workflow_definition(fn)
    made = definition.id_for(args)
    if made is None:
        raise UsageError(f"{definition.name} declares no id; write @workflow(id=...)")
    return made
