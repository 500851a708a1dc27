"""What the determinism guard costs, on several kinds of workflow code and on an ordinary step.

Each figure comes from short runs with and without the guard in turn, by the least CPU time of each.
"""

import copy
import dataclasses
import datetime
import json
import re
import time
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction

import pydantic

from benchmarks.programs import echo
from benchmarks.report import show
from yieldwork.dsl import Activity, Program
from yieldwork.interpreters.determinism import guarded

ROUNDS, STEPS = 25, 2_000


@dataclasses.dataclass(frozen=True)
class Line:
    sku: str
    price: Decimal
    count: int

    @property
    def total(self) -> Decimal:
        return (self.price * self.count).quantize(Decimal("0.01"))


class Seller(pydantic.BaseModel):
    name: str
    balance: int


LINES = [Line(f"sku-{n * 7919 % 1000}", Decimal(n) / 8, n % 5) for n in range(1_000)]
DOCUMENT = [{"sku": line.sku, "tags": ["a", "b"], "count": line.count} for line in LINES]


def _next(number: int) -> int:
    return number + 1


def _tiny_calls() -> None:
    for number in range(10_000):
        _next(number)


def _calls_of_a_parameter(function: Callable[[int], int] = _next) -> None:
    for number in range(10_000):
        function(number)


def _recursion(depth: int = 18) -> int:
    return depth if depth < 2 else _recursion(depth - 1) + _recursion(depth - 2)


def _arithmetic() -> None:
    total = 0
    for number in range(10_000):
        total += number * number % 7


def _string_methods() -> None:
    for line in LINES:
        "/".join(line.sku.strip().upper().split("-")).startswith("SKU")


def _pricing() -> Decimal:
    doubled = [dataclasses.replace(line, count=2 * line.count) for line in LINES[:300]]
    return sum((line.total for line in sorted(doubled, key=lambda line: line.sku)), Decimal())


def _dates() -> list[str]:
    days = (datetime.date(2020, 1, 1) + datetime.timedelta(days=n) for n in range(1_000))
    return [day.isoformat() for day in days if day.weekday() < 5]


KINDS: dict[str, Callable[[], object]] = {
    "tiny function calls": _tiny_calls,
    "tiny calls of a parameter": _calls_of_a_parameter,
    "recursion": _recursion,
    "string methods": _string_methods,
    "pricing dataclasses in Decimal": _pricing,
    "fractions": lambda: sum(Fraction(n, 100) for n in range(500)),
    "deepcopy": lambda: copy.deepcopy(DOCUMENT[:200]),
    "building pydantic models": lambda: [Seller(name="a", balance=n) for n in range(300)],
    "regular expressions": lambda: [re.sub(r"\d+", "#", line.sku) for line in LINES],
    "dates": _dates,
    "arithmetic": _arithmetic,
    "JSON": lambda: json.loads(json.dumps(DOCUMENT)),
}


def _least_cpu(*actions: Callable[[], object]) -> list[float]:
    def cpu(action: Callable[[], object]) -> float:
        began = time.process_time()
        action()
        return time.process_time() - began

    rounds = [[cpu(action) for action in actions] for _ in range(ROUNDS)]
    return [min(samples) for samples in zip(*rounds, strict=True)]


def _slowdown(code: Callable[[], object]) -> float:
    plain, slowed = _least_cpu(code, lambda: guarded(code))
    return slowed / plain


def _added_to_a_step() -> float:
    def program() -> Program[None]:
        while True:
            yield from Activity(echo, 1)

    send = program().send
    plain, slowed = _least_cpu(
        lambda: [send(None) for _ in range(STEPS)],
        lambda: [guarded(send, None) for _ in range(STEPS)],
    )
    return (slowed - plain) / STEPS * 1e6


def _added_to_a_watched_call() -> float:
    def step(function: Callable[[int], int], by_name: bool) -> None:
        for number in range(50):
            _next(number) if by_name else function(number)

    named, watched = _least_cpu(
        lambda: [guarded(step, _next, True) for _ in range(100)],
        lambda: [guarded(step, _next, False) for _ in range(100)],
    )
    return (watched - named) / (50 * 100) * 1e6


def measure() -> dict[str, float]:
    """Guarded time over unguarded for each kind of code, and the microseconds added to a step."""
    figures = {"µs that the guard adds to a step": _added_to_a_step()}
    figures["µs added to a call that stays watched"] = _added_to_a_watched_call()
    for name, code in KINDS.items():
        figures[f"guarded over unguarded, {name}"] = _slowdown(code)
    return figures


if __name__ == "__main__":
    show(measure())
