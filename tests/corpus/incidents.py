"""An operator's actions on steps that are parked."""

from tests.corpus.case import case
from tests.corpus.steps import Declined, crash, undoable
from yieldwork.dsl import Activity, ActivityFailed, Compensate, Program, Retry, workflow

PARK = Retry(attempts=1, then="park")


async def _parked(stage, run, attempts=1):
    async def step():
        failing = (await run.status()).failing
        return failing and failing[0].parked and failing[0].attempt == attempts

    await stage.until(step)


async def _mend(stage, run):
    await _parked(stage, run)
    await run.retry("crash", reason="it may be back", by="ann")
    await _parked(stage, run, attempts=2)
    await run.resolve("crash", reason="done by hand", by="ann")
    await _parked(stage, run)
    await run.fail("crash", reason="it will not come back", by="bo")
    await _parked(stage, run)
    await run.skip("crash", reason="nothing to undo", by="bo")


@case(outcome=Declined, ledger=["a", "-a"], script=_mend)
@workflow
def mended_by_hand() -> Program[None]:
    yield undoable("a")
    yield Compensate(Activity(crash, "first", retry=PARK), undo=Activity(crash, "undo", retry=PARK))
    try:
        yield Activity(crash, "second", retry=PARK)
    except ActivityFailed:
        raise Declined(1) from None
