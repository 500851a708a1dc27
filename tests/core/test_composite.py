"""A command that is written as a program over others."""

import attrs

from yieldwork.dsl import Activity, Call, Command, Composite, Program, Race, Sleep, workflow


def total(items: list[int]) -> int:
    return sum(items)


@attrs.frozen
class AfterPause(Composite[int]):
    command: Command[int]

    @property
    def parts(self):
        return (self.command,)

    def expand(self):
        yield Sleep(0.01)
        first = yield self.command
        return (yield Activity(total, [first, 100]))


@workflow
def mutates() -> Program[int]:
    items = [1, 2]

    def clear() -> Program[None]:
        items.clear()
        yield Sleep(60)

    return (yield from Race(AfterPause(Activity(total, items)), Call(clear)))[1]


async def test_its_parts_are_encoded_at_the_users_yield(driver):
    async with driver(mutates, activities=[total]) as stage:
        run = await stage.start(mutates)
        assert await run.result() == 103
        assert "race[0]  Activity(total, [3, 100])" in await run.transcript()
