"""The activities and workflows that a workflow's source names, so that they need no listing."""

from __future__ import annotations

import ast
import functools
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ...dsl import activities
from .calls import is_activity
from .reach import reach, roots_of
from .scopes import Scope
from .source import called_name
from .values import Method, Shared, object_of

_KEEP_THEIR_ITEMS = {"enumerate", "reversed", "zip", "list", "tuple"}


@dataclass(frozen=True)
class Mention:
    """What one `Activity`, `Child` or `Start` may run."""

    place: str
    is_activity: bool
    #: A function, a method with or without its object, a name, or `None` if there is no telling.
    target: Callable[..., Any] | activities.Method | str | None
    #: Whether the command says `task_queue=`, and the queue if that is a constant.
    routed: bool
    task_queue: str | None


def mentions(workflow: Callable[..., object]) -> Iterator[Mention]:
    """What a workflow and its helpers name."""
    stops = functools.partial(is_activity, activities=())
    for site in reach(roots_of(workflow), stops, programs=True, waived=True):
        scope, call = site.scope, site.node
        if not isinstance(call, ast.Call) or not call.args:
            continue
        command = scope.command_name(call)
        if command not in ("Activity", "Child", "Start"):
            continue
        route = next((each.value for each in call.keywords if each.arg == "task_queue"), None)
        targets: list[Any] = list(_candidates(scope, call.args[0], set()))
        if called_name(call) == "method":
            targets = [activities.Method(each) if callable(each) else each for each in targets]
        elif called_name(call) == "named":
            targets = [_text(scope, call.args[0])]
        for target in targets or [None]:
            yield Mention(
                f"{scope.source.file}:{site.line}",
                command == "Activity",
                target,
                route is not None,
                _text(scope, route) if route else None,
            )


def _text(scope: Scope, node: ast.expr) -> str | None:
    found = node.value if isinstance(node, ast.Constant) else object_of(scope.value(node))
    return found if isinstance(found, str) else None


def _candidates(scope: Scope, node: ast.expr, seen: set[ast.expr]) -> Iterator[object]:
    """Each function that an expression may stand for, through choices, tables and loops."""
    if node in seen:
        return
    seen.add(node)
    match scope.value(node):
        case Shared() as shared:
            yield from _functions_in((shared.holder or shared).obj)
        case Method(function=function, owner=owner):
            known = object_of(owner)
            yield activities.Method(function) if known is None else function.__get__(known)
        case _ if isinstance(node, ast.Name):
            for home, origin in scope.origins(node.id):
                yield from _candidates(home, origin, seen)
        case _:
            for part in _parts(node):
                yield from _candidates(scope, part, seen)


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
    elif depth and issubclass(kind, dict | types.MappingProxyType | list | tuple):
        for each in held if issubclass(kind, list | tuple) else held.values():
            yield from _functions_in(each, depth - 1)
