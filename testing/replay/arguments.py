"""Whether a step's arguments have changed in value, and not only in how they are written."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Raw

from ...codecs import Codec
from ...dsl import Ask, CodecError, Query, Read, Send
from ...dsl.runs import StartCommand
from ...dsl.signatures import Signature
from ...dsl.workflows import workflow_definition
from ...interpreters.kernel import Run
from ...interpreters.protocol.batches import BATCH, BatchCall
from ...interpreters.protocol.journal import INLINE
from ...interpreters.protocol.messages import payload_types
from ...interpreters.transcript import Recorder
from ..simulation.steps import LoggedStep, Step, brief
from .renames import renames

type _Change = tuple[Literal["arguments", "renamed", "decode"], str]

_CALLEES = {
    "Activity": "activity",
    "LocalActivity": "activity",
    "Child": "workflow",
    "Start": "workflow",
    "Nexus": "operation",
}
# Temporal keeps a timer's length in other units, and shortens one of over a century.
_TIMER_ERROR, _LONGEST_TIMER = 0.001, 100 * 365 * 86_400
_ABSENT = sentinel("_ABSENT")


def changes(run: Run, old: Step, new: LoggedStep) -> Iterator[_Change]:
    """For each argument that differs: the kind of difference, and what is wrong."""
    before, after = old.args, new.step.args
    if before is None or after is None or before == after or old.name == INLINE:
        return
    if old.kind == "Sleep":
        first, second = (min(float(bytes(each[0])), _LONGEST_TIMER) for each in (before, after))
        # A timer with no line is the kernel's own, and its length comes from an option.
        if abs(first - second) > _TIMER_ERROR and (new.line or not run.observer):
            yield "arguments", "the duration changed"
    elif old.kind == "Activity" and old.name and old.name.endswith(BATCH):
        batches = [msgspec.json.decode(each[0], type=list[BatchCall]) for each in (before, after)]
        if len(batches[0]) != len(batches[1]):
            yield "arguments", f"the batch had {len(batches[0])} calls and has {len(batches[1])}"
        callee = Step("Activity", old.name.removesuffix(BATCH))
        calls = (_call(run, callee, new, a.args, b.args) for a, b in zip(*batches, strict=False))
        yield from itertools.islice(itertools.chain.from_iterable(calls), 1)
    else:
        yield from _call(run, old, new, before, after)


def _call(
    run: Run, old: Step, new: LoggedStep, before: Sequence[Raw], after: Sequence[Raw]
) -> Iterator[_Change]:
    if len(before) != len(after):
        if old.kind == "Reply":
            yield "arguments", "the reply changed between a value and a failure"
        elif b"null" not in map(bytes, (*before, *after)) or len(before) + len(after) > 1:
            yield "arguments", f"the number of arguments changed from {len(before)} to {len(after)}"
        return
    untyped = ((f"argument {place}", Any) for place in itertools.count(1))
    parameters = _parameters(run, old, new, len(after)) or untyped
    for (name, kind), was, now in zip(parameters, before, after, strict=False):
        if was == now:
            continue
        try:
            second = _plain(run.codec.watched(None), now, kind)
        except CodecError:  # A name has been called with other types since.
            second, kind = _plain(run.codec.watched(None), now, Any), Any
        try:
            first = _plain(run.codec.watched(None), was, kind)
        except CodecError as error:
            yield "decode", f"{name}, as recorded, no longer decodes: {error}"
            continue
        for problem in renames(run.codec.watched(None), bytes(was), kind):
            yield "renamed", f"in {name}, {problem}"
        if change := _first_change(first, second, "$"):
            yield "arguments", f"{name} changed{change}"


def _plain(codec: Codec, data: Raw, kind: Any) -> Any:
    """The value as today's type writes it: with defaults, migrated, and less unknown fields."""
    return codec.comparable(bytes(data), kind)


def _first_change(old: Any, new: Any, path: str) -> str | None:
    if isinstance(old, dict) and isinstance(new, dict):
        parts = [(old.get(k, _ABSENT), new.get(k, _ABSENT), f"{path}.{k}") for k in old | new]
    elif isinstance(old, list) and isinstance(new, list):
        pairs = itertools.zip_longest(old, new, fillvalue=_ABSENT)
        parts = [(a, b, f"{path}[{index}]") for index, (a, b) in enumerate(pairs)]
    elif old == new and isinstance(old, bool) == isinstance(new, bool):
        return None
    else:
        was, now = (
            "nothing" if v is _ABSENT else brief(msgspec.json.encode(v)) for v in (old, new)
        )
        return f"{f' at {path}' * (path != '$')} from {was} to {now}"
    return next(filter(None, itertools.starmap(_first_change, parts)), None)


def _parameters(run: Run, old: Step, new: LoggedStep, count: int) -> Sequence[tuple[str, Any]]:
    """The name and present type of each argument, as far as they are known."""
    definition, name = run.definition, old.name or ""
    signature: Signature | None = None
    if old.kind == "Return":
        return [("the result", definition.signature.returns)]
    if old.kind == "Raise":
        return [("the failure", str)]
    if old.kind == "Reply" and name in definition.updates:
        return [("the reply", definition.updates[name].reply)]
    if old.kind == "ContinueAsNew":
        target = getattr(new.line and new.line.command, "workflow", None)
        following = workflow_definition(target) if callable(target) else definition
        signature = None if following.dynamic else following.signature
    elif old.kind in _CALLEES and isinstance(run.observer, Recorder):
        signature = run.observer.callees.get((_CALLEES[old.kind], name), (None, None))[1]
    elif new.line:
        return [("the message", kind) for kind in _message_type(new.line.command)]
    taken = signature.takes(count) if signature else None
    return [(f"argument {parameter}", kind) for parameter, kind in taken or ()]


def _message_type(command: object) -> list[Any]:
    declared = _declaration(command)
    return [] if declared is None else payload_types(declared)


def _declaration(command: object) -> Any:
    match command:
        case Send():
            return command.channel
        case Ask():
            return command.update
        case Read(subject=Query() as query):
            return query
        case StartCommand(options={"signal": (channel, _)}):
            return channel
        case StartCommand(options={"update": (update, _)}):
            return update
    return None
