"""Looking into the user's suspended generators: where they wait, and whether in `finally`."""

from __future__ import annotations

import dis
import functools
import gc
import inspect
import itertools
from collections.abc import Generator, Iterator
from types import CodeType, GeneratorType, TracebackType
from typing import Any, NamedTuple

from ...dsl import Command

_COMMAND = Command.__iter__.__code__
_PACKAGE = __name__.partition(".")[0] + "."
_CLOSE_TRIES = 1_000

# A generator that outlasts every GeneratorExit is kept, so the collector never resumes it.
_UNCLOSABLE: list[object] = []


class Place(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def chain(program: object) -> Iterator[GeneratorType[Any, Any, Any]]:
    """A suspended generator and those that it delegates to, outermost first."""
    while type(program) is GeneratorType and program.gi_suspended:
        if program.gi_code is _COMMAND:
            return
        yield program
        program = program.gi_yieldfrom


def places(program: object) -> list[Place]:
    """The lines at which a generator is suspended, outermost first."""
    return [
        Place(each.gi_code.co_filename, each.gi_frame.f_lineno, each.gi_code.co_name)
        for each in chain(program)
        if each.gi_frame
    ]


class _Yields(NamedTuple):
    """Offsets of a function's yields: in `finally`; there while raising; under any `except`."""

    cleanup: frozenset[int]
    raising: frozenset[int]
    caught: frozenset[int]


@functools.lru_cache(maxsize=4096)
def _yields(code: CodeType) -> _Yields:
    # Bytecode, unlike the file on disk, is always there and always what is running. A `finally`
    # body is compiled once as an exception handler and again for each ordinary way out.
    bytecode: Any = dis.Bytecode(code)
    entries = bytecode.exception_entries
    instructions = list(bytecode)
    handler = {at: entry.target for entry in entries for at in range(entry.start, entry.end, 2)}
    matching = {
        handler.get(each.offset)
        for each in instructions
        if each.opname in ("CHECK_EXC_MATCH", "CHECK_EG_MATCH", "WITH_EXCEPT_START")
    }
    starts, catchers, cleanups = set(), set(), set()
    for start, second in itertools.pairwise(instructions):
        if start.opname == "PUSH_EXC_INFO":
            starts.add(start.offset)
            body = handler.get(start.offset)
            if body in matching or second.opname == "POP_TOP":
                catchers.add(start.offset)
            else:
                cleanups.add(body)

    def enclosing(offset: int) -> set[int]:
        found: set[int] = set()
        for _ in entries:
            if offset not in handler:
                break
            # From a `try` body the way out leads through its handler, without being inside it.
            through, offset = offset in starts, handler[offset]
            if not through:
                found.add(offset)
        return found

    yields = [
        (each, enclosing(each.offset)) for each in instructions if each.opname == "YIELD_VALUE"
    ]
    sources = {each.positions for each, around in yields if around & cleanups}

    def offsets(chosen: Iterator[dis.Instruction]) -> frozenset[int]:
        # From Python 3.13 a suspended frame points one instruction past its yield.
        return frozenset(each.offset + step for each in chosen for step in (0, 2))

    return _Yields(
        offsets(each for each, _ in yields if each.positions in sources),
        offsets(each for each, around in yields if around & cleanups),
        offsets(each for each, around in yields if around & catchers),
    )


def _offset(generator: GeneratorType[Any, Any, Any]) -> int:
    return generator.gi_frame.f_lasti if generator.gi_frame else -1


def in_finally(program: object) -> bool:
    """Whether a generator is suspended inside a `finally` block."""
    return any(_offset(each) in _yields(each.gi_code).cleanup for each in chain(program))


def escaping(program: Any) -> BaseException | None:
    """The exception that a `finally` block has interrupted, if nothing further out can catch it."""
    generator = program
    while type(generator) is GeneratorType and (code := generator.gi_code) is not _COMMAND:
        if code.co_exceptiontable and _yields(code).raising:
            break
        generator = generator.gi_yieldfrom
    else:
        return None
    for each in chain(program):
        yields, offset = _yields(each.gi_code), _offset(each)
        if offset in yields.raising:
            # A generator lists the exception that it is handling last among its referents.
            handled = gc.get_referents(each)[-1]
            own_try = offset in yields.caught
            return handled if isinstance(handled, BaseException) and not own_try else None
        if offset in yields.caught:
            break
    return None


def close(program: Generator[Any, Any, Any]) -> None:
    """End a generator now, discarding whatever its `finally` blocks yield or raise."""
    # Innermost first: an outer `except Exception` would catch an inner one's refusal to close.
    refusals = 0
    while suspended := list(chain(program)):
        for innermost in reversed(suspended):
            try:
                innermost.throw(GeneratorExit())
            except BaseException:
                continue
            refusals += 1
            break
        if refusals == _CLOSE_TRIES:
            _UNCLOSABLE.append(program)
            return


def own_frames(error: BaseException) -> Place | None:
    """Drop the library's frames from the traceback of `error`, and give the last that is left."""
    kept, link = [], error.__traceback__
    while link:
        if not link.tb_frame.f_globals.get("__name__", "").startswith(_PACKAGE):
            kept.append(link)
        link = link.tb_next
    rebuilt = None
    for link in reversed(kept):
        rebuilt = TracebackType(rebuilt, link.tb_frame, link.tb_lasti, link.tb_lineno)
    error.__traceback__ = rebuilt
    if not kept:
        return None
    # The line to mend is rarely in a library that the program called.
    home = kept[0].tb_frame.f_globals.get("__name__", "").partition(".")[0]
    for last in reversed(kept):
        code, module = last.tb_frame.f_code, last.tb_frame.f_globals.get("__name__", "")
        if module.partition(".")[0] == home or code.co_flags & inspect.CO_GENERATOR:
            break
    return Place(code.co_filename, last.tb_lineno, code.co_name)
