"""Forms of attrs classes, dataclasses and TypedDicts, round the functions that cattrs generates."""

import contextlib
import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from types import GenericAlias
from typing import Annotated, Any, Never, NoReturn, NotRequired, TypedDict

import attrs
from cattrs import gen
from cattrs.gen import typeddicts

from ..dsl.annotations import signature_of
from . import classes
from .errors import (
    MISSING,
    Mismatch,
    Refusal,
    Unsupported,
    at_field,
    expected,
    refuse_unknown,
    under,
)
from .fields import NO_OVERRIDE, AttributeOverride, Field, fields_of, keys_of
from .forms import RESOLVED, TAG, Convert, Form, FormSource, Read, Watch, located
from .hints import extra_items, origin_of
from .hooks import overridden
from .round_trip import verified
from .subclasses import as_declared, is_same_record

Parts = Sequence[tuple[Field, Form]]


def record(hint: Any, converter: FormSource) -> Form:
    """An attrs class or a dataclass."""
    cls, fields = origin_of(hint), fields_of(hint, converter)
    names, parts = [field.name for field in fields], _parts(fields, converter)
    build = _builder(cls, fields, converter.watch)
    # By position where that is sure to be right, since it is faster.
    order = [each.name for each in _parameters(cls, fields) if each.kind != each.KEYWORD_ONLY]
    required = [field.keyword for field, _ in parts if field.required]
    by_keyword = (
        build is not cls or len(parts) < len(fields) or order[1 : len(required) + 1] != required
    )
    # cattrs makes a function's name from that of what it calls, and asks it for type variables.
    make = build
    if not build.__name__.isidentifier() or getattr(build, "__parameters__", None):
        make = functools.partial(build)
        vars(make)["__name__"] = "record"

    def generate(parts: Parts) -> Any:
        found = [_attribute(field, form, by_keyword, reading=True) for field, form in parts]
        return gen.make_dict_structure_fn_from_attrs(
            found, make, RESOLVED, _cattrs_use_linecache=False
        )

    attributes = [_attribute(field, form, by_keyword, reading=False) for field, form in parts]
    unstructure = gen.make_dict_unstructure_fn_from_attrs(
        attributes, make, RESOLVED, _cattrs_use_linecache=False
    )

    def write(value: Any) -> Any:
        if type(value) is not cls and not is_same_record(value, cls, names):
            raise expected(cls.__name__, value)
        try:
            return unstructure(value)
        except Exception as error:
            raise _locate_in_value(error, parts, value, getattr)  # noqa: B904

    read = _reader(cls.__name__, fields, parts, generate, converter)
    form = _form(cls, parts, write, read)
    if not classes.keeps_arguments(cls):
        forms = {field.name: part for field, part in parts}
        form.write = verified(write, read, forms, classes.adds_initializer(cls))
    form.ignores_unknown = not converter.exact and not converter.forbid_extra_keys
    form.parts = [part for _, part in parts if not part.native_text]
    form.doubts = [f'"{f.name}"(?!:{part.native_text})' for f, part in parts if part.native_text]
    if build is cls and form.ignores_unknown and form.fields == names:
        keywords = [field.keyword for field in fields]
        form.native = keywords == names and classes.is_inert(cls, names)
        if order[1:] == keywords:
            form.positional = {field.name: part for field, part in parts}
    return form


def typed_dict(hint: Any, converter: FormSource) -> Form:
    cls, fields = origin_of(hint), fields_of(hint, converter)
    known, parts = [field.name for field in fields], _parts(fields, converter)

    def resolved(parts: Parts, key: Callable[[Field], str]) -> Any:
        hints = {key(f): Annotated[Any, _hooks(f, form)] for f, form in parts}
        optional = {key(f): NotRequired[hints[key(f)]] for f, _ in parts if not f.required}
        return TypedDict("record", hints | optional)  # type: ignore[operator]

    # cattrs starts from a copy of the dict, so unknown keys, order and renaming are settled here.
    def generate(parts: Parts) -> Any:
        names = {field.key: field.name for field, _ in parts}
        declared = resolved(parts, operator.attrgetter("name"))
        structure = typeddicts.make_dict_structure_fn(declared, RESOLVED, False, False)
        return lambda plain: structure({names[k]: plain[k] for k in names if k in plain}, declared)

    keys = {field.name: field.key for field, _ in parts}
    is_plain = keys_of(fields) == known
    declared = resolved(parts, operator.attrgetter("key"))
    unstructure = typeddicts.make_dict_unstructure_fn(declared, RESOLVED, False)

    def write(value: Any) -> Any:
        ordered = value
        if type(value) is not dict or not is_plain or [*value] != known:
            if not isinstance(value, dict):
                raise expected(f"a dict for {cls.__name__}", value)
            refuse_unknown(value := as_declared(value, dict), known)
            ordered = {keys[name]: value[name] for name in keys if name in value}
        try:
            return unstructure(ordered)
        except Exception as error:
            given = [(f, form) for f, form in parts if f.required or f.name in value]
            raise _locate_in_value(error, given, value, _item)  # noqa: B904

    form = _form(dict, parts, write, _reader(cls.__name__, fields, parts, generate, converter))
    if (extra := extra_items(hint)) not in (Never, NoReturn):
        return _with_extra_items(form, fields, converter.form(GenericAlias(dict, (str, extra))))
    if is_plain and not converter.forbid_extra_keys and all(field.required for field in fields):
        form.positional = {field.name: part for field, part in parts}
    return form


def _with_extra_items(declared: Form, fields: Sequence[Field], extra: Form) -> Form:
    """A TypedDict with `extra_items=`, whose other items are written after its fields."""
    names = {field.name for field in fields}
    taken = {TAG, *names, *keys_of(fields)}

    def split(whole: Any, own: set[str]) -> tuple[Any, dict[str, Any]]:
        if not isinstance(whole, dict):
            return whole, {}
        items = as_declared(whole, dict).items()
        return {k: v for k, v in items if k in own}, {k: v for k, v in items if k not in own}

    def write(value: Any) -> Any:
        own, others = split(value, names)
        if clashes := sorted(taken.intersection(others)):
            raise Mismatch("this key is reserved", f".{clashes[0]}")
        return declared.write(own) | extra.write(others)

    def read(plain: Any, _: Any = None) -> Any:
        own, others = split(plain, taken)
        return declared.read(own) | extra.read(others)

    return attrs.evolve(declared, write=write, read=read, parts=[*declared.parts, extra])


def _form(cls: type, parts: Parts, write: Convert, read: Read) -> Form:
    keys, forms = [field.key for field, _ in parts], [form for _, form in parts]
    choices = {field.key: form.literals for field, form in parts if form.literals}
    return Form(write, read, {dict}, {cls}, forms, fields=keys, discriminators=choices)


def _parts(fields: Sequence[Field], converter: FormSource) -> Parts:
    if len(set(keys := keys_of(fields))) < len(keys):
        raise Unsupported("two fields have the same key")
    parts = []
    for field in fields:
        if not field.override.omit:
            with at_field(field.name):
                parts.append((field, overridden(field.hint, field.override, converter)))
    return parts


def _hooks(field: Field, form: Form) -> AttributeOverride:
    """cattrs gives no path when it writes, and none at full speed when it reads.

    So a field notes its own, at the cost of a call. A shallow one is spared that, and is tried
    again after an error: doing so at every level would take exponential time.
    """
    write = form if form.is_shallow() else located(f".{field.name}", form)
    read = form if form.is_shallow() else located(f".{field.key}", form)
    return gen.override(struct_hook=read.read, unstruct_hook=write.write)


def _attribute(field: Field, form: Form, by_keyword: bool, *, reading: bool) -> Any:
    """The field as cattrs is to see it. Its override is in its type, as a name could clash."""
    omit = field.override.omit_if_default
    override = attrs.evolve(_hooks(field, form), rename=field.key, omit_if_default=omit)
    # When reading, cattrs asks only whether there is a default.
    default = None if reading and not field.required else field.default
    options: dict[str, Any] = dict.fromkeys(("validator", "repr", "cmp", "hash", "inherited"))
    return attrs.Attribute(  # type: ignore[call-arg]
        name=field.name,
        default=default,
        init=True,
        type=Annotated[Any, override],
        converter=field.converter,
        kw_only=by_keyword,
        alias=field.keyword or field.name,
        **options,
    )


def _parameters(cls: Any, fields: Sequence[Field]) -> list[inspect.Parameter]:
    signature = signature_of(cls.__init__)
    try:
        signature.bind("self", **{field.keyword: None for field in fields if field.keyword})
    except TypeError as error:
        raise Unsupported(f"{cls.__name__} cannot be built from its fields ({error})") from None
    return list(signature.parameters.values())


def _builder(cls: Any, fields: Sequence[Field], watch: Watch | None) -> Any:
    """`cls`, or a stand-in that watches it and sets the fields that `__init__` does not take."""
    outside = [field.name for field in fields if not field.keyword]
    keywords = {field.name: field.keyword or field.name for field in fields}
    call, trials = cls, []
    if watch:
        for each in classes.factories(cls):
            what = f"the default of {cls.__name__}.{each.field}, which the payload lacks"
            trials.append((each, watch(each.make if each.alone else cls, what)))
        # The factory of a field outside `__init__` runs even if the payload overrules it.
        if classes.runs_code(cls) and not any(each.field in outside for each, _ in trials):
            call = watch(cls, f"the validators and initializer of {cls.__name__}")

    def build(**found: Any) -> Any:
        arguments = {name: each for name, each in found.items() if name not in outside}
        for factory, trial in trials:
            if keywords[factory.field] not in found:
                trial(**({} if factory.alone else arguments))
        value = call(**arguments)
        for name in outside:
            if name in found:
                object.__setattr__(value, name, found[name])
        return value

    return build if outside or trials or call is not cls else cls


def _reader(
    name: str,
    fields: Sequence[Field],
    parts: Parts,
    generate: Callable[[Parts], Any],
    converter: FormSource,
) -> Read:
    structure, keys = generate(parts), [field.key for field, _ in parts]
    closed = converter.exact or converter.forbid_extra_keys

    def read(plain: Any, _: Any = None) -> Any:
        if type(plain) is not dict:
            raise expected(f"an object for {name}", plain)
        if closed:
            refuse_unknown((key for key in plain if key != TAG or plain[key] != name), keys)
        try:
            return structure(plain)
        except Exception as error:
            raise _locate_in_data(error, parts, plain)  # noqa: B904

    names = {field.name for field in fields}
    if names == set(keys):
        return read

    # What was stored before an override was added has every field, under its own name.
    forms = {field.name: form for field, form in parts}
    for field in fields:
        with contextlib.suppress(Unsupported):
            forms[field.name] = forms.get(field.name) or converter.form(field.hint)
    bare = [each._replace(override=NO_OVERRIDE) for each in fields if each.name in forms]
    read_by_name = _reader(name, bare, [(f, forms[f.name]) for f in bare], generate, converter)
    renamed = {field.name for field, _ in parts} - set(keys)
    added = set(keys) - names

    def read_either(plain: Any, _: Any = None) -> Any:
        if type(plain) is not dict or not added.isdisjoint(plain):
            return read(plain)
        by_name = not renamed.isdisjoint(plain) or names <= plain.keys()
        return (read_by_name if by_name else read)(plain)

    return read_either


def _item(entries: dict[str, Any], key: str) -> Any:
    if key not in entries:
        raise Mismatch(MISSING)
    return entries[key]


def _locate_in_value(
    error: Exception, parts: Parts, value: Any, get: Callable[[Any, str], Any]
) -> Refusal:
    return _locate(error, [(f.name, form, form.write) for f, form in parts], value, get)


def _locate_in_data(error: Exception, parts: Parts, plain: dict[str, Any]) -> Refusal:
    given = [(f.key, form, form.read) for f, form in parts if f.required or f.key in plain]
    return _locate(error, given, plain, _item)


def _locate(
    error: Exception,
    steps: Sequence[tuple[str, Form, Convert]],
    whole: Any,
    get: Callable[[Any, str], Any],
) -> Refusal:
    """`error` with its field, which is missing or shallow. If none is, the class raised it."""
    found = under("", error)
    if not (isinstance(error, Refusal) and error.names_field):
        for name, form, convert in steps:
            try:
                item = get(whole, name)
                if form.is_shallow():
                    convert(item)
            except Exception as cause:
                return under(f".{name}", cause)
    return found
