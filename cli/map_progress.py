"""How far a `Map` has got, as `yieldwork run` shows it."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import Any

from rich import progress as rich

from ..dsl import Failure, Progress
from ..interpreters.client import Handle
from .terminal import STDERR, say

_POLL_SECONDS = 0.5
#: The rate is over so many seconds. Away from a terminal, a line is written as often.
_WINDOW_SECONDS = 10


class Meter:
    """Puts readings of a run's progress into words."""

    def __init__(self) -> None:
        self._readings: deque[tuple[float, int]] = deque()

    def describe(self, progress: Progress, now: float) -> str:
        """The counts, and the rate since the readings of the last few seconds."""
        readings, count = self._readings, progress.done + progress.failed
        if readings and count < readings[-1][1]:  # The run has begun another map.
            readings.clear()
        readings.append((now, count))
        while len(readings) > 2 and readings[1][0] <= now - _WINDOW_SECONDS:
            readings.popleft()
        then, before = readings[0]
        total = "" if progress.total is None else f" of {progress.total:,}"
        rate = f", {(count - before) / (now - then):,.1f} a second" if now > then else ""
        return f"{count:,}{total} items, {progress.failed:,} failed{rate}"


@contextlib.asynccontextmanager
async def showing_progress(handle: Handle[Any], has_map: Callable[[], bool]) -> AsyncIterator[None]:
    """Show a bar for the length of the block, and leave the last counts behind as a line.

    The run is asked only once `has_map()`, since each reading is a query to a worker.
    """
    columns = rich.BarColumn(), rich.TextColumn("{task.description}"), rich.TimeRemainingColumn()
    bar = rich.Progress(*columns, console=STDERR, transient=True, redirect_stdout=False)
    task, meter = bar.add_task("", total=None), Meter()

    async def read() -> str:
        with contextlib.suppress(Failure):  # The run's own trouble is reported elsewhere.
            if has_map() and (now := await handle.progress()) != Progress():
                text = meter.describe(now, time.monotonic())
                bar.update(task, description=text, completed=now.done + now.failed)
                bar.tasks[0].total = now.total  # `update` cannot make it unknown again.
                return text
        return ""

    async def follow() -> None:
        said = time.monotonic()
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if (text := await read()) and STDERR.is_terminal:
                bar.start()
            elif text and time.monotonic() - said >= _WINDOW_SECONDS:
                said = time.monotonic()
                say(text)

    following = asyncio.create_task(follow())
    try:
        yield
    finally:
        following.cancel()
        if bar.live.is_started:
            bar.stop()
    with contextlib.suppress(TimeoutError):
        if text := await asyncio.wait_for(read(), 2):
            say(text)
