"""Finds calls that do not belong in a workflow."""

import ast
import functools
import inspect
import os
import pathlib
import random
import types
import uuid
from collections.abc import Collection

from .. import hazards
from ..defaults import classify_defaults
from ..hazards import Violation
from .reachability import Visit, callbacks
from .values import Method, Shared, Value, class_of, object_of

_COMMAND_FOR_SDK_CALL = {
    name: command
    for command, names in {
        "Now()": "now time time_ns",
        "Random()": "random new_random random_seed",
        "NewId()": "uuid4 uuid7",
        "Sleep(...)": "sleep",
        "Until(...)": "wait_condition",
        "Info()": "info",
        "Patched(...)": "patched deprecate_patch",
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
_ACTIVITY_ATTRS = {"__yieldwork_activity__", "__temporal_activity_definition"}


def hazardous_call(visit: Visit) -> str | None:
    """Refuses the calls that the guard would stop, and those that C code would hide from it."""
    resolver, node = visit.resolver, visit.node
    if visit.optional:
        return None
    if isinstance(node, ast.Attribute) and node.attr == "info":
        on_disk = issubclass(class_of(resolver.value(node.value)), pathlib.Path)
        return hazards.PATH_INFO.with_way_out() if on_disk else None
    if not isinstance(node, ast.Call):
        value = resolver.value(node) if isinstance(node, ast.Name | ast.Attribute) else None
        return hazards.ENVIRON.with_way_out() if object_of(value) is os.environ else None
    if _may_open_memory(visit, node):
        return None
    later = node.args[:1] if object_of(visit.callee) is functools.partial else callbacks(visit)
    violations = [
        _classify_arguments(object_of(visit.callee), node),
        *map(_classify_value, (visit.callee, *map(resolver.value, later))),
    ]
    return next((each.with_way_out() for each in violations if each), None)


def _may_open_memory(visit: Visit, call: ast.Call) -> bool:
    """Whether a function that takes a path or a stream is given what may be a stream in memory.

    If it proves to be a file, the guard refuses it.
    """
    violation = hazards.classify_callable(object_of(visit.callee))
    if not violation or violation.call.removesuffix("()") not in hazards.TAKE_STREAMS:
        return False
    keywords = {each.arg: each.value for each in call.keywords}
    position = 1 if violation.call == "marshal.dump()" else 0
    given = [keywords.get("fileobj"), keywords.get("filename"), *call.args[position:]]
    source = next(filter(None, given), None)
    if source is None or isinstance(source, ast.Constant | ast.JoinedStr | ast.BinOp):
        return False
    return not issubclass(class_of(visit.resolver.value(source)), str | bytes | os.PathLike)


def _classify_value(callee: Value) -> Violation | None:
    if isinstance(callee, Method):
        owner, name = callee.owner, callee.function.__name__
        if isinstance(owner, Shared) and (violation := hazards.classify_method(owner.obj, name)):
            return violation
    return hazards.classify_callable(object_of(callee))


def _classify_arguments(target: object, call: ast.Call) -> Violation | None:
    if any(isinstance(each, ast.Starred) for each in call.args):
        return None
    count = len(call.args) + len(call.keywords)
    if target is random.Random and not count:
        return hazards.UNSEEDED
    if target is uuid.uuid8 and count < 3:
        return hazards.RANDOM_UUID8
    if isinstance(target, types.BuiltinFunctionType):
        return hazards.classify_argument_count(target, count)
    if isinstance(target, type) and all(each.arg for each in call.keywords):
        positional = getattr(target, "__match_args__", ())[: len(call.args)]
        return classify_defaults(target, [*positional, *(each.arg for each in call.keywords)])
    return None


def temporal_call(visit: Visit) -> str | None:
    """Refuses a client, and the SDK's workflow functions that have a command here."""
    resolver, node = visit.resolver, visit.node
    if not isinstance(node, ast.Call):
        return None
    target = object_of(visit.callee)
    in_sdk = inspect.isfunction(target) and str(target.__module__).startswith("temporalio.workflow")
    if in_sdk and (command := _COMMAND_FOR_SDK_CALL.get(target.__qualname__)):
        return f"workflow.{target.__name__}() bypasses the interpreter; use `yield from {command}`"
    owner = resolver.value(node.func.value) if isinstance(node.func, ast.Attribute) else None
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


def is_activity(callee: Value, activities: Collection[object] = ()) -> bool:
    """Whether a callable is declared or listed as an activity, or could only run as one."""
    function = object_of(callee)
    if type(function) is types.MethodType:
        function = function.__func__
    if type(function) is not types.FunctionType:
        return False
    listed = function in activities or is_declared_activity(function)
    return listed or inspect.iscoroutinefunction(function)


def is_declared_activity(function: object) -> bool:
    """Whether this is a function under our `@activity` or the SDK's."""
    return type(function) is types.FunctionType and bool(_ACTIVITY_ATTRS & vars(function).keys())


def direct_activity(visit: Visit, activities: Collection[object]) -> str | None:
    """Refuses an activity that is called where it should be yielded."""
    node = visit.node
    if not isinstance(node, ast.Call) or not is_activity(visit.callee, activities):
        return None
    name = ast.unparse(node.func)
    spelled = ", ".join([name, *map(ast.unparse, node.args)])
    return (
        f"`{name}` is an activity, and called directly it would run again on every replay; "
        f"use `yield from Activity({spelled})`"
    )
