"""The durable interpreter: the kernel inside a Temporal workflow class, and the worker around it.

Read `host`, the workflow class, then `executor`, which turns effects into SDK calls, then `plugin`,
which installs both in a worker. It may import `dsl`, `codecs`, `introspection`, `protocol`,
`kernel`, `transcript` and `sdk`, but not `client`.
"""

import importlib
from typing import TYPE_CHECKING

from ..protocol.limits import Limits

__all__ = ["Heartbeat", "Limits", "Plugin", "Worker"]

if TYPE_CHECKING:
    from .heartbeats import Heartbeat
    from .plugin import Plugin
    from .worker import Worker
else:
    # A client uses `history_room`, and should not load the kernel and the worker for that. Each
    # name loads all that it needs when it is imported, so nothing is left to a workflow task.
    _MODULES = {"Heartbeat": ".heartbeats", "Plugin": ".plugin", "Worker": ".worker"}

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES[name], __name__), name)

    def __dir__() -> list[str]:
        return [*globals(), *_MODULES]
