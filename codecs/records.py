"""Forms of classes with named fields: attrs classes, dataclasses, TypedDicts and NamedTuples."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NotRequired, Required, get_args, get_origin

import attrs
import msgspec
from typing_extensions import ReadOnly

from . import classes, containers
from .forms import (
    TAG,
    Convert,
    Form,
    Mismatch,
    Unsupported,
    Watch,
    expected,
    generate,
    refuse_unknown,
    under,
    within,
)
from .hints import field_type, origin_of
from .text import spelled

FormOf = Callable[[Any], Form]


@attrs.frozen
class _Field:
    name: str
    form: Form
    required: bool
    #: Its keyword in `__init__`; None if `__init__` does not take it.
    keyword: str | None = None


def _form(hint: Any, name: str, form_of: FormOf, declared: Any = None) -> Form:
    try:
        return form_of(field_type(hint, name, declared))
    except Unsupported as error:
        raise under(f".{name}", error) from error.__cause__


def _fields(hint: Any, form_of: FormOf) -> list[_Field]:
    cls = origin_of(hint)
    if attrs.has(cls):
        return [
            _Field(
                each.name,
                _form(hint, each.name, form_of, each.type),
                each.init and each.default is attrs.NOTHING,
                each.alias if each.init else None,
            )
            for each in attrs.fields(cls)
        ]
    return [
        _Field(
            each.name,
            _form(hint, each.name, form_of),
            each.init and each.default is each.default_factory is dataclasses.MISSING,
            each.name if each.init else None,
        )
        for each in dataclasses.fields(cls)
    ]


def _read_fields(name: str, fields: Sequence[_Field], plain: Any, exact: bool) -> dict[str, Any]:
    if type(plain) is not dict:
        raise expected(f"an object for {name}", plain)
    if exact:
        keys = (key for key in plain if (key, plain[key]) != (TAG, name))
        refuse_unknown(keys, [field.name for field in fields])
    return _convert_present(fields, plain, lambda form: form.read)


def _convert_present(
    fields: Sequence[_Field], given: dict[str, Any], way: Callable[[Form], Convert]
) -> dict[str, Any]:
    done = {}
    for field in fields:
        if field.name in given:
            done[field.name] = within(f".{field.name}", way(field.form), given[field.name])
        elif field.required:
            raise Mismatch("a required field is missing", f".{field.name}")
    return done


def record(hint: Any, form_of: FormOf, *, exact: bool, watch: Watch | None) -> Form:
    """An attrs class or a dataclass."""
    cls = origin_of(hint)
    fields = _fields(hint, form_of)
    arguments = _arguments(cls, fields)
    build, defaults = _watched(cls, fields, watch) if watch else (cls, {})

    def read_any(plain: Any) -> Any:
        found = _read_fields(cls.__name__, fields, plain, exact)
        present = [(field, found[field.name]) for field in fields if field.name in found]
        keywords = {field.keyword: each for field, each in present if field.keyword}
        for name, rehearse in defaults.items():
            if name not in found:
                rehearse(keywords)
        value = build(**keywords)
        for field, each in present:
            if not field.keyword:
                object.__setattr__(value, field.name, each)
        return value

    names: dict[str, Any] = {"cls": cls, "build": build, "read_any": read_any}
    names["Packed"] = _struct(fields, [Any] * len(fields))
    for index, field in enumerate(fields):
        names[f"write{index}"] = field.form.pack or field.form.write
        names[f"read{index}"] = field.form.read
        names[f"dumped{index}"] = field.form.dumped and field.form.dumped[0]
    made = generate([*_writer(fields), *_reader(fields, arguments)], **names)
    form = Form(
        made["write"],
        made["read"],
        {dict},
        {cls},
        [field.form for field in fields if not field.form.native_text],
        doubts=[f'"{f.name}"(?!:{f.form.native_text})' for f in fields if f.form.native_text],
        fields=[field.name for field in fields],
        native=not defaults
        and all(field.keyword == field.name for field in fields)
        and classes.is_inert(cls, [field.name for field in fields]),
        pack=made["pack"],
        write_each=made["pack_each"],
        read_each=made["read_each"],
    )
    if exact or not all(field.keyword for field in fields):
        form.read, form.read_each = read_any, None
    else:
        form.draft = _draft(build, fields, arguments)
    if not classes.keeps_arguments(cls):
        form.write = _verified(form.write, form.read, fields)
        form.pack = form.write_each = None
    return form


def _watched(
    cls: Any, fields: Sequence[_Field], watch: Watch
) -> tuple[Callable[..., Any], dict[str, Convert]]:
    """What to call for `cls`, and for each default that may vary, a trial of it under watch."""

    def rehearsal(factory: classes.Factory) -> Convert:
        what = f"the default of {cls.__name__}.{factory.field}, which the payload lacks"
        make = watch(factory.make if factory.alone else cls, what)
        return lambda keywords: make() if factory.alone else make(**keywords)

    defaults = {each.field: rehearsal(each) for each in classes.factories(cls)}
    # The factory of a field that `__init__` does not take runs even if the payload overrules it.
    overruled = any(field.name in defaults and not field.keyword for field in fields)
    if overruled or not classes.runs_code(cls):
        return cls, defaults
    return watch(cls, f"the validators and initializer of {cls.__name__}"), defaults


def _arguments(cls: type, fields: Sequence[_Field]) -> str:
    """Source for the arguments of a call of `cls`, by position where it can be, which is faster."""
    taken = {field.keyword: f"f{index}" for index, field in enumerate(fields) if field.keyword}
    signature = inspect.signature(cls.__init__)  # type: ignore[misc]
    try:
        bound = signature.bind("self", **taken)
    except TypeError as error:
        raise Unsupported(f"{cls.__name__} cannot be built from its fields ({error})") from None
    return ", ".join([*bound.args[1:], *(f"{key}={each}" for key, each in bound.kwargs.items())])


def _struct(fields: Sequence[_Field], kinds: Sequence[Any]) -> Any:
    """A struct with the attributes `f0`, `f1` and so on, whose JSON has the fields' names."""
    keys = {f"f{index}": field.name for index, field in enumerate(fields)}
    return msgspec.defstruct("Fields", list(zip(keys, kinds, strict=True)), rename=keys, gc=False)


def _draft(build: Any, fields: Sequence[_Field], arguments: str) -> tuple[Any, Convert]:
    """A struct of the fields, whose strings, times and ids msgspec reads in one pass."""
    kinds, names = [], {}
    source = ["def finish(draft):"]
    for index, field in enumerate(fields):
        name = f"f{index}"
        kind, names[f"finish{index}"] = field.form.drafted()
        kinds.append(kind)
        found = f"finish{index}(draft.{name})" if names[f"finish{index}"] else f"draft.{name}"
        source.append(f"    {name} = {found}")
    source.append(f"    return build({arguments})")
    return _struct(fields, kinds), generate(source, build=build, **names)["finish"]


def _step(way: str, index: int, field: _Field) -> str:
    """Source that converts one field, noting its name in `at` for the path of an error."""
    line = f"at = {'.' + field.name!r}; f{index} = {way}{index}(f{index})"
    tests = [field.form.as_is] if field.form.as_is else []
    if way == "write" and field.form.dumped:
        tests.append(f"type({{0}}) is dumped{index} and {field.form.dumped[1]}")
    return f"if not ({' or '.join(tests).format(f'f{index}')}): {line}" if tests else line


def _one(name: str, body: Callable[[str, str], list[str]]) -> list[str]:
    return [f"def {name}(value):", *(f"    {line}" for line in body("return ({})", ""))]


def _one_and_each(name: str, body: Callable[[str, str], list[str]]) -> list[str]:
    """The same body as a function and as a loop, which saves a call for each item of a list."""
    return [
        *_one(name, body),
        f"def {name}_each(values, done):",
        "    for value in values:",
        *(f"        {line}" for line in body("done.append({})", "; continue")),
    ]


def _writer(fields: Sequence[_Field]) -> list[str]:
    def body(result: str, give: str, _: str) -> list[str]:
        lines = ["if type(value) is not cls: raise expected(cls.__name__, value)", "try:"]
        for index, field in enumerate(fields):
            lines += [
                f"    at = {'.' + field.name!r}; f{index} = value.{field.name}",
                f"    {_step('write', index, field)}",
            ]
        return [
            *lines,
            f"    {give.format(result)}",
            "except Exception as error: raise under(at, error)",
        ]

    entries = ", ".join(f"{field.name!r}: f{index}" for index, field in enumerate(fields))
    values = ", ".join(f"f{index}" for index in range(len(fields)))
    return [
        *_one("write", functools.partial(body, "{" + entries + "}")),
        *_one_and_each("pack", functools.partial(body, f"Packed({values})")),
    ]


def _reader(fields: Sequence[_Field], arguments: str) -> list[str]:
    """Reads an object that has every field, and leaves anything else to `read_any`."""

    def body(give: str, then: str) -> list[str]:
        otherwise = give.format("read_any(value)") + then
        if not fields:
            return [otherwise]
        return [
            "try:",
            *(f"    f{index} = value[{field.name!r}]" for index, field in enumerate(fields)),
            f"except (KeyError, TypeError): {otherwise}",
            "try:",
            *(f"    {_step('read', index, field)}" for index, field in enumerate(fields)),
            "except Exception as error: raise under(at, error)",
            give.format(f"build({arguments})"),
        ]

    return _one_and_each("read", body)


def _verified(write: Convert, read: Convert, fields: Sequence[_Field]) -> Convert:
    """Decoding runs converters and post-init code again, so refuse what they would change."""

    def verified(value: Any) -> Any:
        plain = spelled(write(value))
        again = read(plain)
        for field in fields:
            after = getattr(again, field.name)
            # Plain data has the last word, since NaN and exceptions never equal their copies.
            differs = after != getattr(value, field.name)
            if differs and spelled(field.form.write(after)) != plain[field.name]:
                problem = f"{type(value).__name__}() changes this value, so it would not come back"
                raise Mismatch(problem, f".{field.name}")
        return plain

    return verified


def typed_dict(hint: Any, form_of: FormOf, *, exact: bool) -> Form:
    cls = origin_of(hint)
    names = list(cls.__annotations__)
    fields = [_Field(name, _form(hint, name, form_of), _is_required(hint, name)) for name in names]

    def write(value: Any) -> dict[str, Any]:
        if type(value) is not dict:
            raise expected(f"a dict for {cls.__name__}", value)
        refuse_unknown(value, names)
        return _convert_present(fields, value, lambda form: form.write)

    def read(plain: Any) -> dict[str, Any]:
        return _read_fields(cls.__name__, fields, plain, exact)

    return Form(write, read, {dict}, {dict}, [field.form for field in fields], fields=names)


def _is_required(hint: Any, name: str) -> bool:
    # `__required_keys__` cannot see a qualifier inside a string annotation.
    annotation = field_type(hint, name)
    while (origin := get_origin(annotation)) in (Annotated, ReadOnly):
        annotation = get_args(annotation)[0]
    if origin in (Required, NotRequired):
        return origin is Required
    return name in origin_of(hint).__required_keys__


def named_tuple(hint: Any, form_of: FormOf) -> Form:
    cls = origin_of(hint)
    items = [_form(hint, name, form_of) for name in cls._fields]
    required = len(items) - len(cls._field_defaults)
    return containers.fixed(cls, items, lambda found: cls(*found), required)
