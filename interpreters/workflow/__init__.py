"""The durable interpreter: the kernel inside a Temporal workflow class, and the worker around it.

It may import the kernel and `sdk`, but not the client interpreter.
"""

from ..protocol.limits import Limits
from .plugin import Plugin
from .worker import Worker

__all__ = ["Limits", "Plugin", "Worker"]
