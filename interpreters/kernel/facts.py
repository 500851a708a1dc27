"""What `Info` answers: the driver's facts about a run, with those that only the kernel has."""

from __future__ import annotations

import zoneinfo
from collections.abc import Iterable
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import attrs

from ...codecs.failures import decode_failure
from ...dsl import RunInfo
from ..protocol.effects import Properties
from ..protocol.outcomes import decode_or_raise
from ..protocol.status import CHANGE_VERSION, SCHEDULED_TIME, plain_data

if TYPE_CHECKING:
    from .run import Run

#: Set in the context in which `Serve` handles an update.
UPDATE_ID: ContextVar[str | None] = ContextVar("yieldwork.update", default=None)


def _by_name(fields: Iterable[tuple[Any, ...]]) -> dict[str, Any]:
    """Fields as plain data, less the library's own, which differ from one driver to another."""
    return {
        name: plain_data(data)
        for name, *_, data in fields
        if not name.startswith("yieldwork.") and name != CHANGE_VERSION
    }


class RunFacts:
    """Asks the driver only once a program wants to know."""

    #: Set once the run has been asked to stop.
    cancel_reason: str | None = None
    _properties: Properties | None = None
    _fields: dict[str, Any] | None = None

    def __init__(self, run: Run) -> None:
        self._run = run

    def upserted(self, changes: Properties) -> None:
        """Note an upsert, which the driver learns of only when the turn ends."""
        self._properties, self._fields = self._current_properties().merged(changes), None

    def info(self) -> RunInfo:
        """The answer to `Info`."""
        run, found = self._run, self._run.driver.info()
        if self._fields is None:
            self._fields = self._read_fields()
        policy = run.lifetime.policy
        return attrs.evolve(
            found,
            **self._fields,
            attempt=found.attempt if policy is None or policy.cron else policy.attempt,
            # A backlog too large to carry must be read, which a loop that heeds the advice would
            # never do.
            should_continue=not run.mailbox.overflowing() and found.should_continue,
            update_id=UPDATE_ID.get(),
            cancel_reason=self.cancel_reason if run.lifetime.cancel_requested else None,
        )

    def _current_properties(self) -> Properties:
        return self._properties or self._run.driver.properties()

    def _read_fields(self) -> dict[str, Any]:
        run, properties = self._run, self._current_properties()
        origin, carryover = run.driver.origin(), run.lifetime.carryover
        attributes = _by_name(properties.attributes)
        fields: dict[str, Any] = {
            "continued_run_id": origin.continued_run_id,
            "cron_schedule": origin.cron,
            "memo": _by_name(properties.memo),
            "search_attributes": attributes,
            "headers": _by_name(origin.headers),
        }
        if due := attributes.get(SCHEDULED_TIME):
            zone = zoneinfo.ZoneInfo(carryover.zone) if carryover.zone else UTC
            fields["scheduled"] = datetime.fromisoformat(due).astimezone(zone)
        if origin.last_result is not None:
            returns, crossing = run.definition.signature.returns, "the last run's result"
            fields["last_result"] = decode_or_raise(
                run.codec, origin.last_result, returns, crossing
            )
        if failure := carryover.last_failure or origin.last_failure:
            fields["last_failure"] = decode_failure(run.codec, failure)
        return fields
