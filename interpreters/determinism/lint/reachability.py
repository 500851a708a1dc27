"""Which code runs as part of a workflow: its helpers and handlers, but not its activities."""

import ast
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from ....dsl import unguarded
from .resolver import Resolver, resolvers_of
from .source import FunctionNode, called_name, is_generator, own_nodes, parameters
from .values import Method, Nested, Shared, Value, attribute, class_of

# Only these are known to call what they are given. Anything else may pass it on to `Activity`.
_SUB_PROGRAMS = ("Call", "Inline")
_COMMANDS_THAT_CALL = {*_SUB_PROGRAMS, "Serve", "Until", "Compensate", "Expose"}
_CALL_FIRST_ARGUMENT = {"map", "filter", "reduce", "defaultdict"}
# A replay does not call the function that these are given, so it may do anything.
_NOT_REPLAYED = {"Activity", "Observe"}
_CALL_KEY = {"sorted", "sort", "min", "max"}


@dataclass(frozen=True)
class Visit:
    """A syntax node that the workflow can run, and how it was reached."""

    resolver: Resolver
    node: ast.AST
    #: The function is a program: what it yields goes to the kernel.
    in_program: bool = False
    #: A helper's arguments decide whether this runs, as in `now or datetime.now()`.
    optional: bool = False

    @property
    def line(self) -> int:
        return int(getattr(self.node, "lineno", 0))

    @property
    def callee(self) -> Value:
        """What the node calls, if it is a call."""
        return self.resolver.value(self.node.func) if isinstance(self.node, ast.Call) else None

    @property
    def parent(self) -> ast.AST:
        return self.resolver.source.parent[self.node]


def entry_points(workflow: Callable[..., object]) -> list[Resolver]:
    """Where a workflow's code begins: its function, and the user's decorators round it."""
    root_module = getattr(workflow, "__module__", None) or ""
    return list(resolvers_of(Shared(workflow, ""), root_module, ([], {})))


def reachable(
    roots: Iterable[Resolver],
    is_activity: Callable[[Value], bool],
    *,
    programs: bool,
    waived: bool = False,
) -> Iterator[Visit]:
    """Every node that the roots can run, stopping at activities.

    `programs` says that the roots are workflow code. Waived lines and `unguarded()` blocks count
    only with `waived`.
    """
    pending = [(root, programs, False) for root in roots]
    seen = set()
    for resolver, in_program, optional in pending:
        key = resolver.node, _known_arguments(resolver), in_program, optional
        if key in seen or (programs and isinstance(resolver.node, ast.AsyncFunctionDef)):
            continue
        seen.add(key)
        skipped = _run_elsewhere(resolver)
        skipped_lines = () if waived else resolver.source.waived
        if not waived:
            # A yield is still visited, since it is a fault there.
            inside = unguarded_nodes(resolver)
            skipped |= {each for each in inside if not isinstance(each, ast.Yield | ast.YieldFrom)}
        undecided = set() if in_program else _decided_by_arguments(resolver.node)
        for node in own_nodes(resolver.node):
            if not hasattr(node, "lineno") or node in skipped or node.lineno in skipped_lines:
                continue
            visit = Visit(resolver, node, in_program, optional or node in undecided)
            yield visit
            for callee, call, as_program in _callees(visit):
                if not is_activity(callee):
                    entered = resolver.callees(callee, call)
                    pending.extend((each, as_program, visit.optional) for each in entered)


def _known_arguments(resolver: Resolver) -> frozenset[tuple[str, object]]:
    """The known arguments. Nested functions count by their syntax, so that recursion ends."""
    own = frozenset(
        (name, value.node if isinstance(value, Nested) else value)
        for name, value in resolver.given.items()
        if value
    )
    return own | _known_arguments(resolver.outer) if resolver.outer else own


def callbacks(visit: Visit) -> list[ast.expr]:
    """The arguments of a call that the callee will call in its turn."""
    call = visit.node
    if not isinstance(call, ast.Call):
        return []
    name, command = called_name(call), visit.resolver.command_name(call)
    if command in _SUB_PROGRAMS or name in _CALL_FIRST_ARGUMENT:
        return call.args[:1]
    if command in _COMMANDS_THAT_CALL:
        return [*call.args, *(each.value for each in call.keywords)]
    if name in _CALL_KEY:
        return [each.value for each in call.keywords if each.arg == "key"]
    return call.args[:1] if name == "iter" and len(call.args) == 2 else []


def _callees(visit: Visit) -> Iterator[tuple[Value, ast.Call | None, bool]]:
    """What a node calls, the call that has its arguments, and whether it runs as a program."""
    resolver, node = visit.resolver, visit.node
    if isinstance(node, FunctionNode):
        yield Nested(node, resolver), None, False
    elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
        owner = resolver.value(node.value)
        found = inspect.getattr_static(class_of(owner), node.attr, None)
        if isinstance(found, property) and inspect.isfunction(found.fget):
            yield Method(found.fget, owner), None, False
    elif isinstance(node, ast.With):
        for each in node.items:
            for hook in ("__enter__", "__exit__"):
                yield attribute(resolver.value(each.context_expr), hook), None, False
    elif isinstance(node, ast.Call):
        returned = isinstance(visit.parent, ast.Return) and not is_generator(resolver.node)
        delegated = returned or isinstance(visit.parent, ast.YieldFrom)
        yield visit.callee, node, visit.in_program and delegated
        command = resolver.command_name(node)
        for argument in callbacks(visit):
            call = ast.Call(argument, node.args[1:], []) if command in _SUB_PROGRAMS else None
            yield resolver.value(argument), call, command in (*_SUB_PROGRAMS, "Serve")


def unguarded_nodes(resolver: Resolver) -> set[ast.AST]:
    """The nodes of a function that run inside `with unguarded():`."""
    nodes: set[ast.AST] = set()
    for node in own_nodes(resolver.node):
        if not isinstance(node, ast.With):
            continue
        for position, each in enumerate(node.items):
            if class_of(resolver.value(each.context_expr)) is unguarded:
                for part in (*node.items[position + 1 :], *node.body):
                    nodes.update(ast.walk(part))
    return nodes


def _run_elsewhere(resolver: Resolver) -> set[ast.AST]:
    """The first argument of each `Activity` and `Observe`, and the nested function it names."""
    nodes: set[ast.AST] = set()
    for node in own_nodes(resolver.node):
        if (
            isinstance(node, ast.Call)
            and node.args
            and resolver.command_name(node) in _NOT_REPLAYED
        ):
            nodes.update(ast.walk(node.args[0]))
            if isinstance(function := resolver.value(node.args[0]), Nested):
                nodes.add(function.node)
    return nodes


@functools.lru_cache(maxsize=4096)
def _decided_by_arguments(function: FunctionNode) -> set[ast.AST]:
    """The nodes that run only if a test of one of the function's parameters lets them."""
    names = {each.arg for each in parameters(function)}

    def uses_parameter(test: ast.AST) -> bool:
        return any(isinstance(each, ast.Name) and each.id in names for each in ast.walk(test))

    found: set[ast.AST] = set()
    for node in own_nodes(function):
        match node:
            case (
                ast.If(test=test)
                | ast.IfExp(test=test)
                | ast.Match(subject=test)
                | ast.BoolOp(values=[test, *_])
            ) if uses_parameter(test):
                inside = set(ast.walk(node))
                found |= inside - set(ast.walk(test))
                if any(isinstance(each, ast.Return) for each in inside):
                    end = node.end_lineno or node.lineno
                    found.update(n for n in own_nodes(function) if getattr(n, "lineno", 0) > end)
    return found
