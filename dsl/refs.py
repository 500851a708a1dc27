"""Large values that workflows pass on and never load."""

import sys
import weakref
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Protocol

import attrs

from .failures import InfrastructureFailure, UsageError

#: An audit event, which the guard refuses in workflow code. `dsl` cannot import the guard.
REF_EVENT = "yieldwork.ref"
NO_STORAGE = "a Ref needs storage: give Client.connect a storage=, or Simulation storage=True"
#: Has an entry for each result of `Ref.of` that is alive. While it is empty, encoding does no I/O.
HELD: weakref.WeakValueDictionary[int, Ref[Any]] = weakref.WeakValueDictionary()


@attrs.define
class StoredValueError(InfrastructureFailure):
    """A value in external storage is missing or has been altered. `key` is its name there."""

    conclusive: ClassVar[bool] = False

    key: str
    problem: str

    def __str__(self) -> str:
        return f"the stored value {self.key} {self.problem}"


class Claim(NamedTuple):
    """Where a `Ref`'s value is stored, and the hash and length of its JSON."""

    sha256: str
    size: int
    namespace: str
    driver: str
    #: What the storage driver needs to find it.
    data: Mapping[str, str]


class RefStore(Protocol):
    """Keeps the JSON of `Ref`s. The methods that are not async block."""

    def put(self, data: bytes) -> Claim: ...

    def get(self, claim: Claim) -> bytes: ...

    async def get_async[T](self, claim: Claim, decode: Callable[[bytes], T]) -> T: ...


class Source(NamedTuple):
    """What a `Ref` that was received is loaded with."""

    store: RefStore | None
    decode: Callable[[bytes], Any]


class Ref[T]:
    """A value in external storage. History holds only its name, and workflows never load it.

    >>> Ref.of("a long text").load()
    'a long text'

    Two are equal if their values are written alike, wherever those are stored.
    """

    __slots__ = ("__weakref__", "claim", "held", "source")

    def __init__(
        self, held: tuple[T] | None, claim: Claim | None, source: Source | None, /
    ) -> None:
        #: One from `Ref.of` holds its value, and has the claim from when it was last sent.
        self.held, self.claim, self.source = held, claim, source

    @staticmethod
    def of[V](value: V, /) -> Ref[V]:
        """Wrap a value, which is stored when the `Ref` is returned or sent.

        It is then checked and written as the `T` of the `Ref[T]` that is declared there.
        """
        sys.audit(REF_EVENT, "Ref.of()")
        return _held(value)

    def load(self) -> T:
        """The value. This blocks while it is fetched, so async code should use `load_async`."""
        sys.audit(REF_EVENT, "Ref.load()")
        if self.held:
            return self.held[0]
        store, claim, decode = self._stored()
        return decode(store.get(claim))

    async def load_async(self) -> T:
        """The value, fetched and decoded while the event loop goes on."""
        if self.held:
            return self.held[0]
        store, claim, decode = self._stored()
        return await store.get_async(claim, decode)

    def _stored(self) -> tuple[RefStore, Claim, Callable[[bytes], T]]:
        if not (self.claim and self.source and self.source.store):
            raise UsageError(NO_STORAGE)
        return self.source.store, self.claim, self.source.decode

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Ref):
            return NotImplemented
        if self.claim and other.claim:
            return self.claim.sha256 == other.claim.sha256
        return self.held == other.held

    def __hash__(self) -> int:
        if self.held or not self.claim:
            raise TypeError("a Ref from Ref.of is unhashable, since it is not yet stored")
        return hash(self.claim.sha256)

    def __repr__(self) -> str:
        if self.held or not self.claim:
            return "Ref.of(...)"
        return f"Ref({self.claim.sha256[:8]}, {self.claim.size:,} bytes)"

    def __reduce__(self) -> tuple[Any, ...]:
        return (_held, self.held) if self.held else (Ref, (None, self.claim, self.source))

    def __deepcopy__(self, memo: object) -> Ref[T]:
        return self


def _held[T](value: T) -> Ref[T]:
    ref = Ref((value,), None, None)
    HELD[id(ref)] = ref
    return ref
