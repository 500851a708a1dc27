"""What the jobs do, which is the same on both sides."""

import asyncio
from collections.abc import Awaitable, Callable

from benchmarks.storage import prose

#: A checkout has ten steps, and every twentieth is declined at its eighth.
STEPS, DECLINED_EVERY, DECLINED_AT = 10, 20, 7
#: The model answers with so many tokens, and a tool then adds so many bytes.
TOKENS, TOOL_BYTES = 200, 7_000
UPDATE_STEPS = 5
#: Sellers in a page, and payments in flight.
PAGE, PAYING = 2_000, 200
NOTE = prose(900, 0)
_TEXTS = [prose(TOOL_BYTES, seed) for seed in range(128)]


def is_declined(order: int, step: int) -> bool:
    return step == DECLINED_AT and order % DECLINED_EVERY == DECLINED_EVERY - 1


def tokens(turn: int) -> list[str]:
    return _TEXTS[-turn % 128].split()[:TOKENS]


def tool_output(turn: int) -> str:
    return _TEXTS[turn % 128]


def page(cursor: tuple[int, int]) -> tuple[list[int], tuple[int, int] | None]:
    start, count = cursor
    end = min(start + PAGE, count)
    return list(range(start, end)), (end, count) if end < count else None


async def transfer(seller: int) -> int:
    await asyncio.sleep(0.005)  # The bank's answer.
    return seller % 100


async def side_by_side(count: int, at_once: int, do: Callable[[int], Awaitable[object]]) -> None:
    numbers = iter(range(count))

    async def one_by_one() -> None:
        for number in numbers:
            await do(number)

    await asyncio.gather(*(one_by_one() for _ in range(at_once)))


def check(found: object, expected: object) -> None:
    if found != expected:
        raise AssertionError(f"the job gave {found!r}, not {expected!r}")
