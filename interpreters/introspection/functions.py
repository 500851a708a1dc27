"""What a function's code object says about it, and whether the code is the user's."""

from __future__ import annotations

import contextlib
import functools
import os
import traceback
from collections.abc import Mapping
from types import FunctionType
from typing import Any

_STANDARD = os.path.join(os.path.dirname(os.__file__), "")
_INSTALLED = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")


def module_of(namespace: Mapping[str, Any]) -> str:
    """The name of the module with these globals."""
    return str(namespace.get("__name__", ""))


def is_user_code(module: str, file: str, root_module: str = "") -> bool:
    """Whether this is not library code. The package of `root_module` counts even if installed."""
    package = module.partition(".")[0]
    if package == "yieldwork" or file.startswith("<frozen "):
        return False
    if any(folder in file for folder in _INSTALLED):
        return package == root_module.partition(".")[0]
    return not file.startswith(_STANDARD)


def last_user_line(error: BaseException) -> str | None:
    """The innermost `file:line` of an exception's traceback that is in the user's code."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if is_user_code(module_of(frame.f_globals), frame.f_code.co_filename):
            return f"{frame.f_code.co_filename}:{line}"
    return None


def unwrap_partial(target: Any) -> Any:
    """The callable inside any number of `functools.partial`."""
    return unwrap_partial(target.func) if isinstance(target, functools.partial) else target


def definition_of(function: FunctionType) -> tuple[str, str, int]:
    """The file, name and first line that a function was compiled with, whatever wraps it."""
    code = function.__code__
    return code.co_filename, code.co_name, code.co_firstlineno


def uses_name(function: object, name: str, *, or_string: bool = False) -> bool:
    """Whether a function's code names such an attribute or global, or holds such a string."""
    code = getattr(function, "__code__", None)
    return code is not None and (name in code.co_names or (or_string and name in code.co_consts))


def closure_of(function: FunctionType) -> dict[str, list[object]]:
    """Each variable that a function closes over, with `[value]`, or `[]` if it has none yet."""
    found: dict[str, list[object]] = {name: [] for name in function.__code__.co_freevars}
    for held, cell in zip(found.values(), function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            held.append(cell.cell_contents)
    return found
