"""Works out what the names and expressions in a function stand for.

Order of execution is ignored. A name that is bound twice has a value only if both agree.
"""

import ast
import collections
import contextlib
import functools
import importlib.util
import inspect
import sys
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .... import dsl
from ....dsl.annotations import annotations_of
from ...introspection.functions import closure_of, definition_of, uses_name
from . import values
from .source import FunctionNode, SourceFile, called_name, is_generator, own_nodes, parameters, read
from .values import Local, Method, Nested, Shared, Value, is_set, object_of

_SET_METHODS = {"union", "intersection", "difference", "symmetric_difference", "copy"}
_SET_OPERATORS = ast.BitOr | ast.BitAnd | ast.BitXor | ast.Sub
# How many calls deep a result is worked out. Each level multiplies the work.
_RESULT_DEPTH = 3


@dataclass(eq=False)
class Resolver:
    """Resolves the expressions of one function, given the arguments of one call."""

    node: FunctionNode
    source: SourceFile
    namespace: dict[str, Any]
    #: The workflow's module, whose package counts as the user's even when it is installed.
    root_module: str
    #: Parameters and closure cells whose values are known.
    given: dict[str, Value] = field(default_factory=dict)
    #: The enclosing function, if it is part of the run too.
    outer: Resolver | None = None
    depth: int = 0
    _values: dict[ast.AST, Value] = field(default_factory=dict)

    @functools.cached_property
    def declared(self) -> dict[str, ast.Global | ast.Nonlocal]:
        """The names in `global` and `nonlocal` statements."""
        found = [n for n in own_nodes(self.node) if isinstance(n, ast.Global | ast.Nonlocal)]
        return {name: node for node in found for name in node.names}

    @functools.cached_property
    def _bindings(self) -> dict[str, list[ast.AST]]:
        found: dict[str, list[ast.AST]] = collections.defaultdict(list)
        rest = filter(None, (self.node.args.vararg, self.node.args.kwarg))
        for parameter in (*parameters(self.node), *rest):
            found[parameter.arg].append(parameter)
        for node in own_nodes(self.node):
            if isinstance(node, ast.Name):
                augmented = isinstance(self.source.parent[node], ast.AugAssign)
                if isinstance(node.ctx, ast.Store) and not augmented:
                    found[node.id].append(node)
            elif isinstance(node, ast.alias):
                found[node.asname or node.name.partition(".")[0]].append(node)
            elif isinstance(name := getattr(node, "name", getattr(node, "rest", None)), str):
                found[name].append(node)
        for node in ast.walk(self.node):
            if isinstance(node, ast.Nonlocal):
                for name in found.keys() & node.names:
                    found[name].append(node)
        return {name: nodes for name, nodes in found.items() if name not in self.declared}

    def belongs_to_run(self, name: str) -> bool:
        """Whether `name` is a variable of this function, or of one around it in the same run."""
        if isinstance(self.declared.get(name), ast.Global):
            return False
        return name in self._bindings or bool(self.outer and self.outer.belongs_to_run(name))

    def origins(self, name: str) -> Iterator[tuple[Resolver, ast.expr]]:
        """The expressions that a variable is assigned, unpacked or iterated from."""
        if name not in self._bindings and self.outer:
            yield from self.outer.origins(name)
        for binding in self._bindings.get(name, ()):
            around = self.source.ancestors(binding)
            match next(each for each in around if not isinstance(each, ast.Tuple | ast.List)):
                case (
                    ast.Assign(value=origin)
                    | ast.AnnAssign(value=ast.expr() as origin)
                    | ast.NamedExpr(value=origin)
                    | ast.For(iter=origin)
                    | ast.comprehension(iter=origin)
                ):
                    yield self, origin

    def value(self, node: ast.AST) -> Value:
        """What an expression is, or what a binding gives its name."""
        if node not in self._values:
            self._values[node] = None  # Stops the recursion in `x = x.next`.
            with contextlib.suppress(RecursionError):
                self._values[node] = self._evaluate(node)
        return self._values[node]

    def named(self, name: str) -> Value:
        if name in self._bindings:
            return values.common_value([self.value(each) for each in self._bindings[name]])
        if name in self.given:
            return self.given[name]
        if self.outer:
            return self.outer.named(name)
        return values.global_named(name, self.namespace)

    def _evaluate(self, node: ast.AST) -> Value:
        match node:
            case ast.Name(ctx=ast.Store()):
                return self._assigned(node)
            case ast.Name(id=name):
                return self.named(name)
            case ast.arg(arg=name) if node in parameters(self.node):
                return self.given.get(name) or values.instance_of(node.annotation, self.namespace)
            case ast.alias():
                return self._imported(node)
            case ast.Lambda() | ast.FunctionDef(decorator_list=[]):
                return Nested(node, self)
            case ast.Attribute():
                owner = self.value(node.value)
                return values.attribute(owner, node.attr) or self._assigned_set(owner, node.attr)
            case ast.Subscript(slice=ast.Constant(value=key)):
                return values.item(self.value(node.value), key)
            case ast.Subscript() if not isinstance(node.slice, ast.Slice):
                return values.item(self.value(node.value))
            case ast.Set() | ast.SetComp():
                return Local(set)
            case ast.BinOp() if isinstance(node.op, _SET_OPERATORS):
                view = called_name(node.left) == "keys"
                return Local(set) if view or is_set(self.value(node.left)) else None
            case ast.IfExp():
                return values.common_value([self.value(node.body), self.value(node.orelse)])
            case ast.NamedExpr():
                return self.value(node.value)
            case ast.Call():
                return self._result(node)
            case ast.Yield(value=ast.Call() as call) | ast.YieldFrom(value=ast.Call() as call):
                return self._answer(call)
        return None

    def _assigned(self, target: ast.expr) -> Value:
        match self.source.parent[target]:
            case ast.Assign(value=value) | ast.NamedExpr(value=value):
                return self.value(value)
            case ast.AnnAssign(value=value, annotation=annotation):
                known = self.value(value) if value else None
                return known or values.instance_of(annotation, self.namespace)
            case ast.For(iter=ast.Call(func=ast.Attribute(value=mapping, attr="values"))):
                return values.item(self.value(mapping))
            case ast.For(iter=items) if values.class_of(self.value(items)) in (list, tuple):
                return values.item(self.value(items))
            case ast.Tuple(elts=names) as unpacked:
                return self._unpacked(self.source.parent[unpacked], names, names.index(target))
        return None

    def _unpacked(self, statement: ast.AST, names: list[ast.expr], index: int) -> Value:
        match statement:
            case ast.Assign(value=ast.Tuple(elts=parts)):
                spread = any(isinstance(each, ast.Starred) for each in (*names, *parts))
                return None if spread or len(parts) != len(names) else self.value(parts[index])
            case ast.For(iter=ast.Call(func=ast.Attribute(value=mapping, attr="items"))):
                return values.item(self.value(mapping)) if index == 1 else None
        return None

    def _assigned_set(self, owner: Value, name: str) -> Value:
        """Knows `owner.name` for a set if every method of the class assigns only sets to it."""
        if not isinstance(owner, Local) or self.depth >= _RESULT_DEPTH:
            return None
        assigned: list[Value] = []
        for method in vars(owner.cls).values():
            if type(method) is not types.FunctionType or not uses_name(method, name):
                continue
            for resolver in resolvers_of(Method(method, owner), self.root_module, None):
                resolver.depth = _RESULT_DEPTH
                assigned.extend(
                    resolver._assigned(node)
                    for node in own_nodes(resolver.node)
                    if isinstance(node, ast.Attribute)
                    and isinstance(node.ctx, ast.Store)
                    and node.attr == name
                    and not isinstance(resolver.source.parent[node], ast.AugAssign)
                )
        return Local(set) if values.common_value(assigned) == Local(set) else None

    def _imported(self, alias: ast.alias) -> Value:
        """An import inside the function. One that has not happened yet is left to the guard."""
        statement = self.source.parent[alias]
        if not isinstance(statement, ast.ImportFrom):
            name = alias.name if alias.asname else alias.name.partition(".")[0]
            return Shared(sys.modules[name], name) if name in sys.modules else None
        module = imported_module(statement, self.namespace)
        return values.attribute(Shared(module, module.__name__), alias.name) if module else None

    def _result(self, call: ast.Call) -> Value:
        if isinstance(call.func, ast.Attribute):
            owner = self.value(call.func.value)
            if is_set(owner) and call.func.attr in _SET_METHODS:
                return Local(set)
            if call.func.attr in ("get", "setdefault") and issubclass(
                values.class_of(owner), values.MAPPINGS
            ):
                return values.item(owner)
        if command := self.command(call):
            return Local(command)
        target = object_of(self.value(call.func))
        if isinstance(target, type):
            return Local(target) if target not in (type, super) else None
        if target is globals:
            return Shared(self.namespace, "globals()")
        if self.depth < _RESULT_DEPTH:
            for callee in self.callees(self.value(call.func), call):
                if not is_generator(callee.node) and not getattr(callee.node, "decorator_list", ()):
                    callee.depth = self.depth + 1
                    return callee._returned()
        return None

    def _returned(self) -> Value:
        if isinstance(self.node, ast.Lambda):
            return self.value(self.node.body)
        returns = [n.value for n in own_nodes(self.node) if isinstance(n, ast.Return)]
        known = values.common_value([self.value(each) if each else None for each in returns])
        return known or values.instance_of(self.node.returns, self.namespace)

    def _answer(self, call: ast.Call) -> Value:
        """What yielding an `Activity` gives, by its function's annotation."""
        function = object_of(self.value(call.args[0])) if call.args else None
        if self.command_name(call) == "Activity" and isinstance(function, types.FunctionType):
            return values.instance_of(annotations_of(function).get("return"), function.__globals__)
        return None

    def command(self, call: ast.Call) -> type | None:
        """The class of the command that a call builds, as `Sleep(1)` and `Child.named("x")` do."""
        callee = self.value(call.func)
        if isinstance(call.func, ast.Attribute) and call.func.attr in ("method", "named"):
            callee = self.value(call.func.value)
        cls = object_of(callee)
        return cls if isinstance(cls, type) and issubclass(cls, dsl.Command) else None

    def command_name(self, call: ast.AST) -> str:
        """The name of the library's command that `call` builds, or extends; otherwise empty."""
        cls = self.command(call) if isinstance(call, ast.Call) else None
        ours = (c for c in (cls.__mro__ if cls else ()) if c.__module__.startswith(dsl.__name__))
        return next((each.__name__ for each in ours), "")

    def callees(self, callee: Value, call: ast.Call | None = None) -> Iterator[Resolver]:
        """The user's functions that run when `callee` is called with the arguments of `call`."""
        passed = None
        starred = call and any(isinstance(each, ast.Starred) for each in call.args)
        if call and not starred and all(each.arg for each in call.keywords):
            keywords = {each.arg or "": self.value(each.value) for each in call.keywords}
            passed = [self.value(each) for each in call.args], keywords
        if isinstance(callee, Nested):
            outer = callee.outer
            given = _bind(callee.node, passed) if passed else {}
            yield Resolver(
                callee.node, outer.source, outer.namespace, self.root_module, given, outer
            )
        else:
            yield from resolvers_of(callee, self.root_module, passed)


Passed = tuple[list[Value], dict[str, Value]]


def resolvers_of(callee: Value, root_module: str, passed: Passed | None) -> Iterator[Resolver]:
    """The user's functions behind a callable. `passed` is `None` if the arguments are not known."""
    for function, first in _functions(callee):
        file, name, line = definition_of(function)
        source = read(file, function.__globals__, root_module)
        if not source or not (node := source.function(name, line)):
            continue
        positional, keywords = passed or ([], {})
        given: dict[str, Value] = {
            name: Shared(held[0], name) if held else None
            for name, held in closure_of(function).items()
        }
        if passed:
            given |= _defaults(function, node)
        given |= _bind(node, ([*first, *positional], keywords))
        yield Resolver(node, source, function.__globals__, root_module, given)


def _functions(callee: Value) -> Iterator[tuple[types.FunctionType, list[Value]]]:
    """Each Python function that a call runs, and the arguments that it is given first."""
    target = object_of(callee)
    kind = type(target)
    first: list[Value] = [callee.owner] if isinstance(callee, Method) else []
    if kind is types.MethodType:
        target, first = target.__func__, [Shared(target.__self__, "self")]
    elif kind is functools.partial:
        extra = [Shared(each, "the partial's argument") for each in target.args]
        for function, bound in _functions(Shared(target.func, "")):
            yield function, [*bound, *extra]
        return
    elif issubclass(kind, type):
        for hook in values.CONSTRUCTORS:
            yield from _functions(values.attribute(Local(target), hook))
        return
    elif isinstance(call := values.attribute(callee, "__call__"), Method):
        yield from _functions(call)
    for _ in range(10):  # Bounded, since a wrapper can name itself.
        if type(target) is types.FunctionType:
            yield target, first
        if (target := inspect.getattr_static(target, "__wrapped__", None)) is None:
            return


def _bind(node: FunctionNode, passed: Passed) -> dict[str, Value]:
    positional, keywords = passed
    names = [each.arg for each in parameters(node)]
    ordered = names[: len(names) - len(node.args.kwonlyargs)]
    by_name = {name: value for name, value in keywords.items() if name in names}
    return dict(zip(ordered, positional, strict=False)) | by_name


def _defaults(function: types.FunctionType, node: FunctionNode) -> dict[str, Value]:
    names = [each.arg for each in (*node.args.posonlyargs, *node.args.args)]
    defaults = dict(zip(names[::-1], (function.__defaults__ or ())[::-1], strict=False))
    return {
        name: Shared(default, name)
        for name, default in (defaults | (function.__kwdefaults__ or {})).items()
        if default is not None
    }


def imported_module(node: ast.ImportFrom, namespace: dict[str, Any]) -> types.ModuleType | None:
    """The module that a `from` import reads, if it is loaded."""
    try:
        name = "." * node.level + (node.module or "")
        return sys.modules.get(importlib.util.resolve_name(name, namespace.get("__package__")))
    except ImportError:
        return None
