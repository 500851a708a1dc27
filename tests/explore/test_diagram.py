import contextlib
import html
import re
from decimal import Decimal

import pytest

from examples import order_saga
from tests.explore.bank import Books, balanced, book, booking, notify
from yieldwork.dsl import (
    Activity,
    All,
    Call,
    Child,
    ContinueAsNew,
    Failure,
    Program,
    Sleep,
    TimedOut,
    Timeout,
    workflow,
)
from yieldwork.testing import Simulation, explore

HOSTILE = [
    'a"] --> x["b',
    "<img src=x onerror=alert(1)>",
    "`**bold**` _it_ $$x^2$$",
    "%%{init: {}}%% #quot; &amp;",
    "end; click n0 call f()",
    "fa:fa-car a|b\\n (c) {d}",
    "1. style x:#f00;",
    "direction LR",
    "__init__ a_b_c",
    "支払い ✓ é",
]


def test_the_order_saga(snapshot):
    order = order_saga.Order("1", "kettle", Decimal("39.90"), "NZ")
    fakes = {
        **dict.fromkeys(order_saga.ACTIVITIES, lambda _: None),
        order_saga.charge: lambda order: order_saga.Payment(order.id, order.total),
        order_saga.ship: lambda order: "parcel",
    }

    def scenario(faults):
        run = Simulation(fakes=fakes, faults=faults).start(order_saga.checkout, order)
        with contextlib.suppress(Failure):
            run.send(order_saga.approval, order_saga.Approval("ops"))
            run.result()

    assert explore(scenario).mermaid() == snapshot


@workflow
def invoice() -> Program[list[str]]:
    return [(yield from booking("invoice"))]


@workflow
def trip(again: bool) -> Program[list[str]]:
    if again:
        yield Sleep(60)
        yield ContinueAsNew(False)
    parts = yield from All(
        booking("flight"),
        Call(lambda: (yield from booking("hotel"))),
    )
    with contextlib.suppress(TimedOut):
        yield Timeout(Activity(notify), 30)
    return [*parts, *(yield from Child(invoice))]


def test_forks_timeouts_children_and_later_runs(snapshot):
    assert explore(balanced(trip, True)).mermaid() == snapshot


def chart_of(*names):
    @workflow(name=names[0])
    def calls() -> Program[None]:
        for name in names:
            yield Activity.named(name, returns=None)

    def scenario(faults):
        Simulation(fakes=dict.fromkeys(names, lambda: None), faults=faults).execute(calls)

    return explore(scenario, depth=0).mermaid()


@pytest.mark.parametrize("name", HOSTILE)
def test_a_name_stays_text(name):
    label = re.fullmatch(r'  n1\["((?:[\w ,\']|#\d+;)*)"\]', chart_of(name).splitlines()[2])
    assert not re.search(r"direction |\b_|_\b", label[1])
    assert html.unescape(label[1].replace("#", "&#")) == name


def test_a_line_break_in_a_name_starts_no_statement():
    assert len(chart_of("a\nb\u2028c").splitlines()) == len(chart_of("abc").splitlines())


@workflow
def two_bookings() -> Program[None]:
    yield Activity(book, "debit")
    yield Activity(book, "credit")


def test_steps_of_one_name_are_told_apart_by_their_arguments():
    def scenario(faults):
        Simulation(fakes=Books().fakes(), faults=faults).execute(two_bookings)

    chart = html.unescape(explore(scenario, depth=0).mermaid().replace("#", "&#"))
    assert "book('debit')" in chart
    assert "book('credit')" in chart
