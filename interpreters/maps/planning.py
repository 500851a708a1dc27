"""Checking the functions that a `Map` is given, and putting them in the form that is stored."""

import collections.abc
import inspect
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ...codecs.hints import without_aliases
from ...dsl import RunInfo, UsageError
from ...dsl.activities import Method, activity_definition
from ...dsl.maps import Map, Pages
from ...dsl.signatures import Signature
from ...dsl.workflows import workflow_definition
from ..protocol.options import activity_settings, settings
from .forms import Callee, Plan

_LISTS = list, collections.abc.Sequence


def signature_of(command: Map[Any]) -> Signature:
    """That of the step."""
    define: Any = workflow_definition if command.of_runs else activity_definition
    signature: Signature = define(command.step).signature
    return signature


def argument_of(signature: Signature) -> Any:
    """The type of the one argument with which a map calls a function."""
    if (parameters := signature.takes(1)) is None:
        raise UsageError(f"Map calls it with one argument, but {signature.arity_error(1)}")
    return parameters[0][1]


def callees_of(command: Map[Any]) -> Iterator[tuple[str, Any, Signature]]:
    """The kind, function and signature of all that a map calls, once their types have passed."""
    step = signature_of(command)
    item = argument_of(step)
    yield "workflow" if command.of_runs else "activity", command.step, step
    fetch = command.items.fetch if isinstance(command.items, Pages) else None
    for fn, check, kind in (
        (fetch, _check_fetch, item),
        (command.reduce, _check_reduce, step.returns),
        (command.undo, _check_undo, item),
    ):
        if fn is not None:
            signature = activity_definition(fn).signature
            check(signature, step.name, kind)
            yield "activity", fn, signature


def _spell(kind: Any) -> str:
    return kind.__name__ if type(kind) is type else str(kind)


def _agree(first: Any, second: Any) -> bool:
    return without_aliases(first) == without_aliases(second) or Any in (first, second)


def _is_list_of(kind: Any, item: Any) -> bool:
    inside = typing.get_args(kind := without_aliases(kind))
    if typing.get_origin(kind) is tuple:
        return inside[1:] == (...,) and _agree(inside[0], item)
    return typing.get_origin(kind) in _LISTS and _agree(inside[0], item)


def _check_fetch(fetch: Signature, step: str, item: Any) -> None:
    cursor, inside = (
        without_aliases(argument_of(fetch)),
        typing.get_args(without_aliases(fetch.returns)),
    )
    pair = typing.get_origin(without_aliases(fetch.returns)) is tuple and len(inside) == 2
    optional = cursor is Any or type(None) in typing.get_args(cursor)
    if not (
        pair
        and _is_list_of(inside[0], item)
        and optional
        and _agree(without_aliases(inside[1]) | None, cursor)
    ):
        raise UsageError(
            f"Pages({fetch.name}) lists items for {step}, so for some type C it must be "
            f"`def {fetch.name}(cursor: C | None) -> tuple[list[{_spell(item)}], C | None]`"
        )


def _check_reduce(reduce: Signature, step: str, result: Any) -> None:
    takes = argument_of(reduce)
    exact = [*map(without_aliases, typing.get_args(without_aliases(takes))[:1])] == [
        without_aliases(reduce.returns)
    ]
    if not (exact and _is_list_of(takes, result) and _agree(reduce.returns, result)):
        kind = _spell(result)
        raise UsageError(
            f"reduce={reduce.name} is applied to the results of {step} and then to its own, so it "
            f"must take list[{kind}] and return {kind}, not take {_spell(takes)} and return "
            f"{_spell(reduce.returns)}; have {step} return the type that is to be added up"
        )


def _check_undo(undo: Signature, step: str, item: Any) -> None:
    if not _agree(takes := argument_of(undo), item):
        raise UsageError(
            f"undo={undo.name} is called with the item and not the result, so it must take "
            f"{_spell(item)} as {step} does, not {_spell(takes)}"
        )


def activity_callee(
    fn: Any, task_queue: str, options: Mapping[str, Any] | None = None, as_undo: bool = False
) -> Callee:
    """An activity with its options. `task_queue` is the caller's own."""
    definition = activity_definition(fn)
    given = {"task_queue": task_queue, **definition.options, **(options or {})}
    for name in ("id", "local", "local_retry_threshold"):  # Its declaration may have these.
        given.pop(name, None)
    code = fn.fn if isinstance(fn, Method) else fn
    is_async = definition.signature.awaitable or inspect.iscoroutinefunction(inspect.unwrap(code))
    returns_number = without_aliases(definition.signature.returns) in (int, float)
    own = activity_settings(*given.items())[as_undo]
    return Callee(definition.signature.name, own, is_async, returns_number)


def _workflow_callee(fn: Callable[..., Any], task_queue: str, options: Mapping[str, Any]) -> Callee:
    definition = workflow_definition(fn)
    given = {"task_queue": definition.task_queue or task_queue, **options}
    for name in given.keys() & {"memo", "search_attributes"}:
        raise UsageError(f"Map takes no {name}=; have {definition.name} yield Upsert")
    if definition.id and "<locals>" in fn.__qualname__:
        raise UsageError(f"{definition.name} declares id=, so Map needs it at a module's top level")
    return Callee(
        definition.name,
        settings(given),
        is_workflow=True,
        more={name: given[name] for name in ("if_running", "if_closed") if name in given},
        declared_in=(fn.__module__, fn.__qualname__) if definition.id else None,
    )


def plan_of(command: Map[Any], id: str, info: RunInfo, versioning: str | None) -> Plan:
    """What the runs of a map are told."""
    queue, make = info.task_queue, _workflow_callee if command.of_runs else activity_callee
    step = make(command.step, queue, command.step_options)
    reduce = activity_callee(command.reduce, queue) if command.reduce else None
    undo = activity_callee(command.undo, queue, as_undo=True) if command.undo else None
    for each in filter(None, (step, undo)):
        if each.settings.retry and each.settings.retry.park:
            raise UsageError(
                f"{each.name} runs in batches here, so it cannot be parked; give Map a tolerate=, "
                "or make its step a workflow that yields the activity"
            )
    owner = info.id, info.run_id, info.workflow
    return Plan(id, owner, step, command.limit, command.rate, reduce, undo, versioning)
