"""The public face of the package: hooks and migrations in, compiled functions out."""

from collections.abc import Callable
from operator import methodcaller
from typing import Any, NamedTuple, TypeForm

import cattrs

from ..dsl.failures import UsageError
from ..dsl.refs import RefStore
from .compiler import Compiler, CustomPayloads, Decoder, Encoder
from .converter import StrictConverter
from .forms import Watch
from .hints import identity, spell
from .labels import split_label
from .migrations import Migration
from .same_keys import never_runs
from .text import parse

Configure = Callable[[cattrs.Converter], object]


class _Mode(NamedTuple):
    """What a converter is made for. See `forms.FormSource`."""

    exact: bool = False
    watch: Watch | None = None
    for_comparison: bool = False
    #: It is for workflow code, in a codec that has a store for `Ref`s, and must not use that.
    in_workflow: bool = False


# A codec is made for every simulation, so those with nothing of their own share what is compiled.
_SHARED: dict[_Mode, Compiler] = {}


class Codec:
    """Turns values into JSON and back: equal and of the same type, or refused with `CodecError`.

    >>> Codec().encode({2, 1}, set[int])
    b'[1,2]'

    Each `configure` is called with a `cattrs.Converter` to customise, perhaps often.
    Add hooks and migrations before use: functions that were already handed out do not change.
    """

    # The two compilers that every crossing needs, once they have been looked up.
    _writer: Compiler | None
    _reader: Compiler | None

    def __init__(self, *configure: Configure) -> None:
        self._hooks = configure
        self._migrations: tuple[Migration, ...] = ()
        self._watch: Watch | None = None
        self._custom: CustomPayloads | None = None
        self._store: RefStore | None = None
        self._use({} if configure else _SHARED)

    def encode[T](self, value: T, hint: TypeForm[T], /) -> bytes:
        """`value` as JSON, if it is a `hint` all the way down."""
        return split_label(self.encoder(hint)(value))[0]

    def decode[T](self, data: bytes, hint: TypeForm[T], /, *, exact: bool = False) -> T:
        """The value in `data`. With `exact`, unknown fields and duplicate keys are refused."""
        value: T = self._compiler(_Mode(exact, self._watch)).decoder(hint)(data)
        return value

    def encoder(self, hint: Any, /) -> Encoder:
        """`encode` for one type, compiled once. An unsupported type raises `UsageError` here.

        The JSON may end in whitespace that tells `payloads.to_payload` which encoding to use.
        """
        if self._writer is None:
            self._writer = self._compiler(_Mode(in_workflow=bool(self._watch and self._store)))
        return self._writer.encoder(hint)

    def decoder(self, hint: Any, /) -> Decoder:
        """`decode` for one type, compiled once. An unsupported type raises `UsageError` here."""
        if self._reader is None:
            self._reader = self._compiler(_Mode(watch=self._watch))
        return self._reader.decoder(hint)

    def comparable(self, data: bytes, hint: Any, /) -> Any:
        """`data` as today's `hint` would write it, in plain data that is equal if the values are.

        Defaults are filled in, migrations applied, and unknown fields and pydantic's notes dropped.
        """
        compiler = self._compiler(_Mode(for_comparison=True))
        return parse(compiler.encoder(hint)(compiler.decoder(hint)(data)))

    def register_unstructure_hook[T](self, hint: TypeForm[T], hook: Callable[[T], Any], /) -> None:
        """As in cattrs: `hook(value)` gives the plain JSON data for a `hint`."""
        self._hooks += (methodcaller("register_unstructure_hook", hint, hook),)
        self._use({})

    def register_structure_hook[T](
        self, hint: TypeForm[T], hook: Callable[[Any, Any], T], /
    ) -> None:
        """As in cattrs: `hook(data, hint)` gives the value for plain JSON data."""
        self._hooks += (methodcaller("register_structure_hook", hint, hook),)
        self._use({})

    def migrate[Old, T](
        self,
        old: TypeForm[Old],
        new: TypeForm[T],
        upgrade: Callable[[Old], T],
        /,
        *,
        same_keys: bool = False,
    ) -> None:
        """Where a `new` is wanted and the data is shaped like an `old`, read `upgrade(old)`.

        Old data that has the same keys as `new` and fits it is never upgraded, so that raises
        `UsageError`. Pass `same_keys` if a union's tag or a validator tells the two apart.
        """
        earlier = [identity(old)]
        for key in earlier:
            earlier += (identity(m.old) for m in self._migrations if identity(m.new) == key)
        if identity(new) in earlier:
            raise UsageError(f"migrating {spell(old)} to {spell(new)} would go round in a circle")
        migration = Migration(old, new, upgrade)
        # The hooks are consulted last, since they may name classes that are not defined yet.
        converters = (each._compiler(_Mode()).converter for each in (Codec(), self))
        if not same_keys and all(never_runs(migration, each) for each in converters):
            raise UsageError(
                f"the migration from {spell(old)} to {spell(new)} would never run: they have the "
                f"same keys, so old data reads as a {spell(new)}. Rename the field whose meaning "
                "changed, or pass same_keys=True if the old data always has a union's tag."
            )
        self._migrations += (migration,)
        self._use({})

    def copy(self) -> Codec:
        """A codec with the same hooks and migrations that shares nothing compiled."""
        other = self.watched(self._watch)
        other._use({})
        return other

    def with_custom_payloads(self, custom: CustomPayloads, /) -> Codec:
        """A copy that consults a client's own payload converter. See `payloads.codec_for`."""
        other = self.copy()
        other._custom = custom
        return other

    def with_ref_store(self, store: RefStore, /) -> Codec:
        """A copy that stores the values of the `Ref`s that it writes, and loads those it reads."""
        other = self.copy()
        other._store = store
        return other

    @property
    def has_storage(self) -> bool:
        """Whether it has such a store, so that its client can send a payload of any size."""
        return self._store is not None

    def watched(self, watch: Watch | None, /) -> Codec:
        """This codec, but decoding calls `watch(fn, what)` in place of each `fn` of the user's.

        Those are hooks, migrations, validators, initializers and the factories of missing fields.
        Views with the same `watch` share what is compiled.
        """
        view = Codec(*self._hooks)
        view._migrations, view._compilers, view._watch = self._migrations, self._compilers, watch
        view._custom, view._store = self._custom, self._store
        return view

    def __deepcopy__(self, memo: object) -> Codec:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        # A `Ref` takes its codec to a process pool, if the hooks can be pickled.
        hooks = {"_hooks": self._hooks, "_migrations": self._migrations, "_store": self._store}
        return Codec, (), {**hooks, "_compilers": {}}

    def _use(self, compilers: dict[_Mode, Compiler]) -> None:
        self._compilers = compilers
        self._writer = self._reader = None

    def _compiler(self, mode: _Mode) -> Compiler:
        if mode not in self._compilers:
            # For the hooks that cattrs generates, `exact` is `forbid_extra_keys`.
            converter = StrictConverter(forbid_extra_keys=mode.exact)
            converter.exact, converter.watch, converter.for_comparison, in_workflow = mode
            converter.in_workflow = in_workflow
            if self._store and not (in_workflow or mode.watch):
                converter.refs = self._store, self.watched(None)
            converter.migrations = self._migrations
            for configure in self._hooks:
                configure(converter)
            converter.configured = True
            self._compilers.setdefault(mode, Compiler(converter, self._custom))
        return self._compilers[mode]
