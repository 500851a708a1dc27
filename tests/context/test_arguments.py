"""`Context` values travel as an activity's last argument, and must leave the others as they are."""

import contextlib
from typing import Any

import pytest
from temporalio.api.common.v1 import WorkflowType

from yieldwork.dsl import Activity, Context, Program, Retry, workflow

branch = Context("branch", str)
LOOKALIKE = {"yieldwork.context": {"branch": "from the body"}}


async def name_of(message: WorkflowType, suffix: str = "") -> str:
    return message.name + suffix


async def hook(body: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
    return body, branch.get(None)


@workflow
def calls() -> Program[tuple[str, str, dict[str, Any], str | None]]:
    message, once = WorkflowType(name="paid"), Retry(attempts=1)
    whole = yield from Activity(name_of, message, "!", retry=once)
    short = yield from Activity(name_of, message, retry=once)
    return whole, short, *(yield from Activity(hook, LOOKALIKE, retry=once))


@pytest.mark.parametrize("bound", [None, "north"])
async def test_a_protobuf_message_and_a_dict_that_looks_like_them(driver, bound):
    async with driver(calls, activities=[name_of, hook]) as stage:
        with branch.bind(bound) if bound else contextlib.nullcontext():
            run = await stage.start(calls)
        assert await run.result() == ("paid!", "paid", LOOKALIKE, bound)
