"""Mostly sequential programs, with what happens to their steps, as data."""

import itertools
import random

import attrs

from tests.soak.cases import Node

_BUDGET = 30
_LEAVES = "step " * 12 + "plain " * 4 + "sleep signal log now id version publish child elsewhere"
_STATEMENTS = "command " * 16 + "catch catch catch finally swallow early commit raise bind"
_NESTED = "call inline inline shield whole attempt "
#: Their outcome depends on when things happen, which only the simulation can repeat.
_TIMED = "race all timeout poll spawn serve "
#: How an attempt ends. It takes effect unless it is `refused` or `down`.
_MISHAPS = ("refused", "down", "down", "unanswered", "slow")


@attrs.frozen
class Case:
    program: Node
    #: Whether the workflow itself is inline, and not only its `inline` nodes.
    whole: bool
    #: By name, such as `do3` or `undo3`: how long each attempt takes, and how the first ones end.
    fates: dict[str, tuple[float, tuple[str, ...]]]
    #: When the run is sent a "message", a "job" or a "cancel".
    events: tuple[tuple[float, str], ...]
    #: The step during which the run is cancelled.
    cancelled_in: str | None

    def __str__(self):
        fates = ", ".join(f"{name} {ends}" for name, (_, ends) in self.fates.items() if ends)
        return f"{self.program}\n{self.whole=} {self.cancelled_in=}\n{fates}\n{self.events}"


class _Generator:
    def __init__(self, seed, timed):
        self._chance, self._ids, self._timed = random.Random(seed), itertools.count(), timed
        self._fates, self._count = {}, 0
        self._luck = self._chance.choice((0.03, 0.1, 0.25))
        self._nested = (_NESTED + _TIMED * timed * self._chance.choice((0, 1, 2))).split()

    def _moment(self, most):
        """No two are alike, since the order of two events at one moment is not promised."""
        return round(self._chance.uniform(0.01, most), 6)

    def case(self):
        chance = self._chance
        program = self._node("call", parts=self._block(0, chance.randint(3, 9)))
        events, steps = [], [name for name in self._fates if name.startswith("do")]
        if self._timed:
            # Two jobs could be handled in step with each other, and so end at one moment.
            kinds = [
                "job",
                *["message"] * chance.randint(0, 3),
                *["cancel"] * chance.choice((0, 0, 1)),
            ]
            events = [(self._moment(4), kind) for kind in kinds]
        during = chance.choice(steps) if steps and chance.random() < 0.25 else None
        return Case(program, chance.random() < 0.7, self._fates, tuple(events), during)

    def _node(self, kind, n=0, parts=()):
        self._count += 1
        return Node(kind, next(self._ids), n, tuple(parts))

    def _block(self, depth, length=None):
        return [self._statement(depth) for _ in range(length or self._chance.randint(1, 4))]

    def _roomy(self, depth):
        return depth < 4 and self._count < _BUDGET

    def _statement(self, depth):
        kind = self._chance.choice(_STATEMENTS.split())
        if kind == "early":
            return self._plan(self._node(kind), "undo")
        if kind == "commit" or (kind == "raise" and depth):
            return self._node(kind)
        if kind in ("command", "raise") or not self._roomy(depth):
            return self._command(depth, statement=True)
        if kind == "finally":
            return self._node(
                kind, 0, [self._node("block", 0, self._block(depth + 1)) for _ in "ab"]
            )
        return self._node(kind, 0, self._block(depth + 1))

    def _command(self, depth, statement=False):
        chance, inner = self._chance, depth + 1
        nested = self._roomy(depth) and chance.random() < (0.3 if statement else 0.6)
        kind = chance.choice(self._nested if nested else _LEAVES.split())
        if kind in ("spawn", "serve") and not statement:
            kind = "inline"
        match kind:
            case "step" | "plain" | "elsewhere" | "child":
                return self._plan(self._node(kind, chance.randint(1, 3)), "do", "undo")
            case "call" | "inline" | "serve":
                return self._node(kind, 0, self._block(inner))
            case "race" | "all":
                return self._node(kind, 0, [self._command(inner) for _ in "ab"])
            case "timeout":
                return self._node(kind, self._moment(2), [self._command(inner)])
            case "whole":
                return self._plan(self._node(kind, 0, [self._command(inner)]), "undo")
            case "shield" | "attempt" | "spawn":
                return self._node(kind, 0, [self._command(inner)])
        return self._node(kind, self._moment(1 if self._timed else 0.05) if kind == "sleep" else 0)

    def _plan(self, node, *verbs):
        chance, mishaps = self._chance, _MISHAPS[: None if self._timed else -1]
        for verb in verbs:
            unlucky = chance.random() < self._luck
            ends = chance.choices(mishaps, k=chance.randint(1, 3)) if unlucky else ()
            self._fates[f"{verb}{node.id}"] = self._moment(0.4), tuple(ends)
        return node


def generate(seed, timed=True):
    """A case. Unless it is `timed`, its outcome does not depend on how long anything takes."""
    return _Generator(seed, timed).case()
