"""Forms of unions.

A value is written bare unless another member writes the same kind of JSON. Then a record gains a
`_type` key, and anything else is wrapped as `{"_type": name, "_value": ...}`; but a string, number,
boolean or list that stands for itself stays bare. The order of the members never matters.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from types import NoneType
from typing import Any

from .forms import KINDS, TAG, Convert, Form, Mismatch, Unsupported, expected, within
from .hints import spell

VALUE = "_value"


def optional(inner: Form) -> Form:
    write_inner, read_inner = inner.write, inner.read

    def write(value: Any) -> Any:
        if value is None:
            return None
        if (plain := write_inner(value)) is None:
            raise Mismatch("the value is written as null, so it would come back as None")
        return plain

    def read(plain: Any) -> Any:
        return None if plain is None else read_inner(plain)

    kind, finish = inner.drafted()

    def finish_present(draft: Any) -> Any:
        return None if draft is None or finish is None else finish(draft)

    return Form(
        write,
        read,
        {NoneType, *inner.kinds},
        parts=[inner],
        as_is=f"({{0}} is None or {inner.as_is})" if inner.as_is else "{0} is None",
        dumped=inner.dumped,
        draft=inner.draft and (kind | None, finish and finish_present),
        native_text=inner.native_text and f"(?:{inner.native_text}|null)",
        native=True,
    )


def union(members: Sequence[tuple[Any, Form]]) -> Form:
    """Two or more members, each a hint and its form. None is not among them."""
    # Of `list[float] | list[int]`, ask the second first: the first would turn ints into floats.
    members = sorted(members, key=lambda each: (spell(each[0]).count("float"), spell(each[0])))
    names = [spell(hint) for hint, _ in members]
    short = Counter(name.partition("[")[0] for name in names)
    tags = [name if short[stem := name.partition("[")[0]] > 1 else stem for name in names]
    for tag, count in Counter(tags).items():
        if count > 1:
            raise Unsupported(f"two members of a union are both called {tag}")
    forms = [form for _, form in members]
    choice = _Union(" | ".join(names), dict(zip(tags, forms, strict=True)))
    return Form(choice.write, choice.read, {dict}.union(*(f.kinds for f in forms)), parts=forms)


def _takes_tag(form: Form) -> bool:
    return form.fields is not None and TAG not in form.fields


class _Union:
    """Its tables are made on first use, when the members of a recursive type are complete."""

    def __init__(self, name: str, members: dict[str, Form]) -> None:
        self._name = name
        self._members = members

    @cached_property
    def _by_kind(self) -> dict[type, list[str]]:
        members = self._members.items()
        return {kind: [tag for tag, form in members if kind in form.kinds] for kind in KINDS}

    @cached_property
    def _by_class(self) -> dict[type, list[str]]:
        members = self._members.items()
        classes = {cls for _, form in members for cls in form.classes}
        return {cls: [tag for tag, form in members if cls in form.classes] for cls in classes}

    @cached_property
    def _writers(self) -> dict[type, list[str]]:
        """A class's own members, then the rest: a float takes an int, and a hook a subclass."""
        return {
            cls: tags + [tag for tag in self._members if tag not in tags]
            for cls, tags in self._by_class.items()
        }

    @cached_property
    def _owners(self) -> dict[type, list[str]]:
        """For each kind of JSON, the members whose values are of that very class and stay bare."""
        return {
            kind: tags
            for kind in KINDS - {dict}
            if (tags := [t for t in self._by_class.get(kind, ()) if t in self._by_kind[kind]])
            and (kind is not list or len(tags) == 1)
        }

    @cached_property
    def _by_tag(self) -> dict[str, Form]:
        former = {tag: old for form in self._members.values() for tag, old in form.former.items()}
        return former | self._members

    @cached_property
    def _tagged(self) -> dict[type, tuple[str, Convert]]:
        """The classes of records that only one member takes, and that always gain its tag."""
        members = self._members
        return {
            cls: (tags[0], members[tags[0]].write)
            for cls, tags in self._by_class.items()
            if len(tags) == 1 and cls is not dict and len(self._by_kind[dict]) > 1
            if all(form.classes and not form.unbounded for form in members.values())
            if _takes_tag(members[tags[0]])
        }

    @cached_property
    def _skipping_tag(self) -> dict[str, Convert]:
        """Members with a draft are records that pass over unknown keys, and so over the tag."""
        members = self._members.items()
        return {tag: form.read for tag, form in members if form.draft and _takes_tag(form)}

    def write(self, value: Any) -> Any:
        if known := self._tagged.get(type(value)):
            return {TAG: known[0], **known[1](value)}
        errors = []
        for tag in self._writers.get(type(value)) or self._members:
            try:
                plain = within("", self._members[tag].write, value)
            except Mismatch as error:
                errors.append(error)
            else:
                return self._marked(tag, value, plain)
        claimed = self._by_class.get(type(value), ())
        raise errors[0] if len(claimed) == 1 else expected(self._name, value)

    def _marked(self, tag: str, value: Any, plain: Any) -> Any:
        kind = type(plain)
        alone = len(self._by_kind[kind]) == 1 and not (kind is dict and TAG in plain)
        if alone or (type(value) is kind and tag in self._owners.get(kind, ())):
            return plain
        return {TAG: tag, **plain} if _takes_tag(self._members[tag]) else {TAG: tag, VALUE: plain}

    def read(self, plain: Any) -> Any:
        kind = type(plain)
        if kind is dict and TAG in plain:
            if type(tag := plain[TAG]) is str and (read := self._skipping_tag.get(tag)):
                return read(plain)
            return self._read_tagged(plain)
        errors: dict[str, Mismatch] = {}
        for tag in self._owners.get(kind, ()):
            try:
                if type(value := within("", self._members[tag].read, plain)) is kind:
                    return value
            except Mismatch as error:
                errors[tag] = error
        fits: dict[str, Any] = {}
        if kind is dict:
            # A record that has to ignore some of the keys fits less well than one that does not.
            # It is not built unless it is needed, since its defaults may read a clock.
            self._try(
                (t for t in self._by_kind[dict] if self._knows(t, plain)), plain, fits, errors
            )
            if len(fits) == 1 and self._members[tag := next(iter(fits))].fields is not None:
                return fits[tag]
        for tags in (self._by_kind[kind], self._members):
            self._try(tags, plain, fits, errors)
            if len(fits) == 1:
                return next(iter(fits.values()))
            if fits:
                raise Mismatch(f"could be {' or '.join(fits)}; say which with a {TAG!r} key")
        likely = self._by_kind[kind]
        if len(likely) == 1 and kind in (list, dict):
            raise errors[likely[0]]
        if kind is not dict or not likely:
            raise expected(self._name, plain)
        reasons = "; ".join(f"{t}{errors[t].path}: {errors[t].problem[:200]}" for t in likely)
        raise Mismatch(f"fits no member of {self._name} ({reasons})")

    def _knows(self, tag: str, plain: dict[str, Any]) -> bool:
        fields = self._members[tag].fields
        return fields is None or all(key in fields for key in plain)

    def _try(
        self, tags: Iterable[str], plain: Any, fits: dict[str, Any], errors: dict[str, Mismatch]
    ) -> None:
        """Note what each member makes of `plain`. Asking twice would double at every level."""
        for tag in tags:
            if tag not in errors and tag not in fits:
                try:
                    fits[tag] = within("", self._members[tag].read, plain)
                except Mismatch as error:
                    errors[tag] = error

    def _read_tagged(self, plain: dict[str, Any]) -> Any:
        tag = plain[TAG]
        form = self._by_tag.get(tag) if type(tag) is str else None
        if form is None:
            known = ", ".join(map(repr, self._members))
            raise Mismatch(expected(f"one of {known}", tag).problem, f".{TAG}")
        if _takes_tag(form):
            untagged = plain.copy()
            del untagged[TAG]
            return form.read(untagged)
        if VALUE not in plain:
            raise Mismatch("a required field is missing", f".{VALUE}")
        return form.read(plain[VALUE])
