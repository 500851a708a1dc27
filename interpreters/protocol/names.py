"""Refusing two functions that Temporal would take for one activity, since it knows only names."""

import inspect
from collections.abc import Mapping
from typing import Any, is_protocol

from ...dsl import UsageError
from ...dsl.activities import Method, activity_name


class ActivityNames:
    """The functions and methods that have been seen under each name."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, object], Any] = {}

    def add(self, target: Any, options: Mapping[str, Any]) -> None:
        """Note the target of an `Activity`, and raise if another already has its name."""
        fn = target.fn if isinstance(target, Method) else getattr(target, "__func__", target)
        if not inspect.isfunction(fn) or fn.__name__ == "<lambda>":
            return
        given, defaults = getattr(fn, "__yieldwork_activity__", (None, {}))
        if given or (name := activity_name(fn)) != fn.__name__:
            return  # Its author has chosen the name, and may mean it to be shared.
        first = self._seen.setdefault((name, {**defaults, **options}.get("task_queue")), fn)
        if first is fn or _full_name(first) == _full_name(fn):
            return
        if not _one_implements_the_other(first, fn):
            raise UsageError(
                f"{_full_name(first)} and {_full_name(fn)} are both the activity {name}, so one "
                "would run for both; give one of them @activity(name=...)"
            )


def _full_name(fn: Any) -> str:
    return f"{fn.__module__}.{fn.__qualname__}"


def _one_implements_the_other(first: Any, second: Any) -> bool:
    a, b = (
        inspect.unwrap(fn).__globals__.get(fn.__qualname__.partition(".")[0])
        for fn in (first, second)
    )
    if not (isinstance(a, type) and isinstance(b, type)):
        return False
    return is_protocol(a) or is_protocol(b) or issubclass(a, b) or issubclass(b, a)
