"""A run's signals and updates: buffered in order, and each taken once.

A message that a scope has taken is *unconsumed* until program code receives the result that holds
it. If that never happens, as in a lost race, it goes back to its place.
"""

import bisect
import functools
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from ...codecs.failures import encode_failure
from ...dsl import Channel, Failure, Request, Unanswered, Update
from ...dsl.failures import Continued
from ..determinism import guarded
from ..protocol.actions import MEND
from ..protocol.carryover import MessageKey
from ..protocol.effects import Answer
from ..protocol.events import NOTHING, Message, Outcome
from ..protocol.outcomes import Bug, encode_program_failure
from ..protocol.status import SKIP
from ..protocol.streams import FLUSH, Usage
from .buffered import BufferedMessage, Declaration, QueueKey, Unreadable, decode_into
from .scope import Routine, Scope
from .streams import Streams
from .waiters import Waiters

if TYPE_CHECKING:
    from .commands.history import HistoryWatch
    from .run import Run


def _queue(declaration: Declaration) -> QueueKey:
    return isinstance(declaration, Update), declaration.name


def finish_signals(scope: Scope, declaration: Declaration) -> None:
    """A task that asks a channel for more has finished with what it took from it before."""
    if (in_hand := scope.inherited.signals_in_hand) and isinstance(declaration, Channel):
        in_hand.pop(declaration.name, None)


def _is_handling(scope: Scope, signal: Message, channel: str) -> bool:
    """Whether the `Serve` handler or the task that received a signal in `scope` is still at it."""
    if (in_hand := scope.inherited.signals_in_hand) is None:
        return scope.kind == "handler" and not scope.done
    while scope.parent and scope.parent.inherited.signals_in_hand is in_hand:
        scope = scope.parent
    return not scope.done and any(each is signal for each in in_hand.get(channel, ()))


class Mailbox:
    """The messages that have arrived, and the scopes that wait for one."""

    #: How many of each the server has delivered to this run, which it limits.
    signals = updates = 0
    #: Each is made when it is first needed, since most runs have no use for it.
    history_watch: HistoryWatch | None = None
    _streams: Streams | None = None
    #: Told of each signal that leaves for good, with a check of whether it is still being handled.
    on_taken: Callable[[Message, Callable[[], bool]], None] | None = None

    def __init__(self, run: Run) -> None:
        self._run = run
        self.arrived = 0
        self._buffered: dict[QueueKey, deque[BufferedMessage]] = {}
        self._waiters: dict[QueueKey, Waiters] = {}
        #: The queues that may have both a message and a waiter.
        self.matched: dict[QueueKey, None] = {}
        #: Requests that have been taken and not answered.
        self.requests: dict[Request[Any, Any], BufferedMessage] = {}
        #: Senders' keys so far, oldest first. An update's has its message, and then its outcome.
        self.keys: dict[MessageKey, BufferedMessage | Outcome | None] = {}
        #: How many values branches have given with `Reply`.
        self.replied = 0
        #: How many requests the handlers of `Serve` have carried out.
        self.served = 0
        #: How many signals those handlers are at work on, and how many `Serve` commands are running
        #: whose handlers wait.
        self.signals_in_service = self.waiting_handlers = 0
        #: The updates that a `Serve` has taken up.
        self.served_updates: set[str] = set()
        #: Signals with a key that have not been decoded yet.
        self._undecoded: dict[MessageKey, BufferedMessage] = {}
        #: By channel, a first signal that this worker cannot read, which holds up those behind it.
        self.unreadable: dict[str, Unreadable] = {}
        #: How many unread signals there were when they last proved too large to carry.
        self.overflow = 0

    @property
    def streams(self) -> Streams:
        """The items that have been emitted."""
        if self._streams is None:
            self._streams = Streams(self._run, self._run.lifetime.carryover.streams)
        return self._streams

    def has_streams(self) -> bool:
        """Whether this run, or one that it continues, may have any."""
        return self._streams is not None or bool(self._run.lifetime.carryover.streams)

    def usage(self) -> Usage:
        """What the run has used of the limits that activities' items count against."""
        return Usage(*self._run.driver.history(), self.signals)

    def channels(self) -> list[str]:
        """The names of the channels that the run has waited on."""
        return [name for is_update, name in self._waiters if not is_update]

    def has_taken(self, key: MessageKey) -> bool:
        """Whether a message with this key has come, and is not a signal that is still unread."""
        return key in self.keys and key not in self._undecoded

    def taken_keys(self) -> list[tuple[MessageKey, Outcome | None]]:
        """The keys of the signals that have been taken, and of answered updates with the answer."""
        return [
            (key, seen)
            for key, seen in self.keys.items()
            if self.has_taken(key) and not isinstance(seen, BufferedMessage)
        ]

    def earlier_reply(self, name: str, key: str | None) -> Outcome | None:
        """The answer that the update with this key got, if it has had one."""
        earlier = None if key is None else self.keys.get(MessageKey(True, name, key))
        return None if isinstance(earlier, BufferedMessage) else earlier

    def accept(self, message: Message, *, own: bool = False) -> None:
        """Buffer a message, unless its sender's key has been seen."""
        self.signals += message.caller is None
        self.updates += message.caller is not None
        if message.name == FLUSH and message.caller is None:
            self._dropped(message)
            return self.streams.accept(message)
        if message.name == SKIP and message.caller is not None:
            return self._skip(message)
        if message.name == MEND and message.caller is not None:
            return self._run.status.failing.accept(message)
        buffered = BufferedMessage(self.arrived + 1, message, self._run.definition)
        if buffered.key in self.keys:
            earlier = self.keys[buffered.key]
            if (first := self._undecoded.get(buffered.key)) and first.message.args != message.args:
                first.resent.append(message)
                if (held := self.unreadable.get(buffered.queue[1])) and held.buffered is first:
                    held.release()
            if isinstance(earlier, BufferedMessage):
                earlier.callers.append(message.caller)
            elif earlier is not None:
                self._run.notify(Answer(message.caller, earlier))
            return self._dropped(message)
        self.arrived += 1
        # A retry sends its own signals again by itself.
        if message.caller is None and not own and self._run.lifetime.signals is not None:
            self._run.lifetime.signals.append(message)
        if buffered.key is not None and message.caller is None:
            self._undecoded[buffered.key] = buffered
        if buffered.key is not None:
            self.keys[buffered.key] = buffered if message.caller is not None else None
        self._buffered.setdefault(buffered.queue, deque()).append(buffered)
        self.matched[buffered.queue] = None

    def _dropped(self, message: Message) -> None:
        if self.on_taken:
            self.on_taken(message, lambda: False)

    def peek(self, declaration: Declaration) -> BufferedMessage | None:
        """The first such message that is fit to be taken. Those before it are dropped."""
        queue = self._buffered.get(_queue(declaration))
        while queue:
            first = queue[0]
            if first.held:
                return None
            if first.decoded_as == declaration or self._decode(first, declaration):
                if self._passes_check(first):
                    return first
                queue.popleft()
        return None

    def drop_first(self, buffered: BufferedMessage, use_resent: bool) -> None:
        """Pass over the first signal of a queue. That frees its key, for one resent with it."""
        self.matched[buffered.queue] = None
        self._dropped(buffered.message)
        if use_resent and buffered.resent:
            buffered.message, buffered.decoded_as = buffered.resent.pop(0), None
            return
        self._buffered[buffered.queue].popleft()
        if buffered.key and self._undecoded.pop(buffered.key, None) and use_resent:
            del self.keys[buffered.key]

    def _skip(self, request: Message) -> None:
        name, reason = map(msgspec.json.decode, request.args)
        if held := self.unreadable.get(name):
            self._run.note(self._run.root, f"skipped a message on {name}: {reason}")
            self._run.status.add_unread([held.buffered.message])
            held.release()
            self.drop_first(held.buffered, use_resent=True)
        self._run.notify(Answer(request.caller, NOTHING))

    def stalled_updates(self) -> list[str]:
        """The names of the updates that wait for a `Receive`, if no other is making progress."""
        waiting = [name for (update, name), queue in self._buffered.items() if update and queue]
        return [] if self.requests or self.served_updates.intersection(waiting) else waiting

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
        finish_signals(scope, declaration)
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
        if (in_hand := scope.inherited.signals_in_hand) is not None:
            taken: dict[str, list[Message]] = {}
            for each in scope.unconsumed_messages:
                if isinstance(each, BufferedMessage) and each.message.caller is None:
                    taken.setdefault(each.queue[1], []).append(each.message)
            in_hand.update(taken)
        if self.on_taken:
            for each in scope.unconsumed_messages:
                if isinstance(each, BufferedMessage):
                    in_use = functools.partial(_is_handling, scope, each.message, each.queue[1])
                    self.on_taken(each.message, in_use)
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
        self._run.lifetime.input_outdated |= isinstance(outcome, bytes)

    def _refuse(self, buffered: BufferedMessage, failure: Failure) -> None:
        self.answer(buffered, encode_failure(self._run.codec, failure))

    def unread(self) -> list[Message]:
        """The signals that nothing has taken, in order of arrival."""
        found = [each for key, queue in self._buffered.items() if not key[0] for each in queue]
        return [buffered.message for buffered in sorted(found, key=lambda each: each.number)]

    def backlog(self) -> int:
        """How many signals nothing has taken."""
        return sum(len(queue) for (is_update, _), queue in self._buffered.items() if not is_update)

    def waiting_updates(self) -> int:
        """How many updates nothing has taken."""
        return sum(len(queue) for (is_update, _), queue in self._buffered.items() if is_update)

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
        """Decode the first message of a queue. If that fails, drop it or hold it, and say so."""
        run, admission, message = self._run, self._run.admission, buffered.message
        problem = decode_into(run.codec, buffered, declaration)

        def judge() -> str | None:
            if problem and isinstance(declaration, Channel):
                # What yieldwork encoded and this worker cannot read, a newer one probably can.
                return "skip" if message.foreign or not message.args or buffered.resent else "wait"
            return "history" if not admission.history_full and admission.nearly_full() else None

        buffered.decodings += 1
        key = f"m{buffered.number}.{buffered.decodings}"
        verdict = admission.decide(key, judge, "skip", "history", "wait")
        if verdict == "skip":
            run.warn(run.root, f"skipped a malformed message: {problem or message.name}")
            self.drop_first(buffered, use_resent=bool(buffered.key) and run.new_rule("key"))
        elif verdict == "wait":
            self.unreadable[declaration.name] = Unreadable(run, buffered, declaration, problem)
        elif problem:
            raise Bug(problem)
        else:
            buffered.decoded_as = declaration
            admission.history_full |= verdict == "history"
            if buffered.key:
                self._undecoded.pop(buffered.key, None)
        return verdict in (None, "history")

    def _passes_check(self, buffered: BufferedMessage) -> bool:
        """Check an update again: since it was accepted, the state or the check may be new."""
        is_update, name = buffered.queue
        if is_update and (check := self._run.queries.update_checks.get(name)):
            try:
                self._run.contexts.call_for(buffered.message, guarded, check, buffered.value.value)
            except Exception as refusal:
                # In format 1, an error that is listed in `fail_on=` was raised in the program.
                listed = isinstance(refusal, self._run.definition.fail_on)
                if listed and not isinstance(refusal, Failure) and not self._run.new_rule("check"):
                    raise
                self._run.note(self._run.root, f"refused {name}: {type(refusal).__name__}")
                failure = encode_program_failure(self._run.codec, refusal)
                self.answer(buffered, replace(failure, unstarted=True))
                if buffered.key and self._run.new_rule("key"):
                    del self.keys[buffered.key]
                return False
        return True
