"""Reading a function's annotations, which say how its arguments and result are encoded."""

from __future__ import annotations

import collections.abc
import inspect
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from .failures import UsageError

_ITERABLES = (collections.abc.Iterable, collections.abc.Iterator)


@attrs.frozen(eq=False)
class Signature:
    """The name and types under which an activity or a workflow is called."""

    name: str
    parameters: tuple[tuple[str, Any], ...]
    required: int
    rest: tuple[str, Any] | None
    returns: Any

    def takes(self, count: int) -> Sequence[tuple[str, Any]] | None:
        """The name and type of each of `count` arguments, or `None` if that many do not fit."""
        extra = count - len(self.parameters)
        if extra > 0:
            return self.parameters + (self.rest,) * extra if self.rest else None
        return self.parameters[:count] if count >= self.required else None

    def arity_error(self, count: int) -> str:
        """What is wrong with a call that has `count` arguments."""
        names = ", ".join(name for name, _ in self.parameters)
        return f"{self.name}({names}) cannot take {count} argument{'s' * (count != 1)}"


def read_signature(name: str, fn: Callable[..., Any], *, skip: int, program: bool) -> Signature:
    """Read the annotations of `fn`, less its first `skip` parameters."""
    try:
        hints = typing.get_type_hints(fn, include_extras=True)
    except NameError as error:
        raise UsageError(
            f"the annotations of {name} cannot be read: {error}; it must be at module level"
        ) from None
    parameters: list[tuple[str, Any]] = []
    required, rest = 0, None
    for parameter in list(inspect.signature(fn).parameters.values())[skip:]:
        needed = parameter.default is parameter.empty
        if parameter.kind is parameter.KEYWORD_ONLY and needed:
            raise UsageError(f"{name}: {parameter.name} is keyword-only; arguments go by position")
        if parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD):
            continue
        if parameter.name not in hints:
            hint = "; for a method, write Activity.method(...)" * (parameter.name == "self")
            raise UsageError(f"{name}: parameter {parameter.name} needs a type annotation{hint}")
        if parameter.kind is parameter.VAR_POSITIONAL:
            rest = parameter.name, hints[parameter.name]
        else:
            parameters.append((parameter.name, hints[parameter.name]))
            required += needed
    if "return" not in hints:
        example = "Program[None]" if program else "None"
        raise UsageError(f"{name} needs a return annotation, such as `-> {example}`")
    returns = hints["return"]
    if program:
        shape = typing.get_args(returns)
        generator = typing.get_origin(returns) is collections.abc.Generator and len(shape) == 3
        if not generator or isinstance(shape[2], typing.TypeVar):
            raise UsageError(f"{name} must be annotated `-> Program[T]`, with T its result's type")
        returns = shape[2]
    return Signature(name, tuple(parameters), required, rest, returns)


def cannot_return(fn: Callable[..., Any], kind: type) -> bool:
    """Whether it is plain, without calling `fn`, that its result is no instance of `kind`."""
    if inspect.iscoroutinefunction(fn):
        return True
    if inspect.isgeneratorfunction(fn):
        return kind is not collections.abc.Generator
    if "return" not in getattr(fn, "__annotations__", ()):
        return False
    try:
        hint = typing.get_type_hints(fn)["return"]
    except NameError:
        return False
    declared = typing.get_origin(hint) or hint
    if not isinstance(declared, type) or declared in (Any, types.UnionType, *_ITERABLES):
        return False
    return kind not in declared.__mro__ and declared not in kind.__mro__


def type_of(value: object) -> Any:
    """The type to encode `value` as where nothing declares one. Containers must be plain JSON."""
    return Any if type(value) in (list, dict) else type(value)


@attrs.frozen
class Named:
    """An activity or a workflow known only by name, such as one written in another language."""

    name: str
    returns: Any
    types: Sequence[Any] | None = attrs.field(converter=attrs.converters.optional(tuple))

    def signature(self, args: Sequence[object]) -> Signature:
        """The signature of a call with `args`."""
        kinds = map(type_of, args) if self.types is None else self.types
        parameters = tuple((f"#{place}", each) for place, each in enumerate(kinds, 1))
        return Signature(self.name, parameters, len(parameters), None, self.returns)
