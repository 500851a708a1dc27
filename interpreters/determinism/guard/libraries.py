"""What a library may read during a step: its own data files and settings, as its import may.

A library often reads these at its first use and then keeps them. Refusing that would pass a
workflow in a process that has used the library, and fail it in one that has just started. The rules
go by what is read and by whose code names it, so they hold for libraries that they have never met.
"""

from dataclasses import dataclass

from ...introspection.functions import library_named, library_of
from ...introspection.tracing import Frame
from ..hazards import Hazard, Violation, classify_name, is_under, public_name

# The operating system's tables, such as media types. `/dev` and `/proc` change by the moment.
_SYSTEM_FOLDERS = ("/etc/", "/usr/")
# These tell one worker from another, and are nobody's setting.
_IDENTITY = frozenset(
    {
        *("HOSTNAME", "COMPUTERNAME", "USER", "USERNAME", "LOGNAME", "LNAME", "PWD"),
        *("/etc/hostname", "/etc/machine-id", "/etc/hosts", "/etc/passwd"),
    }
)
_CORE_COUNTS = ("os.cpu_count()", "os.process_cpu_count()", "os.sched_getaffinity()")
_CORE_FILES = ("/sys/fs/cgroup/cpu", "/sys/devices/system/cpu/")
# How a library finds its plugins, and learns which system and Python it was installed for.
_INSTALLATION = frozenset(
    {
        *("importlib.metadata", "importlib_metadata", "pkgutil"),
        *("platform.system", "platform.machine", "platform.python_version"),
    }
)
_ENVIRON_MODULES = ("os", "collections.abc", "_collections_abc")


@dataclass(frozen=True)
class LibraryCall:
    """A call from the user's code, as far in as something that the guard watches."""

    user: Frame
    #: The frames inside the user's, outermost first. C code has none.
    frames: list[Frame]

    @property
    def names(self) -> list[str]:
        """The dotted name of each function in `frames`."""
        return [public_name(frame.module, frame.qualname) for frame in self.frames]

    @property
    def installed(self) -> list[Frame]:
        """The frames of installed libraries, and not of the standard one."""
        return [frame for frame in self.frames if library_of(frame.file)]


def is_own_read(violation: Violation, call: LibraryCall) -> bool:
    """Whether a library is reading something of its own, and not something for the user."""
    target = violation.target
    if target in _IDENTITY:
        return False
    if violation.hazard is Hazard.HOST and target and _is_extension_setting(target, call):
        return True
    # `os.getenv` and `Path.read_text` have nothing of their own: they read for their caller.
    if not call.frames or classify_name(call.names[0]):
        return False
    if _asks_about_installation(call):
        return True
    if violation.call in _CORE_COUNTS or (target and target.startswith(_CORE_FILES)):
        # To size its work, unless the count is the very thing that the user asked for.
        return bool(call.installed) and "cpu" not in call.names[0]
    if not target:
        return False
    if violation.hazard is Hazard.HOST:
        return _is_own_setting(target, call)
    return _is_package_data(target, call) or (
        target.startswith(_SYSTEM_FOLDERS) and _is_named_by_library(target, call)
    )


def _is_package_data(path: str, call: LibraryCall) -> bool:
    """Whether a file was installed with a library, so that it changes only when code does."""
    return bool(call.installed and library_of(path))


def _asks_about_installation(call: LibraryCall) -> bool:
    for frame, name in zip(call.frames, call.names, strict=True):
        if is_under(name, _INSTALLATION):
            return bool(call.installed) and frame is not call.installed[0]
    return False


def _is_named_by_library(target: str, call: LibraryCall) -> bool:
    return any(frame.has_constant(target) for frame in call.frames)


def _is_own_setting(variable: str, call: LibraryCall) -> bool:
    """Whether the library chose this environment variable, as `dotenv` and its like do not."""
    prefixes = tuple(f"{frame.module.partition('.')[0].upper()}_" for frame in call.installed)
    return variable.startswith(prefixes) or _is_named_by_library(variable, call)


def _is_extension_setting(variable: str, call: LibraryCall) -> bool:
    """Whether compiled code, which leaves no frame, reads a variable named after its package."""
    if not library_named(variable.partition("_")[0].lower()):
        return False
    # Had the nearest Python code read the variable itself, it would show some sign of that.
    caller = [call.user, *(each for each in call.frames if each.module not in _ENVIRON_MODULES)][-1]
    holds = any(type(each) is str and each == variable for each in caller.locals.values())
    reads = any(map(caller.uses_name, ("environ", "environb", "getenv")))
    return not (holds or reads or caller.has_constant(variable))
