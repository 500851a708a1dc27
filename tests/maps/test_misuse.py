"""What `Map` refuses, and how it says so."""

import pytest

from tests.maps import work
from tests.maps.work import forget, list_numbers, square, total
from yieldwork.dsl import Activity, CodecError, Map, Pages, Program, Retry, UsageError, workflow
from yieldwork.interpreters.determinism import find_dependencies
from yieldwork.testing import Simulation


def mean(numbers: list[int]) -> float: ...
def add(first: int, second: int) -> int: ...
def list_words(cursor: int | None) -> tuple[list[str], int | None]: ...
def list_all(cursor: int | None) -> list[int]: ...
def unsay(text: str) -> None: ...


MISTAKES = {
    "sorted": lambda: Map(square, {1, 2}),
    r"write Pages\(list_numbers\)": lambda: Map(square, list_numbers),
    "not a command": lambda: Map(square, Activity(list_numbers, None)),
    "not int": lambda: Map(square, 3),
    r"Map\(limit=\)": lambda: Map(square, [], limit=0),
    r"Map\(rate=\)": lambda: Map(square, [], rate=0),
    r"Map\(tolerate=\)": lambda: Map(square, [], tolerate=0.1),
    "takes no id=": lambda: Map(square, [], id="one"),
    "did you mean timeout=": lambda: Map(square, [], timeot=1),
    "cannot be parked": lambda: Map(square, [], retry=Retry(then="park")),
    "with one argument": lambda: Map(add, []),
    r"must take list\[int\] and return int": lambda: Map(square, [], reduce=mean),
    r"tuple\[list\[int\], C \| None\]": lambda: Map(square, Pages(list_words)),
    "def list_all": lambda: Map(square, Pages(list_all)),
    "the item and not the result": lambda: Map(square, [], undo=unsay),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    make = MISTAKES[message]

    @workflow
    def mistaken() -> Program[None]:
        yield make()

    with pytest.raises(UsageError, match=message):
        Simulation().execute(mistaken)


def test_an_item_of_the_wrong_type_is_refused_before_any_runs():
    @workflow
    def mixed() -> Program[None]:
        yield Map(square, [1, "2"])

    with pytest.raises(CodecError, match="argument number of square"):
        Simulation(activities=work.ACTIVITIES).execute(mixed)
    assert not work.SEEN


def test_the_command_line_finds_all_that_a_map_calls():
    @workflow
    def uses_all() -> Program[None]:
        yield Map(square, Pages(list_numbers), reduce=total, undo=forget)

    found = {each.target for each in find_dependencies(uses_all)}
    assert found == {square, list_numbers, total, forget}
