"""Programs and fault schedules, as data."""

from __future__ import annotations

import itertools

import attrs
from hypothesis import strategies as st

#: Only the run's own program reads the first, so that its order can be checked.
CHANNELS = ("solo", "shared")
_BUDGET = 26


@attrs.frozen
class Node:
    """A command or a statement. `n` is a duration, a limit, a channel or a task, by `kind`."""

    kind: str
    id: int
    n: float = 0
    parts: tuple[Node, ...] = ()

    def walk(self):
        yield self
        for part in self.parts:
            yield from part.walk()

    def __str__(self):
        inner = "".join(f"\n{part}" for part in self.parts).replace("\n", "\n  ")
        return f"{self.kind} #{self.id}{f' {self.n:g}' if self.n else ''}{inner}"


@attrs.frozen
class ActivityPlan:
    """How an activity goes: `ok`, `refused` with no effect, or `lost` after taking effect."""

    takes: float
    end: str


@attrs.frozen
class Case:
    program: Node
    #: By activity name: `do3`, `undo3`.
    fates: dict[str, ActivityPlan]
    #: When the run is sent a message on a channel, or "cancel".
    events: tuple[tuple[float, str], ...]

    def __str__(self):
        fates = ", ".join(f"{name} {f.takes:g}s {f.end}" for name, f in self.fates.items())
        return f"{self.program}\n{fates}\n{self.events}"


@attrs.frozen
class _Allowed:
    """What may be written at a place without the program's waiting for ever."""

    depth: int = 0
    tasks: tuple[int, ...] = ()
    solo: bool = True
    locked: bool = False

    def inner(self, **changes):
        return attrs.evolve(self, depth=self.depth + 1, **changes)


@attrs.frozen
class _Mix:
    """What a case is made of; a word that is repeated is likelier.

    Most faults need a few kinds to meet several times, which an even mix of all rarely gives.
    """

    leaves: tuple[str, ...] = attrs.field(converter=str.split)
    nested: tuple[str, ...] = attrs.field(converter=str.split)
    plain: tuple[str, ...] = attrs.field(converter=str.split)
    blocks: tuple[str, ...] = attrs.field(converter=str.split)
    #: How many activities go well for each that does not.
    luck: int = 12


_MIXES = (
    _Mix(
        "step " * 5 + "plain sleep signal " * 2 + "poll join",
        "race all call " * 3 + "timeout timeout shield locked until",
        "command " * 9 + "early commit cancel poll raise",
        "spawn catch " * 3 + "finally finally swallow",
    ),
    _Mix("signal signal poll step step", "race all " * 2 + "timeout", "command", "catch", 4),
    _Mix(
        "signal signal join join step sleep",
        "race all shield timeout",
        "command command cancel",
        "spawn spawn catch finally",
    ),
    _Mix("plain plain step", "race race all timeout", "command command early", "spawn catch", 4),
    _Mix(
        "step step join sleep",
        "race all call call timeout locked",
        "command " * 4 + "early raise cancel",
        "spawn spawn catch finally swallow",
        3,
    ),
)


class _CaseReader:
    """Reads a case from bytes. Zeros give the plainest, so shrinking the bytes shrinks the case."""

    def __init__(self, data):
        self._data, self._ids, self._count = iter(data), itertools.count(), 0
        self._fates, self._mix = {}, self.pick(_MIXES)

    def pick(self, choices):
        return choices[next(self._data, 0) % len(choices)]

    def case(self):
        moments = (0, 0, 1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 9)
        events = [(self.pick(moments), "cancel")] * self.pick((0, 1))
        events += [(self.pick(moments), self.pick(CHANNELS)) for _ in range(self.pick(range(8)))]
        program = Node("call", self._id(), 0, self._block(_Allowed(), (1, 2, 3, 3, 4, 5)))
        return Case(program, self._fates, tuple(events[:: self.pick((1, -1))]))

    def _id(self):
        self._count += 1
        return next(self._ids)

    def _roomy(self, where):
        return where.depth < 4 + self.pick((0, -2, 2)) and self._count < _BUDGET

    def _block(self, where, lengths=(1, 1, 2, 2, 3)):
        statements = []
        for _ in range(self.pick(lengths)):
            statements.append(self._statement(where))
            if statements[-1].kind == "spawn":
                where = attrs.evolve(where, tasks=(*where.tasks, statements[-1].id))
            elif where.solo and self.pick((False, True)):
                statements.append(Node("poll", self._id()))
            if self._count > 2 * _BUDGET:
                break
        return tuple(statements)

    def _statement(self, where):
        kind = self.pick(self._mix.plain + self._mix.blocks * self._roomy(where))
        if kind == "command" or (kind == "cancel" and not where.tasks):
            return self._command(where)
        id = self._id()
        match kind:
            case "early":
                self._activity_plan(f"undo{id}", "refused")
            case "cancel":
                return Node(kind, id, self.pick(where.tasks))
            case "poll":
                return Node(kind, id, int(not where.solo))
            case "spawn":
                return Node(kind, id, 0, (self._command(where.inner(solo=False)),))
            case "catch" | "swallow":
                return Node(kind, id, 0, self._block(where.inner()))
            case "finally":
                blocks = [Node("block", self._id(), 0, self._block(where.inner())) for _ in "ab"]
                return Node(kind, id, 0, tuple(blocks))
        return Node(kind, id)

    def _command(self, where):
        kind = self.pick(self._mix.leaves + self._mix.nested * 2 * self._roomy(where))
        id = self._id()
        if where.locked and kind in ("join", "locked"):
            kind = "step"
        match kind:
            case "step" | "plain":
                self._activity_plan(f"do{id}", "refused", "lost")
                if kind == "step":
                    self._activity_plan(f"undo{id}", "refused")
                return Node(kind, id, self.pick((0, 0, 1)))  # Whether it hears a cancel.
            case "signal" | "poll":
                return Node(kind, id, self.pick((1, 0, 0)) if where.solo else 1)
            case "join" if where.tasks:
                return Node(kind, id, self.pick(where.tasks))
            case "sleep" | "join":
                return Node("sleep", id, self.pick((1, 0, 2, 3)))
            case "until":
                wait = Node(kind, self._id(), self.pick(range(12)))
                return Node("timeout", id, self.pick((1, 2, 4)), (wait,))
            case "race" | "all":
                parts = [self._command(where.inner()) for _ in range(self.pick((2, 2, 1, 3)))]
                return Node(kind, id, self.pick((0, 0, 1, 2)) * (kind == "all"), tuple(parts))
            case "timeout":
                return Node(kind, id, self.pick((1, 2, 3, 0, 5)), (self._command(where.inner()),))
            case "call":
                return Node(kind, id, 0, self._block(where.inner(solo=False)))
            case "shield":
                return Node(kind, id, 0, (self._command(where.inner(solo=False)),))
        return Node(kind, id, 0, (self._command(where.inner(locked=True)),))

    def _activity_plan(self, name, *mishaps):
        ends = ("ok",) * self._mix.luck + mishaps
        self._fates[name] = ActivityPlan(self.pick((1, 0, 1, 2, 3)), self.pick(ends))


def read(data):
    """The case that some bytes spell."""
    return _CaseReader(data).case()


#: One draw for a whole case keeps Hypothesis's own cost below that of playing it.
cases = st.binary(min_size=200, max_size=200).map(read)
