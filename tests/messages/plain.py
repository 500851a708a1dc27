"""Workflows and activities on the plain SDK, as code in another language would look."""

from temporalio import activity, workflow
from temporalio.exceptions import ApplicationError


def _fail(how):
    if how == "refuse":
        raise ApplicationError("no", {"code": 7}, type="Unheard", non_retryable=True)
    if how == "namesake":
        raise ApplicationError("no", {"code": 7}, type="TooHeavy", non_retryable=True)
    if how == "crash":
        raise ApplicationError("broke", type="IOException")


@activity.defn(name="Weigh")
async def weigh(parcel: dict, how: str) -> dict:
    _fail(how)
    return {"grams": parcel["grams"] * 2}


@workflow.defn(name="Ship", sandboxed=False)
class Ship:
    @workflow.run
    async def run(self, parcel: dict, how: str) -> dict:
        _fail(how)
        return {"grams": parcel["grams"] * 2}


@workflow.defn(name="Tally", sandboxed=False)
class Tally:
    def __init__(self):
        self.total, self.done = 0, False

    @workflow.run
    async def run(self) -> None:
        await workflow.wait_condition(lambda: self.done)

    @workflow.signal
    def finish(self) -> None:
        self.done = True

    @workflow.update
    def add(self, amount: int) -> int:
        _fail("refuse" if amount < 0 else "")
        self.total += amount
        return self.total

    @workflow.query(name="total")
    def read(self) -> int:
        return self.total
