"""Dealings with other runs, written once for commands, clients and the simulation.

An exchange is a generator that yields effects and is sent their outcomes. Making one encodes its
values at once; whoever holds it then performs the effects in its own way.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from types import NoneType
from typing import Any, NamedTuple, TypeAlias, TypeVar

import msgspec
from msgspec.structs import replace

from ...codecs import Codec
from ...codecs.crossings import decode, decode_arguments, encode, encode_arguments, encode_message
from ...codecs.faults import Fault, from_fault
from ...dsl import (
    AlreadyStarted,
    Ask,
    CodecError,
    Operation,
    Query,
    Read,
    Retry,
    RunNotFound,
    RunStatus,
    Send,
    UsageError,
)
from ...dsl.context import AttributeValue
from ...dsl.failures import Continued
from ...dsl.options import seconds
from ...dsl.signatures import Named, Signature, type_of
from ...dsl.workflows import workflow_definition
from ..determinism import guarded
from .effects import (
    AskUpdate,
    CancelRun,
    GetStatus,
    Properties,
    ReadValue,
    Retries,
    RunEffect,
    SendMessage,
    Settings,
    Standing,
    StartRun,
    TerminateRun,
    WatchRun,
)
from .events import Outcome
from .limits import Limits
from .scope import Bug

T = TypeVar("T")
Exchange: TypeAlias = Generator[RunEffect, Outcome, T]

_DURATIONS = {
    "heartbeat",
    "delay",
    "grace",
    *(n for n in Settings.__struct_fields__ if "timeout" in n),
}
_RERUN: dict[str, Any] = {"rerun": "always", "rerun_if_failed": "if_failed"}


def settle(codec: Codec, outcome: Outcome, kind: Any, crossing: str) -> Any:
    """Answer an outcome's value or raise its failure. One that does not decode is a `Bug`."""
    try:
        if isinstance(outcome, bytes):
            return decode(codec, outcome, kind, crossing)
        failure = from_fault(codec, outcome)
    except CodecError as error:
        raise Bug(error) from None
    raise failure


def through(
    exchange: Exchange[T], perform: Callable[[RunEffect], Generator[Any, Any, Outcome]]
) -> Generator[Any, Any, T]:
    """An exchange with each of its effects handed to a generator, which answers the outcome."""
    outcome: Any = None
    while True:
        try:
            effect = exchange.send(outcome)
        except StopIteration as stop:
            result: T = stop.value
            return result
        outcome = yield from perform(effect)


def outside(exchange: Exchange[T], limits: Limits) -> Exchange[T]:
    """An exchange as a caller outside any run conducts it: within limits, and with plain errors."""

    def within_limits(effect: RunEffect) -> Exchange[Outcome]:
        if refusal := limits.refusal(effect):
            raise refusal
        return (yield effect)

    try:
        return (yield from through(exchange, within_limits))
    except Bug as bug:
        raise bug.error from None


def _failed(outcome: Outcome, kind: type) -> bool:
    return isinstance(outcome, Fault) and outcome.is_a(kind)


@functools.lru_cache(maxsize=1024)
def retries(retry: Retry) -> Retries:
    """A retry policy as drivers take it."""
    first = seconds(retry.first)
    never = tuple(each if isinstance(each, str) else each.__name__ for each in retry.never)
    return Retries(retry.attempts, first, retry.factor, max(first, seconds(retry.cap)), never)


def settings(options: Mapping[str, Any]) -> Settings:
    """The plain ones among a command's options, as drivers take them."""
    plain = {name: value for name, value in options.items() if name in Settings.__struct_fields__}
    for name in _DURATIONS.intersection(plain):
        plain[name] = seconds(plain[name])
    if "retry" in plain:
        plain["retry"] = retries(plain["retry"])
    return Settings(**plain)


def properties(
    codec: Codec, values: Iterable[AttributeValue], memo: Mapping[str, object] | None
) -> Properties:
    """Search attributes and memo, encoded."""
    attributes = []
    for each in values:
        if not isinstance(each, AttributeValue):
            raise UsageError(f"write SearchAttribute(name, T).set(value), not {each!r}")
        name, kind = each.attribute.name, None if each.value is None else each.attribute.type
        data = encode(codec, each.value, kind, f"search attribute {name}")
        attributes.append((name, each.attribute.kind, data))
    fields = [(k, encode(codec, v, type_of(v), f"memo {k}")) for k, v in (memo or {}).items()]
    return Properties(tuple(attributes), tuple(fields))


def message_for(codec: Codec, command: Send) -> SendMessage:
    """The effect of a `Send`."""
    name = command.channel.name
    args = encode_message(codec, command.value, command.channel.type, f"signal {name}")
    return SendMessage(command.to, name, args, command.key)


def update_for(codec: Codec, command: Ask[Any]) -> AskUpdate:
    """The effect of an `Ask`."""
    name = command.update.name
    args = encode_message(codec, command.value, command.update.request, f"update {name}")
    return AskUpdate(command.to, name, args, command.key)


def query_for(codec: Codec, command: Read[Any]) -> ReadValue:
    """The effect of a `Read`."""
    subject = command.subject
    kind = subject.argument if isinstance(subject, Query) else None
    args = encode_message(codec, command.argument, kind, f"query {subject.name}")
    return ReadValue(command.of, subject.name, args)


def sending(codec: Codec, effect: SendMessage) -> Exchange[None]:
    """Send a message."""
    settle(codec, (yield effect), None, f"signal {effect.name}")


def asking(codec: Codec, effect: AskUpdate, reply: Any) -> Exchange[Any]:
    """Ask an update, again of each next run until one receives it."""
    while _failed(outcome := (yield effect), Continued):
        pass
    return settle(codec, outcome, reply, f"reply to {effect.name}")


def reading(codec: Codec, effect: ReadValue, command: Read[Any]) -> Exchange[Any]:
    """Read a state or a query."""
    subject = command.subject
    kind = subject.result if isinstance(subject, Query) else subject.type
    return settle(codec, (yield effect), kind, f"answer to {effect.name}")


def _standing(codec: Codec, id: str) -> Exchange[Standing]:
    outcome = yield GetStatus(id)
    if isinstance(outcome, Fault):
        raise from_fault(codec, outcome)
    return msgspec.json.decode(outcome, type=Standing)


def describing(codec: Codec, id: str) -> Exchange[RunStatus]:
    """Find where a run stands."""
    standing: Any = yield from _standing(codec, id)
    return RunStatus(standing.state, standing.error)


def stopping(codec: Codec, effect: CancelRun | TerminateRun) -> Exchange[None]:
    """Cancel or terminate a run, which may be unknown or closed."""
    if not _failed(outcome := (yield effect), RunNotFound):
        settle(codec, outcome, None, "stopping a run")


def watching(codec: Codec, id: str, returns: Any) -> Exchange[Any]:
    """Wait for a run's result."""
    return settle(codec, (yield WatchRun(id)), returns, f"result of run {id}")


class Plan(NamedTuple):
    """A start, encoded. Its `id` is empty if the starter is to make one up."""

    start: StartRun
    if_running: str
    if_closed: str
    signature: Signature
    reply: Any

    def under(self, id: str, **changes: Any) -> Plan:
        """The same start with its id settled, and any other `changes`."""
        message = self.start.message and replace(self.start.message, id=id)
        return self._replace(start=replace(self.start, **{"id": id, "message": message, **changes}))


def plan(codec: Codec, workflow: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Plan:
    """Encode the start of a workflow, or of one that is `Named`."""
    id = options.get("id")
    if isinstance(workflow, Named):
        signature = workflow.signature(args)
        payloads = encode_arguments(codec, signature, args)
    else:
        definition = workflow_definition(workflow)
        signature = definition.signature
        payloads = encode_arguments(codec, signature, args)
        id = id or guarded(definition.id_for, args)
        if definition.task_queue:
            options = {"task_queue": definition.task_queue, **options}
    if_running, if_closed = options.get("if_running", "attach"), options.get("if_closed", "attach")
    message: SendMessage | AskUpdate | None = None
    reply = None
    if "signal" in options:
        channel, value = options["signal"]
        message = message_for(codec, Send(channel, value, to="?"))
    elif "update" in options:
        update, value = options["update"]
        message, reply = update_for(codec, Ask(update, value, to="?")), update.reply
    if message and if_running != "attach":
        raise UsageError("a start that carries a message goes to the running run; drop if_running=")
    extras = properties(codec, options.get("search_attributes", ()), options.get("memo"))
    rerun = _RERUN.get(if_closed, "never")
    start = StartRun(id or "", signature.name, payloads, settings(options), extras, rerun)
    return Plan(replace(start, message=message), if_running, if_closed, signature, reply)


def check_operation(operation: Operation[Any, Any], workflow: Any) -> None:
    """Refuse a workflow whose types are not those of the operation that it is to serve."""
    if not isinstance(operation, Operation):
        raise UsageError(f"operations= maps an Operation to its workflow, not {operation!r}")
    signature = workflow_definition(workflow).signature
    subject = f"{signature.name} cannot serve {operation.service}/{operation.name}"
    if signature.required > 1:
        raise UsageError(f"{subject}: an operation has one input, and it needs more")
    takes = signature.parameters[0][1] if signature.parameters else None
    for verb, own, promised in (
        ("takes", takes, operation.input),
        ("returns", signature.returns, operation.output),
    ):
        if (own or NoneType) != (promised or NoneType):
            raise UsageError(f"{subject}: it {verb} {own!r}, and the operation {promised!r}")


def plan_operation(codec: Codec, workflow: Any, input: bytes, id: str) -> Plan:
    """The start of a workflow that serves a Nexus call, under its own id or else `id`."""
    signature = workflow_definition(workflow).signature
    args = decode_arguments(codec, signature, (input,) if signature.parameters else ())
    planned = plan(codec, workflow, args, {})
    return planned.under(planned.start.id or id)


def starting(codec: Codec, plan: Plan) -> Exchange[tuple[bool, Any]]:
    """Start a run or attach to it. Answers whether the start went through, and any reply."""
    start, message = plan.start, plan.start.message
    while _failed(outcome := (yield start), AlreadyStarted):
        standing = yield from _standing(codec, start.id)
        running = standing.state in ("running", "stuck")
        policy = plan.if_running if running else plan.if_closed
        if policy == "fail" or standing.workflow != start.name:
            raise AlreadyStarted(start.id)
        if policy == "terminate":
            yield from stopping(codec, TerminateRun(start.id))
            start = replace(start, rerun="always")
        elif policy == "attach" or (policy == "rerun_if_failed" and standing.state == "completed"):
            if message:
                raise RunNotFound(start.id)
            return False, None
        # Otherwise it has closed since the start was refused, and may now run again.
    if isinstance(message, AskUpdate) and _failed(outcome, Continued):
        return True, (yield from asking(codec, message, plan.reply))
    return True, settle(codec, outcome, message and plan.reply, f"start of {start.name}")
