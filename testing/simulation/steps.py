"""What a run did, in the one form in which histories, recordings and present code are compared."""

from typing import Literal, NamedTuple

import msgspec
from msgspec import Raw

from ...codecs.failures import CANCELLED
from ...interpreters.introspection.formatting import format_duration, printable
from ...interpreters.protocol import effects
from ...interpreters.protocol.effects import Effect
from ...interpreters.transcript import Line

type StepKind = Literal[
    "Activity",
    "LocalActivity",
    "Sleep",
    "Child",
    "ChildResult",
    "Start",
    "Join",
    "Send",
    "Ask",
    "Read",
    "Status",
    "Cancel",
    "Terminate",
    "Nexus",
    "Reply",
    "Upsert",
    "Version",
    "Abort",
    "ContinueAsNew",
    "Return",
    "Raise",
]

_SHOWN = 200
_ON_RUNS: dict[type, StepKind] = {
    effects.SendMessage: "Send",
    effects.AskUpdate: "Ask",
    effects.ReadValue: "Read",
    effects.GetStatus: "Status",
    effects.GetInput: "Status",
    effects.PauseUnstarted: "Status",
    effects.ReserveRoom: "Status",
    effects.CancelRun: "Cancel",
    effects.TerminateRun: "Terminate",
    effects.WatchRun: "Join",
}


class Step(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One thing asked of Temporal. It is stored in recordings. `None` is for what was not kept."""

    kind: StepKind
    name: str | None = ""
    id: str | None = ""
    args: tuple[Raw, ...] | None = ()

    def matches(self, other: Step) -> bool:
        """Whether the two are the same step, arguments aside."""
        pairs = (self.name, other.name), (self.id, other.id)
        return self.kind == other.kind and all(a == b or None in (a, b) for a, b in pairs)

    def __str__(self) -> str:
        if self.kind == "Version" and self.name and self.name.startswith("yw."):
            return f"the library's own marker {printable(self.name)}"
        if self.kind == "Sleep" and self.args:
            return f"Sleep({format_duration(float(bytes(self.args[0])))})"
        words = [self.name or "", *map(brief, self.args or ()), f"id={self.id}" if self.id else ""]
        inside = printable(", ".join(filter(None, words)))
        if self.kind in ("Return", "Raise"):
            return f"{self.kind.lower()} {inside}".rstrip()
        return f"a cancel of {inside}" if self.kind == "Abort" else f"{self.kind}({inside})"


class LoggedStep(NamedTuple):
    """A step and its workflow task, with the line that asks for it now or its event in history."""

    step: Step
    task: int
    line: Line | None = None
    event: int = 0


def brief(data: Raw | bytes) -> str:
    """JSON, cut short if it is long."""
    text = bytes(data).decode(errors="replace")
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}..."


def timer(seconds: float) -> Step:
    """The step of a timer."""
    return Step("Sleep", args=(Raw(b"%r" % float(seconds)),))


def raising(failure: str | None) -> Step:
    """The step that closes a run with a failure of this type. To Temporal all types are alike."""
    if failure == CANCELLED.type:
        return Step("Raise", failure)
    return Step("Raise", args=(Raw(msgspec.json.encode(failure)),) if failure else None)


def steps_of(effect: Effect) -> tuple[Step, ...]:
    """The steps that an effect amounts to, unless it is an `Abort`. Options are left out."""
    args = tuple(map(Raw, getattr(effect, "args", ())))
    match effect:
        case effects.RunActivity(settings=settings):
            kind: StepKind = "LocalActivity" if settings.local else "Activity"
            return (Step(kind, effect.name, settings.id or "", args),)
        case effects.StartTimer():
            return (timer(effect.seconds),)
        case effects.Close(outcome=bytes() as result):
            return (Step("Return", args=(Raw(result),)),)
        case effects.Close(outcome=failure) if not isinstance(failure, bytes):
            return (raising(failure.type),)
        case effects.Continue():
            return (Step("ContinueAsNew", args=args),)
        case effects.StartRun():
            start = Step("Child" if effect.child else "Start", effect.name, effect.id, args)
            return start, *(steps_of(effect.message) if effect.message else ())
        case effects.WatchRun(child=True):
            return (Step("ChildResult", id=effect.id),)
        case effects.RunEffect():
            return (Step(_ON_RUNS[type(effect)], getattr(effect, "name", ""), effect.id, args),)
        case effects.CallNexus():
            return (Step("Nexus", f"{effect.service}/{effect.operation}", args=args),)
        case effects.Answer(outcome=outcome):
            given = (Raw(outcome),) if isinstance(outcome, bytes) else ()
            return (Step("Reply", None, args=given),)
        case effects.SetProperties(properties=properties):
            parts = ("search attributes", properties.attributes), ("memo", properties.memo)
            return tuple(
                Step("Upsert", name, args=(_object({each[0]: each[-1] for each in fields}),))
                for name, fields in parts
                if fields
            )
    return ()


def _object(fields: dict[str, bytes]) -> Raw:
    return Raw(msgspec.json.encode({name: Raw(data) for name, data in fields.items()}))


class StepLog:
    """The steps of one run, in order."""

    def __init__(self) -> None:
        self.taken: list[LoggedStep] = []
        #: For each operation's number, the index of its step.
        self.index: dict[int, int] = {}
        self._counts: dict[tuple[str, str | None], int] = {}
        self._ordinals: dict[int, int] = {}

    def add(self, number: int, effect: Effect | str, task: int, line: Line | None = None) -> None:
        """Note an effect, or the name of a patch marker that later code must ask for."""
        if isinstance(effect, str):
            self.taken.append(LoggedStep(Step("Version", effect), task, line))
        elif type(effect) is effects.Abort:
            self.abort(number, task)
        else:
            for step in steps_of(effect):
                self.take(number, LoggedStep(step, task, line))

    def take(self, number: int, taken: LoggedStep) -> None:
        """Note a step of the operation with this number, or with 0 of none."""
        if number and number not in self.index:
            self.index[number] = len(self.taken)
            key = taken.step.kind, taken.step.name
            self._ordinals[number] = self._counts[key] = self._counts.get(key, 0) + 1
        self.taken.append(taken)

    def abort(self, number: int, task: int, event: int = 0) -> None:
        """Note that an operation was asked to stop."""
        if number in self.index:
            self.taken.append(LoggedStep(self.abort_of(number), task, self.of(number).line, event))

    def of(self, number: int) -> LoggedStep:
        """The step of an operation."""
        return self.taken[self.index[number]]

    def abort_of(self, number: int) -> Step:
        """The step that asks an operation to stop."""
        step = self.of(number).step
        return Step("Abort", f"{step.kind}({step.name or ''}) #{self._ordinals[number]}")
