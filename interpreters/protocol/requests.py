"""Requests to other runs, written once for commands, clients and the simulation.

A `RunRequest` is a generator that yields effects and is sent their outcomes. Whoever holds one
performs the effects in its own way: as operations of a scope, through a client, or on a clock.
"""

from collections.abc import Callable, Generator
from typing import Any

import msgspec

from ...codecs import Codec
from ...codecs.failures import FailureData, decode_failure
from ...dsl import (
    Ask,
    Channel,
    NotHandled,
    Query,
    Read,
    RunNotFound,
    Send,
    Update,
)
from ...dsl.failures import Continued
from .bindings import encode_bound
from .effects import (
    AskUpdate,
    CancelRun,
    GetInput,
    GetStatus,
    ReadValue,
    RunEffect,
    SendMessage,
    TerminateRun,
    WatchRun,
)
from .events import Outcome
from .limits import Limits
from .messages import encode_value
from .outcomes import Bug, decode_or_raise, failed_with
from .status import INSPECT, Inspect, Inspection, RunDescription

type RunRequest[T] = Generator[RunEffect, Outcome, T]


def delegate[T](
    request: RunRequest[T], perform: Callable[[RunEffect], Generator[Any, Any, Outcome]]
) -> Generator[Any, Any, T]:
    """A request with each of its effects handed to a generator, which answers the outcome."""
    outcome: Any = None
    while True:
        try:
            effect = request.send(outcome)
        except StopIteration as stop:
            result: T = stop.value
            return result
        outcome = yield from perform(effect)


def for_client[T](request: RunRequest[T], limits: Limits) -> RunRequest[T]:
    """A request as a client makes it: checked against the limits, and never raising `Bug`."""

    def within_limits(effect: RunEffect) -> RunRequest[Outcome]:
        if refusal := limits.refusal(effect):
            raise refusal
        return (yield effect)

    try:
        return (yield from delegate(request, within_limits))
    except Bug as bug:
        raise bug.error from None


def _bound_for(codec: Codec, args: tuple[bytes, ...], ours: bool) -> bytes | None:
    """A message's `Context` values. They go with an argument, where other SDKs ignore them.

    With no argument they take a payload of their own, which only a workflow of ours would accept.
    """
    return encode_bound(codec) if args or ours else None


def signal_effect(codec: Codec, command: Send, ours: bool = False) -> SendMessage:
    """The effect of a `Send`."""
    name, args = encode_value(codec, command.channel, command.value)
    return SendMessage(command.to, name, args, command.key, bound=_bound_for(codec, args, ours))


def update_effect(codec: Codec, command: Ask[Any], ours: bool = False) -> AskUpdate:
    """The effect of an `Ask`."""
    name, args = encode_value(codec, command.update, command.value)
    return AskUpdate(command.to, name, args, command.key, bound=_bound_for(codec, args, ours))


def query_effect(codec: Codec, command: Read[Any], ours: bool = False) -> ReadValue:
    """The effect of a `Read`."""
    name, args = encode_value(codec, command.subject, command.argument)
    return ReadValue(command.of, name, args, _bound_for(codec, args, ours))


def send_signal(codec: Codec, effect: SendMessage) -> RunRequest[None]:
    """Send a message."""
    decode_or_raise(codec, (yield effect), None, f"signal {effect.name}")


def send_update(codec: Codec, effect: AskUpdate, reply: Any) -> RunRequest[Any]:
    """Ask an update."""
    return decode_reply(codec, effect, (yield from deliver_update(effect)), reply)


def decode_reply(codec: Codec, effect: AskUpdate | SendMessage, outcome: Outcome, kind: Any) -> Any:
    """The answer to a message, or else raise its failure."""
    return decode_or_raise(codec, outcome, kind, f"reply to {effect.name}")


def deliver_update(effect: AskUpdate) -> RunRequest[Outcome]:
    """Send an update, again to each next run until one receives it."""
    while failed_with(outcome := (yield effect), Continued):
        pass
    return outcome


def send_query(codec: Codec, effect: ReadValue, command: Read[Any]) -> RunRequest[Any]:
    """Read a state or a query."""
    subject = command.subject
    kind = subject.result if isinstance(subject, Query) else subject.type
    return decode_or_raise(codec, (yield effect), kind, f"answer to {effect.name}")


def describe_run(codec: Codec, effect: GetStatus | GetInput) -> RunRequest[RunDescription]:
    """Describe a run."""
    outcome = yield effect
    if isinstance(outcome, FailureData):
        raise decode_failure(codec, outcome)
    return msgspec.json.decode(outcome, type=RunDescription)


def inspect_run(codec: Codec, id: str, asked: Inspect) -> RunRequest[Inspection]:
    """Ask a run's kernel. A workflow that is not ours, or is gone, has nothing to say."""
    outcome = yield ReadValue(id, INSPECT, (msgspec.json.encode(asked),))
    if isinstance(outcome, bytes):
        return msgspec.json.decode(outcome, type=Inspection)
    if failed_with(outcome, NotHandled, RunNotFound):
        return Inspection()
    raise decode_failure(codec, outcome)


def fetch_unread(codec: Codec, id: str, found: RunDescription) -> RunRequest[None]:
    """Add to a run's description the unread signals that its memo has no room for."""
    while (note := found.note) and len(note.unread) < note.unread_count:
        more = yield from inspect_run(codec, id, Inspect(unread_from=len(note.unread)))
        if not more.unread:
            break
        note.unread += more.unread


def stop_run(codec: Codec, effect: CancelRun | TerminateRun) -> RunRequest[None]:
    """Cancel or terminate a run, which may be unknown or closed."""
    if not failed_with(outcome := (yield effect), RunNotFound):
        decode_or_raise(codec, outcome, None, "stopping a run")


def await_result(codec: Codec, id: str, returns: Any) -> RunRequest[Any]:
    """Wait for a run's result."""
    return decode_or_raise(codec, (yield WatchRun(id)), returns, f"result of run {id}")


class HandleRequests:
    """The request behind each method of a handle."""

    def __init__(self, codec: Codec, id: str, returns: Any, ours: bool = True) -> None:
        self.codec, self.id, self.returns = codec, id, returns
        #: Whether the workflow is known to be one of ours, and not only by its name.
        self._ours = ours

    def result(self) -> RunRequest[Any]:
        return await_result(self.codec, self.id, self.returns)

    def send(self, channel: Channel[Any], value: Any, key: str | None) -> RunRequest[None]:
        effect = signal_effect(self.codec, Send(channel, value, to=self.id, key=key), self._ours)
        return send_signal(self.codec, effect)

    def ask(self, update: Update[Any, Any], value: Any, key: str | None) -> RunRequest[Any]:
        effect = update_effect(self.codec, Ask(update, value, to=self.id, key=key), self._ours)
        return send_update(self.codec, effect, update.reply)

    def read(self, subject: Any, argument: Any) -> RunRequest[Any]:
        command = Read(subject, argument, of=self.id)
        return send_query(self.codec, query_effect(self.codec, command, self._ours), command)

    def cancel(self, reason: str = "") -> RunRequest[None]:
        return stop_run(self.codec, CancelRun(self.id, reason))

    def terminate(self) -> RunRequest[None]:
        return stop_run(self.codec, TerminateRun(self.id))
