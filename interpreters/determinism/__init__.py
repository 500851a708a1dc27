"""Keeps workflow code replayable: `guarded` watches each step, `check` reads the source first.

May import `yieldwork.dsl` and the standard library.
"""

from .guard import guarded

__all__ = ["guarded"]
