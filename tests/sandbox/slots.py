from datetime import UTC, datetime, timedelta

import attrs
from temporalio import workflow as sdk

from yieldwork.dsl import Activity, Now, Program, Sleep, workflow


@attrs.frozen
class Slot:
    begins: datetime
    lasts: timedelta


async def postpone(slot: Slot) -> Slot:
    return Slot(slot.begins + slot.lasts, slot.lasts)


LOADED_IN_SANDBOX = sdk.unsafe.in_sandbox()


@workflow
def reschedule(slot: Slot) -> Program[tuple[bool, Slot, Slot]]:
    yield Sleep(until=datetime(2001, 1, 1, tzinfo=UTC))
    yield Sleep(until=(yield from Now()) + timedelta(milliseconds=1))
    made = Slot(datetime(2030, 1, 1, tzinfo=UTC), timedelta(hours=1))
    return LOADED_IN_SANDBOX, (yield Activity(postpone, slot)), (yield Activity(postpone, made))
