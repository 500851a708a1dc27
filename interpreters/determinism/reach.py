"""Which code runs as part of a workflow: its helpers and handlers, but not its activities."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from .scopes import Scope, scopes_of
from .source import FunctionNode, called_name, is_generator, own_nodes, parameters
from .values import Method, Nested, Shared, Value, attribute, class_of

# Only these are known to call what they are given. Anything else may pass it on to `Activity`.
_COMMANDS_THAT_CALL = {"Call", "Serve", "Until", "Compensate", "Expose"}
_FUNCTIONS_THAT_CALL = {"sorted", "sort", "min", "max", "map", "filter", "reduce", "defaultdict"}


@dataclass(frozen=True)
class Site:
    """A node that runs in the workflow."""

    scope: Scope
    node: ast.AST
    #: The function is a program: what it yields goes to the kernel.
    in_program: bool = False
    #: A helper's arguments decide whether this runs, as in `now or datetime.now()`.
    optional: bool = False

    @property
    def line(self) -> int:
        return int(getattr(self.node, "lineno", 0))

    @property
    def parent(self) -> ast.AST:
        return self.scope.source.parent[self.node]


def roots_of(workflow: Callable[..., object]) -> list[Scope]:
    """Where a workflow's code begins: its function, and the user's decorators round it."""
    home = getattr(workflow, "__module__", None) or ""
    return list(scopes_of(Shared(workflow, ""), home, ([], {})))


def reach(
    roots: Iterable[Scope],
    is_activity: Callable[[Value], bool],
    *,
    programs: bool,
    waived: bool = False,
) -> Iterator[Site]:
    """Every node that the roots can run. Lines that carry a waiver count only with `waived`."""
    pending = [(root, programs, False) for root in roots]
    seen = set()
    for scope, in_program, optional in pending:
        key = scope.node, _context(scope), in_program, optional
        if key in seen or (programs and isinstance(scope.node, ast.AsyncFunctionDef)):
            continue
        seen.add(key)
        handed_over = _handed_to_activities(scope)
        undecided = set() if in_program else _decided_by_arguments(scope.node)
        for node in own_nodes(scope.node):
            line = getattr(node, "lineno", None)
            if line is None or node in handed_over or (line in scope.source.waived and not waived):
                continue
            site = Site(scope, node, in_program, optional or node in undecided)
            yield site
            for callee, call, as_program in _callees(site):
                if not is_activity(callee):
                    entered = scope.entered(callee, call)
                    pending.extend((each, as_program, site.optional) for each in entered)


def _context(scope: Scope) -> frozenset[tuple[str, object]]:
    """The known arguments. Nested functions count by their syntax, so that recursion ends."""
    own = frozenset(
        (name, value.node if isinstance(value, Nested) else value)
        for name, value in scope.given.items()
        if value
    )
    return own | _context(scope.outer) if scope.outer else own


def callbacks(site: Site) -> list[ast.expr]:
    """The arguments of a call that the callee will call in its turn."""
    call = site.node
    if not isinstance(call, ast.Call):
        return []
    name = called_name(call)
    if site.scope.command_name(call) == "Call" or name in (
        "map",
        "filter",
        "reduce",
        "defaultdict",
    ):
        return call.args[:1]
    if site.scope.command_name(call) in _COMMANDS_THAT_CALL:
        return [*call.args, *(each.value for each in call.keywords)]
    if name in _FUNCTIONS_THAT_CALL:
        return [each.value for each in call.keywords if each.arg == "key"]
    if name == "iter" and len(call.args) == 2:
        return call.args[:1]
    return []


def _callees(site: Site) -> Iterator[tuple[Value, ast.Call | None, bool]]:
    """What a node calls, the call that has its arguments, and whether it runs as a program."""
    scope, node = site.scope, site.node
    if isinstance(node, FunctionNode):
        yield Nested(node, scope), None, False
    elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
        owner = scope.value(node.value)
        found = inspect.getattr_static(class_of(owner), node.attr, None)
        if isinstance(found, property) and inspect.isfunction(found.fget):
            yield Method(found.fget, owner), None, False
    elif isinstance(node, ast.With):
        for each in node.items:
            for hook in ("__enter__", "__exit__"):
                yield attribute(scope.value(each.context_expr), hook), None, False
    elif isinstance(node, ast.Call):
        delegated = isinstance(site.parent, ast.YieldFrom) or (
            isinstance(site.parent, ast.Return) and not is_generator(scope.node)
        )
        yield scope.value(node.func), node, site.in_program and delegated
        command = scope.command_name(node)
        for argument in callbacks(site):
            call = ast.Call(argument, node.args[1:], []) if command == "Call" else None
            yield scope.value(argument), call, command in ("Call", "Serve")


def _handed_to_activities(scope: Scope) -> set[ast.AST]:
    """The first argument of each `Activity`, and the nested function that it names."""
    nodes: set[ast.AST] = set()
    for node in own_nodes(scope.node):
        if isinstance(node, ast.Call) and node.args and scope.command_name(node) == "Activity":
            nodes.update(ast.walk(node.args[0]))
            if isinstance(function := scope.value(node.args[0]), Nested):
                nodes.add(function.node)
    return nodes


@functools.lru_cache(maxsize=4096)
def _decided_by_arguments(function: FunctionNode) -> set[ast.AST]:
    names = {each.arg for each in parameters(function)}

    def mentions_one(test: ast.AST) -> bool:
        return any(isinstance(each, ast.Name) and each.id in names for each in ast.walk(test))

    found: set[ast.AST] = set()
    for node in own_nodes(function):
        match node:
            case (
                ast.If(test=test)
                | ast.IfExp(test=test)
                | ast.Match(subject=test)
                | ast.BoolOp(values=[test, *_])
            ) if mentions_one(test):
                inside = set(ast.walk(node))
                found |= inside - set(ast.walk(test))
                if any(isinstance(each, ast.Return) for each in inside):
                    end = node.end_lineno or node.lineno
                    found.update(n for n in own_nodes(function) if getattr(n, "lineno", 0) > end)
    return found
