"""The client, which starts and finds runs, and the interpreter that runs a workflow inside it.

Read `client` and `handle`, then `run` and `operations` for the interpreter. It may import `dsl`,
`codecs` and every other part of `interpreters`.
"""

from ...dsl.options import ScheduleOptions
from ..local.handle import BlockingHandle
from ..protocol.limits import Limits
from ..protocol.schedules import ScheduleStatus
from ..storage import Storage
from .blocking import BlockingClient, BlockingListing, BlockingSchedule
from .client import Client
from .handle import Handle
from .listing import Listed, Listing, Page, RunFilter
from .schedules import Schedule
lazy from ..storage import Pruned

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
    "Pruned",
    "RunFilter",
    "Schedule",
    "ScheduleOptions",
    "ScheduleStatus",
    "Storage",
]
