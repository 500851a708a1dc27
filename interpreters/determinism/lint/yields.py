"""Finds commands and sub-programs that are built and never run, and yields in the wrong place."""

import ast
import contextlib
import inspect
import types
from typing import TypeAliasType

from .... import dsl
from ....dsl.annotations import Unresolved, alias_value, origin_of
from ....dsl.waiver import YIELD_INSIDE
from .reachability import Visit, unguarded_nodes
from .resolver import Resolver
from .source import is_generator, own_nodes
from .values import Nested, Value, class_of, object_of

# Built-ins that keep the items of a collection, and those that look at them without running them.
_KEEP_ITEMS = (list, tuple, set)
_INSPECT_ITEMS = (all, any, sum, len)
_INSPECT_VALUE = (bool, str, repr, print)
# How many helpers deep to look for a command, to tell a sub-program from an ordinary generator.
_PROGRAM_DEPTH = 3


def yield_in_unguarded(visit: Visit) -> str | None:
    """Refuses a yield inside `with unguarded():`."""
    is_yield = isinstance(visit.node, ast.Yield | ast.YieldFrom)
    return YIELD_INSIDE if is_yield and visit.node in unguarded_nodes(visit.resolver) else None


def missing_yield(visit: Visit) -> str | None:
    """Refuses a command or sub-program that is built and then never run."""
    resolver, node, parent = visit.resolver, visit.node, visit.parent
    if not isinstance(node, ast.Call) or not isinstance(parent, ast.Expr | ast.Return | ast.Yield):
        return None
    call = f"{ast.unparse(node.func)}(...)"
    # A plain function may return either for its caller to yield.
    returned = isinstance(parent, ast.Return) and visit.in_program and is_generator(resolver.node)
    if isinstance(parent, ast.Expr) and issubclass(class_of(resolver.value(node)), dsl.Command):
        return f"`{call}` does nothing until it is yielded; write `yield from {call}`"
    command = resolver.command_name(node)
    if returned and command and not _annotated_to_return(resolver, "Command", command):
        return f"this returns a command without running it; write `return (yield from {call})`"
    if not _is_generator_function(visit.callee):
        return None
    if isinstance(parent, ast.Expr):
        return f"`{call}` does nothing until it is yielded from; write `yield from {call}`"
    if isinstance(parent, ast.Yield) and visit.in_program:
        return f"`{call}` is a sub-program, not a command; write `yield from {call}`"
    if returned and not _annotated_to_return(resolver, "Iterator", "Iterable"):
        return f"this returns a sub-program without running it; write `return (yield from {call})`"
    return None


def never_run(visit: Visit) -> str | None:
    """Refuses a command or sub-program that is dropped, or used as its answer: `Now() > due`."""
    resolver, node = visit.resolver, visit.node
    if not isinstance(node, ast.Call):
        return None
    is_map = object_of(visit.callee) is map and bool(node.args)
    function = node.args[0] if is_map else node.func
    built = ast.Call(function, [], []) if is_map else node
    if not resolver.command(built) and not _is_program(resolver, resolver.value(function)):
        return None
    if _may_run(resolver, node, is_map, set()):
        return None
    call = f"{ast.unparse(function)}(...)"
    return f"`{call}` does nothing and has no answer until it is yielded; write `yield from {call}`"


def _is_program(resolver: Resolver, callee: Value, depth: int = _PROGRAM_DEPTH) -> bool:
    """Whether calling this surely makes a generator of commands."""
    if not depth or not _is_generator_function(callee):
        return False
    for inner in resolver.callees(callee):
        if _annotated_to_return(inner, "Program"):
            return True
        for node in own_nodes(inner.node):
            match node:
                case ast.Yield(value=ast.Call() as call) | ast.YieldFrom(value=ast.Call() as call):
                    if inner.command(call) or _is_program(inner, inner.value(call.func), depth - 1):
                        # A generator may also list commands, for `All(*steps())` or `in`.
                        return not _annotated_to_return(inner, "Iterator", "Iterable")
    return False


def _is_generator_function(callee: Value) -> bool:
    nested = isinstance(callee, Nested) and is_generator(callee.node)
    return nested or inspect.isgeneratorfunction(object_of(callee))


def _may_run(resolver: Resolver, node: ast.AST, held: bool, seen: set[ast.AST]) -> bool:
    """Whether anything could run the work that `node` is, or if `held`, that it is a collection of.

    Follows the value outwards and through local variables. Any use that is not known counts.
    """
    if node in seen:
        return False
    seen.add(node)
    match parent := resolver.source.parent[node]:
        case ast.Expr() | ast.FormattedValue() | ast.Interpolation() | ast.UnaryOp():
            return False
        case ast.If() | ast.IfExp() | ast.While() | ast.Assert() if node is parent.test:
            return False
        case ast.comprehension():
            return node not in parent.ifs
        case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[searched]):
            return node is searched and not held  # Searching a generator runs it.
        case ast.Compare():
            return any(isinstance(each, ast.Is | ast.IsNot) for each in parent.ops)
        case ast.BinOp() | ast.Subscript(ctx=ast.Load()):
            return held and _may_run(resolver, parent, held, seen)
        case ast.Attribute(attr=name) if not held:
            return hasattr(types.GeneratorType, name) or _is_command(resolver, node)
        case ast.IfExp() | ast.BoolOp():
            return _may_run(resolver, parent, held, seen)
        case ast.List() | ast.Tuple() | ast.Set() | ast.Dict():
            return _may_run(resolver, parent, True, seen)
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            return _may_run(resolver, parent, True, seen)
        case ast.Call() if node in parent.args:
            function = object_of(resolver.value(parent.func))
            if held and any(function is each for each in _KEEP_ITEMS):
                return _may_run(resolver, parent, True, seen)
            harmless = _INSPECT_VALUE + _INSPECT_ITEMS if held else _INSPECT_VALUE
            return not any(function is each for each in harmless)
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return _variable_may_run(resolver, name, held, seen)
        case ast.NamedExpr(target=ast.Name(id=name)):
            by_name = _variable_may_run(resolver, name, held, seen)
            return by_name or _may_run(resolver, parent, held, seen)
    return True


def _is_command(resolver: Resolver, node: ast.AST) -> bool:
    """Whether this may be a command, whose fields are other commands."""
    calls = [node] if isinstance(node, ast.Call) else []
    if isinstance(node, ast.Name):
        calls = [each for _, each in resolver.origins(node.id) if isinstance(each, ast.Call)]
    return not calls or any(map(resolver.command, calls))


def _variable_may_run(resolver: Resolver, name: str, held: bool, seen: set[ast.AST]) -> bool:
    for node in ast.walk(resolver.node):
        match node:
            case ast.Global(names=names) | ast.Nonlocal(names=names) if name in names:
                return True
            case ast.Name(ctx=ast.Load()) if node.id == name:
                if _may_run(resolver, node, held, seen):
                    return True
    return False


def _annotated_to_return(resolver: Resolver, *words: str) -> bool:
    """Whether a function's return annotation says that it means to return such a thing."""
    if (annotation := getattr(resolver.node, "returns", None)) is None:
        return False
    text = ast.unparse(annotation)
    for node in ast.walk(annotation):
        named = object_of(resolver.value(node))
        with contextlib.suppress(Unresolved):
            while type(origin_of(named)) is TypeAliasType and origin_of(named) is not dsl.Program:
                text += f" {(named := alias_value(named))}"
    return any(word in text for word in words)
