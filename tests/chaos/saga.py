"""The saga under test, and a bank whose steps go wrong at random."""

import random
import time
from datetime import timedelta

import attrs
from temporalio import activity
from temporalio.exceptions import ApplicationError

from yieldwork.dsl import (
    Activity,
    All,
    Call,
    Compensate,
    Failure,
    Program,
    Race,
    Retry,
    Timeout,
    workflow,
)

CARRIERS = ("road", "rail")
_STEP = {"timeout": 4, "retry": Retry(attempts=5, first=0.1, cap=1)}
_UNDO = {"timeout": 4, "retry": Retry(attempts=None, first=0.1, cap=1)}


@attrs.define
class Refused(Failure):
    step: str


class Bank:
    def __init__(self, ledger, seed):
        self._ledger, self._seed = ledger, seed

    def _write(self, saga, step, kind):
        info = activity.info()
        self._ledger.write(saga, step, kind, f"{info.workflow_run_id}/{info.activity_id}")

    def apply(self, saga: int, step: str) -> None:
        self._write(saga, step, "began")
        # As with any idempotent service, every attempt at one step gets the same verdict.
        fate = random.Random(f"{self._seed}/{saga}/{step}").random()
        time.sleep(random.uniform(0, 0.15))
        if fate < 0.04:
            raise Refused(step)
        self._write(saga, step, "done")
        time.sleep(random.uniform(0, 0.15))
        if fate < 0.06 or random.random() < 0.1:
            raise ConnectionError("the answer was lost")

    def reverse(self, saga: int, step: str) -> None:
        time.sleep(random.uniform(0, 0.15))
        if self._ledger.in_outage(step):
            # From the third failure on, only an operator's `retry` ends the wait in time.
            wait = timedelta(days=1) if activity.info().attempt >= 3 else None
            raise ApplicationError("the bank is down", next_retry_delay=wait)
        if random.random() < 0.1:
            raise ConnectionError("the request was lost")
        self._write(saga, step, "undone")


def undoable(saga, step):
    undo = Activity.method(Bank.reverse, saga, step, **_UNDO)
    return Compensate(Activity.method(Bank.apply, saga, step, **_STEP), undo=undo, if_unknown=undo)


def pack(saga):
    yield undoable(saga, "pick")
    yield undoable(saga, "label")


@workflow(id=lambda saga: f"order-{saga}")
def order(saga: int) -> Program[str]:
    yield undoable(saga, "reserve")
    yield All(undoable(saga, "charge"), Call(pack, saga))
    winner, _ = yield from Race(*(undoable(saga, carrier) for carrier in CARRIERS))
    yield Timeout(undoable(saga, "confirm"), 600)
    return CARRIERS[winner]


def whole(carrier):
    """The steps of an order that went by this carrier."""
    return {"reserve", "charge", "pick", "label", carrier, "confirm"}
