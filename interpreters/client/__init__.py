"""Starting and reaching runs through a Temporal client, and the interpreter that drives one.

It may import the kernel, `sdk` and the workflow interpreter.
"""

from ...dsl.options import ScheduleOptions
from ..local.handle import BlockingHandle
from ..protocol.limits import Limits
from .blocking import BlockingClient, BlockingListing, BlockingSchedule
from .client import Client
from .handle import Handle
from .listing import Listed, Listing, Page, RunFilter
from .schedules import Schedule, ScheduleStatus

__all__ = [
    "BlockingClient",
    "BlockingHandle",
    "BlockingListing",
    "BlockingSchedule",
    "Client",
    "Handle",
    "Limits",
    "Listed",
    "Listing",
    "Page",
    "RunFilter",
    "Schedule",
    "ScheduleOptions",
    "ScheduleStatus",
]
