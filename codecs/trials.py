"""Trying alternatives in linear time.

A union offers the same data to several members, and a migrated type to several shapes. If those
contain the union again, the work doubles at each level, unless each outcome is remembered.
"""

import threading
from collections.abc import Callable
from typing import Any

from .errors import Refusal, under


class _Trials(threading.local):
    #: While the outermost trial lasts: by function and input, that input and what came of it.
    outcomes: dict[tuple[Any, int], tuple[Any, Any, Refusal | None]] | None = None


class _Distance(threading.local):
    #: Grows for each value that is written as another class, by how far that is above its own.
    steps = 0


_trials, distance = _Trials(), _Distance()


def once(choose: Callable[..., Any], given: Any, *more: Any) -> Any:
    """`choose(given, *more)`, which runs only once for each `given` within an outer trial."""
    if (outcomes := _trials.outcomes) is None:
        _trials.outcomes = {}
        try:
            return choose(given, *more)
        finally:
            _trials.outcomes = None
    if given is None or isinstance(given, str | int | float):
        # One such object can stand in many places, which must not share a mutable result.
        return choose(given, *more)
    key = choose, object.__hash__(given)  # As `id`, which would be audited.
    if key not in outcomes:
        # Holding the input keeps its address its own.
        try:
            outcomes[key] = given, choose(given, *more), None
        except Refusal as error:
            outcomes[key] = given, None, under("", error)
    _, result, refusal = outcomes[key]
    if refusal:
        raise under("", refusal)
    return result
