"""The stored form of a batch of a `Map`.

It goes to the same activity as a batch of `All`, but is an object and not an array. Items and
results are plain lists, so that a workflow handles them without a step for each.
"""

import itertools
from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from ...codecs.failures import FailureData
from .batches import Batch, BatchOutcome, ResumedCall, shortened, without_result
from .batches import without_results as without_results_of_all
from .limits import Limits

#: After so many seconds a batch begins no more calls, and gives the rest back.
SLICE_SECONDS = 5
TIMED_OUT = FailureData("Timeout", "the start to close timeout passed", retryable=True)
#: Ends the calls that a batch may have begun after its last checkpoint.
WORKER_LOST = FailureData("Timeout", "its worker was lost", retryable=True)
# Only so many of a batch's crashes keep their stack.
_FULL_CRASHES = 3
_AGAIN = BatchOutcome(again=True)


class Span(msgspec.Struct, omit_defaults=True):
    """Consecutive items that have had the same attempts. `first` is the index of the first."""

    first: int
    items: list[Raw]
    attempt: int = 1
    #: The heartbeat details of a lone item's last attempt.
    heartbeat: bytes = b""
    #: When they are to be tried, and when their first attempt was sent.
    due: float = 0
    since: float = 0
    #: How many attempts came before an operator's `retry`, which began the retry policy again.
    earlier: int = 0

    @property
    def policy_attempt(self) -> int:
        """The attempt as the retry policy counts it."""
        return self.attempt - self.earlier

    def slice(self, start: int, stop: int | None = None) -> Span:
        """Some of its items."""
        return replace(self, first=self.first + start, items=self.items[start:stop])

    def calls(self) -> Iterator[ResumedCall]:
        """A call for each of its items."""
        numbers, attempts = itertools.count(self.first), itertools.repeat(self.attempt)
        heartbeats = itertools.repeat(self.heartbeat)
        return map(ResumedCall, numbers, attempts, zip(self.items), heartbeats, strict=False)


class MapRules(msgspec.Struct, omit_defaults=True):
    """How a worker is to run the calls."""

    #: The map's id, and the workflow id, run id and workflow of the run that yielded it.
    id: str
    owner: tuple[str, str, str]
    #: For each call, in seconds.
    timeout: float
    #: How many calls run at once.
    width: int = 1
    #: The seconds before the first call begins, and from each to the next.
    delay: float = 0
    gap: float = 0
    #: Once more calls than this have failed for good, no more begin.
    tolerate: int | None = None
    #: Whether the activity's heartbeat timeout is the call's own, and not only the batch's.
    heartbeats: bool = False


class MapCalls(msgspec.Struct):
    """The argument of a batch."""

    rules: MapRules
    spans: list[Span]

    def calls(self) -> Iterator[ResumedCall]:
        """Each call, whose number is its item's index."""
        return itertools.chain.from_iterable(span.calls() for span in self.spans)


class MapOutcomes(msgspec.Struct):
    """The result of a batch. Calls begin in order, and `results` has a place for each that did."""

    results: list[Raw]
    #: By place, the calls that have no result.
    others: dict[int, BatchOutcome] = {}
    #: How long the calls took in all.
    seconds: float = 0


def is_of_map(data: bytes) -> bool:
    """Whether a batch's argument or result is that of a `Map`."""
    return data.startswith(b"{")


def calls_in(data: bytes, limits: Limits) -> list[ResumedCall]:
    """The calls in a batch of either kind."""
    if is_of_map(data):
        return list(msgspec.json.decode(data, type=MapCalls).calls())
    return Batch(data, limits).calls


def without_results(data: bytes) -> bytes:
    """The result of a batch of either kind, for a history that has no room for it."""
    if not is_of_map(data):
        return without_results_of_all(data)
    answer = msgspec.json.decode(data, type=MapOutcomes)
    for place, result in enumerate(answer.results):
        if not (kept := without_result(answer.others.get(place) or BatchOutcome(result))).result:
            answer.results[place], answer.others[place] = Raw(b"0"), kept
    return msgspec.json.encode(answer)


class MapTally:
    """Collects the outcomes of a batch's calls, as far as one payload holds them."""

    def __init__(self, data: bytes, limits: Limits) -> None:
        self.given = msgspec.json.decode(data, type=MapCalls)
        self.rules = self.given.rules
        self.count = sum(len(span.items) for span in self.given.spans)
        #: For each call that has begun, its result or else `None`.
        self.results: list[bytes | None] = []
        self.seconds = 0.0
        #: Whether more calls may begin.
        self.open = True
        self._others: dict[int, BatchOutcome] = {}
        self._room = self._payload_bytes = limits.largest_payload_bytes - 32 * self.count
        self._largest = self._failed = 0

    def add_result(self, place: int, data: bytes) -> None:
        """Keep the result of a call that has begun."""
        if self._take_room(len(data)):
            self.results[place] = data

    def add_failure(self, place: int, failure: FailureData, heartbeat: bytes = b"") -> None:
        """Keep the failure of a call that has begun."""
        if not failure.retryable:
            self._failed += not failure.unstarted
            tolerate = self.rules.tolerate
            self.open &= tolerate is None or self._failed <= tolerate
        elif len(self._others) >= _FULL_CRASHES:
            failure = shortened(failure)
        # The details must also fit beside other items, in a later batch.
        resumes = failure.retryable and len(heartbeat) < self._payload_bytes // 4
        entry = BatchOutcome(failure=failure, heartbeat=heartbeat if resumes else b"")
        if self._take_room(len(msgspec.json.encode(entry))):
            self._others[place] = entry

    def _take_room(self, size: int) -> bool:
        """The first outcome is always kept, so that every batch gets further."""
        if size > self._largest:
            first, self._largest = not self._largest, size
            if size > self._room and not first:
                self.open = False
                return False
        elif size > self._room:
            return False
        self._room -= size
        if self._room < 2 * self._largest * self.rules.width:
            self.open = False
        return True

    def resume(self, checkpoint: bytes | None, heartbeats: Iterable[bytes]) -> None:
        """Take over from a lost worker. Any call that is not in its checkpoint may have begun."""
        found = msgspec.json.decode(checkpoint or b'{"results":[]}', type=MapOutcomes)
        self._room -= len(checkpoint or b"")
        self._others = {place: each for place, each in found.others.items() if not each.again}
        self.results = [
            None if p in found.others else bytes(r) for p, r in enumerate(found.results)
        ]
        self.results += [None] * (self.count - len(self.results))
        for place, heartbeat in enumerate(heartbeats):
            if self.results[place] is None and place not in self._others:
                self.add_failure(place, WORKER_LOST, heartbeat)

    def result(self) -> bytes:
        """The batch's result so far. A call that has begun and has no outcome is to run again."""
        results: list[bytes | None] = self.results.copy()
        others = {}
        if None in results:
            for place in [place for place, each in enumerate(results) if each is None]:
                results[place], others[place] = b"0", self._others.get(place, _AGAIN)
        parts = b",".join(filter(None, results)), msgspec.json.encode(others), self.seconds
        return b'{"results":[%b],"others":%b,"seconds":%.9f}' % parts
