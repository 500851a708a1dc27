"""Pausing the garbage collector while a run takes a turn.

A turn decodes a large result and drops the one before it. Left alone, the collector would start
many times in between, find nothing, and every so often scan the whole process.
"""

import gc

_paused_by: set[object] = set()


def pause(owner: object) -> None:
    """Pause collection, unless the program has switched it off itself."""
    if _paused_by or gc.isenabled():
        _paused_by.add(owner)
        gc.disable()


def resume(owner: object) -> None:
    """Resume it, even if other turns go on, so that one that hangs cannot stop it for ever."""
    if owner in _paused_by:
        gc.enable()
        _paused_by.discard(owner)
