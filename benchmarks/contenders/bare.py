"""The fan-out with no library at all: the least that any host on the SDK's public API could do."""

from collections.abc import Sequence

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.worker import Replayer

from benchmarks.contenders.default import TIMEOUT


@workflow.defn(dynamic=True, sandboxed=False)
class Bare:
    """It converts nothing, and sends its own argument to every activity."""

    @workflow.run
    async def run(self, values: Sequence[RawValue]) -> RawValue:
        (count,) = values
        options = {"result_type": RawValue, "start_to_close_timeout": TIMEOUT}
        calls = range(int(count.payload.data))
        for call in reversed([workflow.start_activity("double", count, **options) for _ in calls]):
            await call
        return count


def replayer() -> Replayer:
    return Replayer(workflows=[Bare])
