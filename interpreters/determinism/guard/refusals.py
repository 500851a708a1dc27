"""Words a refusal in the user's terms: their line, the library that they called, and what to do."""

import types

from ...introspection.functions import library_named
from ..hazards import ENVIRON, Hazard, Violation, classify_name
from .libraries import LibraryCall


def describe(violation: Violation, call: LibraryCall) -> str:
    """The message for a violation that happened inside `call`."""
    written = _as_written(violation, call.names)
    caller = _caller(call, written)
    if caller and caller != written.call:
        written = written._replace(call=f"{written.call.rstrip(',')}, called by {caller},")
    return f"{call.user.file}:{call.user.line}: {written.with_way_out()}"


def _as_written(violation: Violation, names: list[str]) -> Violation:
    """The outermost call that is known to be wrong: `uuid.uuid4()`, not `os.urandom()` under it."""
    known = (classify_name(name) for name in names if "._" not in name)
    return next((each for each in known if each and each.hazard is not Hazard.RANDOM), violation)


def _caller(call: LibraryCall, violation: Violation) -> str | None:
    """The library's function that the user called, or else the library alone."""
    if not call.installed and (package := _extension_package(call)):
        return package
    if call.installed:
        name = call.names[call.frames.index(call.installed[0])]
    elif call.frames and violation.call != ENVIRON.call:
        name = call.names[0]
    else:
        return None
    package, *inner = name.removesuffix(".__init__").removesuffix(".__call__").split(".")
    if not inner or inner[-1].startswith(("_", "<")) or "<locals>" in inner:
        return package if call.installed or not classify_name(name) else None
    # A package offers what its private modules define under its own name.
    return ".".join([package, *(part for part in inner if not part.startswith("_"))]) + "()"


def _extension_package(call: LibraryCall) -> str:
    """The installed package that the user's call starts from, for compiled code has no frames."""
    start = call.user.start_of_call()
    if issubclass(type(start), types.ModuleType):
        module = getattr(start, "__name__", "")
    else:
        module = getattr(start, "__module__", None) or type(start).__module__
    return library_named(str(module))
