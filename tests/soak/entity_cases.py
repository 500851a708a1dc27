"""A long-lived entity, its callers and their schedule, as data."""

from __future__ import annotations

import itertools

import attrs

from tests.soak.cases import Node
from yieldwork.testing import Limits

ENTITY, SHARED = "entity", "shared"
#: How an activity goes. `flaky` fails once with no effect; `lost` always fails after its effect.
ENDS = ("ok", "refused", "flaky", "lost")
#: Three padded messages are too many to carry, and too many for one batch.
PADDING, PAYLOAD = 9_000, 24_000
#: Sizes of results. The larger does not fit in a batch behind the smaller, so its call is rerun.
BULK = {"big": 6_000, "huge": 19_000}
SIZE = 320
_BUDGET = 14


@attrs.frozen
class Part(Node):
    """A node whose further choices are spelled as words."""

    parts: tuple[Part, ...] = ()
    words: tuple[str, ...] = ()

    def __str__(self):
        head, newline, rest = super().__str__().partition("\n")
        return " ".join((head, *self.words)) + newline + rest


@attrs.frozen
class Case:
    """Each program is a `run`, whose parts are the lives between one continue and the next."""

    #: By id: when it starts, and its program.
    runs: dict[str, tuple[float, Part]]
    #: When, and which run: its place among those begun by then, in a ring.
    cancels: tuple[tuple[float, int], ...]
    limits: dict[str, int]

    def __str__(self):
        runs = [f"{id} at {at:g}: {program}" for id, (at, program) in self.runs.items()]
        return "\n".join([*runs, f"cancels {self.cancels}, limits {self.limits}"])

    def bounds(self):
        return Limits(payload_bytes=PAYLOAD, **self.limits)


# The leaves that each kind of program is made of; a word that is repeated is likelier.
_WORK = (
    "step step step sleep batch child start shared",
    "step batch batch",
    "child child start shared step",
    "step sleep",
    "shared shared step",
)
_HEARING = ("signal receive serve", "signal signal", "receive receive", "serve sleep sleep")
_REPLIES = ("", "", "refuse", "ignore", "raced", "raced refuse")
_CALLING = ("ask ask send send", "ask " * 6, "send " * 6)


@attrs.frozen
class _Allowed:
    leaves: tuple[str, ...]
    depth: int = 0
    #: Whether the ordered channel may be read here: by one branch of the entity's own program.
    solo: bool = False
    locked: bool = False

    def inner(self, **changes):
        return attrs.evolve(self, depth=self.depth + 1, **changes)


class _CaseReader:
    """Reads a case from bytes. Zeros give the plainest, and no program can wait for ever."""

    def __init__(self, data):
        self._data, self._ids, self._spent = iter(data), itertools.count(), 0
        self._work = tuple(self.pick(_WORK).split())
        self._stops = self.pick((("",), ("", "", "hears", "grace"), ("hears",), ("grace",)))
        self._luck, self._padded = self.pick((12, 12, 3)), self.pick((0, 0, 1, 4))

    def pick(self, choices):
        return choices[next(self._data, 0) % len(choices)]

    def part(self, kind, n=0, parts=(), *words):
        return Part(kind, next(self._ids), n, tuple(parts), tuple(filter(None, words)))

    def case(self):
        limits = {
            "pending": self.pick((0, 0, 1, 2)),
            "task_bytes": self.pick((0, 0, 1, 1_000)),
            "history_events": self.pick((0,) * 8 + (20, 25, 30, 35, 45, 55, 70, 100)),
        }
        ids = [ENTITY, *(f"caller{i}" for i in range(self.pick((1, 2, 2, 3))))]
        moments = (0, 1, 1, 2, 2, 3, 3, 4, 5, 6, 8)
        starts = {id: 0 if id == ENTITY else self.pick((0, 0, 1, 2, 4)) for id in ids}
        victims = [self.pick((0, 0, 0, 1, 2, 3, -1, -2)) for _ in range(self.pick((0, 1, 1, 2, 3)))]
        cancels = tuple((self.pick(moments), victim) for victim in victims)
        hearing = _Allowed((*self._work, *self.pick(_HEARING).split() * 2), solo=True)
        calling = _Allowed((*self.pick(_CALLING).split() * 2, *self._work))
        runs = {ENTITY: (0, self._run(hearing, (1, 2, 2, 3), serves=True))}
        for id in ids[1:]:
            self._spent = _BUDGET // 2
            runs[id] = starts[id], self._run(calling, (1, 1, 1, 2))
        return Case(runs, cancels, {name: n for name, n in limits.items() if n})

    def _run(self, where, lives, serves=False):
        parts = []
        for _ in range(self.pick(lives)):
            first = []
            if serves:
                self._spent = 0
                first = [
                    self.part("spawn", 0, [self._serve()]) for _ in range(self.pick((1, 1, 0)))
                ]
            block = self._block(where, (1, 2, 3) if where.depth == 0 else (1, 1, 2))
            parts.append(self.part("life", 0, first + block, self.pick(("carry", "commit"))))
        return self.part("run", 0, parts)

    def _serve(self):
        handler = self._block(_Allowed(self._work, 1), (1, 1, 2, 0))
        return self.part("serve", self.pick((0, 1, 2)), handler)

    def _block(self, where, lengths=(1, 2)):
        statements = []
        for _ in range(self.pick(lengths)):
            kind = self.pick(
                ("command",) * 10 + ("catch",) * 6 + ("poll",) * where.solo + ("raise",)
            )
            if kind == "command":
                statements.append(self._command(where))
            else:
                statements.append(
                    self.part(kind, 0, [self._command(where)] if kind == "catch" else ())
                )
        return statements

    def _command(self, where):
        self._spent += 1
        roomy = where.depth < 3 and self._spent < _BUDGET
        nested = ("race", "all", "all", "timeout", "call", "locked") * roomy
        kind = self.pick(where.leaves + nested * (1 + len(where.leaves) // 16))
        match kind:
            case "race" | "all":
                count, reader = self.pick((2, 2, 3)), self.pick((0, 1))
                places = [where.inner(solo=where.solo and i == reader) for i in range(count)]
                limit = self.pick((0, 0, 0, 1)) * (kind == "all")
                return self.part(kind, limit, [self._command(each) for each in places])
            case "timeout":
                return self.part(kind, self.pick((1, 2, 3, 0)), [self._command(where.inner())])
            case "call":
                return self.part(kind, 0, self._block(where.inner(solo=False)))
            case "locked" if not where.locked:
                return self.part(kind, 0, [self._command(where.inner(locked=True))])
            case "batch":
                steps = [self._step() for _ in range(self.pick((2, 3, 4)))]
                steps = [attrs.evolve(step, n=steps[0].n) for step in steps]
                return self.part("all", self.pick((0, 0, 2)), steps, self.pick(("by2", "by5")))
            case "child" | "start" if roomy:
                leaves = tuple(
                    each for each in where.leaves if each in (*self._work, "ask", "send")
                )
                program = self._run(_Allowed(leaves, where.depth + 2), (1, 1, 2))
                words = ("", "", "grace", "bare") if kind == "child" else ("", "join")
                message = self.pick(("", "", "", "", "signal", "update")) * (kind == "child")
                return self.part(kind, self.pick((0, 1)), [program], self.pick(words), message)
            case "shared":
                return self.part(kind, 0, (), self.pick(("", "", "join")))
            case "signal" | "receive" | "serve":
                return self._bounded(self._listener(kind, where), where)
            case "ask" | "send":
                return self._message(kind)
            case "sleep":
                return self.part(kind, self.pick((1, 2, 3, 0)))
        return self._step()

    def _listener(self, kind, where):
        if kind == "serve":
            return self._serve() if not where.locked else self.part("sleep", 1)
        if kind == "receive":
            return self.part(kind, 0, (), *self.pick(_REPLIES).split())
        return self.part(kind, 0, (), "solo" if where.solo and self.pick((1, 1, 0)) else "")

    def _bounded(self, wait, where):
        if wait.kind != "serve" and self.pick((0, 0, 1)):
            other = self._command(where.inner(solo=False))
            wait = self.part(self.pick(("all", "race")), 0, [wait, other])
        seconds = self.pick((2, 1, 3, 5))
        if self.pick((0, 0, 0, 1)):
            return self.part("catch", 0, [self.part("timeout", seconds, [wait])])
        return self.part("race", 0, [wait, self.part("sleep", seconds)])

    def _message(self, kind):
        if kind == "ask":
            words = [self.pick(("", "", "received")), self.pick(("", "", "", "guarded", "doomed"))]
        else:
            words = [
                self.pick(("solo", "solo", "")),
                self.pick(("",) * 2 + ("padded",) * self._padded),
            ]
        key = self.pick((0, 0, 1, 2))
        one = self.part(kind, key, (), *words, self.pick(("", "", "", "bare")))
        if kind == "send" and self.pick((0, 1)):
            return self.part("call", 0, [one, *(self.part(kind, 0, (), *words) for _ in range(3))])
        return one

    def _step(self):
        end = self.pick(("ok",) * self._luck + ENDS[1:])
        stop = self.pick(self._stops)
        size = self.pick(("",) * 4 + ("padded", *BULK, *BULK) * self._padded)
        return self.part("step", self.pick((1, 0, 2)), (), end, stop, size)


def read(data):
    """The case that some bytes spell."""
    return _CaseReader(data).case()
