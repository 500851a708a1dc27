"""The fields of attrs classes, dataclasses and TypedDicts, with cattrs' overrides applied."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, NotRequired, Required

import attrs
from cattrs.gen import AttributeOverride as AttributeOverride  # type: ignore[attr-defined]
from cattrs.gen import override

from ..dsl.annotations import annotations_of
from .errors import at_field
from .forms import FormSource
from .hints import field_type, identity, is_attrs, is_typeddict, origin_of, qualifiers

NO_OVERRIDE = override()


class Field(NamedTuple):
    name: str
    hint: Any
    required: bool
    #: Its keyword in `__init__`; None if `__init__` does not take it.
    keyword: str | None = None
    default: Any = attrs.NOTHING
    converter: Any = None
    override: AttributeOverride = NO_OVERRIDE

    @property
    def key(self) -> str:
        return self.override.rename or self.name


def fields_of(hint: Any, converter: FormSource) -> list[Field]:
    """Every field, including those that an override omits."""
    return [each._replace(override=_override(each, converter)) for each in _declared(hint)]


def keys_of(fields: Sequence[Field]) -> list[str]:
    return [each.key for each in fields if not each.override.omit]


def _declared(hint: Any) -> Iterator[Field]:
    cls = origin_of(hint)

    def annotation(name: str, declared: Any = None) -> Any:
        with at_field(name):
            return field_type(hint, name, declared)

    if is_typeddict(cls):
        for name in annotations_of(cls):
            # `__required_keys__` cannot see a qualifier inside a string annotation.
            marks = [q for q in qualifiers(annotation(name)) if q is Required or q is NotRequired]
            required = marks[0] is Required if marks else name in cls.__required_keys__
            yield Field(name, annotation(name), required)
    elif is_attrs(cls):
        for each in attrs.fields(cls):
            required = each.init and each.default is attrs.NOTHING
            keyword = each.alias if each.init else None
            kind = annotation(each.name, each.type)
            yield Field(each.name, kind, required, keyword, each.default, each.converter)
    else:
        for field in dataclasses.fields(cls):
            default = attrs.NOTHING if field.default is dataclasses.MISSING else field.default
            if field.default_factory is not dataclasses.MISSING:
                default = attrs.Factory(field.default_factory)
            required = field.init and default is attrs.NOTHING
            keyword = field.name if field.init else None
            yield Field(field.name, annotation(field.name), required, keyword, default)


def _override(field: Field, converter: FormSource) -> AttributeOverride:
    """As cattrs ranks them: `type_overrides`, then `Annotated`, then the converter's options."""
    by_type = converter.type_overrides.items()
    found = [each for hint, each in by_type if identity(hint) == identity(field.hint)]
    found += [each for each in qualifiers(field.hint) if isinstance(each, AttributeOverride)]
    chosen = found[0] if found else NO_OVERRIDE
    if converter.use_alias and chosen.rename is None and field.keyword not in (None, field.name):
        chosen = attrs.evolve(chosen, rename=field.keyword)
    if converter.for_comparison:
        return attrs.evolve(chosen, omit_if_default=None)
    if converter.omit_if_default and chosen.omit_if_default is None:
        chosen = attrs.evolve(chosen, omit_if_default=True)
    return chosen
