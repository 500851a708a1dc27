"""What `Info` answers: the driver's facts about a run, with those that only the kernel has."""

import zoneinfo
from collections.abc import Iterable
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import attrs

from ...codecs.failures import decode_failure
from ...dsl import CodecError, RunInfo, UnknownFailure
from ..protocol.effects import Properties
from ..protocol.events import Origin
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
            origin = run.driver.origin()
            self._fields, self._last = self._read_fields(origin), self._read_last_run(origin)
        info = attrs.evolve(
            found,
            **self._fields,
            attempt=self.attempt(),
            # A backlog too large to carry must be read, which a loop that heeds the advice would
            # never do.
            should_continue=not run.mailbox.overflowing() and found.should_continue,
            update_id=UPDATE_ID.get(),
            cancel_reason=self.cancel_reason if run.lifetime.cancel_requested else None,
        )
        vars(info).update(self._last)
        return info

    def attempt(self) -> int:
        """Which attempt of the run this is, whether the kernel or the server retries it."""
        policy = self._run.lifetime.policy
        return self._run.driver.info().attempt if policy is None or policy.cron else policy.attempt

    def _current_properties(self) -> Properties:
        return self._properties or self._run.driver.properties()

    def _read_fields(self, origin: Origin) -> dict[str, Any]:
        run, properties = self._run, self._current_properties()
        carryover = run.lifetime.carryover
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
        return fields

    def _read_last_run(self, origin: Origin) -> dict[str, Any]:
        """Earlier code wrote these. One that no longer fits must not stop a schedule's runs."""
        run, fields = self._run, dict[str, Any]()
        if (result := origin.last_result) is not None:
            try:
                fields["last_result"] = run.codec.decoder(run.definition.signature.returns)(result)
            except CodecError:
                fields["last_result"] = plain_data(result)
        if failure := run.lifetime.carryover.last_failure or origin.last_failure:
            try:
                fields["last_failure"] = decode_failure(run.codec, failure)
            except CodecError:
                fields["last_failure"] = UnknownFailure(failure.type, failure.message)
        return fields
