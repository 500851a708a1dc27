"""An inline saga in two releases, its bank, and a worker process that serves one release."""

import asyncio
import random
import time

from temporalio import activity

from tests.chaos.harness import run_worker
from tests.chaos.ledger import Ledger
from tests.chaos.saga import Refused
from yieldwork.dsl import (
    Activity,
    Compensate,
    Inline,
    Program,
    Retry,
    Sleep,
    Version,
    workflow,
)
from yieldwork.interpreters.sdk.checkpoints import Checkpoints, Displaced

STEPS = ("reserve", "price", "charge", "pick", "label", "weigh", "ship", "confirm")
ADDED = "insure"
# An ordinary activity is taken from a dead worker only once its timeout has passed.
_OPTIONS = {"timeout": 8, "retry": Retry(attempts=None, first=0.1, cap=1)}


class Bank:
    def __init__(self, ledger, seed):
        self._ledger, self._seed = ledger, seed

    def _write(self, saga, step, kind):
        info = activity.info()
        self._ledger.write(saga, step, kind, f"{info.activity_id} {info.attempt} {time.time()}")

    def apply(self, saga: int, step: str) -> None:
        self._write(saga, step, "began")
        time.sleep(random.uniform(0, 0.1))
        if random.Random(f"{self._seed}/{saga}/{step}").random() < 0.025:
            raise Refused(step)
        self._write(saga, step, "done")
        if random.random() < 0.02:
            self._write(saga, step, "unanswered")
            raise ConnectionError("the answer was lost")

    def reverse(self, saga: int, step: str) -> None:
        self._write(saga, step, "undone")


def undoable(saga, step):
    undo = Activity.method(Bank.reverse, saga, step, **_OPTIONS)
    return Compensate(Activity.method(Bank.apply, saga, step, **_OPTIONS), undo=undo)


def each_of(saga: int, steps: tuple[str, ...]) -> Program[None]:
    for step in steps:
        yield undoable(saga, step)


def _release(versioned):
    @workflow(name="order", id=lambda saga: f"order-{saga}", inline=True)
    def order(saga: int) -> Program[list[str]]:
        yield from each_of(saga, STEPS[:3])
        added = versioned and (yield from Version("insurance", "without", "with")) == "with"
        yield from each_of(saga, (ADDED,) * added + STEPS[3:6])
        yield Sleep(0.01)
        yield Inline(each_of, saga, STEPS[6:])
        return [*STEPS[:3], *[ADDED] * added, *STEPS[3:]]

    return order


RELEASES = {"old": _release(False), "new": _release(True)}


def _watch_checkpoints(ledger, broken):
    """Put in the ledger how far each accepted checkpoint goes, and each that is refused."""
    write = Checkpoints.write

    async def watched(self, journal):
        info = activity.info()
        saga = int(info.workflow_id.removeprefix("order-"))
        try:
            if not broken:
                await write(self, journal)
        except Displaced:
            await asyncio.to_thread(ledger.write, saga, "", "refused", f"- 0 {time.time()}")
            raise

    Checkpoints.write = watched


async def serve(address, ledger, release, seed, broken):
    _watch_checkpoints(ledger := Ledger(ledger), broken)
    bank = Bank(ledger, seed)
    await run_worker(address, workflows=[RELEASES[release]], activities=[bank.apply, bank.reverse])
