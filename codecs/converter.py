"""The cattrs converter: the user's hooks where there are any, and strict ones everywhere else."""

import contextlib
import enum
import functools
import os
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from types import NoneType
from typing import IO, Any, ForwardRef, Literal, get_args

import attrs

from ..dsl.annotations import resolve
from ..dsl.refs import Ref
from . import arrays, containers, models, protobuf, records, refs, scalars, text, unions
from .errors import Unsupported, resolving
from .fields import NO_OVERRIDE, fields_of
from .forms import Convert, Form, FormSource
from .hints import (
    Inferred,
    derives,
    identity,
    is_record,
    is_typeddict,
    is_union,
    meaning,
    origin_of,
    spell,
    unproxied,
)
from .hooks import checked_read, checked_write, hooked, running
from .migrations import Migration, migrated, upgraded


def _builtin_hook(*_: Any) -> Any:
    """Stands in cattrs' tables for every type that the user has no hook for."""
    raise NotImplementedError


class StrictConverter(FormSource):
    """What `Codec(configure)` passes. What a hook hands back to it is held to the same rules."""

    migrations: Sequence[Migration] = ()

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._lock = threading.RLock()
        self._forms: dict[Hashable, Form] = {}
        #: Until then hooks may still be registered, so no form is kept.
        self.configured = False
        self._depth = 0
        self.register_structure_hook_func(lambda _: True, _builtin_hook)
        self.register_unstructure_hook_func(lambda _: True, _builtin_hook)
        # cattrs has lenient hooks for these classes, and a class's hook outranks any predicate.
        for cls in (str, bytes, int, float, Path):
            write, read = self.users_hooks(cls)
            if write:
                self.register_unstructure_hook(cls, _builtin_hook)
            if read:
                self.register_structure_hook(cls, _builtin_hook)

    def copy(self, *args: Any, **options: Any) -> Any:
        other = super().copy(*args, **options)
        other.exact, other.watch, other.migrations = self.exact, self.watch, self.migrations
        other.refs, other.in_workflow = self.refs, self.in_workflow
        return other

    def register_structure_hook(self, cl: Any, func: Any = None) -> Any:
        # cattrs keeps the hooks of unions in a table that the predicate above would hide.
        if func is not None and is_union(cl):
            return self.register_structure_hook_func(lambda hint: bool(hint == cl), func)
        return super().register_structure_hook(cl, func)

    def users_hooks(self, hint: Any) -> tuple[Any, Any]:
        """The user's unstructure and structure hooks for a type, or None for each that it lacks."""
        try:
            hash(hint)
        except TypeError:  # cattrs cannot look it up, but its parts will be asked about in turn.
            return None, None
        write = super().get_unstructure_hook(hint, cache_result=False)
        read = super().get_structure_hook(hint, cache_result=False)
        return None if write is _builtin_hook else write, None if read is _builtin_hook else read

    # cattrs' generators and strategies, and the user's hooks, come in by these four.

    def structure(self, obj: Any, cl: Any) -> Any:
        return self.form(cl).read(obj)

    def unstructure(self, obj: Any, unstructure_as: Any = None) -> Any:
        if unstructure_as is not None:
            return self.form(unstructure_as).write(obj)
        return self.form(Inferred.hint(obj)).write(obj)

    def get_structure_hook(self, type: Any, cache_result: bool = True) -> Any:
        if not self.configured and (hook := self.users_hooks(type)[1]):
            return checked_read(type, hook, self)
        form = self._deferred(type)

        def read(plain: Any, _: Any = None) -> Any:
            return form().read(plain)

        if is_record(origin_of(type)):  # cattrs tells subclasses apart by the keys in these.
            with contextlib.suppress(Unsupported):
                changed = (each for each in fields_of(type, self) if each.override != NO_OVERRIDE)
                vars(read)["overrides"] = {each.name: each.override for each in changed}
        return read

    def get_unstructure_hook(self, type: Any, cache_result: bool = True) -> Convert:
        if not self.configured and (hook := self.users_hooks(type)[0]):
            return checked_write(type, hook, lambda plain: self.structure(plain, type))
        form = self._deferred(type)
        return lambda value: form().write(value)

    def _deferred(self, hint: Any) -> Callable[[], Form]:
        """The form behind a hook that was handed out. It is made late, so hooks come in any order.

        A hook for the same type that calls it was built on it, and so means the built-in form.
        """
        key, found = identity(hint), dict[bool, Form]()

        def form() -> Form:
            if (inside := running.hook == key) in found:
                return found[inside]
            with self._making():
                made = self._builtin(hint) if inside else self.form(hint)
            return found.setdefault(inside, made) if self.configured else made

        return form

    @contextlib.contextmanager
    def _making(self) -> Iterator[None]:
        with self._lock:
            known, keep = len(self._forms), False
            self._depth += 1
            try:
                with resolving():
                    yield
                keep = self.configured or self._depth > 1
            finally:
                self._depth -= 1
                # After an error, forms made on the way may refer to one that was never finished.
                while not keep and len(self._forms) > known:
                    self._forms.popitem()

    def form(self, hint: Any) -> Form:
        hint = NoneType if hint is None else unproxied(hint)
        key = identity(hint)
        with self._lock:
            if known := self._forms.get(key):
                return known
            with self._making():
                # A recursive type meets this stand-in, which then becomes a copy of the real form.
                forward = self._forms[key] = Form(
                    lambda value: form.write(value),
                    lambda plain, _=None: form.read(plain),
                    unbounded=True,
                )
                form: Form = self._current(hint)
                if former := list(self._former(hint, form)):
                    form = migrated(form, former)
                for name in attrs.fields_dict(Form):
                    setattr(forward, name, getattr(form, name))
                forward.unbounded, forward.parts, forward.native = True, [form], True
                self._forms[key] = form
            return form

    def _former(self, hint: Any, form: Form) -> Iterator[tuple[str, Form]]:
        for step in self._migrations_to(hint):
            old = self._current(step.old)
            what = f"the migration from {spell(step.old)} to {spell(hint)}"
            upgrade = self.watch(step.upgrade, what) if self.watch else step.upgrade
            for name, shape in [(spell(step.old), old), *self._former(step.old, old)]:
                yield name, upgraded(shape, upgrade, form)

    def _migrations_to(self, hint: Any) -> list[Migration]:
        return [each for each in reversed(self.migrations) if identity(each.new) == identity(hint)]

    def _current(self, hint: Any) -> Form:
        write, read = self.users_hooks(hint)
        if write is None and read is None:
            return self._builtin(hint)
        return hooked(hint, write, read, functools.partial(self._builtin, hint), self)

    def _builtin(self, hint: Any) -> Form:
        hint = NoneType if hint is None else unproxied(hint)
        if (meant := meaning(hint)) is not hint:
            # msgspec does not fill in the defaults of an alias's type parameters.
            lacking = len(getattr(hint, "__type_params__", ())) > len(get_args(hint))
            return attrs.evolve(self.form(meant), native=False) if lacking else self.form(meant)
        origin = unproxied(origin_of(hint))
        if hint is Any:
            return text.ANY
        if hint is object:
            return attrs.evolve(text.ANY, native=False)
        if hint is Inferred:
            return attrs.evolve(text.ANY, write=self.unstructure, native=False)
        if is_union(hint):
            return self._union(hint)
        if origin is Literal:
            return scalars.literal(hint)
        if type(hint) is sentinel:
            return scalars.marker(hint)
        if isinstance(hint, ForwardRef):
            return self.form(resolve(hint, None))
        if not isinstance(origin, type):
            raise Unsupported(f"{hint!r} is not a supported type")
        if origin in scalars.SCALARS:
            return scalars.SCALARS[origin]
        if issubclass(origin, enum.Enum):
            return scalars.enumeration(origin)
        if origin is Ref:
            return refs.form(hint, self)
        if is_record(origin):
            return records.record(hint, self)
        if is_typeddict(origin):
            return records.typed_dict(hint, self)
        if issubclass(origin, tuple) and hasattr(origin, "_fields"):
            return containers.named_tuple(hint, self)
        if derives(origin, "pydantic", "BaseModel"):
            return models.pydantic_model(origin, self)
        if derives(origin, "google", "Message"):
            return protobuf.message(origin, self)
        if origin in containers.CONCRETE:
            return containers.collection(hint, self)
        if origin is not hint and any(self.users_hooks(origin)):
            return self.form(origin)  # A hook for `ndarray` is also one for `NDArray[float64]`.
        if form := arrays.form_of(hint):
            return form
        raise Unsupported(f"{spell(hint)} is not a supported type")

    def _union(self, hint: Any) -> Form:
        members = {identity(each): each for each in self._members(hint)}
        if identity(Any) in members or object in members:
            return self._builtin(Any if identity(Any) in members else object)
        nullable = members.pop(identity(NoneType), None)
        # In `str | IO[bytes] | PathLike`, as API clients declare an upload, the text can cross.
        usable = [each for each in members.values() if not self._is_open_file(each)]
        forms = [(each, self.form(each)) for each in usable or members.values()]
        if not forms:
            return self.form(None)
        form = forms[0][1] if len(forms) == 1 else unions.union(forms)
        if len(forms) < len(members):
            form = attrs.evolve(form, native=False)
        return unions.optional(form) if nullable else form

    def _is_open_file(self, hint: Any) -> bool:
        return origin_of(hint) in (IO, os.PathLike) and not any(self.users_hooks(hint))

    def _members(self, union: Any) -> Iterator[Any]:
        """The members, through aliases and nested unions, unless the user has a say in those."""
        for member in get_args(union):
            hint = NoneType if member is None else unproxied(member)
            while not (any(self.users_hooks(hint)) or self._migrations_to(hint)):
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
