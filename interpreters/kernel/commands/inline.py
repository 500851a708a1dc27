"""`Inline` and `@workflow(inline=True)`: where an inline program begins. See `kernel/inline/`."""

from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from .... import dsl
from ....codecs.crossings import decode_arguments, encode_arguments
from ...protocol import journal
from ...protocol.bindings import encode_bound
from ...protocol.programs import has_a_name, program_definition
from ..inline.scope import InlineScope
from ..scope import Routine, Scope
from .branches import enter, in_own_scope

if TYPE_CHECKING:
    from ..run import Run


def encode_inline(run: Run, command: dsl.Inline[Any]) -> tuple[tuple[bytes, ...], int]:
    signature = program_definition(command.program).signature
    return encode_arguments(run.codec, signature, command.args), 0


def inline(run: Run, scope: Scope, command: dsl.Inline[Any]) -> Routine[Any]:
    program, args, around = command.program, scope.encoded_for(command), scope.inherited
    # The host has only what was encoded, so the workflow must not have anything else.
    values = decode_arguments(run.codec, program_definition(program).signature, args)
    nested = around.inline and not around.inline.stopped
    as_usual = nested or around.batcher or around.in_undo or not run.durable

    def body(own: Scope) -> Routine[Any]:
        routine = enter(dsl.Call(program, *values))
        if as_usual or not has_a_name(program):
            return routine
        return _begin(run, own, program.__qualname__, program.__module__, args).around(routine)

    return (yield from in_own_scope(run, scope, command, body))


def runs_whole_inline(run: Run) -> bool:
    """Whether a run follows `inline=True`, which a deploy may switch on or off.

    Its start says what the starter's code had. A marker records that the worker's had the other.
    """
    started = run.lifetime.carryover.inline
    may_differ = run.admission.replaying or run.definition.inline != started
    return started != (may_differ and run.patched("yw.inline"))


def inline_workflow(
    run: Run, scope: Scope, args: Sequence[bytes], program: Generator[Any, Any, Any]
) -> Routine[Any]:
    """Run a workflow's own program inline."""

    def body() -> Routine[Any]:
        return (yield program)

    return _begin(run, scope, run.driver.info().workflow, None, args).around(body())


def _begin(
    run: Run, scope: Scope, name: str, module: str | None, args: Sequence[bytes]
) -> InlineScope:
    first = journal.Program(
        name=name,
        module=module,
        args=tuple(msgspec.Raw(each.strip()) for each in args),
        seed=f"{run.driver.random().getrandbits(128):x}",
        bound=encode_bound(run.codec),
        time=run.driver.now(),
    )
    return InlineScope(run, scope, first)


def journal_page(run: Run, number: int, start: int) -> bytes:
    """The answer to a host that asks for the entries of a program from `start` on."""
    found = run.operations.inlines.get(number)
    room = run.admission.limits.plain_payload_bytes // 2
    return journal.page(found.entries if found else [], start, room)
