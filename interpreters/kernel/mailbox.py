"""A run's signals and updates: buffered in order, and each taken once.

A message that a scope has taken is *unconsumed* until program code receives the result that holds
it. If that never happens, as in a lost race, it goes back to its place.
"""

from __future__ import annotations

import bisect
from collections import deque
from typing import TYPE_CHECKING, Any, TypeAlias

from ...codecs.crossings import decode_message
from ...codecs.failures import encode_failure
from ...dsl import Channel, CodecError, Failure, Request, Unanswered, Update
from ...dsl.failures import Continued
from ..determinism import guarded
from ..protocol.carryover import MessageKey
from ..protocol.effects import Answer
from ..protocol.events import Message, Outcome
from ..protocol.outcomes import Bug
from .scope import Routine, Scope
from .waiters import Waiters

if TYPE_CHECKING:
    from .run import Run

Declaration: TypeAlias = Channel[Any] | Update[Any, Any]
#: Names a queue of messages: whether they are updates, and their name.
_Queue: TypeAlias = tuple[bool, str]


class BufferedMessage:
    """A message in the mailbox. It is decoded when something first asks for it."""

    decoded_as: Declaration | None = None
    value: Any = None
    decodings = 0

    def __init__(self, number: int, message: Message) -> None:
        self.number, self.message = number, message
        self.queue = message.caller is not None, message.name
        self.key = None if message.key is None else MessageKey(*self.queue, message.key)
        self.callers = [message.caller]


def _queue(declaration: Declaration) -> _Queue:
    return isinstance(declaration, Update), declaration.name


class Mailbox:
    """The messages that have arrived, and the scopes that wait for one."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.arrived = 0
        self._buffered: dict[_Queue, deque[BufferedMessage]] = {}
        self._waiters: dict[_Queue, Waiters] = {}
        #: The queues that may have both a message and a waiter.
        self.matched: dict[_Queue, None] = {}
        #: Requests that have been taken and not answered.
        self.requests: dict[Request[Any, Any], BufferedMessage] = {}
        #: Senders' keys so far, oldest first. An update's has its message, and then its outcome.
        self.keys: dict[MessageKey, BufferedMessage | Outcome | None] = {}
        #: How many requests the handlers of `Serve` have carried out.
        self.served = 0
        #: How many unread signals there were when they last proved too large to carry.
        self.overflow = 0

    def channels(self) -> list[str]:
        """The names of the channels that the run has waited on."""
        return [name for is_update, name in self._waiters if not is_update]

    def earlier_reply(self, name: str, key: str | None) -> Outcome | None:
        """The answer that the update with this key got, if it has had one."""
        earlier = None if key is None else self.keys.get(MessageKey(True, name, key))
        return None if isinstance(earlier, BufferedMessage) else earlier

    def accept(self, message: Message) -> None:
        """Buffer a message, unless its sender's key has been seen."""
        buffered = BufferedMessage(self.arrived + 1, message)
        if buffered.key in self.keys:
            earlier = self.keys[buffered.key]
            if isinstance(earlier, BufferedMessage):
                earlier.callers.append(message.caller)
            elif earlier is not None:
                self._run.notify(Answer(message.caller, earlier))
            return
        self.arrived += 1
        if buffered.key is not None:
            self.keys[buffered.key] = buffered if message.caller is not None else None
        self._buffered.setdefault(buffered.queue, deque()).append(buffered)
        self.matched[buffered.queue] = None

    def peek(self, declaration: Declaration) -> BufferedMessage | None:
        """The first such message that is fit to be taken. Those before it are dropped."""
        queue = self._buffered.get(_queue(declaration))
        while queue:
            first = queue[0]
            decoded = first.decoded_as == declaration or self._decode(first, declaration)
            if decoded and self._passes_check(first):
                return first
            queue.popleft()
        return None

    def take(self, scope: Scope, buffered: BufferedMessage) -> Any:
        """Give a scope the message that `peek` found, and return what the program is to see."""
        self._buffered[buffered.queue].popleft()
        scope.unconsumed_messages.append(buffered)
        if isinstance(buffered.value, Request):
            self.requests[buffered.value] = buffered
        return buffered.value

    def wait(self, scope: Scope, declaration: Declaration) -> Routine[Any]:
        """Wait for the next such message, behind any scope that already does."""
        admission, queue = self._run.admission, _queue(declaration)
        if admission.history_full and (refusal := admission.refuse_new_work(scope)):
            raise refusal
        if queue not in self._waiters:
            self._waiters[queue] = Waiters(self._run)
        self.matched[queue] = None
        return (yield self._waiters[queue].wait(scope, declaration))

    def deliver(self) -> bool:
        """Give the earliest message that something waits for to its oldest waiter."""
        first: tuple[BufferedMessage, Scope] | None = None
        for queue in list(self.matched):
            buffered = None
            if waiters := self._waiters.get(queue):
                scope, declaration = next(iter(waiters.items()))
                try:
                    buffered = self.peek(declaration)
                except BaseException as error:
                    waiters.wake(scope, error=error)
                    return True
            if buffered is None:
                del self.matched[queue]
            elif first is None or buffered.number < first[0].number:
                first = buffered, scope
        if first:
            buffered, scope = first
            self._waiters[buffered.queue].wake(scope, self.take(scope, buffered))
        return first is not None

    def consume(self, scope: Scope) -> None:
        """Program code is about to receive the scope's result, so its messages cannot go back."""
        for each in scope.unconsumed_messages:  # It grows by the messages of each joined task.
            if isinstance(each, Scope):
                scope.take_messages(each)
        scope.unconsumed_messages = []

    def put_back(self, scope: Scope) -> None:
        """Return a scope's unconsumed messages to their places."""
        taken = [each for each in scope.unconsumed_messages if isinstance(each, BufferedMessage)]
        scope.unconsumed_messages = []
        for buffered in sorted(taken, key=lambda each: -each.number):
            bisect.insort(self._buffered[buffered.queue], buffered, key=lambda each: each.number)
            self.matched[buffered.queue] = None
            if isinstance(buffered.value, Request):
                del self.requests[buffered.value]

    def answer(self, buffered: BufferedMessage, outcome: Outcome, skip: int = 0) -> None:
        """Answer an update's callers, after the first `skip`, and keep the answer for repeats."""
        for caller in buffered.callers[skip:]:
            self._run.notify(Answer(caller, outcome))
        if buffered.key:
            self.keys[buffered.key] = outcome

    def _refuse(self, buffered: BufferedMessage, failure: Failure) -> None:
        self.answer(buffered, encode_failure(self._run.codec, failure))

    def unread(self) -> list[Message]:
        """The signals that nothing has taken, in order of arrival."""
        found = [each for key, queue in self._buffered.items() if not key[0] for each in queue]
        return [buffered.message for buffered in sorted(found, key=lambda each: each.number)]

    def backlog(self) -> int:
        """How many signals nothing has taken."""
        return sum(len(queue) for (is_update, _), queue in self._buffered.items() if not is_update)

    def overflowing(self) -> bool:
        """Whether the run should read on, because continuing as new would only restart it again."""
        if self.overflow and self.backlog() <= self.overflow // 2:
            self.overflow = 0
        return bool(self.overflow)

    def abandon_requests(self) -> None:
        """Tell the callers of requests that were taken that no answer will come."""
        requests, self.requests = self.requests, {}
        for request, buffered in requests.items():
            self._refuse(buffered, Unanswered(request.update.name, True))

    def refuse_waiting_updates(self, continuing: bool) -> None:
        """Refuse the updates that nothing has taken, because the run is closing."""
        for (is_update, name), queue in self._buffered.items():
            refusal = Continued(name) if continuing else Unanswered(name, False)
            while is_update and queue:
                self._refuse(queue.popleft(), refusal)

    def _decode(self, buffered: BufferedMessage, declaration: Declaration) -> bool:
        """Decode a message, and say whether it was well formed when it was first read."""
        run, admission, problem = self._run, self._run.admission, None
        name, args = declaration.name, buffered.message.args
        try:
            if isinstance(declaration, Update):
                value = decode_message(run.codec, args, declaration.request, f"update {name}")
                buffered.value = Request(declaration, value)
            else:
                buffered.value = decode_message(run.codec, args, declaration.type, f"signal {name}")
        except CodecError as error:
            problem = error

        def judge() -> str | None:
            if problem and isinstance(declaration, Channel):
                return "skip"
            return "history" if not admission.history_full and admission.nearly_full() else None

        buffered.decoded_as = declaration
        buffered.decodings += 1
        key = f"m{buffered.number}.{buffered.decodings}"
        verdict = admission.decide(key, judge, "skip", "history")
        if verdict == "skip":
            run.warn(run.root, f"skipped a malformed message: {problem or name}")
            return False
        if problem:
            raise Bug(problem)
        admission.history_full |= verdict == "history"
        return True

    def _passes_check(self, buffered: BufferedMessage) -> bool:
        """Check an update again: since it was accepted, the state or the check may be new."""
        is_update, name = buffered.queue
        if is_update and (check := self._run.queries.update_checks.get(name)):
            try:
                guarded(check, buffered.value.value)
            except Failure as refusal:
                self._run.note(self._run.root, f"refused {name}: {type(refusal).__name__}")
                self._refuse(buffered, refusal)
                return False
        return True
