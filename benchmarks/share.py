"""How much of a replay's CPU is ours, and how fast the fan-out could be if none of it were."""

import asyncio
import collections
import contextlib
import statistics
import time
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

from temporalio import workflow
from temporalio.client import WorkflowHistory

from benchmarks.contenders import load
from benchmarks.replay import FAN_OUT, ROUNDS, WORK, record, samples, seconds
from benchmarks.report import ratio, show
from yieldwork.interpreters.sdk import wire
from yieldwork.interpreters.workflow import executor, gc_pause, host

_spent: collections.Counter[str] = collections.Counter()


def _timed(owner: Any, name: str, account: str, bind: Callable[[Any], Any] = lambda fn: fn) -> Any:
    inner, clock = getattr(owner, name), time.perf_counter

    def timed(*args: Any, **keywords: Any) -> Any:
        began = clock()
        result = inner(*args, **keywords)
        _spent[account] += clock() - began
        return result

    return patch.object(owner, name, bind(timed))


def _ours() -> list[Any]:
    """Timers round all that the host does. A turn lasts for as long as it pauses the collector."""
    pause, resume, began = gc_pause.pause, gc_pause.resume, []

    def timed_pause(owner: object) -> None:
        began.append(time.perf_counter())
        pause(owner)

    def timed_resume(owner: object) -> None:
        if began:
            _spent["host"] += time.perf_counter() - began.pop()
        resume(owner)

    return [
        patch.multiple(gc_pause, pause=timed_pause, resume=timed_resume),
        _timed(host.Run, "__init__", "host"),
        _timed(executor.EffectExecutor, "busy", "host"),
        _timed(wire, "split_args", "host"),
    ]


def _theirs() -> list[Any]:
    """Timers round the SDK's calls inside a turn, and round ours inside those."""
    return [
        _timed(workflow, "start_activity", "sdk"),
        _timed(host._SdkDriver, "patched", "sdk", staticmethod),
        _timed(wire._CachedRetryPolicy, "apply_to_proto", "called back"),
    ]


async def _replay(history: WorkflowHistory, times: int, timers: list[Any]) -> dict[str, float]:
    _spent.clear()
    executor._activity_starter.cache_clear()  # It remembers the SDK's function.
    with contextlib.ExitStack() as stack:
        for timer in timers:
            stack.enter_context(timer)
        whole = await seconds(load("ours").replayer(), history, times)
    return {"whole": whole} | {name: each / (times + 1) for name, each in _spent.items()}


async def _share(history: WorkflowHistory, times: int) -> float:
    shares = []
    for _ in range(ROUNDS):
        # A timer for each activity adds time of its own, so it only divides up the host's.
        plain = await _replay(history, times, _ours())
        split = await _replay(history, times, _ours() + _theirs())
        ours = 1 - (split["sdk"] - split["called back"]) / split["host"]
        shares.append(100 * ours * plain["host"] / plain["whole"])
    return statistics.median(shares)


def measure() -> dict[str, float]:
    """Our share of each replay in percent, and the default SDK's CPU over a bare host's."""
    histories = asyncio.run(record())
    figures = {
        f"our share of replay CPU, {label}, %": asyncio.run(_share(history, WORK[label][2]))
        for label, history in histories.items()
    }
    cost = samples(("default", "bare"), {FAN_OUT: histories[FAN_OUT]})[FAN_OUT]
    return figures | {"a bare host's fan-out, vs default": ratio(cost["default"], cost["bare"])}


if __name__ == "__main__":
    show(measure())
