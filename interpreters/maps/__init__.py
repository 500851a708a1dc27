"""`Map`, as programs over other commands. It may import `protocol` and what that may.

    the user's run      `caller`       encodes the items, and decodes the report
      yieldwork.map       `coordinator`  lists pages, keeps count, retries, and continues as new
        yieldwork.map.part  `part`         tries some items once each, in batches
        yieldwork.map.record `records`      keeps items that may have to be undone

Only the caller knows the types of items and results. The built-in workflows pass them on as JSON
and call the user's activities and workflows by name, so they run on any worker unregistered. An
undo is another map, whose step is the `undo=` activity and whose pages are the records.
"""

from ..protocol.registration import BUILT_IN
from .caller import run_map
from .calls import Environment, GetEnvironment, definitions
from .coordinator import coordinate
from .forms import COORDINATOR, PART, RECORD
from .part import run_part
from .planning import callees_of
from .records import keep

BUILT_IN.update(definitions({COORDINATOR: coordinate, PART: run_part, RECORD: keep}))

__all__ = ["Environment", "GetEnvironment", "callees_of", "run_map"]
