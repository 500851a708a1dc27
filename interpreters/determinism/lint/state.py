"""Finds writes to state that outlives a run, and reads of state that other code changes.

Tables that are filled during an import or at start-up are constants as far as a run can tell.
"""

import ast
import functools
import os
import random
import sys
import types
from collections.abc import Container, Iterator, MutableMapping, MutableSequence, MutableSet
from queue import Queue, SimpleQueue
from typing import Any, NamedTuple

from ...introspection import imports
from .reachability import Visit, reachable
from .resolver import Resolver, imported_module
from .source import FunctionNode, SourceFile, called_name, own_nodes, parameters, read
from .values import CONTAINERS, Shared, Unknown, Value, object_of

#: A place that can change: an object's id, and one of its attributes or "" for the object itself.
_Key = tuple[int, str]
_Definition = ast.FunctionDef | ast.AsyncFunctionDef
_MUTABLE = (*CONTAINERS, MutableMapping, MutableSequence, MutableSet, Queue, SimpleQueue)
_MUTATORS = {
    *("append", "appendleft", "extend", "extendleft", "insert", "remove", "clear", "sort"),
    *("pop", "popleft", "popitem", "reverse", "rotate", "add", "discard", "update", "setdefault"),
    *("subtract", "move_to_end", "put", "put_nowait", "get_nowait", "__setitem__", "__delitem__"),
    *("difference_update", "intersection_update", "symmetric_difference_update"),
}
_MUTATES_FIRST_ARGUMENT = {
    *("heappush", "heappop", "heapify", "heapreplace", "heappushpop", "shuffle"),
    *("insort", "insort_left", "insort_right", "setitem", "delitem"),
}


class Write(NamedTuple):
    target: Shared
    #: The attribute or global that is assigned; empty if the object itself changes.
    slot: str = ""
    advice: str = (
        "keep it in a local variable, or behind an `Activity`. If it only saves work, as a memo of "
        "a pure function does, use `functools.cache` or put the change under `with unguarded():`"
    )

    @property
    def key(self) -> _Key:
        holder = self.target.holder
        return (id(holder.obj), "") if holder else _key_of(self.target.obj, self.slot)


def _key_of(obj: object, slot: str) -> _Key:
    """Identifies a place that can change, by whatever name it is reached."""
    return id(vars(obj) if type(obj) is types.ModuleType else obj), slot


def shared_write(visit: Visit) -> str | None:
    """Refuses a change to something that other runs in the process can see."""
    if not (write := write_at(visit)):
        return None
    name = ".".join(filter(None, (write.target.name, write.slot)))
    return (
        f"this changes `{name}`, which every run in the process shares and a replay does not "
        f"restore; {write.advice}"
    )


def write_at(visit: Visit) -> Write | None:
    """The shared thing that a node changes, if it changes one."""
    resolver, node = visit.resolver, visit.node
    match node:
        case ast.Name(id=name, ctx=ast.Store() | ast.Del()) if name in resolver.declared:
            if not resolver.belongs_to_run(name):
                return Write(Shared(resolver.namespace, ""), name)
        case ast.Attribute(ctx=ast.Store() | ast.Del()):
            match node.value:
                case ast.Call(func=ast.Name(id="type"), args=[_]) | ast.Attribute(attr="__class__"):
                    return Write(Shared(node.value, ast.unparse(node.value)), node.attr)
            if isinstance(owner := resolver.value(node.value), Shared):
                return Write(owner, node.attr)
        case ast.Subscript(ctx=ast.Store() | ast.Del()):
            return _changed(resolver.value(node.value), object)
        case ast.AugAssign(target=ast.Name(id=name)):
            return _changed(resolver.named(name), *CONTAINERS)
        case ast.For(iter=items):
            return _changed(resolver.value(items), Iterator)
        case ast.Call():
            return _write_by_call(resolver, node)
    return None


def _write_by_call(resolver: Resolver, call: ast.Call) -> Write | None:
    name = called_name(call)
    function = object_of(resolver.value(call.func))
    first = resolver.value(call.args[0]) if call.args else None
    owner = resolver.value(call.func.value) if isinstance(call.func, ast.Attribute) else None
    if isinstance(function, types.BuiltinMethodType | types.MethodWrapperType) and not owner:
        # A bound method kept under a name of its own: `next_id = count().__next__`.
        owner, name = Shared(function.__self__, name), function.__name__

    if function is next or name == "islice":
        return _changed(first, Iterator)
    if (function is setattr or function is delattr) and isinstance(first, Shared):
        return Write(first)
    if name != "getstate" and (write := _changed(owner, random.Random)):
        return write._replace(advice="use the generator that `yield from Random()` answers")
    if name in ("__next__", "send"):
        return _changed(owner, Iterator)
    if name in _MUTATORS:
        return _changed(owner, *_MUTABLE, Unknown)
    return _changed(first, *CONTAINERS) if name in _MUTATES_FIRST_ARGUMENT else None


def _changed(value: Value, *kinds: type) -> Write | None:
    if isinstance(value, Shared) and issubclass(type(value.obj), kinds):
        return Write(value)
    return None


def shared_read(visit: Visit, roots: list[Resolver], reported: Container[_Key]) -> str | None:
    """Refuses a read of what other code changes, unless a write to it is `reported` already."""
    keys = [key for key in _places_read(visit) if key not in reported]
    for source, namespace in _modules_to_search(visit, roots) if keys else ():
        # What only activities use need not be imported: no run can read it.
        with imports.only_loaded():
            module, root = Shared(namespace, ""), visit.resolver.root_module
            writes = _late_writes(source, module, root, len(sys.modules))
        if writer := next((writes[key] for key in keys if key in writes), None):
            return (
                f"this reads `{ast.unparse(visit.node)}`, which {writer.resolver.source.file}:"
                f"{writer.line} changes, so a replay may see something else; pass the value in, "
                "or read it in an `Activity`"
            )
    return None


def _places_read(visit: Visit) -> Iterator[_Key]:
    resolver, node = visit.resolver, visit.node
    if not isinstance(node, ast.Name | ast.Attribute) or not isinstance(node.ctx, ast.Load):
        return
    value = resolver.value(node)
    if not isinstance(value, Shared) or callable(value.obj) or type(value.obj) is types.ModuleType:
        return
    if issubclass(type(value.obj), _MUTABLE) and value.obj is not os.environ:
        yield _key_of(value.obj, "")
    if isinstance(node, ast.Name):
        if not resolver.belongs_to_run(node.id):
            yield _key_of(resolver.namespace, node.id)
    elif isinstance(owner := resolver.value(node.value), Shared):
        yield _key_of(owner.obj, node.attr)


def _modules_to_search(
    visit: Visit, roots: list[Resolver]
) -> Iterator[tuple[SourceFile, dict[str, Any]]]:
    """The reader's module, the workflow's, and the one that the name comes from."""
    resolver, node = visit.resolver, visit.node
    for each in (resolver, *roots):
        yield each.source, each.namespace
    while isinstance(node, ast.Attribute):
        node = node.value
    if not isinstance(node, ast.Name):
        return
    origins = [object_of(resolver.value(node))] + [
        imported_module(statement, resolver.namespace)
        for statement in resolver.source.tree.body
        if isinstance(statement, ast.ImportFrom)
        and any(node.id == (alias.asname or alias.name) for alias in statement.names)
    ]
    for namespace in (vars(each) for each in origins if type(each) is types.ModuleType):
        file = str(namespace.get("__file__") or "")
        if file and (source := read(file, namespace, resolver.root_module)):
            yield source, namespace


@functools.lru_cache(maxsize=128)
def _late_writes(
    source: SourceFile, namespace: Shared, root_module: str, loaded_modules: int
) -> dict[_Key, Visit]:
    """What a module's functions may change once runs have begun, and a line that does it.

    The count of modules is only there to renew the cached answer after an import.
    """
    bodies = [each.body if isinstance(each, ast.ClassDef) else [each] for each in source.tree.body]
    functions = [node for body in bodies for node in body if isinstance(node, _Definition)]
    activities = _activities(source, functions)
    early = _called_at_start(source)
    late = (node for node in functions if node.name not in early and not _is_registration(node))
    others = [node for node in late if node not in activities]
    found: dict[_Key, Visit] = {}
    for nodes in (activities, others):
        roots = [Resolver(node, source, namespace.obj, root_module) for node in nodes]
        for visit in reachable(roots, lambda callee: False, programs=False):
            if not (write := write_at(visit)):
                continue
            # Outside an activity, `global settings; settings = ...` is most likely configuration.
            configures = write.slot and not isinstance(visit.parent, ast.AugAssign)
            if nodes is activities or not (configures or _is_registration(visit.resolver.node)):
                found.setdefault(write.key, visit)
    return found


def _activities(source: SourceFile, functions: list[_Definition]) -> list[_Definition]:
    """The functions that this file declares as activities, or hands to `Activity`."""
    handed = {
        ast.unparse(node.args[0]).rpartition(".")[2]
        for node in source.parent
        if isinstance(node, ast.Call) and node.args and called_name(node) in ("Activity", "method")
    }
    return [
        node
        for node in functions
        if node.name in handed or any("activity" in ast.unparse(d) for d in node.decorator_list)
    ]


def _called_at_start(source: SourceFile) -> set[str]:
    """Names of the functions that the module's top level calls, itself or through others."""
    names: set[str] = set()
    bodies: dict[str, FunctionNode] = {}
    pending: list[ast.AST] = [*source.tree.body]
    for node in pending:
        if isinstance(node, _Definition):
            bodies[node.name] = node
            pending.extend(ast.Call(each, [], []) for each in node.decorator_list)
        elif not isinstance(node, ast.Lambda):
            names.add(called_name(node))
            pending.extend(ast.iter_child_nodes(node))
    called = [name for name in names if name in bodies]
    for name in called:
        more = {called_name(node) for node in own_nodes(bodies[name])} & bodies.keys()
        called.extend(more.difference(called))
    return set(called)


def _is_registration(function: FunctionNode) -> bool:
    """Whether a function looks made for other modules to call as they are imported."""
    name = getattr(function, "name", "")
    if name.lstrip("_").startswith("register") or name in ("__init_subclass__", "__set_name__"):
        return True
    nodes = own_nodes(function)
    callables = {node.name for node in nodes if isinstance(node, ast.FunctionDef)} | {
        each.arg
        for each in parameters(function)
        if each.annotation is None or ast.unparse(each.annotation).startswith(("Callable", "type"))
    }
    returned = (node.value for node in nodes if isinstance(node, ast.Return))
    return any(isinstance(each, ast.Name) and each.id in callables for each in returned)
