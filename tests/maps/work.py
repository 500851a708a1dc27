"""The activities that the tests of `Map` share. They note what they do in `SEEN`."""

from collections import Counter, defaultdict

import attrs

from yieldwork.dsl import Failure

SEEN = defaultdict(Counter)


@attrs.define
class Rejected(Failure):
    number: int


def square(number: int) -> int:
    SEEN["done"][number] += 1
    return number * number


async def square_async(number: int) -> int:
    return square(number)


def picky(number: int) -> int:
    if number % 10 == 3:
        raise Rejected(number)
    return square(number)


def forget(number: int) -> None:
    SEEN["undone"][number] += 1


def total(numbers: list[int]) -> int:
    return sum(numbers)


def list_numbers(cursor: int | None) -> tuple[list[int], int | None]:
    """0 to 249, in pages of 100."""
    start = cursor or 0
    return list(range(start, min(start + 100, 250))), start + 100 if start < 200 else None


ACTIVITIES = [square, square_async, picky, forget, total, list_numbers]
