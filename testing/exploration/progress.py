"""The progress bar of a long exploration, for a person at a terminal."""

import sys
from collections.abc import Generator, Sequence
from time import monotonic

lazy from rich.console import Console
lazy from rich.progress import MofNCompleteColumn, Progress

_QUIET_SECONDS, _REDRAW_SECONDS = 1.0, 0.1


def with_progress[T](items: Sequence[T], label: str) -> Generator[T]:
    """The items, with a bar if they take long and standard error is a terminal. Close it after."""
    due, remaining, done = monotonic() + _QUIET_SECONDS, iter(items), 0
    at_terminal = sys.stderr is not None and sys.stderr.isatty()
    for item in remaining:
        yield item
        done += 1
        if at_terminal and monotonic() >= due:
            break
    else:
        return

    bar = Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        transient=True,
        auto_refresh=False,  # That would start a thread beside the scenario.
        redirect_stdout=sys.stdout.isatty(),
    )
    task = bar.add_task(label, total=len(items), completed=done)
    with bar:
        for item in remaining:
            yield item
            bar.advance(task)
            if (now := monotonic()) >= due:
                bar.refresh()
                due = now + _REDRAW_SECONDS
