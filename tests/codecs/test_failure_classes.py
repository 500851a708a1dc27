"""A `Failure` arrives as its own class, with all that it holds."""

import dataclasses

import attrs
import pytest

from yieldwork.codecs import Codec
from yieldwork.codecs.failures import FailureData, decode_failure
from yieldwork.dsl import Activity, All, Failure, Program, Sleep, UnknownFailure, workflow


class Card:
    class Declined(Failure):
        pass


class Bank:
    class Declined(Failure):
        pass


@attrs.define
class PaymentError(Failure):
    code: int


class Throttled(PaymentError):
    def __init__(self, code, wait=None):
        super().__init__(code)
        self.wait = wait


class Expired(PaymentError):
    def __init__(self):
        super().__init__(54)


@dataclasses.dataclass(frozen=True)
class Frozen(Failure):
    code: int


class Stolen(Frozen):
    def __init__(self):
        super().__init__(43)


class Slotted(Failure):
    __slots__ = ("wait",)

    def __init__(self, wait):
        self.wait = wait


@attrs.define
class Invalid(Failure):
    problems: list[str]

    def __len__(self):
        return len(self.problems)


CASES = {
    "card": Card.Declined,
    "bank": Bank.Declined,
    "throttled": lambda: Throttled(1, 30),
    "expired": Expired,
    "stolen": Stolen,
    "slotted": lambda: Slotted(30),
    "empty": lambda: Invalid([]),
}


def fail(case: str) -> None:
    raise CASES[case]()


@workflow
def fails(case: str) -> Program[None]:
    yield All(Sleep(60), Activity(fail, case))


async def test_each_arrives_through_an_activity_and_a_run(driver):
    def facts(error):
        return type(error), getattr(error, "code", None), getattr(error, "wait", None)

    async with driver(fails, activities=[fail]) as stage:
        for case, make in CASES.items():
            with pytest.raises(Failure) as raised:
                await (await stage.start(fails, case)).result()
            assert facts(raised.value) == facts(make())


@pytest.mark.parametrize("fields", ['{"limit":5}', '{"message":"over the daily cap"}'])
def test_one_that_is_not_loaded_is_not_taken_for_the_librarys_own(fields):
    found = decode_failure(Codec(), FailureData("LimitExceeded", "", fields, "bank.errors"))
    assert type(found) is UnknownFailure
