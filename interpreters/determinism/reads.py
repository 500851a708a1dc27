"""Finds reads of module state that other code changes while the worker runs.

Tables that are filled during an import or at start-up are constants as far as a run can tell.
"""

from __future__ import annotations

import ast
import functools
import os
import types
from collections.abc import Container, Iterator
from typing import Any

from .ownership import is_users, module_of
from .reach import Site, reach
from .scopes import Scope, imported_module
from .source import FunctionNode, Source, called_name, own_nodes, parameters, read
from .values import Shared, object_of
from .writes import MUTABLE, key_of, write_at

_Definition = ast.FunctionDef | ast.AsyncFunctionDef


def shared_read(site: Site, roots: list[Scope], reported: Container[tuple[int, str]]) -> str | None:
    """Refuses such a read, unless the workflow's own write to it is `reported` already."""
    keys = [key for key in _places_read(site) if key not in reported]
    for source, namespace in _suspects(site, roots) if keys else ():
        writes = _late_writes(source, Shared(namespace, ""), site.scope.home)
        if writer := next((writes[key] for key in keys if key in writes), None):
            return (
                f"this reads `{ast.unparse(site.node)}`, which {writer.scope.source.file}:"
                f"{writer.line} changes, so a replay may see something else; pass the value in, "
                "or read it in an `Activity`"
            )
    return None


def _places_read(site: Site) -> Iterator[tuple[int, str]]:
    scope, node = site.scope, site.node
    if not isinstance(node, ast.Name | ast.Attribute) or not isinstance(node.ctx, ast.Load):
        return
    value = scope.value(node)
    if not isinstance(value, Shared) or callable(value.obj) or type(value.obj) is types.ModuleType:
        return
    if issubclass(type(value.obj), MUTABLE) and value.obj is not os.environ:
        yield key_of(value.obj, "")
    if isinstance(node, ast.Name):
        if not scope.belongs_to_run(node.id):
            yield key_of(scope.namespace, node.id)
    elif isinstance(owner := scope.value(node.value), Shared):
        yield key_of(owner.obj, node.attr)


def _suspects(site: Site, roots: list[Scope]) -> Iterator[tuple[Source, dict[str, Any]]]:
    """The reader's module, the workflow's, and the one that the name comes from."""
    scope, node = site.scope, site.node
    for each in (scope, *roots):
        yield each.source, each.namespace
    while isinstance(node, ast.Attribute):
        node = node.value
    if not isinstance(node, ast.Name):
        return
    origins = [object_of(scope.value(node))] + [
        imported_module(statement, scope.namespace)
        for statement in scope.source.tree.body
        if isinstance(statement, ast.ImportFrom)
        and any(node.id == (alias.asname or alias.name) for alias in statement.names)
    ]
    for namespace in (vars(each) for each in origins if type(each) is types.ModuleType):
        file = str(namespace.get("__file__") or "")
        mine = file and is_users(module_of(namespace), file, scope.home)
        if mine and (source := read(file, namespace)):
            yield source, namespace


@functools.lru_cache(maxsize=128)
def _late_writes(source: Source, namespace: Shared, home: str) -> dict[tuple[int, str], Site]:
    """What a module's functions may change once runs have begun, and a line that does it."""
    functions = [
        node
        for statement in source.tree.body
        for node in (statement.body if isinstance(statement, ast.ClassDef) else [statement])
        if isinstance(node, _Definition)
    ]
    activities = _activities(source, functions)
    early = _called_at_start(source)
    others = [
        node
        for node in functions
        if node not in activities and node.name not in early and not _registers(node)
    ]
    found: dict[tuple[int, str], Site] = {}
    for nodes in (activities, others):
        roots = [Scope(node, source, namespace.obj, home) for node in nodes]
        for site in reach(roots, lambda callee: False, programs=False):
            if not (write := write_at(site)):
                continue
            # Outside an activity, `global settings; settings = ...` is most likely configuration.
            configures = write.slot and not isinstance(site.parent, ast.AugAssign)
            if nodes is activities or not (configures or _registers(site.scope.node)):
                found.setdefault(write.key, site)
    return found


def _activities(source: Source, functions: list[_Definition]) -> list[_Definition]:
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


def _called_at_start(source: Source) -> set[str]:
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


def _registers(function: FunctionNode) -> bool:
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
