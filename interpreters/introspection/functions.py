"""What a function's code object says about it, and whether the code is the user's."""

import contextlib
import functools
import os
import sys
import traceback
from collections.abc import Mapping
from types import FunctionType, LazyImportType, ModuleType
from typing import Any

from .imports import imported_name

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


def is_users_module(module: str, file: str) -> bool:
    """`is_user_code` or `is_users_installed_file`, which it asks only once for each package."""
    package = _installed_package(file)
    installed = package not in ("", "yieldwork") and _imports_yieldwork(package, 0)
    return installed or is_user_code(module, file)


def _installed_package(path: str) -> str:
    """The installed package or module that a file belongs to; empty if it is not installed."""
    for folder in _INSTALLED:
        if folder in path:
            return path.rpartition(folder)[2].partition(os.sep)[0].partition(".")[0]
    return ""


def library_of(path: str) -> str:
    """The installed library that a file belongs to; empty for any other file."""
    package = _installed_package(path)
    return "" if package == "yieldwork" or is_users_installed_file(path) else package


def library_named(module: str) -> str:
    """The installed library that a loaded module belongs to; empty for any other name."""
    return library_of(getattr(sys.modules.get(module), "__file__", None) or "")


def is_users_installed_file(path: str) -> bool:
    """Whether a file is in an installed package that imports yieldwork, as a deployed app does."""
    package = _installed_package(path)
    return package not in ("", "yieldwork") and _imports_yieldwork(package, len(sys.modules))


@functools.lru_cache(maxsize=256)
def _imports_yieldwork(package: str, loaded_modules: int) -> bool:
    """The count of modules is only there to renew the cached answer after an import."""
    return any(
        _home_of(value).partition(".")[0] == "yieldwork"
        for name, module in sys.modules.copy().items()
        if name.partition(".")[0] == package and type(module) is ModuleType
        for value in list(vars(module).values())
    )


def _home_of(value: Any) -> str:
    """A module's name, or where a class or function was defined. It runs no code of a proxy."""
    if type(value) is LazyImportType:
        return imported_name(value)
    if type(value) is ModuleType:
        return str(vars(value).get("__name__"))
    return str(value.__module__) if type(value) in (type, FunctionType) else ""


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
