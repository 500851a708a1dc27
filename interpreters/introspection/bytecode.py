"""Which `try` blocks stand round each yield of a function, and what its calls name.

It is read from bytecode, which unlike the file on disk is always there and always what is running.
"""

import dis
import functools
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

#: The dotted names in the `except` clauses of one `try`. `None` if it might catch anything.
type Catches = tuple[tuple[str, ...], ...] | None

_MATCHES = ("CHECK_EXC_MATCH", "CHECK_EG_MATCH", "WITH_EXCEPT_START")
_FILLERS = ("EXTENDED_ARG", "NOP", "NOT_TAKEN")


class YieldSite(NamedTuple):
    """One yield."""

    in_finally: bool
    #: What would catch an exception raised here.
    catchers: tuple[Catches, ...]
    #: If an exception led into this `finally`: what would catch that one when it goes on.
    onward: tuple[Catches, ...] | None


@functools.lru_cache(maxsize=4096)
def yield_sites(code: CodeType) -> dict[int, YieldSite]:
    """The yields that are in or under a handler, by the offsets at which they leave a frame."""
    handlers = _Handlers(code)
    yields = [
        (each, list(handlers.around(each.offset)))
        for each in handlers.instructions
        if each.opname == "YIELD_VALUE"
    ]
    # A `finally` body is compiled once as a handler, and again for each ordinary way out.
    cleanup = {each.positions for each, around in yields if handlers.finals.intersection(around)}
    found = {}
    for each, around in yields:
        body = next((block for block in around if block in handlers.bodies), None)
        onward = None
        if body is not None and body in handlers.finals:
            onward = handlers.catchers(around[around.index(body) :])
        site = YieldSite(each.positions in cleanup, handlers.catchers(around), onward)
        if site != (False, (), None):
            # A suspended frame points one instruction past its yield.
            found[each.offset + 2] = site
    return found


@functools.lru_cache(maxsize=256)
def called_names(code: CodeType) -> dict[int, list[str]]:
    """The globals and attributes that each call starts with, by offset: a and b for `a.b(c)`."""
    starting: dict[object, list[str]] = {}
    found = {}
    for each in dis.get_instructions(code):
        start = each.positions and (each.positions.lineno, each.positions.col_offset)
        if each.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_ATTR", "LOAD_SUPER_ATTR"):
            starting.setdefault(start, []).append(each.argval)
        elif each.opname.startswith("CALL"):
            found[each.offset] = starting.get(start, [])
    return found


class _Handlers:
    """A function's exception table. A handler's body is known by the offset of its own handler."""

    def __init__(self, code: CodeType) -> None:
        bytecode: Any = dis.Bytecode(code)
        self.instructions: list[dis.Instruction] = list(bytecode)
        self._places = {each.offset: place for place, each in enumerate(self.instructions)}
        self._handler: dict[int, int] = {
            offset: entry.target
            for entry in bytecode.exception_entries
            for offset in range(entry.start, entry.end, 2)
        }
        matching = {self._handler.get(i.offset) for i in self.instructions if i.opname in _MATCHES}
        self._starts = {i.offset for i in self.instructions if i.opname == "PUSH_EXC_INFO"}
        self._catches: dict[int, Catches] = {}
        self.bodies = {self._handler[start] for start in self._starts}
        self.finals = set()
        for start in self._starts:
            body = self._handler[start]
            if body in matching or next(self._from(start + 2)).opname == "POP_TOP":
                self._catches[start] = self._clauses(start + 2)
            else:
                self.finals.add(body)

    def around(self, offset: int) -> Iterator[int]:
        """The handlers and handlers' bodies that enclose an instruction, innermost first."""
        while offset in self._handler:
            # From a `try` body the way out leads through its handler, without being inside it.
            delegate, offset = offset in self._starts, self._handler[offset]
            if not delegate:
                yield offset

    def catchers(self, blocks: list[int]) -> tuple[Catches, ...]:
        """What those of `blocks` that have `except` clauses catch."""
        return tuple(self._catches[block] for block in blocks if block in self._catches)

    def _from(self, offset: int) -> Iterator[dis.Instruction]:
        later = range(self._places[offset], len(self.instructions))
        return (i for i in map(self.instructions.__getitem__, later) if i.opname not in _FILLERS)

    def _clauses(self, offset: int) -> Catches:
        names: list[tuple[str, ...]] = []
        ahead = self._from(offset)
        while (each := next(ahead)).opname != "RERAISE":
            if each.opname == "LOAD_GLOBAL":
                names.append((each.argval,))
            elif each.opname == "LOAD_ATTR":
                names[-1] += (each.argval,)
            elif each.opname == "CHECK_EXC_MATCH":
                ahead = self._from(next(ahead).argval)
            elif each.opname != "BUILD_TUPLE":
                return None
        return tuple(names)
