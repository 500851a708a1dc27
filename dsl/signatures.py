"""Reading a function's annotations, which say how its arguments and result are encoded."""

import annotationlib
import collections.abc
import contextlib
import inspect
import itertools
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from .annotations import Unresolved, annotations_of, origin_of, resolve, signature_of, without_alias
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
    #: The keyword-only parameters that a call's last arguments go to. Those that are not among
    #: `parameters` have defaults, and their types need only be encodable if a call gives them.
    keywords: tuple[tuple[str, Any], ...] = ()
    #: How many arguments come before those.
    positional: int = 0
    #: It is annotated as returning an awaitable, of `returns`.
    awaitable: bool = False
    #: It has no return annotation, so its result is encoded as whatever it is.
    inferred: bool = False

    def takes(self, count: int) -> Sequence[tuple[str, Any]] | None:
        """The name and type of each of `count` arguments, or `None` if that many do not fit."""
        extra = count - len(self.parameters)
        if extra > 0 and self.keywords:
            every = self.parameters[: self.positional] + self.keywords
            return every[:count] if count <= len(every) else None
        if extra > 0:
            return self.parameters + (self.rest,) * extra if self.rest else None
        return self.parameters[:count] if count >= self.required else None

    def arity_error(self, count: int) -> str:
        """What is wrong with a call that has `count` arguments."""
        names = ", ".join(name for name, _ in self.parameters)
        return f"{self.name}({names}) cannot take {count} argument{'s' * (count != 1)}"


def read_signature(
    name: str, fn: Callable[..., Any], *, skip: int, program: bool, lenient: bool = False
) -> Signature:
    """Read the annotations of `fn`, less its first `skip` parameters.

    If `lenient`, a missing annotation means plain JSON, as it does in the SDK.
    """
    try:
        return _read_signature(name, fn, skip, program, lenient)
    except Unresolved as error:
        raise UsageError(f"the annotations of {name} cannot be read: {error}") from None


def _read_signature(
    name: str, fn: Callable[..., Any], skip: int, program: bool, lenient: bool
) -> Signature:
    hints = annotations_of(fn)

    def typed(parameter: inspect.Parameter) -> tuple[str, Any]:
        if parameter.name not in hints and (parameter.name == "self" or not lenient):
            hint = "; for a method, write Activity.method(...)" * (parameter.name == "self")
            raise UsageError(f"{name}: parameter {parameter.name} needs a type annotation{hint}")
        return parameter.name, resolve(hints.get(parameter.name, Any), fn)

    def optional(parameter: inspect.Parameter) -> tuple[str, Any]:
        try:
            return typed(parameter)
        except Unresolved:  # The codec refuses it, if a call gives it.
            return parameter.name, hints[parameter.name]

    declared = list(signature_of(fn).parameters.values())[skip:]
    leading = [each for each in declared if each.kind <= each.POSITIONAL_OR_KEYWORD]
    rest = next((typed(each) for each in declared if each.kind is each.VAR_POSITIONAL), None)
    named = [each for each in declared if each.kind is each.KEYWORD_ONLY]
    needed = _count_required(named)
    if needed and (program or rest):
        raise UsageError(
            f"{name}: {named[needed - 1].name} is keyword-only; arguments go by position"
        )
    parameters = tuple(map(typed, leading + named[:needed]))
    required = len(parameters) if needed else _count_required(leading)
    if "return" not in hints and not lenient:
        example = "Program[None]" if program else "None"
        raise UsageError(f"{name} needs a return annotation, such as `-> {example}`")
    returns = resolve(hints.get("return", Any), fn)
    if program:
        if inspect.isgeneratorfunction(inspect.unwrap(fn)):
            returns = _program_result(name, returns)
        return Signature(name, parameters, required, rest, returns)
    meant = without_alias(returns)
    origin = origin_of(meant)
    awaitable = isinstance(origin, type) and hasattr(origin, "__await__")
    if awaitable:
        returns = (Any, *typing.get_args(meant))[-1]
    reachable = itertools.takewhile(lambda each: each.name in hints, () if rest else named)
    return Signature(
        name,
        parameters,
        required,
        rest,
        type(None) if returns in (typing.NoReturn, typing.Never) else returns,
        keywords=tuple(map(optional, reachable)),
        positional=len(leading),
        awaitable=awaitable,
        inferred="return" not in hints,
    )


def _count_required(parameters: Sequence[inspect.Parameter]) -> int:
    """How many arguments it takes to reach the last parameter that has no default."""
    places = (place for place, each in enumerate(parameters, 1) if each.default is each.empty)
    return max(places, default=0)


def _program_result(name: str, returns: Any) -> Any:
    returns = without_alias(returns)
    shape = typing.get_args(returns)
    generator = typing.get_origin(returns) is collections.abc.Generator and len(shape) == 3
    if not generator or isinstance(shape[2], typing.TypeVar):
        raise UsageError(f"{name} must be annotated `-> Program[T]`, with T its result's type")
    return shape[2]


def declared_result(fn: Callable[..., Any]) -> Any:
    """The class that `fn` is annotated to return, even if its type arguments do not resolve."""
    hint = annotations_of(fn).get("return", Any) if callable(fn) else Any
    if isinstance(hint, str):
        with contextlib.suppress(SyntaxError):
            text = typing.ForwardRef(hint, owner=inspect.unwrap(fn))
            hint = text.evaluate(format=annotationlib.Format.FORWARDREF)
    for each in (hint, origin_of(hint)):
        with contextlib.suppress(Unresolved):
            return origin_of(without_alias(types.NoneType if each is None else each))
    return Any


def cannot_return(fn: Callable[..., Any], kind: type) -> bool:
    """Whether it is plain, without calling `fn`, that its result is no instance of `kind`."""
    if inspect.iscoroutinefunction(fn):
        return True
    if inspect.isgeneratorfunction(fn):
        return kind is not collections.abc.Generator
    if (
        getattr(fn, "__name__", "") == "<lambda>"
    ):  # The usual undo, which has no annotation to read.
        return False
    declared = declared_result(fn)
    if not isinstance(declared, type) or declared in (Any, types.UnionType, *_ITERABLES):
        return False
    return kind not in declared.__mro__ and declared not in kind.__mro__


def type_of(value: object) -> Any:
    """The type to encode `value` as where nothing declares one. Containers must be plain JSON."""
    if type(value) is sentinel:
        return value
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
