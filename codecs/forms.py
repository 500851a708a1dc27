"""A form is a type's pair of cattrs hooks, with what unions and migrations must know of them.

The hooks convert between values and plain data, which is what a JSON parser gives: None, bool,
int, float, str, list and dict. Writing makes new lists and dicts; reading never changes its input,
so a union can offer it to several members.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from types import NoneType
from typing import Any, Protocol

import attrs
import cattrs

from ..dsl.refs import RefStore
from .errors import Refusal, under

Convert = Callable[[Any], Any]
#: Takes a function of the user's and words for it, and gives what decoding should call instead.
Watch = Callable[[Callable[..., Any], str], Callable[..., Any]]

KINDS = frozenset[type]({NoneType, bool, int, float, str, list, dict})
TAG = "_type"


class Read(Protocol):
    """A structure hook that knows its type already, and so ignores the one that cattrs passes."""

    def __call__(self, plain: Any, hint: Any = None, /) -> Any: ...


@attrs.define(eq=False)
class Form:
    """Both hooks raise for what does not fit. `errors.under` makes that a `Mismatch`."""

    write: Convert
    read: Read
    #: The classes of the plain data that `write` can give.
    kinds: Collection[type] = KINDS
    #: The exact classes of the values that `write` takes; empty if it must be tried to tell.
    classes: Collection[type] = ()
    parts: Collection[Form] = ()
    #: A record's keys.
    fields: Collection[str] | None = None
    #: The choices of a `Literal`, as values and as plain data.
    literals: Collection[Any] = ()
    #: A record's fields that are typed `Literal`, each with its choices.
    discriminators: Mapping[str, Collection[Any]] = attrs.Factory(dict)
    #: A class whose values are their own plain data, so that both hooks only check for it.
    #: For `float`, that holds of the finite ones.
    itself: type | None = None
    #: A record that passes over unknown keys, and so over a union's tag.
    ignores_unknown: bool = False
    #: The type does not bound how deeply its values nest.
    unbounded: bool = False
    #: Readers for the types that this one was migrated from, by name.
    former: Mapping[str, Form] = attrs.Factory(dict)
    #: msgspec's typed decoder accepts nothing that `read` refuses, and builds the same value.
    native: bool = False
    #: A record that is not customised, and is built from these fields in this order.
    positional: dict[str, Form] | None = None
    #: If not `native`, a pattern for the JSON text on which msgspec and `read` agree all the same.
    native_text: str | None = None
    #: A record is `native` only for documents in which none of these patterns is found.
    doubts: Collection[str] = ()

    def is_shallow(self, levels: int = 2) -> bool:
        """Whether its values nest no deeper than this."""
        return not self.unbounded and all(
            levels > 0 and part.is_shallow(levels - 1) for part in self.parts
        )

    def reachable(self) -> Iterator[Form]:
        seen, waiting = {self}, [self]
        while waiting:
            form = waiting.pop()
            yield form
            waiting += (part for part in form.parts if part not in seen)
            seen.update(form.parts)


class FormSource(cattrs.Converter):
    """The converter, as the modules that make forms for it see it."""

    #: Unknown fields are refused.
    exact = False
    #: Write only what decides whether two values are equal.
    for_comparison = False
    watch: Watch | None = None
    #: Where the values of `Ref`s are kept, and the `Codec` for those. Workflow code has neither.
    refs: tuple[RefStore, Any] | None = None
    in_workflow = False

    def form(self, hint: Any) -> Form:
        """The form of a type, with the user's hooks and migrations applied."""
        raise NotImplementedError


class _FormsAsTypes(cattrs.Converter):
    def get_structure_hook(self, type: Any, cache_result: bool = True) -> Any:
        return type.read

    def get_unstructure_hook(self, type: Any, cache_result: bool = True) -> Any:
        return type.write


#: What cattrs' generators are given for a converter when their types are forms, as in `list[form]`.
#: The parts of a type are resolved first, since cattrs cannot look up an unhashable annotation and
#: writes the fields of a recursive one by their values' classes, which would check nothing.
RESOLVED = _FormsAsTypes(detailed_validation=False)


def _placed(step: str, error: Exception) -> Refusal:
    found = under(step, error)
    found.names_field = step.startswith(".")
    return found


def located(step: str, form: Form) -> Form:
    """`form`, with `step` added to the path of its refusals."""

    def write(value: Any) -> Any:
        try:
            return form.write(value)
        except Exception as error:
            raise _placed(step, error)  # noqa: B904 (`under` sets the cause)

    def read(plain: Any, _: Any = None) -> Any:
        try:
            return form.read(plain)
        except Exception as error:
            raise _placed(step, error)  # noqa: B904

    return Form(write, read)
