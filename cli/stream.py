"""The live command stream of the runs that this process serves."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from typing import Any

from temporalio import workflow

from ..dsl import Map
from ..interpreters.kernel import Branch, spec_of
from ..interpreters.maps.forms import COORDINATOR
from ..interpreters.transcript import Line, Recorder
from .terminal import show


class _StreamingRecorder(Recorder):
    """Hands each line to `listen`, and keeps none."""

    def __init__(self, listen: Callable[[Line], None]) -> None:
        super().__init__()
        self._listen = listen

    def add(self, branch: Branch, text: str, *details: Any) -> None:
        super().add(branch, text, *details)
        self._listen(self.lines.pop())


class Stream:
    """Shows each line once, though a worker may replay a run. `id` is the run asked for."""

    def __init__(self, id: str) -> None:
        self._id, self._loop = id, asyncio.get_running_loop()
        self._shown: Counter[str] = Counter()
        self._began: datetime | None = None
        self._of_maps: set[str] = set()
        #: Whether the run that was asked for has begun a `Map`.
        self.has_map = False
        #: Whether any run has been started that may outlive its starter.
        self.detached = False
        #: The ids of the runs whose code has raised an unexpected error.
        self.with_bugs: set[str] = set()

    def recorder(self, run_id: str) -> Recorder:
        """The recorder for a run that the worker is loading."""
        info = workflow.info()
        id, numbers = info.workflow_id, itertools.count(1)
        # A map's runs, and those of its items, are too many to show. It has a progress bar instead.
        parent = info.parent and info.parent.workflow_id
        if hidden := info.workflow_type.startswith(COORDINATOR) or parent in self._of_maps:
            self._of_maps.add(id)
        self._began = self._began or workflow.now()
        offset = (workflow.now() - self._began).total_seconds()

        def listen(line: Line) -> None:
            if hidden and not line.text.startswith("bug:"):
                return
            if next(numbers) > self._shown[run_id]:
                self._shown[run_id] += 1
                # A slow terminal must not hold up the workflow's thread.
                timed = line._replace(seconds=line.seconds + offset)
                self._loop.call_soon_threadsafe(self.show, timed, id)

        return _StreamingRecorder(listen)

    def show(self, line: Line, id: str) -> None:
        """Show a line of the run with this id."""
        self.detached |= line.command is not None and spec_of(line.command).detaches
        self.has_map |= id == self._id and isinstance(line.command, Map)
        if line.text.startswith("bug:"):
            self.with_bugs.add(id)
        show(line, "" if id == self._id else f"[{id}]")
