"""Holding off the garbage collector while a run takes a turn.

A turn decodes a large result and drops the one before it. Left alone, the collector would start
many times in between, find nothing, and every so often scan the whole process.
"""

from __future__ import annotations

import gc

_holders: set[object] = set()


def hold(holder: object) -> None:
    """Pause collection, unless the program has switched it off itself."""
    if _holders or gc.isenabled():
        _holders.add(holder)
        gc.disable()


def release(holder: object) -> None:
    """Resume it, even if other turns go on, so that one that hangs cannot stop it for ever."""
    if holder in _holders:
        gc.enable()
        _holders.discard(holder)
