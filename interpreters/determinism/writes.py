"""Finds writes to state that outlives a run."""

from __future__ import annotations

import ast
import collections.abc
import queue
import random
import types
from typing import NamedTuple

from .reach import Site
from .scopes import Scope
from .source import called_name
from .values import CONTAINERS, Opaque, Shared, Value, object_of

MUTABLE = (
    *CONTAINERS,
    collections.abc.MutableMapping,
    collections.abc.MutableSequence,
    collections.abc.MutableSet,
    queue.Queue,
    queue.SimpleQueue,
)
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
_KEEP_LOCAL = "keep it in a local variable, or behind an `Activity`"


class Write(NamedTuple):
    target: Shared
    #: The attribute or global that is assigned; empty if the object itself changes.
    slot: str = ""
    advice: str = _KEEP_LOCAL

    @property
    def name(self) -> str:
        return ".".join(filter(None, (self.target.name, self.slot)))

    @property
    def key(self) -> tuple[int, str]:
        holder = self.target.holder
        return (id(holder.obj), "") if holder else key_of(self.target.obj, self.slot)


def key_of(obj: object, slot: str) -> tuple[int, str]:
    """Identifies a place that can change, by whatever name it is reached."""
    return id(vars(obj) if type(obj) is types.ModuleType else obj), slot


def shared_write(site: Site) -> str | None:
    """Refuses a change to something that other runs in the process can see."""
    write = write_at(site)
    return write and (
        f"this changes `{write.name}`, which every run in the process shares and a replay does not "
        f"restore; {write.advice}"
    )


def write_at(site: Site) -> Write | None:
    """The shared thing that a node changes, if it changes one."""
    scope, node = site.scope, site.node
    match node:
        case ast.Name(id=name, ctx=ast.Store() | ast.Del()) if name in scope.declared:
            if not scope.belongs_to_run(name):
                return Write(Shared(scope.namespace, ""), name)
        case ast.Attribute(ctx=ast.Store() | ast.Del()):
            if isinstance(owner := _receiver(scope, node.value), Shared):
                return Write(owner, node.attr)
        case ast.Subscript(ctx=ast.Store() | ast.Del()):
            if isinstance(owner := scope.value(node.value), Shared):
                return Write(owner)
        case ast.AugAssign(target=ast.Name(id=name)):
            return _changed(scope.named(name), *CONTAINERS)
        case ast.For(iter=items):
            return _changed(scope.value(items), collections.abc.Iterator)
        case ast.Call():
            return _write_by_call(scope, node)
    return None


def _receiver(scope: Scope, node: ast.expr) -> Value:
    match node:
        case ast.Call(func=ast.Name(id="type"), args=[_]) | ast.Attribute(attr="__class__"):
            return Shared(node, ast.unparse(node))
    return scope.value(node)


def _write_by_call(scope: Scope, call: ast.Call) -> Write | None:
    name = called_name(call)
    function = object_of(scope.value(call.func))
    first = scope.value(call.args[0]) if call.args else None
    owner = scope.value(call.func.value) if isinstance(call.func, ast.Attribute) else None
    if isinstance(function, types.BuiltinMethodType | types.MethodWrapperType) and not owner:
        # A bound method kept under a name of its own: `next_id = count().__next__`.
        owner, name = Shared(function.__self__, name), function.__name__

    if function is next or name == "islice":
        return _changed(first, collections.abc.Iterator)
    if (function is setattr or function is delattr) and isinstance(first, Shared):
        return Write(first)
    if name != "getstate" and (write := _changed(owner, random.Random)):
        return write._replace(advice="use the generator that `yield from Random()` answers")
    if name in ("__next__", "send"):
        return _changed(owner, collections.abc.Iterator)
    if name in _MUTATORS:
        return _changed(owner, *MUTABLE, Opaque)
    return _changed(first, *CONTAINERS) if name in _MUTATES_FIRST_ARGUMENT else None


def _changed(value: Value, *kinds: type) -> Write | None:
    if isinstance(value, Shared) and issubclass(type(value.obj), kinds):
        return Write(value)
    return None
