"""The durable interpreter: the kernel inside a Temporal workflow class, and the worker around it.

Read `host`, the workflow class, then `executor`, which turns effects into SDK calls, then `plugin`,
which installs both in a worker. It may import `dsl`, `codecs`, `introspection`, `protocol`,
`kernel`, `transcript` and `sdk`, but not `client`.
"""

from ..protocol.limits import Limits
lazy from .heartbeats import Heartbeat
lazy from .plugin import Plugin
lazy from .worker import Worker

__all__ = ["Heartbeat", "Limits", "Plugin", "Worker"]
