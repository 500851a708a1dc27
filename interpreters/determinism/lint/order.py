"""Finds values that differ between processes: the order of a set, `hash()` and `id()`."""

import ast

from .reachability import Visit
from .resolver import Resolver
from .source import called_name, own_nodes
from .values import class_of, is_set, object_of

_KEEP_ORDER = {"list", "tuple", "enumerate", "zip", "iter", "map", "filter", "chain", "islice"}
_SHOW_ORDER = {"join", "extend", "deque", "next"}
_IGNORE_ORDER = {
    *("sorted", "set", "frozenset", "len", "min", "max", "sum", "fsum", "any", "all", "Counter"),
    *("union", "intersection", "difference", "update", "issubset", "issuperset", "isdisjoint"),
}
_LOGGING = {"debug", "info", "warning", "error", "exception", "critical", "print", "Log"}


def set_order(visit: Visit) -> str | None:
    """Refuses a use of a set in which its order shows."""
    resolver, node = visit.resolver, visit.node
    if not isinstance(node, ast.expr) or not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
        return None
    if not is_set(resolver.value(node)) or not _order_shows(resolver, node) or _is_logged(visit):
        return None
    text = ast.unparse(node)
    return f"the order of the set `{text}` differs between processes; use `sorted({text})`"


def _order_shows(resolver: Resolver, node: ast.AST, ordered: bool = False) -> bool:
    """Whether the code round a set depends on its order. `ordered`: it is now in a sequence."""
    parents = resolver.source.parent
    match parent := parents[node]:
        case ast.For():
            return _loop_shows_order(resolver, parent)
        case ast.comprehension() if node is parent.iter:
            listed = isinstance(parents[parent], ast.ListComp | ast.GeneratorExp)
            return listed and _order_shows(resolver, parents[parent], ordered=True)
        case ast.Starred():
            whole = parents[parent]
            if isinstance(whole, ast.Call):
                return called_name(whole) not in _IGNORE_ORDER
            return not isinstance(whole, ast.Set | ast.SetComp) and _order_shows(
                resolver, whole, ordered=True
            )
        case ast.FormattedValue() | ast.Interpolation() if not ordered:
            return _goes_to_command(resolver, parents[parent])
        case ast.Call() if called_name(parent) in _IGNORE_ORDER:
            return False
        case ast.Call() if called_name(parent) in _KEEP_ORDER:
            several = not _has_one_item(resolver, node)
            return several and _order_shows(resolver, parent, ordered=True)
        case ast.Call(func=ast.Attribute(attr="extend", value=target)):
            return not _is_sorted_later(resolver, target)
        case ast.Call() if called_name(parent) in _SHOW_ORDER:
            return True
        case ast.Attribute(attr="pop"):
            return not _has_one_item(resolver, node) and not _is_worklist(resolver, parent)
        case ast.Assign(targets=[ast.Tuple(elts=names) | ast.List(elts=names)]):
            return len(names) > 1
        case ast.Assign(targets=[target]) | ast.AnnAssign(target=target):
            return ordered and not _is_sorted_later(resolver, target)
        case ast.Compare(ops=[ast.In() | ast.NotIn()]) | ast.If() | ast.While() | ast.UnaryOp():
            return False
    return ordered


def _goes_to_command(resolver: Resolver, text: ast.AST) -> bool:
    """Whether an f-string or t-string is written among a command's arguments."""
    return any(map(resolver.command_name, resolver.source.ancestors(text)))


def _loop_shows_order(resolver: Resolver, loop: ast.For | ast.While) -> bool:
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
            case ast.AugAssign(op=ast.Add(), target=target) if _is_sequence(resolver, node):
                return not _is_sorted_later(resolver, target)
            case ast.Call(func=ast.Attribute(attr="append" | "extend" | "insert", value=target)):
                if not _is_sorted_later(resolver, target):
                    return True
    return False


def _is_sequence(resolver: Resolver, addition: ast.AugAssign) -> bool:
    starts = [
        node.value
        for node in own_nodes(resolver.node)
        if isinstance(node, ast.Assign) and _same(node.targets[0], addition.target)
    ]
    return any(
        isinstance(each, ast.List | ast.JoinedStr | ast.TemplateStr)
        or isinstance(getattr(each, "value", 0), str)
        for each in (addition.value, *starts)
    )


def _same(one: ast.AST, other: ast.AST) -> bool:
    return ast.unparse(one) == ast.unparse(other)


def _is_sorted_later(resolver: Resolver, target: ast.AST) -> bool:
    """Whether the function sorts `target`, or passes it to something that ignores its order."""
    return any(
        isinstance(call, ast.Call)
        and called_name(call) in ("sort", "sorted", "set", "frozenset", "sum", "min", "max")
        and any(_same(arg, target) for arg in (*call.args, getattr(call.func, "value", call.func)))
        for call in own_nodes(resolver.node)
    )


def _has_one_item(resolver: Resolver, node: ast.AST) -> bool:
    """Whether the function compares the set's size with one: a single item has no order."""
    return any(
        isinstance(each, ast.Compare)
        and ast.unparse(each.left) == f"len({ast.unparse(node)})"
        and ast.unparse(each.comparators[0]) == "1"
        for each in own_nodes(resolver.node)
    )


def _is_worklist(resolver: Resolver, pop: ast.Attribute) -> bool:
    """Whether `pop` drains its set in a loop that issues no commands, as a graph search does."""
    loop = next((n for n in resolver.source.ancestors(pop) if isinstance(n, ast.While)), None)
    return bool(loop and _same(loop.test, pop.value) and not _loop_shows_order(resolver, loop))


def identity(visit: Visit) -> str | None:
    """Refuses `hash()` and `id()`, unless the number only tells objects apart."""
    resolver, node = visit.resolver, visit.node
    if isinstance(node, ast.keyword) and node.arg == "key":
        function = object_of(resolver.value(node.value))
    elif isinstance(node, ast.Call) and not _only_tells_apart(visit, node):
        function = object_of(visit.callee)
    else:
        return None
    if function is hash:
        return "hash() differs between processes; use `hashlib` or `zlib.crc32`"
    if function is id:
        return "id() differs between processes; use a field of the value, or `yield from NewId()`"
    return None


def _only_tells_apart(visit: Visit, call: ast.Call) -> bool:
    hashed = call.args[:1] if called_name(call) == "hash" else []
    if hashed and class_of(visit.resolver.value(hashed[0])) is int:
        return True
    match visit.parent:
        case ast.Compare(ops=[ast.In() | ast.NotIn() | ast.Eq() | ast.NotEq()]):
            return True
        case ast.Subscript() | ast.Set() | ast.SetComp():
            return True
        case ast.DictComp(key=key):
            return key is call
        case ast.Dict(keys=keys):
            return call in keys
        case ast.Assign() if called_name(call) == "id":
            return not visit.in_program
    keyed = called_name(visit.parent) in ("add", "discard", "remove", "get", "setdefault", "pop")
    return keyed or _is_logged(visit)


def _is_logged(visit: Visit) -> bool:
    enclosing = visit.resolver.source.ancestors(visit.node)
    return not _LOGGING.isdisjoint(map(called_name, enclosing))
