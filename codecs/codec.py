"""The public face of the package: hooks and migrations in, compiled functions out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from typing_extensions import TypeForm

from ..dsl.failures import UsageError
from .compiler import Compiler, Configure, Decoder, Encoder
from .forms import Watch
from .hints import identity, spell
from .migrations import Migration

T = TypeVar("T")
Old = TypeVar("Old")

# A codec is made for every simulation, so those with nothing of their own share what is compiled.
_SHARED: dict[tuple[bool, Watch | None], Compiler] = {}


class Codec:
    """Turns values into JSON and back: equal and of the same type, or refused with `CodecError`.

    >>> Codec().encode({2, 1}, set[int])
    b'[1,2]'

    Each `configure` is called with a `cattrs.Converter` to register hooks on, perhaps often.
    Add hooks and migrations before use: functions that were already handed out do not change.
    """

    # The two compilers that every crossing needs, once they have been looked up.
    _writer: Compiler | None
    _reader: Compiler | None

    def __init__(self, *configure: Configure) -> None:
        self._hooks = configure
        self._migrations: tuple[Migration, ...] = ()
        self._watch: Watch | None = None
        self._use({} if configure else _SHARED)

    def encode(self, value: T, hint: TypeForm[T], /) -> bytes:
        """`value` as JSON, if it is a `hint` all the way down."""
        return self.encoder(hint)(value)

    def decode(self, data: bytes, hint: TypeForm[T], /, *, exact: bool = False) -> T:
        """The value in `data`. With `exact`, unknown fields and duplicate keys are refused."""
        value: T = self._compiler(exact, self._watch).decoder(hint)(data)
        return value

    def encoder(self, hint: Any, /) -> Encoder:
        """`encode` for one type, compiled once. An unsupported type raises `UsageError` here."""
        if self._writer is None:
            self._writer = self._compiler(False, None)
        return self._writer.encoder(hint)

    def decoder(self, hint: Any, /) -> Decoder:
        """`decode` for one type, compiled once. An unsupported type raises `UsageError` here."""
        if self._reader is None:
            self._reader = self._compiler(False, self._watch)
        return self._reader.decoder(hint)

    def register_unstructure_hook(self, hint: TypeForm[T], hook: Callable[[T], Any], /) -> None:
        """As in cattrs: `hook(value)` gives the plain JSON data for a `hint`."""
        self._hooks += (lambda converter: converter.register_unstructure_hook(hint, hook),)
        self._use({})

    def register_structure_hook(self, hint: TypeForm[T], hook: Callable[[Any, Any], T], /) -> None:
        """As in cattrs: `hook(data, hint)` gives the value for plain JSON data."""
        self._hooks += (lambda converter: converter.register_structure_hook(hint, hook),)
        self._use({})

    def migrate(self, old: TypeForm[Old], new: TypeForm[T], upgrade: Callable[[Old], T], /) -> None:
        """Where a `new` is wanted and the data is shaped like an `old`, read `upgrade(old)`."""
        earlier = [identity(old)]
        for key in earlier:
            earlier += (identity(m.old) for m in self._migrations if identity(m.new) == key)
        if identity(new) in earlier:
            raise UsageError(f"migrating {spell(old)} to {spell(new)} would go round in a circle")
        self._migrations += (Migration(old, new, upgrade),)
        self._use({})

    def copy(self) -> Codec:
        """A codec with the same hooks and migrations that shares nothing compiled."""
        other = self.watched(self._watch)
        other._use({})
        return other

    def watched(self, watch: Watch | None, /) -> Codec:
        """This codec, but decoding calls `watch(fn, what)` in place of each `fn` of the user's.

        Those are hooks, migrations, validators, initializers and the factories of missing fields.
        Views with the same `watch` share what is compiled.
        """
        view = Codec(*self._hooks)
        view._migrations, view._compilers, view._watch = self._migrations, self._compilers, watch
        return view

    def _use(self, compilers: dict[tuple[bool, Watch | None], Compiler]) -> None:
        self._compilers = compilers
        self._writer = self._reader = None

    def _compiler(self, exact: bool, watch: Watch | None) -> Compiler:
        return self._compilers.get((exact, watch)) or self._compilers.setdefault(
            (exact, watch), Compiler(self._hooks, self._migrations, exact=exact, watch=watch)
        )
