"""Reading annotations one at a time, so that a name that does not resolve spoils only its own."""

import annotationlib
import inspect
import sys
import typing
from collections.abc import Callable, Mapping
from typing import Any

_FORWARDREF = annotationlib.Format.FORWARDREF


class Unresolved(Exception):
    """An annotation that is needed cannot be evaluated."""

    def __init__(self, annotation: object, cause: Exception) -> None:
        text = getattr(annotation, "__resolved_str__", None) or annotation
        text = text if isinstance(text, str) else annotationlib.type_repr(text)
        super().__init__(
            f"`{text}` does not resolve ({cause}); define or import its names at module level, "
            "with `lazy import` in place of `if TYPE_CHECKING:`"
        )


def annotations_of(owner: Any) -> dict[str, Any]:
    """The annotations of a function or class, with a `ForwardRef` for what does not resolve."""
    return annotationlib.get_annotations(owner, format=_FORWARDREF)


def signature_of(fn: Callable[..., Any]) -> inspect.Signature:
    """`inspect.signature`, whether or not the annotations resolve."""
    return inspect.signature(fn, annotation_format=_FORWARDREF)


def resolve(annotation: Any, owner: Any) -> Any:
    """An annotation of a function, class or alias, with no string or `ForwardRef` left in it."""
    names = {each.__name__: each for each in getattr(owner, "__type_params__", ())}
    if isinstance(owner, type | typing.TypeAliasType):
        module = getattr(sys.modules.get(owner.__module__ or ""), "__dict__", {})
        # Only nested types: a default would hide the type in `date: date = None`.
        inside = getattr(owner, "__dict__", {}).items()
        nested = {name: each for name, each in inside if names_a_type(each)}
        names = nested | {owner.__name__: owner} | names
    else:
        module = getattr(inspect.unwrap(owner), "__globals__", {})
    holder = type("Holder", (), {"__annotations__": {"it": annotation}})
    try:
        return typing.get_type_hints(holder, module, names, include_extras=True)["it"]
    except Exception as error:
        raise Unresolved(annotation, error) from error


def names_a_type(member: object) -> bool:
    """Whether a member of a class is a nested class or an alias."""
    return isinstance(member, type | typing.TypeAliasType) or bool(typing.get_origin(member))


def evaluated(owner: Any, attribute: str) -> Any:
    """An alias's value, or a type variable's bound or default, which Python evaluates late."""
    try:
        return getattr(owner, attribute)
    except Exception as error:
        raise Unresolved(owner, error) from error


def origin_of(hint: Any) -> Any:
    """`list` for both `list[int]` and `list`."""
    return typing.get_origin(hint) or hint


def alias_value(hint: Any) -> Any:
    """What a `type` statement stands for, with its arguments filled in."""
    alias = origin_of(hint)
    value = resolve(evaluated(alias, "__value__"), alias)
    return bind_type_variables(value, type_arguments(hint))


def without_alias(hint: Any) -> Any:
    """`alias_value`, through any number of aliases. Other types are unchanged."""
    while isinstance(origin_of(hint), typing.TypeAliasType):
        hint = alias_value(hint)
    return hint


def type_arguments(hint: Any) -> dict[Any, tuple[Any, ...]]:
    """What a generic class or alias is given for each type variable, or else its default."""
    origin, args = origin_of(hint), list(typing.get_args(hint))
    variables = getattr(origin, "__type_params__", ()) or getattr(origin, "__parameters__", ())
    found: dict[Any, tuple[Any, ...]] = {}
    for place, variable in enumerate(variables, 1):
        if args:
            count = len(args) - len(variables) + place if _is_variadic(variable) else 1
            given, args = args[:count], args[count:]
        elif variable.has_default():
            given = [resolve(evaluated(variable, "__default__"), origin)]
        else:
            continue
        found[variable] = tuple(bind_type_variables(each, found) for each in given)
    return found


def _is_variadic(variable: object) -> bool:
    return isinstance(variable, typing.TypeVarTuple)


def bind_type_variables(hint: Any, bindings: Mapping[Any, tuple[Any, ...]]) -> Any:
    """`list[int]`, for `list[T]` and `{T: (int,)}`."""
    if isinstance(hint, typing.TypeVar):
        return bindings.get(hint, (hint,))[0]
    if bindings and typing.get_origin(hint) and (free := getattr(hint, "__parameters__", ())):
        return hint[*(*bindings.get(each, each if _is_variadic(each) else [each]) for each in free)]
    return hint
