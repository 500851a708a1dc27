"""What a program yields or returns by mistake, and how it should have been written."""

import inspect
from typing import Any

from .command import Command
from .failures import UsageError


def check_returned(value: Any) -> Any:
    """What a program returned, unless it is work that it forgot to yield."""
    if isinstance(value, Command):
        name = type(value).__name__
    elif inspect.isgenerator(value) and value.__name__ != "<genexpr>":
        name = value.__name__
    else:
        return value
    raise UsageError(f"`return {name}(...)` runs nothing; write `return (yield from {name}(...))`")


def not_a_command(yielded: object) -> UsageError:
    """The error for a yield of anything but a command."""
    if inspect.isgenerator(yielded):
        fix = f"write `yield from {yielded.__name__}(...)` or `yield Call({yielded.__name__}, ...)`"
    elif inspect.iscoroutine(yielded):
        fix = f"write `yield from Activity({yielded.__name__}, ...)`"
        yielded.close()
    elif isinstance(yielded, list | tuple):
        fix = "write `yield from All(*commands)`"
    elif isinstance(yielded, type) and issubclass(yielded, Command):
        fix = f"write `yield from {yielded.__name__}(...)`"
    else:
        fix = "yield a command, such as `Activity(fn, *args)`, and `return` the result"
    return UsageError(f"the workflow yielded {type(yielded).__name__}, not a command; {fix}")
