"""Starting and reaching runs through a Temporal client, and the interpreter that drives one.

It may import the kernel, `sdk` and the workflow interpreter.
"""

from ..kernel.limits import Limits
from .client import Client
from .handle import Handle

__all__ = ["Client", "Handle", "Limits"]
