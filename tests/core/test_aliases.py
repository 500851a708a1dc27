"""A `type` alias counts as the type that it stands for, wherever two types are compared."""

from yieldwork.dsl import Channel, ContinueAsNew, Map, Pages, Program, Signal, workflow
from yieldwork.testing import Simulation

type Cents = int
type Cursor = int | None
type Page[T] = tuple[list[T], Cursor]
type Amounts = list[Cents]


def listed(cursor: Cursor) -> Page[Cents]:
    return ([1, 2], 2) if cursor is None else ([3], None)


def double(amount: int) -> Cents:
    return 2 * amount


def give_back(amount: Cents) -> None: ...


def total(amounts: Amounts) -> int:
    return sum(amounts)


@workflow
def doubled() -> Program[Cents]:
    return (yield from Map(double, Pages(listed), undo=give_back, reduce=total)).value


@workflow
def hands_over() -> Program[int]:
    yield ContinueAsNew(workflow=doubled)


def test_a_map_takes_functions_that_spell_one_type_in_different_ways():
    assert Simulation(activities=[listed, double, give_back, total]).execute(doubled) == 12


def test_a_run_continues_as_a_workflow_whose_result_is_an_alias_of_its_own():
    assert Simulation(activities=[listed, double, give_back, total]).execute(hands_over) == 12


type Payment = tuple[str, Cents]
paid = Channel("paid", Payment, spread=True)


@workflow
def waits() -> Program[Payment]:
    return (yield from Signal(paid))


def test_an_alias_of_a_tuple_is_spread():
    run = (sim := Simulation()).start(waits)
    run.send(paid, ("Ada", 5))
    assert run.result() == ("Ada", 5)
    [signal] = sim.record(run).runs[0].tasks[-1].events
    assert [*map(bytes, signal.args)] == [b'"Ada"', b"5"]
