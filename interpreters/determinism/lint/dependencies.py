"""The activities and workflows that a workflow's source names, so that they need no listing."""

import ast
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ....dsl import Pages, activities
from .calls import is_activity
from .reachability import entry_points, reachable
from .resolver import Resolver
from .source import called_name
from .values import MAPPINGS, Method, Shared, class_of, object_of

_KEEP_THEIR_ITEMS = {"enumerate", "reversed", "zip", "list", "tuple"}


@dataclass(frozen=True)
class Dependency:
    """What one `Activity`, `Child` or `Start` may run."""

    place: str
    is_activity: bool
    #: A function, a method with or without its object, a name, or `None` if there is no telling.
    target: Callable[..., Any] | activities.Method | str | None
    #: Whether the command says `task_queue=`, and the queue if that is a constant.
    routed: bool
    task_queue: str | None


def find_dependencies(workflow: Callable[..., object]) -> Iterator[Dependency]:
    """The target of each `Activity`, `Child` and `Start` in a workflow and its helpers."""
    for visit in reachable(entry_points(workflow), is_activity, programs=True, waived=True):
        resolver, call = visit.resolver, visit.node
        if not isinstance(call, ast.Call) or not call.args:
            continue
        command = resolver.command_name(call)
        if command == "Map" or class_of(resolver.value(call)) is Pages:
            yield from _of_map(resolver, call, f"{resolver.source.file}:{visit.line}")
        if command not in ("Activity", "Child", "Start"):
            continue
        route = next((each.value for each in call.keywords if each.arg == "task_queue"), None)
        targets: list[Any] = list(_candidates(resolver, call.args[0], set()))
        if called_name(call) == "method":
            targets = [activities.Method(each) if callable(each) else each for each in targets]
        elif called_name(call) == "named":
            targets = [_constant_string(resolver, call.args[0])]
        for target in targets or [None]:
            yield Dependency(
                f"{resolver.source.file}:{visit.line}",
                command == "Activity",
                target,
                route is not None,
                _constant_string(resolver, route) if route else None,
            )


def _of_map(resolver: Resolver, call: ast.Call, place: str) -> Iterator[Dependency]:
    """The step, `reduce=` and `undo=` of a `Map`, or the activity of a `Pages`."""
    given = {each.arg: each.value for each in call.keywords}
    for node in filter(None, (call.args[0], given.get("reduce"), given.get("undo"))):
        route = given.get("task_queue") if node is call.args[0] else None
        queue = _constant_string(resolver, route) if route else None
        targets: list[Any] = list(_candidates(resolver, node, set()))
        for target in targets or [None]:
            is_workflow = hasattr(target, "__yieldwork_workflow__")
            yield Dependency(place, not is_workflow, target, route is not None, queue)


def _constant_string(resolver: Resolver, node: ast.expr) -> str | None:
    found = node.value if isinstance(node, ast.Constant) else object_of(resolver.value(node))
    return found if isinstance(found, str) else None


def _candidates(resolver: Resolver, node: ast.expr, seen: set[ast.expr]) -> Iterator[object]:
    """Each function that an expression may stand for, through choices, tables and loops."""
    if node in seen:
        return
    seen.add(node)
    match resolver.value(node):
        case Shared() as shared:
            yield from _functions_in((shared.holder or shared).obj)
        case Method(function=function, owner=owner):
            known = object_of(owner)
            yield activities.Method(function) if known is None else function.__get__(known)
        case _ if isinstance(node, ast.Name):
            for outer, origin in resolver.origins(node.id):
                yield from _candidates(outer, origin, seen)
        case _:
            for part in _parts(node):
                yield from _candidates(resolver, part, seen)


def _parts(node: ast.expr) -> list[ast.expr]:
    match node:
        case ast.IfExp():
            return [node.body, node.orelse]
        case ast.BoolOp() | ast.Dict():
            return node.values
        case ast.Tuple() | ast.List():
            return node.elts
        case ast.Subscript() | ast.Starred():
            return [node.value]
        case ast.Call(func=ast.Attribute(value=table, attr="get" | "values" | "items")):
            return [table, *node.args[1:]]
        case ast.Call() if called_name(node) in _KEEP_THEIR_ITEMS:
            return node.args
    return []


def _functions_in(held: Any, depth: int = 3) -> Iterator[object]:
    kind = type(held)
    if kind in (types.FunctionType, types.MethodType):
        yield held
    elif depth and issubclass(kind, (*MAPPINGS, list, tuple)):
        for each in held if issubclass(kind, list | tuple) else held.values():
            yield from _functions_in(each, depth - 1)
