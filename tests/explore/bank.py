"""A small bank for `explore` to break: steps that can be undone, and the books that they keep."""

import ast
import contextlib
import re

import attrs
import pytest

from yieldwork.dsl import Activity, Compensate, Failure
from yieldwork.testing import Simulation, explore


@attrs.define
class Declined(Failure):
    code: int


def book(entry: str) -> str:
    """Idempotent."""


def unbook(entry: str) -> None:
    """Idempotent, and harmless if the entry was never booked."""


def append(entry: str) -> str:
    """Books the entry once more each time that it runs."""


def remove(entry: str) -> None:
    """Takes one copy away, and books a debt if there is none."""


def notify() -> None:
    """Books nothing."""


def booking(entry, **options):
    """A step that is undone however it ends."""
    undo = Activity(unbook, entry)
    return Compensate(Activity(book, entry, **options), undo=undo, if_unknown=undo)


class Books(list):
    def fakes(self):
        def do_book(entry):
            return entry if entry in self else do_append(entry)

        def do_append(entry):
            self.append(entry)
            return entry

        def do_unbook(entry):
            self[:] = [each for each in self if each != entry]

        def do_remove(entry):
            self.remove(entry) if entry in self else self.append(f"-{entry}")

        return {
            book: do_book,
            append: do_append,
            unbook: do_unbook,
            remove: do_remove,
            notify: lambda: None,
        }


def balanced(workflow, *args, drive=lambda sim, run: None, **options):
    """The scenario that the books hold what the run returned, or nothing if it did not."""

    def scenario(faults):
        books, kept = Books(), []
        sim = Simulation(faults=faults, **{**options, "fakes": books.fakes()})
        run = sim.start(workflow, *args)
        with contextlib.suppress(Failure):
            drive(sim, run)
        with contextlib.suppress(Failure):
            kept = run.result()
        assert sorted(books) == sorted(kept)

    return scenario


def keys(report):
    """The plan of each path."""
    return [[fault.key for fault in path.faults] for path in report.paths]


def failure_of(scenario, **options):
    """The error with which an exploration fails."""
    with pytest.raises(AssertionError) as raised:
        explore(scenario, **options)
    return raised.value


def smallest_plan(scenario, **options):
    """The plan that an exploration fails with, which must fail again when it is rerun alone."""
    plan = ast.literal_eval(re.search(r"plan=(\[.*?'\])", str(failure_of(scenario, **options)))[1])
    failure_of(scenario, plan=plan, **options)
    return plan


def kinds_tried(report):
    """The kinds of all the faults that were injected."""
    return {fault.kind for path in report.paths for fault in path.faults}
