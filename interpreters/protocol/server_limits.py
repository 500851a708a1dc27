"""Everything that a Temporal server counts of a run, with its default and what it does past that.

`Limits` takes its defaults from here, the simulation enforces the same numbers, and the manual's
table is checked against this one.
"""

from typing import Literal, NamedTuple

_MIB = 1 << 20


class ServerLimit(NamedTuple):
    """One limit."""

    what: str
    #: Its key in the server's dynamic configuration.
    setting: str
    default: int
    #: What becomes of the run, of the sender ("refused") or of the workflow task ("repeated").
    consequence: Literal["stuck", "terminated", "refused", "repeated"]
    #: The field of `Limits` that keeps a run within it.
    field: str | None


PAYLOAD = ServerLimit(
    "Bytes in a call's payloads", "limit.blobSize.error", 2 * _MIB, "stuck", "payload_bytes"
)
TASK = ServerLimit(
    "Bytes in a workflow task", "system.transactionSizeLimit", 4 * _MIB, "terminated", "task_bytes"
)
BUFFERED_EVENTS = ServerLimit(
    "Events that arrive during a task", "history.maximumBufferedEventsBatch", 100, "repeated", None
)
BUFFERED_BYTES = ServerLimit(
    "Bytes that arrive during a task",
    "history.maximumBufferedEventsSizeInBytes",
    2 * _MIB,
    "repeated",
    None,
)
ID = ServerLimit("Bytes in an id or a name", "limit.maxIDLength", 1_000, "stuck", "id_bytes")
PENDING_ACTIVITIES = ServerLimit(
    "Pending activities", "limit.numPendingActivities.error", 2_000, "stuck", "pending"
)
PENDING_CHILDREN = ServerLimit(
    "Pending children", "limit.numPendingChildExecutions.error", 2_000, "stuck", "pending"
)
PENDING_SIGNALS = ServerLimit(
    "Pending signals to other runs", "limit.numPendingSignals.error", 2_000, "stuck", "pending"
)
PENDING_CANCELS = ServerLimit(
    "Pending cancels of other runs",
    "limit.numPendingCancelRequests.error",
    2_000,
    "stuck",
    "pending",
)
NEXUS = ServerLimit(
    "Pending Nexus operations",
    "component.nexusoperations.limit.operation.concurrency",
    30,
    "stuck",
    "pending_operations",
)
NEXUS_SERVICE = ServerLimit(
    "Bytes in a Nexus service's name",
    "component.nexusoperations.limit.service.name.length",
    1_000,
    "stuck",
    "id_bytes",
)
NEXUS_OPERATION = ServerLimit(
    "Bytes in a Nexus operation's name",
    "component.nexusoperations.limit.operation.name.length",
    1_000,
    "stuck",
    "id_bytes",
)
HISTORY_EVENTS = ServerLimit(
    "Events in a history", "limit.historyCount.error", 51_200, "terminated", "history_events"
)
HISTORY_BYTES = ServerLimit(
    "Bytes in a history", "limit.historySize.error", 50 * _MIB, "terminated", "history_bytes"
)
STATE = ServerLimit(
    "Bytes in a run's state, with heartbeat details",
    "limit.mutableStateSize.error",
    8 * _MIB,
    "terminated",
    "heartbeat_bytes",
)
MEMO = ServerLimit("Bytes in a memo", "limit.memoSize.error", 2 * _MIB, "terminated", "memo_bytes")
ATTRIBUTE = ServerLimit(
    "Bytes in a search attribute",
    "frontend.searchAttributesSizeOfValueLimit",
    2_048,
    "terminated",
    "attribute_bytes",
)
ATTRIBUTES = ServerLimit(
    "Bytes in all search attributes",
    "frontend.searchAttributesTotalSizeLimit",
    40_960,
    "terminated",
    "attributes_bytes",
)
ATTRIBUTE_COUNT = ServerLimit(
    "Search attributes", "frontend.searchAttributesNumberOfKeysLimit", 100, "stuck", "attributes"
)
SIGNALS = ServerLimit(
    "Signals to a run", "history.maximumSignalsPerExecution", 10_000, "refused", "signals"
)
UPDATES = ServerLimit("Updates of a run", "history.maxTotalUpdates", 2_000, "refused", "updates")
UPDATES_IN_FLIGHT = ServerLimit(
    "Updates in flight", "history.maxInFlightUpdates", 10, "refused", "update_bytes"
)

ALL = tuple(each for each in list(globals().values()) if isinstance(each, ServerLimit))
