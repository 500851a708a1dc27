"""Proof that this interpreter's bytecode is read correctly, before any workflow relies on it."""

import contextlib
import functools
import platform
from collections.abc import Generator

from ...dsl import UsageError
from . import frames


def _sample() -> Generator[tuple[bool, int]]:
    """Each yield says whether it is in `finally`, and how many exceptions nothing will catch."""
    try:
        try:
            yield False, 0
            raise KeyError
        finally:
            yield True, 0
    except KeyError:
        yield False, 0
    finally:
        yield True, 0
    try:
        raise ValueError
    finally:
        yield True, 1


@functools.cache
def require_readable_bytecode() -> None:
    """Refuse an interpreter on which a cancel could be thrown into a `finally` block."""
    sample, correct = _sample(), 0
    with contextlib.suppress(Exception):  # The sample's own, or any from misreading it.
        for expected in sample:
            found = frames.in_finally(sample), len(frames.uncaught_in_finally(sample))
            correct += found == expected
    frames.close(sample)
    if correct != 5:
        python = f"{platform.python_implementation()} {platform.python_version()}"
        raise UsageError(
            f"yieldwork misreads the bytecode of {python}, so it cannot keep a cancel out of "
            "`finally` blocks; use CPython 3.15, or a newer release of yieldwork"
        )
