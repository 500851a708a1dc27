"""Forms of unions.

A value is written bare unless another member writes the same kind of JSON. Then a record gains a
`_type` key, and anything else is wrapped as `{"_type": name, "_value": ...}`; but a string, number,
boolean or list that stands for itself stays bare. The order of the members never matters.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from types import NoneType
from typing import Any

from .errors import MISSING, Mismatch, Refusal, Unsupported, expected, under
from .forms import KINDS, TAG, Form
from .hints import origin_of, spell, without_aliases
from .subclasses import equal
from .trials import distance, once

VALUE = "_value"


def optional(inner: Form) -> Form:
    def write(value: Any) -> Any:
        if value is None:
            return None
        if (plain := inner.write(value)) is None:
            raise Mismatch("the value is written as null, so it would come back as None")
        return plain

    def read(plain: Any, _: Any = None) -> Any:
        return None if plain is None else inner.read(plain)

    return Form(
        write,
        read,
        {NoneType, *inner.kinds},
        parts=[inner],
        native_text=inner.native_text and f"(?:{inner.native_text}|null)",
        native=True,
    )


def union(members: Sequence[tuple[Any, Form]]) -> Form:
    """Two or more members, each a hint and its form. None is not among them."""
    members = sorted(members, key=lambda each: _rank(each[0]))
    hints, forms = [hint for hint, _ in members], [form for _, form in members]
    tags = _tags(hints)
    for tag, count in Counter(tags).items():
        if count > 1:
            raise Unsupported(f"two members of a union are both called {tag.rpartition('.')[2]}")
    # Data outlives the change from `Ids = list[int]` to `type Ids = list[int]`.
    synonyms = dict(zip(_tags([*map(without_aliases, hints)]), forms, strict=True))
    choice = _Union(" | ".join(map(spell, hints)), dict(zip(tags, forms, strict=True)), synonyms)
    return Form(choice.write, choice.read, {dict}.union(*(f.kinds for f in forms)), parts=forms)


def _tags(hints: Sequence[Any]) -> list[str]:
    names = [*map(spell, hints)]
    short = Counter(name.partition("[")[0] for name in names)
    tags = [name if short[stem := name.partition("[")[0]] > 1 else stem for name in names]
    # Generated API clients give one name to classes in several modules.
    modules = [getattr(origin_of(hint), "__module__", "") for hint in hints]
    return [
        f"{m}.{tag}" if tags.count(tag) > 1 else tag for m, tag in zip(modules, tags, strict=True)
    ]


def _rank(hint: Any) -> tuple[int, str, str]:
    # Of `list[float] | list[int]`, ask the second first: the first would turn ints into floats.
    return spell(hint).count("float"), spell(hint), getattr(origin_of(hint), "__module__", "")


def _takes_tag(form: Form) -> bool:
    return form.fields is not None and TAG not in form.fields


class _Union:
    """Its tables are made on first use, when the members of a recursive type are complete."""

    def __init__(self, name: str, members: dict[str, Form], synonyms: dict[str, Form]) -> None:
        self._name = name
        self._members = members
        self._synonyms = synonyms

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
        return self._synonyms | former | self._members

    @cached_property
    def _by_discriminator(self) -> tuple[str, dict[str, list[str]]]:
        """The `Literal` field that most TypedDicts have, and the members that each text allows."""
        members = {tag: self._members[tag].discriminators for tag in self._by_class.get(dict, ())}
        keys = Counter(key for each in members.values() for key in each)
        key = max(keys, key=keys.__getitem__, default="")
        texts = {
            text for each in members.values() for text in each.get(key, ()) if type(text) is str
        }
        return key, {
            text: [tag for tag, each in members.items() if text in each.get(key, [text])]
            for text in texts
        }

    @cached_property
    def _sole(self) -> dict[type, tuple[str, Form, bool]]:
        """For a class that just one member takes: that member, and whether it is always tagged."""
        sole = {cls: tags[0] for cls, tags in self._by_class.items() if len(tags) == 1}
        shared = len(self._by_kind[dict]) > 1
        return {
            cls: (tag, self._members[tag], shared and _takes_tag(self._members[tag]))
            for cls, tag in sole.items()
        }

    def write(self, value: Any) -> Any:
        errors = {}
        if sole := self._sole.get(type(value)):
            tag, form, always_tagged = sole
            try:
                plain = form.write(value)
            except Exception as error:
                errors[tag] = under("", error)
            else:
                return {TAG: tag, **plain} if always_tagged else self._marked(tag, value, plain)
        plain, steps = once(self._nearest_fit, value, errors)
        distance.steps += steps
        return plain

    def _nearest_fit(self, value: Any, errors: dict[str, Refusal]) -> tuple[Any, int]:
        """The plain data and its distance. More than one member may take a subclass."""
        claimed, before = self._by_class.get(type(value), []), distance.steps
        fits: dict[str, tuple[Any, int]] = {}
        # A class's own members, then the rest: a float takes an int, and a record a subclass.
        for tag in (*self._likely(value, claimed), *self._members):
            if tag not in errors and tag not in fits:
                try:
                    fits[tag] = self._members[tag].write(value), distance.steps - before
                except Exception as error:
                    errors[tag] = under("", error)
                distance.steps = before
                if tag in fits and not fits[tag][1]:
                    break
        if not fits:
            raise self._explain(claimed, value, errors)
        plain, steps = fits[tag := min(fits, key=lambda each: fits[each][1])]
        return self._marked(tag, value, plain), steps

    def _likely(self, value: Any, claimed: list[str]) -> list[str]:
        """Those of the members whose `Literal` field does not rule a dict out."""
        key, by_choice = self._by_discriminator
        choice = value.get(key) if type(value) is dict else None
        return by_choice.get(choice, claimed) if type(choice) is str else claimed

    def _marked(self, tag: str, value: Any, plain: Any) -> Any:
        kind = type(plain)
        alone = len(self._by_kind[kind]) == 1 and not (kind is dict and TAG in plain)
        if alone or (isinstance(value, kind) and tag in self._owners.get(kind, ())):
            return plain
        return {TAG: tag, **plain} if _takes_tag(self._members[tag]) else {TAG: tag, VALUE: plain}

    def read(self, plain: Any, _: Any = None) -> Any:
        kind = type(plain)
        if kind is dict and TAG in plain:
            tag = plain[TAG]
            if type(tag) is not str or (form := self._by_tag.get(tag)) is None:
                known = ", ".join(map(repr, self._members))
                raise Mismatch(expected(f"one of {known}", tag).problem, f".{TAG}")
            if form.fields is not None and TAG not in form.fields:
                if form.ignores_unknown:
                    return form.read(plain)
                del (untagged := plain.copy())[TAG]
                return form.read(untagged)
            if VALUE not in plain:
                raise Mismatch(MISSING, f".{VALUE}")
            return form.read(plain[VALUE])
        errors: dict[str, Refusal] = {}
        if len(likely := self._by_kind[kind]) == 1:
            try:
                return self._members[likely[0]].read(plain)
            except Exception as error:
                errors[likely[0]] = under("", error)
        return once(self._read_only_fit, plain, errors)

    def _read_only_fit(self, plain: Any, errors: dict[str, Refusal]) -> Any:
        kind = type(plain)
        fits: dict[str, Any] = {}

        def offer(tags: Iterable[str]) -> None:
            for tag in tags:
                if tag not in errors and tag not in fits:
                    try:
                        fits[tag] = self._members[tag].read(plain)
                    except Exception as error:
                        errors[tag] = under("", error)

        for tag in self._owners.get(kind, ()):
            offer([tag])
            if tag in fits and type(fits[tag]) is kind:
                return fits[tag]
        if kind is dict:
            # A record that has to ignore some of the keys fits less well than one that does not.
            # It is not built unless it is needed, since its defaults may read a clock.
            offer(tag for tag in self._by_kind[dict] if not self._unknown(tag, plain))
            if len(fits) == 1 and self._members[tag := next(iter(fits))].fields is not None:
                return fits[tag]
        for tags in (self._by_kind[kind], self._members):
            offer(tags)
            if len(fits) == 1:
                return next(iter(fits.values()))
            if fits:
                raise Mismatch(f"could be {' or '.join(fits)}; say which with a {TAG!r} key")
        raise self._explain(self._by_kind[kind] if kind in (list, dict) else [], plain, errors)

    def _unknown(self, tag: str, given: dict[Any, Any]) -> int:
        """How many of the keys a member does not know."""
        fields = self._members[tag].fields
        return 0 if fields is None else len(given) - sum(key in given for key in fields)

    def _explain(self, likely: Sequence[str], given: Any, errors: dict[str, Refusal]) -> Refusal:
        """Why no member fits, in the words of those that came nearest."""
        if type(given) is dict and likely:
            distances = {tag: self._distance(tag, given) for tag in likely}
            likely = [tag for tag in likely if distances[tag] == min(distances.values())]
        if len(likely) < 2:
            return errors[likely[0]] if likely else expected(self._name, given)
        reasons = "; ".join(f"{t}{errors[t].path}: {errors[t].problem}"[:250] for t in likely)
        return Mismatch(f"fits no member of {self._name} ({reasons})")

    def _distance(self, tag: str, given: dict[Any, Any]) -> tuple[int, int]:
        choices = self._members[tag].discriminators.items()
        wrong = sum(
            key in given and not any(equal(given[key], each) for each in allowed)
            for key, allowed in choices
        )
        return wrong, self._unknown(tag, given)
