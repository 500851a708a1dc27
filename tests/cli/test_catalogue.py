"""What is served without being listed."""

import sys
from typing import Protocol

import pytest

from yieldwork.cli.catalogue import Catalogue
from yieldwork.dsl import (
    Activity,
    All,
    Call,
    Child,
    Compensate,
    Start,
    UsageError,
    activity,
    workflow,
)


def first() -> None: ...
def second() -> None: ...
def unused() -> None: ...


class Bank:
    def pay(self) -> None: ...
    def private(self) -> None: ...
    @activity
    def audit(self) -> None: ...


class Pays(Protocol):
    def pay(self) -> None: ...


BANK = Bank()
STEPS = {"a": first, "b": second}
PAIRS = [(first, second)]


def step(fn):
    yield Activity(fn)


def through_helpers():
    yield from step(first)
    yield Call(step, second)


def in_an_undo():
    yield Compensate(Activity(first), undo=lambda _: Activity(second))


def by_a_condition(flag):
    chosen = first if flag else second
    yield Activity(chosen)


def from_a_table(key):
    yield Activity(STEPS[key])


def from_a_local_table(key):
    yield Activity({"a": first}.get(key, second))


def in_a_loop():
    for do, undo in PAIRS:
        yield Compensate(Activity(do), undo=Activity(undo))


def in_a_comprehension():
    yield All(*(Activity(each) for each in (first, second)))


def on_a_waived_line():
    yield Activity(first)  # yieldwork: allow
    yield Activity(second)
    yield Activity.named("unused", returns=None)


@workflow
def child():
    yield Activity(second)
    yield Start(in_a_child)


@workflow
def in_a_child():
    yield Activity(first)
    yield Child(child)


@pytest.mark.parametrize(
    "program",
    [
        through_helpers,
        in_an_undo,
        by_a_condition,
        from_a_table,
        from_a_local_table,
        in_a_loop,
        in_a_comprehension,
        on_a_waived_line,
        in_a_child,
    ],
)
def test_activities_are_found(program):
    assert set(Catalogue([], [program]).activities([])) == {first, second}


def test_a_method_of_a_modules_object_is_served_on_that_object():
    def program():
        yield Activity(BANK.pay)

    assert Catalogue([], [program]).activities([]) == [BANK.pay]


@pytest.mark.parametrize("cls", [Bank, Pays])
def test_of_a_supplied_object_only_named_and_marked_methods_are_served(cls):
    def program():
        yield Activity.method(cls.pay)

    catalogue, bank = Catalogue([], [program]), Bank()
    assert set(catalogue.activities([bank])) == {bank.pay, bank.audit}
    with pytest.raises(UsageError, match="needs an object"):
        catalogue.activities([])
    with pytest.raises(UsageError, match="more than one"):
        catalogue.activities([bank, Bank()])


def test_a_method_on_another_queue_needs_no_object():
    def program():
        yield Activity.method(Bank.pay, task_queue="bank")

    assert Catalogue([], [program]).activities([]) == []


@activity
def marked() -> None: ...


def test_a_name_that_nothing_here_has_is_pointed_out_unless_it_goes_elsewhere(capsys):
    def program():
        yield Activity.named("first", returns=None)
        yield Activity.named("absent", returns=None)
        yield Activity.named("foreign", returns=None, task_queue="go")

    Catalogue([], [workflow(program)]).warn_of_missing([first])
    (warning,) = capsys.readouterr().err.splitlines()
    assert "nothing here is named absent" in warning


def test_what_cannot_be_told_is_pointed_out_and_served_if_marked(capsys):
    def program(name):
        yield Activity(getattr(sys.modules[__name__], name))

    catalogue = Catalogue([sys.modules[__name__]], [workflow(program)])
    catalogue.warn_of_missing([])
    assert f":{program.__code__.co_firstlineno + 1}: cannot tell" in capsys.readouterr().err
    assert catalogue.activities([]) == [marked]
