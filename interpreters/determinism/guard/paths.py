"""Works out which file a call is about to read, so that a library's own can be told apart."""

import io
import itertools
import os
import pathlib
from collections.abc import Iterable
from typing import Any

from ...introspection.tracing import Frame
from ..hazards import is_under

#: C functions whose audit event has the path and the mode, and so decides.
AUDITED = (open, os.open, os.listdir, os.scandir)
#: C functions that only look at a path, and raise no audit event.
UNAUDITED = (os.stat, os.lstat, os.access, os.readlink)

_READ_EVENTS = ("os.listdir", "os.scandir", "os.walk")
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_PATH_MODULES = frozenset({"genericpath", os.path.__name__, "pathlib", "glob"})


def absolute(path: object) -> str | None:
    """A path as text without `..`, unless it is a descriptor or depends on the working folder."""
    if not issubclass(type(path), str | bytes | pathlib.PurePath):
        return None
    text = os.fsdecode(path)  # type: ignore[arg-type]
    return os.path.normpath(text) if os.path.isabs(text) else None


def read_by_event(event: str, args: tuple[Any, ...]) -> str | None:
    """The path of an audit event that changes nothing."""
    if event != "open":
        return absolute(args[0]) if event in _READ_EVENTS else None
    path, mode, flags = args  # C code gives only a mode, and `os.open` only flags.
    return None if flags & _WRITE_FLAGS or set(mode or "") & set("wax+") else absolute(path)


def read_by_method(stream: object, method: str) -> str | None:
    """The path of an open file, if the method only reads it."""
    reads = method.startswith("read") and isinstance(stream, io.IOBase)
    return absolute(getattr(stream, "name", None)) if reads else None


def read_by_call(frame: Frame, first: object) -> str | None:
    """The path that `frame` is about to give to one of `UNAUDITED`, as `first`."""
    # The outermost has the whole path, where `realpath` looks at each folder above it in turn.
    helpers = itertools.takewhile(lambda each: is_under(each.module, _PATH_MODULES), frame.stack())
    for helper in reversed(list(helpers)):
        if paths := _paths_among(helper.arguments()):
            return paths[0]
    return absolute(first)


def _paths_among(values: Iterable[object]) -> list[str]:
    return list(filter(None, map(absolute, values)))
