"""A mistake gets an error with the user's line and the right spelling."""

import inspect
import math
import threading
import traceback
from datetime import datetime

import pytest

from tests.corpus.steps import step
from yieldwork.dsl import (
    Activity,
    All,
    Blocked,
    Call,
    Channel,
    Child,
    CodecError,
    Compensate,
    Program,
    Race,
    Retry,
    Signal,
    Sleep,
    Until,
    UsageError,
    workflow,
    workflow_id,
)
from yieldwork.interpreters.workflow import Plugin
from yieldwork.testing import Simulation


def helper() -> Program[str]:
    return (yield from Activity(step, "a"))


# The static check would refuse these outright; passed as data they reach the kernel.
MISTAKES = {
    "generator": helper,
    "number": lambda: 5,
    "list": lambda: [Sleep(1)],
    "class": lambda: Sleep,
}


@workflow
def yields(mistake: str) -> Program[None]:
    yield MISTAKES[mistake]()  # the mistake


@workflow
def returns() -> Program[str]:
    yield Sleep(0)
    return MISTAKES["generator"]()  # yieldwork: allow


def line_of(fn, text):
    lines, first = inspect.getsourcelines(fn)
    return f"{__file__}:{first + next(n for n, line in enumerate(lines) if text in line)}"


async def error_of(stage, wf, *args):
    """The bug as each driver reports it."""
    if stage.name == "workflow":
        run = await stage.start(wf, *args)

        async def stuck():
            return (await run.status()).error

        error = await stage.until(stuck)
        await run.terminate()
        return error
    with pytest.raises(UsageError) as raised:
        await (await stage.start(wf, *args)).result()
    return "".join(traceback.format_exception_only(raised.value))


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        ("generator", "`yield from helper(...)`"),
        ("number", "yielded int, not a command"),
        ("list", "All(*commands)"),
        ("class", "`yield from Sleep(...)`"),
    ],
)
async def test_yielding_something_else_names_the_line_and_the_fix(driver, mistake, fix):
    async with driver(yields) as stage:
        error = await error_of(stage, yields, mistake)
    assert fix in error and line_of(yields, "the mistake") in error


async def test_returning_a_program_unrun_names_the_fix(driver):
    async with driver(returns) as stage:
        error = await error_of(stage, returns)
    assert "return (yield from helper(...))" in error and __file__ in error


def test_returning_a_program_unrun_is_refused_at_registration_with_its_line():
    @workflow
    def hands_over() -> Program[str]:
        yield Sleep(0)
        return helper()

    with pytest.raises(UsageError, match=line_of(hands_over, "return helper")):
        Plugin(workflows=[hands_over])


def test_a_workflow_must_be_a_generator():
    def plain() -> Program[str]:
        return helper()

    async def coroutine() -> None: ...

    with pytest.raises(UsageError, match=rf"{line_of(plain, 'def')}.*never yields.*yield from"):
        workflow(plain)
    with pytest.raises(UsageError, match=rf"{line_of(coroutine, 'def')}.*`async def`"):
        workflow(coroutine)


def test_annotations_are_checked_at_registration_by_name():
    @workflow
    def bare(order) -> Program[None]:
        yield Sleep(1)

    @workflow
    def unsupported(lock: threading.Thread) -> Program[None]:
        yield Sleep(1)

    @workflow
    def no_program() -> int:
        yield Sleep(1)

    def no_result(name: str): ...

    for options, message in (
        ({"workflows": [bare]}, "bare: parameter order needs a type annotation"),
        ({"workflows": [unsupported]}, "parameter lock of unsupported"),
        ({"workflows": [no_program]}, r"no_program must be annotated `-> Program\[T\]`"),
        ({"workflows": [helper]}, "helper is not a workflow"),
        ({"activities": [no_result]}, "no_result needs a return annotation"),
        ({"activities": [lambda: 1]}, "a named function"),
    ):
        with pytest.raises(UsageError, match=message):
            Plugin(**options)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: Race(), "at least one branch"),
        (lambda: Race([Sleep(1)]), r"Race\(\*commands\)"),
        (lambda: All(Sleep(1) for _ in "ab"), r"All\(\*commands\)"),
        (lambda: All(helper()), r"Call\(helper, ...\)"),
        (lambda: All(limit=0), "whole number from 1"),
        (lambda: Call(helper()), r"Call\(helper, \*args\)"),
        (lambda: Activity(step, "a", timout=3), "did you mean timeout="),
        (lambda: Activity(step, name="a"), "by position"),
        (lambda: Activity(step, "a", timeout=0), "at least a millisecond"),
        (lambda: Activity(step, "a", retry=3), "a Retry"),
        (lambda: Child(yields, "a", if_running="wait"), "'attach' or 'fail'"),
        (lambda: Retry(attempts=0), "whole number from 1"),
        (lambda: Sleep(math.inf), "finite"),
        (lambda: Sleep(math.nan), "finite"),
        (lambda: Sleep("3s"), "timedelta or a number"),
        (lambda: Sleep(until=datetime(2030, 1, 1)), "with a zone"),
        (lambda: Signal("approval"), "declared Channel"),
        (lambda: Until(True), "lambda"),
        (lambda: Compensate(undo=lambda: Sleep(1)), r"Compensate\(undo=command\)"),
        (lambda: Compensate(print, undo=Sleep(1)), r"wrap a function in Activity"),
        (lambda: Compensate(Sleep(1), undo=None), "takes commands, not NoneType"),
        (lambda: Compensate(Sleep(1), undo=Sleep(1), if_unknown=lambda: Sleep(1)), "if_unknown="),
        (lambda: workflow_id(yields, "a"), "declares no id"),
    ],
)
def test_a_badly_written_command_says_how_to_write_it(write, message):
    with pytest.raises(UsageError, match=message):
        write()


def test_commands_are_frozen_data():
    assert Activity(step, "a", timeout=3) == Activity(step, "a", timeout=3) != Activity(step, "a")
    with pytest.raises(AttributeError):
        Activity(step, "a").args = ("b",)


async def test_our_client_refuses_wrong_input_before_any_call(driver):
    async with driver(yields) as stage:
        with pytest.raises(CodecError, match="argument mistake of yields"):
            await stage.start(yields, 7)


@workflow
def waits() -> Program[str]:
    yield Signal(Channel("never", None))
    return (yield from helper())


def test_waiting_for_a_signal_that_is_never_sent_fails_at_once():
    with pytest.raises(Blocked, match=r"waits for Signal\(never\)") as blocked:
        Simulation().execute(waits)
    assert f"line {line_of(waits, 'Signal').rpartition(':')[2]}" in str(blocked.value)


def test_a_fake_of_the_wrong_type_fails_at_once():
    run = Simulation(fakes={step: lambda name: 5}).start(waits)
    with pytest.raises(UsageError, match="the fake of step returned the wrong type"):
        run.send(Channel("never", None))
