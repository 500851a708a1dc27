"""Runs each rule of the static check over the code that a workflow can reach."""

import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from . import calls, order, state, yields
from .reachability import Visit, entry_points, reachable


@dataclass(frozen=True, order=True)
class Finding:
    """A line of workflow code that would not replay, or would do nothing, and how to fix it."""

    file: str
    line: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}"


def check(fn: Callable[..., object], *, activities: Iterable[object] = ()) -> list[Finding]:
    """Reads a workflow and the user's helpers that it calls, and reports at most one fault a line.

    `activities` are functions that it must not call directly. Where the check is unsure, or there
    is no source, it says nothing. The comment `# yieldwork: allow` waives a line, and
    `with unguarded():` a block.
    """
    functions = (getattr(each, "__func__", each) for each in activities)
    return list(_check(fn, frozenset(filter(inspect.isfunction, functions))))


@functools.lru_cache(maxsize=4096)
def _check(fn: Callable[..., object], activities: frozenset[object]) -> tuple[Finding, ...]:
    roots = entry_points(fn)
    is_activity = functools.partial(calls.is_activity, activities=activities)
    visits = list(reachable(roots, is_activity, programs=True))
    own_writes = {write.key for write in map(state.write_at, visits) if write}
    # Where several rules object to one line, the earliest here explains it best.
    rules: list[Callable[[Visit], str | None]] = [
        yields.yield_in_unguarded,
        calls.temporal_call,
        calls.hazardous_call,
        functools.partial(calls.direct_activity, activities=activities),
        yields.missing_yield,
        yields.never_run,
        state.shared_write,
        order.set_order,
        order.identity,
        functools.partial(state.shared_read, roots=roots, reported=own_writes),
    ]
    found: dict[tuple[str, int], str] = {}
    for rule in rules:
        for visit in visits:
            if message := rule(visit):
                found.setdefault((visit.resolver.source.file, visit.line), message)
    return tuple(sorted(Finding(*place, message) for place, message in found.items()))
