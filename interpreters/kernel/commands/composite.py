"""Any `Composite`: a command that is written as a program over other commands."""

import contextlib
from typing import TYPE_CHECKING, Any

from ....dsl import Composite, Program
from ..scope import Routine, Scope

if TYPE_CHECKING:
    from ..run import Run


def composite(run: Run, scope: Scope, command: Composite[Any]) -> Routine[Any]:
    return (yield from perform_each(run, scope, command.expand()))


def perform_each(run: Run, scope: Scope, commands: Program[Any]) -> Routine[Any]:
    """Run the commands of a program that stands for one, at the line that yielded that one."""
    # Its parts were encoded at the user's yield. Any other command is encoded as it comes.
    at_yield = scope.encoded
    with contextlib.closing(commands) as program:
        try:
            inner = next(program)
            while True:
                try:
                    scope.encoded = run.encode_args(inner, at_yield)
                    value = yield inner
                except run.expected as error:
                    inner = program.throw(error)
                else:
                    inner = program.send(value)
        except StopIteration as stop:
            return stop.value
