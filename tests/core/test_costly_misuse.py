"""Mistakes that would otherwise pay out, or leave a payment standing."""

import dataclasses
from decimal import Decimal

import pytest

from tests.corpus.steps import LEDGER, revert, step, undoable
from yieldwork.dsl import (
    Activity,
    Call,
    CodecError,
    Compensate,
    Failure,
    LimitExceeded,
    Program,
    UndoFailed,
    UsageError,
    workflow,
)
from yieldwork.testing import Limits, Simulation


def simulate(program):
    LEDGER.clear()
    return Simulation(activities=[step, revert]).execute(program)


def test_a_command_that_was_not_yielded_has_no_truth():
    @workflow
    def program() -> Program[None]:
        checks = [Activity(step, "approve")]  # yieldwork: allow
        if all(checks):
            yield Activity(step, "pay")

    with pytest.raises(UsageError, match="no answer until it is yielded"):
        simulate(program)
    assert LEDGER == []


def undo_in_steps(name: str) -> Program[None]:
    yield Activity(revert, name)


@pytest.mark.parametrize(
    ("make", "fix"),
    [
        (lambda: Compensate(Activity(step, "a"), undo=revert), r"Activity\(revert, result\)"),
        (lambda: Compensate(Activity(step, "a"), undo=step), r"Activity\(step, result\)"),
        (lambda: Compensate(Activity(step, "a"), undo=undo_in_steps), r"Call\(undo_in_steps"),
        (lambda: Call(revert, "a"), r"Activity\(revert, ...\)"),
    ],
)
def test_an_activity_in_place_of_a_program_is_refused_before_anything_runs(make, fix):
    @workflow
    def program() -> Program[None]:
        yield make()  # yieldwork: allow

    with pytest.raises(UsageError, match=fix):
        simulate(program)
    assert LEDGER == []


def test_an_annotated_function_may_make_the_undo_or_the_program():
    def undo_for(result: str) -> Activity[None]:
        return Activity(revert, result)

    def hand_over(name: str) -> Program[None]:
        return undo_in_steps(name)

    @workflow
    def program() -> Program[None]:
        yield Call(hand_over, "b")
        yield Compensate(Activity(step, "a"), undo=undo_for)
        raise Failure

    with pytest.raises(Failure):
        simulate(program)
    assert LEDGER == ["-b", "a", "-A"]


def paying(argument):
    @workflow(name="pays")
    def program() -> Program[None]:
        yield Compensate(Activity(step, "a"), undo=lambda _: Activity(revert, argument))
        raise Failure

    return program


async def test_an_undo_that_does_not_encode_is_a_bug_that_a_deploy_can_mend(driver):
    broken = paying(5)
    async with driver(broken) as stage:
        if stage.name != "workflow":
            with pytest.raises(CodecError if stage.name == "simulation" else UndoFailed):
                await (await stage.start(broken)).result()
            return
        run = await stage.start(broken)

        async def stuck():
            return (await run.status()).error

        assert "argument name of revert" in await stage.until(stuck)
    async with driver(paying("a")) as stage:
        with pytest.raises(Failure):
            await run.result()
        assert stage.ledger == ["-a"]


async def charge(how: str) -> Decimal:
    LEDGER.append("charge")
    return 9.5 if how == "wrong type" else Decimal("9" * 5_000)


@workflow
def charges(how: str, needs_result: bool) -> Program[None]:
    yield undoable("a")
    refund = Activity(revert, "charge")
    yield Compensate(Activity(charge, how), undo=(lambda _: refund) if needs_result else refund)


@pytest.mark.parametrize(("how", "kind"), [("wrong type", CodecError), ("large", LimitExceeded)])
async def test_a_step_whose_result_is_refused_is_undone_or_reported(driver, how, kind):
    async with driver(charges, activities=[charge], limits=Limits(payload_bytes=4_000)) as stage:
        with pytest.raises(kind):
            await (await stage.start(charges, how, False)).result()
        assert stage.ledger == ["a", "charge", "-charge", "-a"]
        stage.ledger.clear()
        with pytest.raises(UndoFailed) as raised:
            await (await stage.start(charges, how, True)).result()
        assert [type(each) for each in raised.value.failures] == [kind]
        assert stage.ledger == ["a", "charge", "-a"]


@dataclasses.dataclass(frozen=True)
class Frozen(Failure):
    code: int


def refuse() -> None:
    raise Frozen(code=7) from OSError("down")


@workflow
def refused() -> Program[None]:
    yield undoable("a")
    yield Activity(refuse)


async def test_a_frozen_dataclass_is_a_failure_like_any_other(driver):
    async with driver(refused, activities=[refuse]) as stage:
        with pytest.raises(Frozen) as raised:
            await (await stage.start(refused)).result()
        assert (raised.value.code, stage.ledger) == (7, ["a", "-a"])
    with pytest.raises(dataclasses.FrozenInstanceError):
        raised.value.code = 8
