"""From a type to its form, and from a form to the two functions between values and bytes."""

from __future__ import annotations

import dataclasses
import enum
import re
import threading
from collections import abc
from collections.abc import Callable, Hashable, Iterator, Sequence
from types import NoneType
from typing import Any, Literal, get_args

import attrs
import cattrs
import msgspec
from typing_extensions import is_typeddict

from ..dsl.failures import CodecError, UsageError
from . import containers, models, records, scalars, text, unions
from .forms import Form, Mismatch, Unsupported, Watch, under
from .hints import Inferred, identity, is_union, meaning, origin_of, spell, unproxied
from .hooks import StrictConverter, hooked
from .migrations import Migration, migrated, upgraded

Configure = Callable[[cattrs.Converter], object]
Encoder = Callable[[Any], bytes]
Decoder = Callable[[bytes], Any]

# A value must come back as the class that it was, so an abstract type takes only one.
_LISTS = (list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable)
_DICTS = (dict, abc.Mapping, abc.MutableMapping)
_SETS = {set: set, abc.Set: set, abc.MutableSet: set, frozenset: frozenset}


_KEYS: dict[int, tuple[Any, Hashable]] = {}


def _key(hint: Any) -> Hashable:
    """`identity`, remembered by object: each call of an activity brings the very same hints."""
    found = _KEYS.get(address := object.__hash__(hint))  # As `id`, which would be audited.
    if found is None:
        if len(_KEYS) >= 1_024:
            _KEYS.clear()
        found = _KEYS[address] = hint, identity(hint)  # Holding the hint keeps its address its own.
    return found[1]


class Compiler:
    """The forms of one set of hooks and migrations, each made once."""

    def __init__(
        self,
        hooks: Sequence[Configure],
        migrations: Sequence[Migration],
        *,
        exact: bool,
        watch: Watch | None,
    ) -> None:
        self._exact = exact
        self._watch = watch
        self._migrations = migrations
        self._lock = threading.RLock()
        self._forms: dict[Hashable, Form] = {}
        self._encoders: dict[Hashable, Encoder] = {}
        self._decoders: dict[Hashable, Decoder] = {}
        self._converter = StrictConverter(self._complete_form)
        for configure in hooks:
            configure(self._converter)

    def encoder(self, hint: Any) -> Encoder:
        key = hint if type(hint) is type else _key(hint)
        return self._encoders.get(key) or self._encoders.setdefault(
            key, _encoder(self._complete_form(hint))
        )

    def decoder(self, hint: Any) -> Decoder:
        key = hint if type(hint) is type else _key(hint)
        return self._decoders.get(key) or self._decoders.setdefault(
            key, _decoder(hint, self._complete_form(hint), self._exact)
        )

    def _complete_form(self, hint: Any) -> Form:
        with self._lock:
            known = len(self._forms)
            try:
                return self._form(hint)
            except BaseException as error:
                # Forms made on the way may refer to one that was never finished.
                while len(self._forms) > known:
                    self._forms.popitem()
                if not isinstance(error, Unsupported):
                    raise
                place = f" at {spell(hint)}{error.path}" if error.path else ""
                raise UsageError(
                    f"{error.problem}{place}. Use a supported type, or give the Codec hooks for it."
                ) from None

    def _form(self, hint: Any) -> Form:
        hint = NoneType if hint is None else unproxied(hint)
        key = identity(hint)
        if key not in self._forms:
            # A recursive type meets this stand-in, which then takes on the finished form's facts.
            forward = self._forms[key] = Form(
                lambda value: form.write(value), lambda plain: form.read(plain), unbounded=True
            )
            form = self._current(hint)
            if former := list(self._former(hint, form)):
                form = migrated(form, former)
            forward.kinds, forward.classes, forward.fields = form.kinds, form.classes, form.fields
            forward.former, forward.parts, forward.native = form.former, [form], True
            self._forms[key] = form
        return self._forms[key]

    def _former(self, hint: Any, form: Form) -> Iterator[tuple[str, Form]]:
        for step in self._migrations_to(hint):
            old = self._current(step.old)
            what = f"the migration from {spell(step.old)} to {spell(hint)}"
            upgrade = self._watch(step.upgrade, what) if self._watch else step.upgrade
            for name, shape in [(spell(step.old), old), *self._former(step.old, old)]:
                yield name, upgraded(shape, upgrade, form)

    def _migrations_to(self, hint: Any) -> list[Migration]:
        return [each for each in reversed(self._migrations) if identity(each.new) == identity(hint)]

    def _current(self, hint: Any) -> Form:
        write, read = self._converter.users_hooks(hint)
        if write is None and read is None:
            return self._strict(hint)
        if read and self._watch:
            read = self._watch(read, f"the hook for {spell(hint)}")
        return hooked(hint, write or self._strict(hint).write, read or self._strict(hint).read)

    def _strict(self, hint: Any) -> Form:
        if (meant := meaning(hint)) is not hint:
            return self._form(meant)
        origin, args = unproxied(origin_of(hint)), get_args(hint)
        if hint is Any:
            return text.ANY
        if hint is Inferred:
            return attrs.evolve(text.ANY, write=self._write_inferred, native=False)
        if is_union(hint):
            return self._union(hint)
        if origin is Literal:
            return scalars.literal(hint)
        if not isinstance(origin, type):
            raise Unsupported(f"{hint!r} is not a supported type")
        if origin in scalars.SCALARS:
            return scalars.SCALARS[origin]
        if origin in _LISTS:
            return containers.sequence(list, self._form(args[0] if args else Any))
        if origin in _SETS:
            return containers.unordered(_SETS[origin], self._form(args[0] if args else Any))
        if origin in _DICTS:
            return containers.mapping(*map(self._form, args or (str, Any)))
        if origin is tuple:
            if not hasattr(hint, "__args__") or args[1:] == (...,):
                return containers.sequence(tuple, self._form(args[0] if args else Any))
            if any(getattr(each, "__unpacked__", False) for each in args):
                raise Unsupported(f"{hint!r} is not a supported type")
            return containers.fixed(tuple, [self._form(each) for each in args])
        if issubclass(origin, enum.Enum):
            return scalars.enumeration(origin)
        if attrs.has(origin) or dataclasses.is_dataclass(origin):
            return records.record(hint, self._form, exact=self._exact, watch=self._watch)
        if is_typeddict(origin):
            return records.typed_dict(hint, self._form, exact=self._exact)
        if issubclass(origin, tuple) and hasattr(origin, "_fields"):
            return records.named_tuple(hint, self._form)
        if models.is_pydantic(origin):
            return models.pydantic_model(origin, exact=self._exact, watch=self._watch)
        if models.is_protobuf(origin):
            return models.protobuf_message(origin, exact=self._exact)
        raise Unsupported(f"{spell(hint)} is not a supported type")

    def _write_inferred(self, value: Any) -> Any:
        return self._complete_form(Inferred.hint(value)).write(value)

    def _union(self, hint: Any) -> Form:
        members = {identity(each): each for each in self._members(hint)}
        if identity(Any) in members:
            return text.ANY
        nullable = members.pop(identity(NoneType), None)
        forms = [(each, self._form(each)) for each in members.values()]
        if not forms:
            return self._form(None)
        form = forms[0][1] if len(forms) == 1 else unions.union(forms)
        return unions.optional(form) if nullable else form

    def _members(self, union: Any) -> Iterator[Any]:
        """The members, through aliases and nested unions, unless the user has a say in those."""
        for member in get_args(union):
            hint = NoneType if member is None else unproxied(member)
            while not (any(self._converter.users_hooks(hint)) or self._migrations_to(hint)):
                if is_union(hint):
                    yield from self._members(hint)
                    break
                if origin_of(hint) is Literal and None in get_args(hint):
                    rest = tuple(each for each in get_args(hint) if each is not None)
                    yield from [NoneType, Literal[rest]] if rest else [NoneType]
                    break
                if (meant := meaning(hint)) is hint:
                    yield hint
                    break
                hint = unproxied(meant)
            else:
                yield hint


def _refusal(error: Exception) -> CodecError:
    found = under("", error)
    if not isinstance(found, Mismatch):
        return CodecError(text.TOO_DEEP)
    # The error crosses boundaries itself, so it must not quote a lone surrogate.
    problem, path = (
        each.encode(errors="backslashreplace").decode() for each in (found.problem, found.path)
    )
    refusal = CodecError(problem, "$" + path)
    refusal.__cause__ = found.__cause__
    return refusal


def _encoder(form: Form) -> Encoder:
    write, dump = form.write, text.dump
    unbounded = any(each.unbounded for each in form.reachable())

    def encode(value: Any) -> bytes:
        try:
            plain = write(value)
            try:
                data = dump(plain)
            except ValueError:
                text.refuse_unwritable(text.spelled(plain))
                raise
            if unbounded and data.count(b"[") + data.count(b"{") > text.MAX_DEPTH:
                text.refuse_deep(plain)
            return data
        except Exception as error:
            refusal = _refusal(error)
        raise refusal

    return encode


def _decoder(hint: Any, form: Form, exact: bool) -> Decoder:
    read, parse = form.read, text.parse

    def decode(data: bytes) -> Any:
        try:
            plain = parse(data)
            if exact:
                text.refuse_duplicates(data)
            return read(plain)
        except Exception as error:
            refusal = _refusal(error)
        raise refusal

    if exact or not (quick := _native(hint, form) or _drafted(form)):
        return decode

    def decode_natively(data: bytes) -> Any:
        try:
            return quick(data)
        except Exception:
            # The form has the last word: it accepts more, and it words every refusal.
            pass
        return decode(data)

    return decode_natively


def _native(hint: Any, form: Form) -> Decoder | None:
    """msgspec's own decoder for `hint`, where that can be trusted."""
    if not all(each.native for each in form.reachable()):
        return None
    if (native := _typed(hint)) is None:
        return None
    doubts = {doubt for each in form.reachable() for doubt in each.doubts}
    if not doubts:
        return native
    drafted = _drafted(form) or (lambda data: form.read(text.parse(data)))
    # A key that is spelled with an escape would slip past the other patterns.
    searches = [re.compile(each.encode()).search for each in (r"\\u", *doubts)]

    def decode(data: bytes) -> Any:
        for search in searches:
            if search(data):
                return drafted(data)
        return native(data)

    return decode


def _drafted(form: Form) -> Decoder | None:
    kind, finish = form.drafted()
    if form.draft is None or (decode := _typed(kind)) is None:
        return None
    return decode if finish is None else lambda data: finish(decode(data))


def _typed(hint: Any) -> Decoder | None:
    try:
        return msgspec.json.Decoder(hint).decode
    except Exception:  # It resolves fewer annotations than we do, and takes fewer enums.
        return None
