"""Finds values that differ between processes: the order of a set, `hash()` and `id()`."""

from __future__ import annotations

import ast

from .reach import Site
from .scopes import Scope
from .source import called_name, own_nodes
from .values import class_of, is_set, object_of

_KEEP_ORDER = {"list", "tuple", "enumerate", "zip", "iter", "map", "filter", "chain", "islice"}
_SHOW_ORDER = {"join", "extend", "deque", "next"}
_IGNORE_ORDER = {
    *("sorted", "set", "frozenset", "len", "min", "max", "sum", "fsum", "any", "all", "Counter"),
    *("union", "intersection", "difference", "update", "issubset", "issuperset", "isdisjoint"),
}
_LOGGING = {"debug", "info", "warning", "error", "exception", "critical", "print", "Log"}


def set_order(site: Site) -> str | None:
    """Refuses a use of a set in which its order shows."""
    scope, node = site.scope, site.node
    if not isinstance(node, ast.expr) or not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
        return None
    if not is_set(scope.value(node)) or not _order_shows(scope, node) or _is_logged(site):
        return None
    text = ast.unparse(node)
    return f"the order of the set `{text}` differs between processes; use `sorted({text})`"


def _order_shows(scope: Scope, node: ast.AST, ordered: bool = False) -> bool:
    """Follows a set outwards. `ordered` means that it has been copied into a sequence."""
    parents = scope.source.parent
    match parent := parents[node]:
        case ast.For():
            return _loop_shows_order(scope, parent)
        case ast.comprehension() if node is parent.iter:
            listed = isinstance(parents[parent], ast.ListComp | ast.GeneratorExp)
            return listed and _order_shows(scope, parents[parent], ordered=True)
        case ast.Starred():
            whole = parents[parent]
            if isinstance(whole, ast.Call):
                return called_name(whole) not in _IGNORE_ORDER
            return not isinstance(whole, ast.Set) and _order_shows(scope, whole, ordered=True)
        case ast.Call() if called_name(parent) in _IGNORE_ORDER:
            return False
        case ast.Call() if called_name(parent) in _KEEP_ORDER:
            return not _is_counted(scope, node) and _order_shows(scope, parent, ordered=True)
        case ast.Call(func=ast.Attribute(attr="extend", value=target)):
            return not _is_sorted_later(scope, target)
        case ast.Call() if called_name(parent) in _SHOW_ORDER:
            return True
        case ast.Attribute(attr="pop"):
            return not _is_counted(scope, node) and not _is_worklist(scope, parent)
        case ast.Assign(targets=[ast.Tuple(elts=names) | ast.List(elts=names)]):
            return len(names) > 1
        case ast.Assign(targets=[target]) | ast.AnnAssign(target=target):
            return ordered and not _is_sorted_later(scope, target)
        case ast.Compare(ops=[ast.In() | ast.NotIn()]) | ast.If() | ast.While() | ast.UnaryOp():
            return False
    return ordered


def _loop_shows_order(scope: Scope, loop: ast.For | ast.While) -> bool:
    """A loop that only counts, tests or fills another set gives the same result in any order."""
    nodes = [node for statement in loop.body for node in ast.walk(statement)]
    for node in nodes:
        match node:
            case ast.Yield() | ast.YieldFrom():
                return True
            case ast.Return(value=value) if value and not isinstance(value, ast.Constant):
                return True
            case ast.Assign(value=ast.Name()) if any(isinstance(n, ast.Break) for n in nodes):
                return True
            case ast.AugAssign(op=ast.Add(), target=target) if _is_sequence(scope, node):
                return not _is_sorted_later(scope, target)
            case ast.Call(func=ast.Attribute(attr="append" | "extend" | "insert", value=target)):
                if not _is_sorted_later(scope, target):
                    return True
    return False


def _is_sequence(scope: Scope, addition: ast.AugAssign) -> bool:
    starts = [
        node.value
        for node in own_nodes(scope.node)
        if isinstance(node, ast.Assign) and _same(node.targets[0], addition.target)
    ]
    return any(
        isinstance(each, ast.List | ast.JoinedStr) or isinstance(getattr(each, "value", 0), str)
        for each in (addition.value, *starts)
    )


def _same(one: ast.AST, other: ast.AST) -> bool:
    return ast.unparse(one) == ast.unparse(other)


def _is_passed_to(scope: Scope, node: ast.AST, functions: set[str]) -> bool:
    return any(
        isinstance(call, ast.Call)
        and called_name(call) in functions
        and any(_same(each, node) for each in (*call.args, getattr(call.func, "value", call.func)))
        for call in own_nodes(scope.node)
    )


def _is_sorted_later(scope: Scope, target: ast.AST) -> bool:
    return _is_passed_to(scope, target, {"sort", "sorted", "set", "frozenset", "sum", "min", "max"})


def _is_counted(scope: Scope, node: ast.AST) -> bool:
    """Whether the function compares the set's size with one: a single item has no order."""
    return any(
        isinstance(each, ast.Compare)
        and ast.unparse(each.left) == f"len({ast.unparse(node)})"
        and ast.unparse(each.comparators[0]) == "1"
        for each in own_nodes(scope.node)
    )


def _is_worklist(scope: Scope, pop: ast.Attribute) -> bool:
    """Whether `pop` drains its set in a loop that issues no commands, as a graph search does."""
    loop = next((n for n in scope.source.ancestors(pop) if isinstance(n, ast.While)), None)
    return loop is not None and _same(loop.test, pop.value) and not _loop_shows_order(scope, loop)


def identity(site: Site) -> str | None:
    """Refuses `hash()` and `id()`, unless the number only tells objects apart."""
    scope, node = site.scope, site.node
    if isinstance(node, ast.keyword) and node.arg == "key":
        function = object_of(scope.value(node.value))
    elif isinstance(node, ast.Call) and not _only_tells_apart(site, node):
        function = object_of(scope.value(node.func))
    else:
        return None
    if function is hash:
        return "hash() differs between processes; use `hashlib` or `zlib.crc32`"
    if function is id:
        return "id() differs between processes; use a field of the value, or `yield from NewId()`"
    return None


def _only_tells_apart(site: Site, call: ast.Call) -> bool:
    if (
        called_name(call) == "hash"
        and call.args
        and class_of(site.scope.value(call.args[0])) is int
    ):
        return True
    match site.parent:
        case ast.Compare(ops=[ast.In() | ast.NotIn() | ast.Eq() | ast.NotEq()]):
            return True
        case ast.Subscript() | ast.Set() | ast.SetComp():
            return True
        case ast.DictComp(key=key):
            return key is call
        case ast.Dict(keys=keys):
            return call in keys
        case ast.Assign() if called_name(call) == "id":
            return not site.in_program
    keyed = called_name(site.parent) in ("add", "discard", "remove", "get", "setdefault", "pop")
    return keyed or _is_logged(site)


def _is_logged(site: Site) -> bool:
    return any(called_name(each) in _LOGGING for each in site.scope.source.ancestors(site.node))
