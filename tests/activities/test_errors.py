"""Whatever an activity raises reaches the workflow, spares the worker, and stays private."""

import asyncio
import dataclasses
import traceback

import pytest
import temporalio.client
from temporalio import exceptions
from temporalio.converter import DataConverter

from tests.activities.calling import WAYS, attempts, outcome
from tests.corpus.steps import LEDGER, Declined
from tests.drivers import DRIVERS
from tests.messages.test_privacy import Scrambling
from tests.sagas.gates import history
from yieldwork.codecs import Codec
from yieldwork.codecs.failures import encode_failure
from yieldwork.interpreters.client import Client


class Abort(BaseException):
    pass


class Unprintable(Exception):
    def __str__(self):
        raise ValueError(self.args[0])


ERRORS = {
    "exit": SystemExit,
    "asyncio": asyncio.CancelledError,
    "sdk": exceptions.CancelledError,
    "own": Abort,
    "generator": GeneratorExit,
    "unprintable": Unprintable,
    "plain": ValueError,
}


def raises(kind: str, text: str) -> None:
    raise ERRORS[kind](text)  # A source line.


async def raises_async(kind: str, text: str) -> None:
    raises(kind, text)


def exhausts() -> None:
    next(iter(()))


async def fail(code):
    LEDGER.append(code)
    raise Declined(code) if code else ConnectionError("reset")


async def in_group(codes: list[int]) -> None:
    async with asyncio.TaskGroup() as group:
        for code in codes:
            group.create_task(fail(code))


async def in_nested_group(code: int) -> None:
    async with asyncio.TaskGroup() as group:
        group.create_task(in_group([code]))


async def huge_details(final: bool) -> None:
    raise exceptions.ApplicationError("big", "x" * 3_000_000, type="Big", non_retryable=final)


ACTIVITIES = [raises, raises_async, exhausts, in_group, in_nested_group, huge_details]


async def test_any_exception_is_a_crash_like_another(driver):
    async with driver(attempts, activities=ACTIVITIES) as stage:
        for way in WAYS:
            for kind, error in ERRORS.items():
                for name in ("raises", "raises_async"):
                    crash, type, text = await outcome(stage, name, kind, "why", way=way)
                    assert (crash, type) == ("crash", error.__name__), (way, kind, name)
                    assert text == "why" or kind == "unprintable"
            assert await outcome(stage, "exhausts", way=way) in (
                ["crash", "StopIteration", ""],
                ["crash", "RuntimeError", "coroutine raised StopIteration"],
            )


async def test_under_a_payload_codec_no_text_or_source_line_is_stored(temporal_client):
    converter = dataclasses.replace(DataConverter.default, payload_codec=Scrambling())
    sdk = temporalio.client.Client(**temporal_client.sdk.config() | {"data_converter": converter})
    client = Client(sdk, task_queue=temporal_client.task_queue)
    async with DRIVERS["workflow"](client, [attempts], activities=ACTIVITIES) as stage:
        runs = [
            await stage.start(attempts, name, [kind, "secret"], way, 1)
            for way in WAYS
            for kind in ERRORS
            for name in ("raises", "raises_async")
        ]
        assert {(await run.result())[0] for run in runs} == {"crash"}
    for run in runs:
        stored = b"".join(
            e.SerializeToString() for e in (await history(temporal_client, run)).events
        )
        assert [text for text in (b"secret", b"source line", b'File "') if text in stored] == []


async def test_a_failure_in_a_task_group_arrives_as_itself_and_is_not_retried(driver):
    async with driver(attempts, activities=ACTIVITIES) as stage:
        for way in WAYS:
            LEDGER.clear()
            found = await outcome(stage, "in_group", [1, 2], way=way, count=3)
            assert found == ["failure", repr(Declined(1)), repr(Declined(2))]
            assert LEDGER == [1, 2]
        assert await outcome(stage, "in_nested_group", 3) == ["failure", repr(Declined(3))]


async def test_a_group_that_also_holds_a_crash_is_retried(driver):
    async with driver(attempts, activities=ACTIVITIES) as stage:
        assert (await outcome(stage, "in_group", [1, 0], count=2))[:2] == [
            "crash",
            "ExceptionGroup",
        ]
    assert LEDGER == [1, 0, 1, 0]


@pytest.mark.parametrize("way", WAYS)
async def test_an_error_too_large_for_a_payload_still_ends_its_attempt(driver, way):
    async with driver(attempts, activities=ACTIVITIES) as stage:
        assert await outcome(stage, "huge_details", False, way=way) == ["crash", "Big", "big"]
        _, refusal = await outcome(stage, "huge_details", True, way=way)
    assert "LimitExceeded" in refusal and "the failure Big of huge_details" in refusal


def test_crashes_that_differ_only_in_file_or_line_have_their_own_stacks():
    def stack_of(file, first, second):
        try:
            exec(compile("(1 / first,\n1 / second)", file, "exec"), locals())
        except ZeroDivisionError as error:
            expected = "".join(traceback.format_tb(error.__traceback__))
            return encode_failure(Codec(), error).stack, expected

    found = [stack_of(*case) for case in [("a", 0, 1), ("a", 1, 0), ("b", 0, 1)] * 2]
    assert [stack for stack, _ in found] == [expected for _, expected in found]
    assert len(set(found)) == 3
