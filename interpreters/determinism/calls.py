"""Finds calls that do not belong in a workflow, and commands that are never yielded."""

from __future__ import annotations

import ast
import functools
import inspect
import os
import random
import types
from collections.abc import Collection

from ... import dsl
from .hazards import (
    UNSEEDED,
    Culprit,
    of_argument_count,
    of_callable,
    of_defaults,
    of_method,
)
from .reach import Site, callbacks
from .source import is_generator
from .values import Method, Nested, Shared, Value, class_of, object_of

_COMMAND_FOR_SDK_CALL = {
    name: command
    for command, names in {
        "Now()": "now time time_ns",
        "Random()": "random new_random random_seed",
        "NewId()": "uuid4 uuid7",
        "Sleep(...)": "sleep",
        "Until(...)": "wait_condition",
        "Info()": "info",
        "Version(...)": "patched deprecate_patch",
        "Upsert(...)": "upsert_memo upsert_search_attributes",
        "ContinueAsNew(...)": "continue_as_new",
        "Child(...)": "execute_child_workflow start_child_workflow",
        "Send(...)": "get_external_workflow_handle get_external_workflow_handle_for",
        "Nexus(...)": "create_nexus_client",
        "Race(...)": "wait as_completed",
        "Signal(...)": "set_signal_handler set_dynamic_signal_handler",
        "Serve(...)": "set_update_handler set_dynamic_update_handler",
        "Expose(...)": "set_query_handler set_dynamic_query_handler",
        "Activity(...)": " ".join(
            f"{verb}{where}_activity{what}"
            for verb in ("start", "execute")
            for where in ("", "_local")
            for what in ("", "_method", "_class")
        ),
    }.items()
    for name in names.split()
}
_CLIENT_MODULES = ("temporalio.client", "yieldwork.interpreters.client")
_ACTIVITY_MARKS = ("__yieldwork_activity__", "__temporal_activity_definition")


def hazardous_call(site: Site) -> str | None:
    """Refuses now what the guard would stop later, and what C would call out of its sight."""
    scope, node = site.scope, site.node
    if site.optional or not isinstance(node, ast.Call | ast.Name | ast.Attribute):
        return None
    if not isinstance(node, ast.Call):
        read = object_of(scope.value(node)) is os.environ
        return str(of_method(os.environ, "")) if read else None
    callee = scope.value(node.func)
    later = node.args[:1] if object_of(callee) is functools.partial else callbacks(site)
    culprits = [
        _by_arguments(object_of(callee), node),
        *(_of_value(each) for each in (callee, *map(scope.value, later))),
    ]
    return next((str(culprit) for culprit in culprits if culprit), None)


def _of_value(callee: Value) -> Culprit | None:
    if isinstance(callee, Method):
        owner, name = callee.owner, callee.function.__name__
        if isinstance(owner, Shared) and (culprit := of_method(owner.obj, name)):
            return culprit
    return of_callable(object_of(callee))


def _by_arguments(target: object, call: ast.Call) -> Culprit | None:
    if any(isinstance(each, ast.Starred) for each in call.args):
        return None
    count = len(call.args) + len(call.keywords)
    if target is random.Random and not count:
        return UNSEEDED
    if isinstance(target, types.BuiltinFunctionType):
        return of_argument_count(target.__self__, target.__name__, count)
    if isinstance(target, type) and all(each.arg for each in call.keywords):
        positional = getattr(target, "__match_args__", ())[: len(call.args)]
        return of_defaults(target, [*positional, *(each.arg for each in call.keywords)])
    return None


def temporal_call(site: Site) -> str | None:
    """Refuses a client, and the SDK's workflow functions that have a command here."""
    scope, node = site.scope, site.node
    if not isinstance(node, ast.Call):
        return None
    callee = scope.value(node.func)
    target = object_of(callee)
    if (
        isinstance(target, types.FunctionType)
        and str(target.__module__).startswith("temporalio.workflow")
        and (command := _COMMAND_FOR_SDK_CALL.get(target.__qualname__))
    ):
        return f"workflow.{target.__name__}() bypasses the interpreter; use `yield from {command}`"
    owner = scope.value(node.func.value) if isinstance(node.func, ast.Attribute) else None
    if any(map(_is_client, (target, object_of(owner), class_of(owner)))):
        return (
            f"`{ast.unparse(node.func)}` uses a client, and would do so again on every replay; "
            "yield `Start`, `Child`, `Send`, `Ask`, `Read` or `Cancel`, or use an `Activity`"
        )
    return None


def _is_client(cls: object) -> bool:
    return isinstance(cls, type) and any(
        each.__module__.startswith(_CLIENT_MODULES) and each.__name__.endswith(("Client", "Handle"))
        for each in cls.__mro__
    )


def is_activity(callee: Value, activities: Collection[object]) -> bool:
    """Whether a callable is marked or listed as an activity, or could only run as one."""
    function = object_of(callee)
    if type(function) is types.MethodType:
        function = function.__func__
    return type(function) is types.FunctionType and (
        function in activities or inspect.iscoroutinefunction(function) or is_marked(function)
    )


def is_marked(function: object) -> bool:
    """Whether this is a function under our `@activity` or the SDK's."""
    return type(function) is types.FunctionType and any(
        mark in vars(function) for mark in _ACTIVITY_MARKS
    )


def direct_activity(site: Site, activities: Collection[object]) -> str | None:
    """Refuses an activity that is called where it should be yielded."""
    node = site.node
    if not isinstance(node, ast.Call) or not is_activity(site.scope.value(node.func), activities):
        return None
    name = ast.unparse(node.func)
    spelled = ", ".join([name, *map(ast.unparse, node.args)])
    return (
        f"`{name}` is an activity, and called directly it would run again on every replay; "
        f"use `yield from Activity({spelled})`"
    )


def missing_yield(site: Site) -> str | None:
    """Refuses a command or sub-program that is built and then never run."""
    scope, node, parent = site.scope, site.node, site.parent
    if not isinstance(node, ast.Call) or not isinstance(parent, ast.Expr | ast.Return | ast.Yield):
        return None
    call = f"{ast.unparse(node.func)}(...)"
    # A plain function may return either for its caller to yield.
    returned = isinstance(parent, ast.Return) and site.in_program and is_generator(scope.node)
    if isinstance(parent, ast.Expr) and issubclass(class_of(scope.value(node)), dsl.Command):
        return f"`{call}` does nothing until it is yielded; write `yield from {call}`"
    if (
        returned
        and scope.command(node)
        and not _promises(scope.node, "Command", scope.command_name(node))
    ):
        return f"this returns a command without running it; write `return (yield from {call})`"
    if not _is_generator_function(scope.value(node.func)):
        return None
    if isinstance(parent, ast.Expr):
        return f"`{call}` does nothing until it is yielded from; write `yield from {call}`"
    if isinstance(parent, ast.Yield) and site.in_program:
        return f"`{call}` is a sub-program, not a command; write `yield from {call}`"
    if returned and not _promises(scope.node, "Iterator", "Iterable"):
        return f"this returns a sub-program without running it; write `return (yield from {call})`"
    return None


def unanswered(site: Site) -> str | None:
    """Refuses a command that is used only as if it were its own answer, or is never used."""
    scope, node, parent = site.scope, site.node, site.parent
    if not isinstance(node, ast.Call) or not scope.command(node):
        return None
    uses: list[ast.AST] = [node]
    if isinstance(parent, ast.Assign) and isinstance(target := parent.targets[0], ast.Name):
        inside = list(ast.walk(scope.node))
        if len(parent.targets) > 1 or any(
            isinstance(n, ast.Global | ast.Nonlocal) and target.id in n.names for n in inside
        ):
            return None
        names = (each for each in inside if isinstance(each, ast.Name) and each.id == target.id)
        uses = [each for each in names if isinstance(each.ctx, ast.Load)]
    if not all(_as_a_value(use, scope.source.parent[use]) for use in uses):
        return None
    call = f"{ast.unparse(node.func)}(...)"
    return f"`{call}` has no answer until it is yielded; write `yield from {call}`"


def _as_a_value(use: ast.AST, parent: ast.AST) -> bool:
    if isinstance(parent, ast.If | ast.IfExp | ast.While | ast.Assert):
        return use is parent.test
    if isinstance(parent, ast.Compare):
        return not any(isinstance(each, ast.Is | ast.IsNot) for each in parent.ops)
    return isinstance(parent, ast.FormattedValue | ast.BinOp | ast.UnaryOp)


def _promises(function: ast.AST, *words: str) -> bool:
    """Whether a function's return annotation says that it means to return such a thing."""
    annotation = getattr(function, "returns", None)
    return annotation is not None and any(word in ast.unparse(annotation) for word in words)


def _is_generator_function(callee: Value) -> bool:
    if isinstance(callee, Nested):
        return is_generator(callee.node)
    return inspect.isgeneratorfunction(object_of(callee))
