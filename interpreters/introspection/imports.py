"""Seeing through `lazy` imports, which stand in a module's globals until they are first used."""

import contextlib
import importlib
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from types import LazyImportType
from typing import Any

_may_import = ContextVar("yieldwork.may_import", default=True)


def imported_name(lazy: LazyImportType) -> str:
    """The dotted name of what a lazy import stands for, which only its `repr` gives."""
    return repr(lazy).split("'")[1]


def loaded_global(namespace: dict[str, Any], name: str) -> Any:
    """A module's global, or `None`. A lazy import is carried out, as using the name would."""
    if type(found := namespace.get(name)) is LazyImportType:
        namespace[name] = found = found.resolve()
    return found


def load(namespace: dict[str, Any], name: str) -> None:
    """Carries out the lazy import of a module's global or submodule. A failure leaves it lazy."""
    with contextlib.suppress(Exception):
        if type(found := namespace.get(name)) is LazyImportType:
            if _may_import.get() or _is_loaded(imported_name(found)):
                loaded_global(namespace, name)
        elif "__path__" in namespace and name not in namespace and _may_import.get():
            # `lazy import a.b.c` binds `a`, and imports each of the others when it is reached.
            inner = f"{namespace['__name__']}.{name}"
            if any(f"{each}.".startswith(f"{inner}.") for each in list(sys.lazy_modules)):
                importlib.import_module(inner)


def load_all(*prefixes: str) -> None:
    """Carries out every lazy import in the loaded modules whose names start with one of these."""
    done: set[str] = set()
    while found := {each for each in list(sys.modules) if each.startswith(prefixes)} - done:
        done |= found
        for namespace in (vars(sys.modules[each]) for each in found):
            for name in list(namespace):
                loaded_global(namespace, name)


def _is_loaded(name: str) -> bool:
    parent, _, last = name.rpartition(".")
    member = getattr(sys.modules.get(parent), "__dict__", {}).get(last)
    return name in sys.modules or type(member) not in (type(None), LazyImportType)


@contextlib.contextmanager
def only_loaded() -> Iterator[None]:
    """Inside this block, `load` imports no new module."""
    with _may_import.set(False):
        yield
