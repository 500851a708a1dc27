"""A run's messages: buffered in order, taken once, and put back if the program never saw them."""

from __future__ import annotations

import bisect
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from ...codecs.crossings import decode_message, encode
from ...codecs.faults import Fault, to_fault
from ...dsl import (
    Cancelled,
    Channel,
    CodecError,
    Failure,
    NonDeterminism,
    NotHandled,
    Query,
    Request,
    Unanswered,
    Update,
)
from ...dsl.failures import Continued
from ..determinism import guarded
from .carried import Key
from .effects import Answer
from .events import Message, Outcome
from .scope import Bug, Scope, Steps

if TYPE_CHECKING:
    from .run import Run

Source: TypeAlias = Channel[Any] | Update[Any, Any]
#: Whether it is for updates, and its name.
_Slot: TypeAlias = tuple[bool, str]


class Letter:
    """A message in the mailbox. It is decoded when something first asks for it."""

    source: Source | None = None
    value: Any = None
    readings = 0

    def __init__(self, number: int, message: Message) -> None:
        self.number = number
        self.message = message
        self.slot = message.caller is not None, message.name
        self.callers = [message.caller]


def _slot(source: Source) -> _Slot:
    return isinstance(source, Update), source.name


class Mailbox:
    """Signals and updates in, published state and queries out."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.arrived = 0
        self._letters: dict[_Slot, deque[Letter]] = {}
        self._waiters: dict[_Slot, OrderedDict[Scope, Source]] = {}
        #: The slots that may have both a letter and a waiter.
        self.matched: dict[_Slot, None] = {}
        #: Requests that have been taken and not answered.
        self.requests: dict[Request[Any, Any], Letter] = {}
        #: Senders' keys so far, oldest first, each with its update's letter or outcome.
        self.keys: dict[Key, Letter | Outcome | None] = {}
        #: How many requests the handlers of `Serve` have carried out.
        self.served = 0
        #: How many unread signals there were when they last proved too large to carry.
        self.overflow = 0
        self.states: dict[str, bytes] = {}
        self.queries: dict[str, tuple[Query[Any, Any], Callable[[Any], Any]]] = {}
        self.checks: dict[str, Callable[[Any], Any]] = {}

    # What a driver calls, between turns. None changes anything.

    def refusal(self, name: str, args: Sequence[bytes], key: str | None) -> Fault | None:
        """The reason to refuse an update before it enters history, if there is one."""
        definition, codec = self._run.definition, self._run.codec
        try:
            update = definition.updates.get(name)
            if update is None:
                known = ", ".join(definition.updates) or "none"
                raise NotHandled(f"{definition.name} has no update {name!r}; it accepts: {known}")
            value = decode_message(codec, args, update.request, f"update {name}")
            if key is None or Key(True, name, key) not in self.keys:
                for check in filter(None, (update.validate, self.checks.get(name))):
                    guarded(check, value)
        except (Exception, NonDeterminism) as error:
            return to_fault(codec, error)
        return None

    def query(self, name: str, args: Sequence[bytes]) -> Outcome:
        """The answer to a query. Temporal gives its caller no more of a failure than the text."""
        run = self._run
        if name not in self.queries and name not in self.states:
            known = ", ".join([*self.states, *self.queries]) or "nothing"
            missing = f"the run has not published {name!r}; it has published {known}"
            return to_fault(run.codec, NotHandled(missing))
        try:
            if name in self.queries:
                query, answer = self.queries[name]
                argument = decode_message(run.codec, args, query.argument, f"query {name}")
                value = guarded(answer, argument)
                data = encode(run.codec, value, query.result, f"answer to {name}")
            else:
                data = self.states[name]
            if refusal := run.limits.oversize(len(data), f"the answer to {name}"):
                raise refusal
        except (Exception, NonDeterminism) as error:
            return to_fault(run.codec, NotHandled(f"{type(error).__name__}: {error}"))
        return data

    def channels(self) -> list[str]:
        """The names of the channels that the run has waited on."""
        return [name for is_update, name in self._waiters if not is_update]

    def answered(self, name: str, key: str | None) -> Outcome | None:
        """The answer that the update with this key got, if it has had one."""
        earlier = None if key is None else self.keys.get(Key(True, name, key))
        return None if isinstance(earlier, Letter) else earlier

    # What the kernel calls.

    def accept(self, message: Message) -> None:
        """Buffer a message, unless its sender's key has been seen."""
        key = _key(message)
        if key is not None and key in self.keys:
            earlier = self.keys[key]
            if isinstance(earlier, Letter):
                earlier.callers.append(message.caller)
            elif earlier is not None:
                self._run.notify(Answer(message.caller, earlier))
            return
        self.arrived += 1
        letter = Letter(self.arrived, message)
        if key is not None:
            self.keys[key] = letter if message.caller is not None else None
        self._letters.setdefault(letter.slot, deque()).append(letter)
        self.matched[letter.slot] = None

    def peek(self, source: Source) -> Letter | None:
        """The first letter of `source` that is fit to be taken. Those before it are dropped."""
        letters = self._letters.get(_slot(source))
        while letters:
            letter = letters[0]
            if (letter.source == source or self._read(letter, source)) and self._passes(letter):
                return letter
            letters.popleft()
        return None

    def take(self, scope: Scope, letter: Letter) -> Any:
        """Give a scope the letter that `peek` found, and return what the program is to see."""
        self._letters[letter.slot].popleft()
        scope.unseen.append(letter)
        if isinstance(letter.value, Request):
            self.requests[letter.value] = letter
        return letter.value

    def wait(self, scope: Scope, source: Source) -> Steps[Any]:
        """Wait for the next letter of `source`, behind any scope that already does."""
        run, slot = self._run, _slot(source)
        if run.operations.full and (refusal := run.operations.lack_of_history(scope)):
            raise refusal

        def leave() -> None:
            del waiters[scope]
            run.resume(scope, error=Cancelled())

        waiters = self._waiters.setdefault(slot, OrderedDict())
        waiters[scope] = source
        self.matched[slot] = None
        return (yield run.park(scope, leave))

    def deliver(self) -> bool:
        """Give the earliest letter that something waits for to its oldest waiter."""
        first: tuple[Letter, Scope] | None = None
        for slot in list(self.matched):
            letter = None
            if waiters := self._waiters.get(slot):
                scope, source = next(iter(waiters.items()))
                try:
                    letter = self.peek(source)
                except BaseException as error:
                    del waiters[scope]
                    self._run.resume(scope, error=error)
                    return True
            if letter is None:
                del self.matched[slot]
            elif first is None or letter.number < first[0].number:
                first = letter, scope
        if first:
            letter, scope = first
            del self._waiters[letter.slot][scope]
            self._run.resume(scope, self.take(scope, letter))
        return first is not None

    def seen(self, scope: Scope) -> None:
        """Program code is about to see the scope's result, so its messages are spent."""
        for each in scope.unseen:  # It grows as the results of joined tasks are opened.
            if isinstance(each, Scope):
                scope.unseen += each.unseen
                each.unseen = []
        scope.unseen = []

    def put_back(self, scope: Scope) -> None:
        """Return the messages of a result that will never be seen to their places."""
        letters = [each for each in scope.unseen if isinstance(each, Letter)]
        scope.unseen = []
        for letter in sorted(letters, key=lambda each: -each.number):
            bisect.insort(self._letters[letter.slot], letter, key=lambda each: each.number)
            self.matched[letter.slot] = None
            if isinstance(letter.value, Request):
                del self.requests[letter.value]

    def settle(self, letter: Letter, outcome: Outcome, told: int = 0) -> None:
        """Answer an update's callers, but for the first `told`, and remember it for repeats."""
        for caller in letter.callers[told:]:
            self._run.notify(Answer(caller, outcome))
        if key := _key(letter.message):
            self.keys[key] = outcome

    def unread(self) -> list[Message]:
        """The signals that nothing has taken, in order of arrival."""
        found = [each for slot, queue in self._letters.items() if not slot[0] for each in queue]
        return [letter.message for letter in sorted(found, key=lambda each: each.number)]

    def backlog(self) -> int:
        """How many signals nothing has taken."""
        return sum(len(queue) for (is_update, _), queue in self._letters.items() if not is_update)

    def overflowing(self) -> bool:
        """Whether the run should read on, because continuing as new would only restart it again."""
        if self.overflow and self.backlog() <= self.overflow // 2:
            self.overflow = 0
        return bool(self.overflow)

    def abandon_requests(self) -> None:
        """Tell the callers of requests that were taken that no answer will come."""
        requests, self.requests = self.requests, {}
        for request, letter in requests.items():
            self.settle(letter, to_fault(self._run.codec, Unanswered(request.update.name, True)))

    def turn_away(self, continuing: bool) -> None:
        """Refuse the updates that nothing has taken, because the run is closing."""
        for (is_update, name), letters in self._letters.items():
            refusal = Continued(name) if continuing else Unanswered(name, False)
            while is_update and letters:
                self.settle(letters.popleft(), to_fault(self._run.codec, refusal))

    def _read(self, letter: Letter, source: Source) -> bool:
        """Decode a letter, and say whether it was well formed when it was first read."""
        run, problem = self._run, None
        name, args = source.name, letter.message.args
        try:
            if isinstance(source, Update):
                value = decode_message(run.codec, args, source.request, f"update {name}")
                letter.value = Request(source, value)
            else:
                letter.value = decode_message(run.codec, args, source.type, f"signal {name}")
        except CodecError as error:
            problem = error

        def judge() -> str | None:
            if problem and isinstance(source, Channel):
                return "skip"
            return "history" if not run.operations.full and run.operations.nearly_full() else None

        letter.source = source
        letter.readings += 1
        verdict = run.decide(f"m{letter.number}.{letter.readings}", judge, "skip", "history")
        if verdict == "skip":
            run.warn(run.root, f"skipped a malformed message: {problem or name}")
            return False
        if problem:
            raise Bug(problem)
        run.operations.full |= verdict == "history"
        return True

    def _passes(self, letter: Letter) -> bool:
        """Check an update again: the state may have changed while it waited, or been unborn."""
        is_update, name = letter.slot
        if is_update and name in self.checks:
            try:
                guarded(self.checks[name], letter.value.value)
            except Failure as refusal:
                self._run.note(self._run.root, f"refused {name}: {type(refusal).__name__}")
                self.settle(letter, to_fault(self._run.codec, refusal))
                return False
        return True


def _key(message: Message) -> Key | None:
    if message.key is None:
        return None
    return Key(message.caller is not None, message.name, message.key)
