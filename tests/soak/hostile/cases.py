"""Hostile programs as data, each made from a seed."""

import random

import attrs

from tests.limits.scaled import LIMITS


@attrs.frozen
class Move:
    """One thing that a program or its client does. What the numbers mean depends on `kind`."""

    kind: str
    how: str = ""
    size: int = 0
    count: int = 0
    #: Picks an odd value or id, a policy, or the branch that fails.
    pick: int = 0


@attrs.frozen
class Case:
    id: str
    flood: Move
    moves: list[Move]
    ending: Move


def _nested(depth):
    return [_nested(depth - 1)] if depth else []


ODD_VALUES = [
    *("", "\0", '\u2028"\\\n', "\U0001f4b8" * 300, "\ud800", "null"),
    *(None, True, -0.0, 1e308, float("nan"), float("inf"), 2**63, -(10**40)),
    *({}, {"": {"": None}}, _nested(60), [0] * 3_000),
]
ODD_IDS = ["", " ", "\0", "a/b?c#d%", "'\"`\\", "\n", "\U0001f4b8", "\ud800", "é" * 480]
POLICIES = [
    {},
    {"if_running": "same", "if_closed": "same"},
    {"if_running": "attach", "if_closed": "attach"},
    {"if_running": "fail", "if_closed": "fail"},
    {"if_running": "attach", "if_closed": "rerun"},
    {"if_running": "fail", "if_closed": "rerun_if_failed"},
]
CARRIERS = ["argument", "result", "local", "child", "child result", "nexus", "signal", "update"]
MOVES = {
    "large": [
        *CARRIERS,
        "undo",
        "failure",
        "child failure",
        "summary",
        "details",
        "reply",
        "state",
    ],
    "odd": [*CARRIERS, "memo"],
    "property": ["memo", "attribute", "child memo", "child attribute"],
    "wide": ["activity", "batch", "local", "child", "start", "nexus", "timer"],
    "id": ["activity", "child", "start", "key", "unknown"],
    "reuse": ["activity", "child", "closed", "failed", "running"],
    "messages": ["signals", "updates", "keyed signals", "keyed updates"],
}
ENDINGS = [
    *("return", "fail", "cancel", "terminate", "bug", "failed undo", "timeout", "child timeout"),
    *("carry", "commit", "retry", "events", "arguments", "results", "children", "signals"),
]


def _near(rng, limit):
    """A size well under a limit, within a few bytes of it, or well over it."""
    return rng.choice([limit // 3, limit + rng.randint(-6, 2), limit - 300, limit * 3])


def _move(rng):
    kind = rng.choice([*MOVES, "large", "large"])
    how, pick, count = rng.choice(MOVES[kind]), rng.randrange(1_000), rng.randint(1, 4)
    if kind == "large":
        limit = LIMITS.update_bytes if how == "update" else LIMITS.payload_bytes
        return Move(kind, how, _near(rng, limit))
    if kind == "property":
        limit = LIMITS.memo_bytes // 2 if "memo" in how else LIMITS.attribute_bytes
        return Move(kind, how, _near(rng, limit), count, pick)
    if kind == "wide":
        count = rng.randint(5, 8) if how == "nexus" else rng.randint(11, 25)
        return Move(kind, how, rng.choice([0, 10_000]), count, pick)
    if kind == "id":
        return Move(kind, how, rng.choice([0, _near(rng, LIMITS.id_bytes)]), pick=pick)
    if kind == "messages":
        most = LIMITS.signals if "signals" in how else LIMITS.updates
        return Move(kind, how, count=rng.choice([most // 2 + 2, most, most + 3]))
    return Move(kind, how, count=count, pick=pick)


def _flood(rng):
    how = rng.choice(["", "", "signals", "keyed signals", "unread signals", "updates"])
    most = LIMITS.updates if how == "updates" else LIMITS.signals
    count = rng.choice([3, most, most + 3]) if how else 0
    return Move("flood", how, rng.choice([0, 3_000]), count)


def generate(seed):
    """A case small enough that only its ending can fill a history, which it then always does."""
    rng = random.Random(seed)
    ending = Move("end", ENDINGS[seed % len(ENDINGS)], _near(rng, LIMITS.payload_bytes))
    flood, moves = _flood(rng), [_move(rng) for _ in range(rng.randint(1, 3))]
    return Case(f"case{seed}", flood, moves, ending)
