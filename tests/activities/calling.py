"""One workflow that calls an activity by name, in each of the ways that a worker can be asked."""

from typing import Any

import pytest

from yieldwork.dsl import Activity, ActivityFailed, All, Failure, Program, Retry, workflow

WAYS = ["single", "local", "batched"]
every_way = pytest.mark.parametrize("way", WAYS)
ONCE = Retry(attempts=1)


def call(command, way):
    """Run the `Activity` that `command(**options)` makes."""
    batch = 2 if way == "batched" else None
    return (yield from All(command(local=way == "local"), batch=batch))[0]


@workflow
def attempts(name: str, args: list[Any], way: str, count: int) -> Program[Any]:
    """The activity's result, or the class and text of its failure."""
    retry = Retry(attempts=count, first=0.01)
    try:
        return (
            yield from call(
                lambda **more: Activity.named(name, *args, returns=Any, retry=retry, **more), way
            )
        )
    except ActivityFailed as crash:
        return ["crash", crash.type, crash.message]
    except Failure as failure:
        return ["failure", *map(repr, [failure, *failure.others])]


async def outcome(stage, name, *args, way="single", count=1):
    return await (await stage.start(attempts, name, list(args), way, count)).result()
