"""Looking into the user's suspended generators: where they wait, and whether in `finally`."""

import functools
import gc
import inspect
from collections.abc import Callable, Generator, Iterator
from types import CodeType, GeneratorType, TracebackType
from typing import Any, NamedTuple

from ...dsl import Command
from ...dsl.failures import PACKAGE_PREFIX
from .bytecode import Catches, YieldSite, yield_sites
from .imports import loaded_global

# The generator of `yield from command`. Reading a generator's code calls the guard's audit hook.
_COMMAND = Command.__iter__.__qualname__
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


def _delegation_chain(program: object) -> list[GeneratorType[Any, Any, Any]]:
    """A suspended generator and those that it delegates to, outermost first."""
    found = []
    while type(program) is GeneratorType and program.gi_suspended:
        found.append(program)
        program = program.gi_yieldfrom
    if found and found[-1].__qualname__ == _COMMAND:
        found.pop()
    return found


def _place(generator: Any) -> Place:
    code = generator.gi_code
    return Place(code.co_filename, generator.gi_frame.f_lineno, code.co_name)


def innermost_place(program: object) -> Place | None:
    """The first of `suspended_at`."""
    chain = _delegation_chain(program)
    return _place(chain[-1]) if chain else None


def suspended_at(program: object) -> Iterator[Place]:
    """The lines at which a generator and those that it delegates to wait, innermost first."""
    return map(_place, reversed(_delegation_chain(program)))


def defined_at(fn: Callable[..., Any]) -> Place:
    """The first line of a function."""
    code = inspect.unwrap(fn).__code__
    return Place(code.co_filename, code.co_firstlineno, code.co_name)


def _site(generator: GeneratorType[Any, Any, Any], code: CodeType) -> YieldSite | None:
    found = yield_sites(code) if code.co_exceptiontable else None
    return found.get(frame.f_lasti) if found and (frame := generator.gi_frame) else None


def in_finally(program: object) -> bool:
    """Whether a generator is suspended inside a `finally` block."""
    return any(
        site.in_finally
        for each in _delegation_chain(program)
        if (site := _site(each, each.gi_code))
    )


def uncaught_in_finally(program: Any) -> list[BaseException]:
    """The exceptions that `finally` blocks have interrupted, and that nothing will catch."""
    found = []
    outer: list[tuple[GeneratorType[Any, Any, Any], Catches]] = []
    while type(program) is GeneratorType and program.__qualname__ != _COMMAND:
        code = program.gi_code
        if code.co_exceptiontable and (site := _site(program, code)):
            if site.onward is not None:
                # A generator lists the exception that it is handling last among its referents.
                error = gc.get_referents(program)[-1]
                ahead = outer + [(program, each) for each in site.onward]
                caught = (_may_catch(*each, error) for each in ahead)
                if isinstance(error, BaseException) and not any(caught):
                    found.append(error)
            outer += [(program, each) for each in site.catchers]
        program = program.gi_yieldfrom
    return found


def _may_catch(
    generator: GeneratorType[Any, Any, Any], catches: Catches, error: BaseException
) -> bool:
    """Whether one of a generator's `try` statements may catch `error`."""
    frame = generator.gi_frame
    if catches is None or frame is None:
        return True
    for name, *attributes in catches:
        try:
            kind = loaded_global(frame.f_globals, name) or frame.f_builtins[name]
            if isinstance(error, functools.reduce(getattr, attributes, kind)):
                return True
        except AttributeError, ImportError, KeyError, TypeError:
            return True
    return False


def close(program: Generator[Any, Any, Any]) -> None:
    """End a generator now, discarding whatever its `finally` blocks yield or raise."""
    # Innermost first: an outer `except Exception` would catch an inner one's refusal to close.
    refusals = 0
    while suspended := _delegation_chain(program):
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


def trim_traceback(error: BaseException) -> Place | None:
    """Drop the library's frames from the traceback of `error`, and give the last that is left."""
    kept, link = [], error.__traceback__
    while link:
        if not link.tb_frame.f_globals.get("__name__", "").startswith(PACKAGE_PREFIX):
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
