"""Everything that a Temporal server counts, with its default and what it does past that.

`Limits` takes its defaults from here, the simulation enforces the same numbers, and the manual's
table is checked against this one.
"""

from __future__ import annotations

from typing import NamedTuple

_MIB = 1 << 20


class ServerLimit(NamedTuple):
    """One limit. `setting` is its key in the server's dynamic configuration."""

    what: str
    setting: str
    default: int
    consequence: str


PAYLOAD = ServerLimit("Bytes in a call's payloads", "limit.blobSize.error", 2 * _MIB, "stuck")
TASK = ServerLimit(
    "Bytes in a workflow task", "system.transactionSizeLimit", 4 * _MIB, "terminated"
)
ID = ServerLimit("Bytes in an id or a name", "limit.maxIDLength", 1_000, "stuck")
PENDING = ServerLimit(
    "Pending activities; likewise children and signals",
    "limit.numPendingActivities.error",
    2_000,
    "stuck",
)
NEXUS = ServerLimit(
    "Pending Nexus operations", "component.nexusoperations.limit.operation.concurrency", 30, "stuck"
)
HISTORY_EVENTS = ServerLimit(
    "Events in a history", "limit.historyCount.error", 51_200, "terminated"
)
HISTORY_BYTES = ServerLimit(
    "Bytes in a history", "limit.historySize.error", 50 * _MIB, "terminated"
)
STATE = ServerLimit(
    "Bytes in a run's state, heartbeat details included",
    "limit.mutableStateSize.error",
    8 * _MIB,
    "terminated",
)
MEMO = ServerLimit("Bytes in a memo", "limit.memoSize.error", 2 * _MIB, "terminated")
ATTRIBUTE = ServerLimit(
    "Bytes in a search attribute", "frontend.searchAttributesSizeOfValueLimit", 2_048, "terminated"
)
ATTRIBUTES = ServerLimit(
    "Bytes in all search attributes",
    "frontend.searchAttributesTotalSizeLimit",
    40_960,
    "terminated",
)
ATTRIBUTE_COUNT = ServerLimit(
    "Search attributes", "frontend.searchAttributesNumberOfKeysLimit", 100, "stuck"
)
SIGNALS = ServerLimit("Signals to a run", "history.maximumSignalsPerExecution", 10_000, "refused")
UPDATES = ServerLimit("Updates of a run", "history.maxTotalUpdates", 2_000, "refused")
UPDATES_IN_FLIGHT = ServerLimit("Updates in flight", "history.maxInFlightUpdates", 10, "refused")

ALL = tuple(each for each in list(globals().values()) if isinstance(each, ServerLimit))
