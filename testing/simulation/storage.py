"""The values of a simulation's `Ref`s, in memory."""

from collections.abc import Callable

from ...codecs.refs import value_hash
from ...dsl.refs import Claim, StoredValueError


class MemoryStore:
    """A `RefStore` whose claims depend only on the values, so that recordings are stable."""

    def __init__(self) -> None:
        self._values: dict[str, bytes] = {}

    def put(self, data: bytes) -> Claim:
        sha256 = value_hash(data)
        self._values[sha256] = data
        return Claim(sha256, len(data), "default", "simulation", {"key": sha256})

    def get(self, claim: Claim) -> bytes:
        if claim.sha256 not in self._values:
            raise StoredValueError(claim.sha256, "was not stored by this simulation")
        return self._values[claim.sha256]

    async def get_async[T](self, claim: Claim, decode: Callable[[bytes], T]) -> T:
        return decode(self.get(claim))
