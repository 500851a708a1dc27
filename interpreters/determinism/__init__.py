"""Keeps workflow code replayable: `guarded` watches each step, `check` reads the source first.

May import `yieldwork.dsl` and the standard library.
"""

from .findings import Finding, check
from .guard import guarded, watched

__all__ = ["Finding", "check", "guarded", "watched"]
