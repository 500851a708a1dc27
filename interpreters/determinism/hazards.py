"""Which calls would not replay, and what to write in their place, for guard and check alike."""

import _io
import _random
import _socket
import enum
import functools
import os
import random
import sys
import time
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..introspection.functions import is_user_code, unwrap_partial


class Hazard(enum.Enum):
    """A kind of non-determinism. The value finishes a sentence that starts with the call."""

    CLOCK = "reads the clock; use `yield from Now()`"
    SLEEP = "blocks the worker; use `yield from Sleep(...)`"
    RANDOM = "is random on every replay; use the generator that `yield from Random()` answers"
    ID = "makes a new id on every replay; use `yield from NewId()`"
    HOST = "depends on the worker's environment; pass the value in, or use an `Activity`"
    FILE = "touches files; do that in an `Activity`"
    NETWORK = "uses the network; do that in an `Activity`"
    PROCESS = "controls a process; do that in an `Activity`"
    REF = "is for activities and clients; a workflow only passes a `Ref` on"
    THREAD = "uses threads; use `All`, `Spawn` or an `Activity`"
    ASYNCIO = "uses asyncio; use `Sleep`, `All`, `Race`, `Spawn` or an `Activity`"


class Violation(NamedTuple):
    """A call that would not replay."""

    call: str
    hazard: Hazard
    #: The absolute path or the environment variable, if the call only reads it and it is known.
    target: str | None = None

    def __str__(self) -> str:
        return f"{self.call} {self.hazard.value}"

    def with_way_out(self) -> str:
        """The whole message, for a call in the user's source."""
        return f"{self}. If no decision or command depends on it, put it under `with unguarded():`"


UNSEEDED = Violation("random.Random() without a seed", Hazard.RANDOM)
ENVIRON = Violation("os.environ", Hazard.HOST)
PATH_INFO = Violation("pathlib.Path.info", Hazard.FILE)
RANDOM_UUID8 = Violation("uuid.uuid8() without all three blocks", Hazard.ID)


def _names(module: str, names: str) -> list[str]:
    return [f"{module}.{name}" for name in names.split()]


_CLOCKS = """time time_ns monotonic monotonic_ns perf_counter perf_counter_ns process_time
    process_time_ns thread_time thread_time_ns clock_gettime clock_gettime_ns localtime ctime"""
_OS_FILES = """open close read readinto write stat statx lstat fstat access listdir scandir walk
    mkdir makedirs remove unlink rmdir rename replace link symlink readlink chmod chown truncate
    utime"""
_OS_PATH_FILES = """exists lexists isfile isdir islink ismount isjunction getsize getatime getctime
    getmtime realpath samefile"""
_PATH_METHODS = """absolute chmod copy copy_into cwd exists expanduser glob group hardlink_to home
    is_block_device is_char_device is_dir is_fifo is_file is_junction is_mount is_socket is_symlink
    iterdir lchmod lstat mkdir move move_into open owner read_bytes read_text readlink rename
    replace resolve rglob rmdir samefile stat symlink_to touch unlink walk write_bytes write_text"""

#: These touch a file only if they are given one, and not an `io.BytesIO`.
TAKE_STREAMS = (
    *("bz2.open", "gzip.open", "lzma.open", "tarfile.open", "tarfile.TarFile.open"),
    *("compression.zstd.open", "marshal.dump", "marshal.load"),
)

# A name covers every dotted name under it, and the longest match decides. `None` means harmless.
_KINDS: dict[Hazard | None, list[str]] = {
    Hazard.CLOCK: [
        *_names("time", _CLOCKS),
        *_names("datetime", "date.today datetime.today datetime.now datetime.utcnow"),
        "os.times",
        "sched",
    ],
    Hazard.SLEEP: ["time.sleep"],
    Hazard.RANDOM: ["random", "secrets", "os.urandom", "os.getrandom"],
    Hazard.ID: _names("uuid", "uuid1 uuid4 uuid6 uuid7"),
    Hazard.HOST: [
        *("os", "platform", "locale", "getpass", "gettext", "curses", "readline", "pwd", "grp"),
        *("input", "uuid.getnode", "socket.gethostname"),
        *_names("time", "tzset get_clock_info pthread_getcpuclockid"),
        *_names("os.path", "expanduser expandvars abspath"),
        *_names("zoneinfo", "reset_tzpath ZoneInfo.clear_cache ZoneInfo.from_file"),
    ],
    Hazard.FILE: [
        *("open", "io.open", "io.FileIO", "glob", "shutil", "tempfile", "shelve", "dbm", "mmap"),
        *("filecmp", "fileinput", "fcntl", *TAKE_STREAMS),
        *_names("tarfile.TarFile", "extract extractall"),
        *_names("zipfile.ZipFile", "extract extractall"),
        *_names("os", _OS_FILES),
        *_names("os.path", _OS_PATH_FILES),
        *_names("pathlib.Path", _PATH_METHODS),
    ],
    Hazard.NETWORK: [
        *("socket", "socketserver", "select", "selectors", "http.client", "http.server", "xmlrpc"),
        *("urllib.request", "ftplib", "imaplib", "poplib", "smtplib"),
    ],
    Hazard.PROCESS: [
        *("subprocess", "multiprocessing", "signal", "webbrowser", "sys.remote_exec"),
        "concurrent.futures.ProcessPoolExecutor",
        *_names("os", "system popen fork forkpty exec posix_spawn kill killpg _exit"),
    ],
    Hazard.THREAD: [
        "threading",
        "concurrent.futures",
        "concurrent.interpreters",
        "_thread",
        "_interpreters",
        "_interpqueues",
    ],
    Hazard.REF: ["yieldwork.dsl.refs.Ref.of"],
    Hazard.ASYNCIO: ["asyncio"],
    None: [
        *("random.Random", "os.path", "signal.Signals", "glob.escape", "glob.translate"),
        *_names("os", "fspath fsencode fsdecode strerror"),
        *_names("socket", "inet_aton inet_ntoa inet_pton inet_ntop htons htonl ntohs ntohl"),
    ],
}
_BY_NAME = {name: hazard for hazard, names in _KINDS.items() for name in names}

_PUBLIC_MODULE = {
    os.name: "os",
    os.path.__name__: "os.path",
    "genericpath": "os.path",
    "compression.zstd._zstdfile": "compression.zstd",
    **{f"_{name}": name for name in ("io", "socket", "asyncio", "signal", "locale", "curses")},
}
_STREAM_METHODS = frozenset(
    ("read", "read1", "readinto", "readline", "readlines", "write", "writelines", "truncate")
)
_SOCKET_METHODS = frozenset(
    ("send", "sendall", "recv", "recv_into", "recvfrom", "recvmsg", "_accept", "shutdown")
)
# With fewer arguments than this, these functions of `time` read the clock.
_TIME_ARGUMENTS = {"gmtime": 1, "asctime": 1, "strftime": 2}

#: The C methods, and all the C functions, whose calls the guard traces. Any other name is
#: harmless, or raises an audit event.
METHOD_NAMES = _STREAM_METHODS | _SOCKET_METHODS | {"random", "getrandbits", "seed", "setstate"}
BUILTIN_NAMES = frozenset(
    {name for name in dir(sys.modules[os.name]) if not name.startswith("_")}
    | {*_CLOCKS.split(), *_TIME_ARGUMENTS, *METHOD_NAMES}
    | {"sleep", "tzset", "now", "utcnow", "today"}
    | {"_exit", "select", "get_running_loop", "get_event_loop", "setlocale", "remote_exec"}
)
_MODULE_RANDOM = vars(random)["_inst"]


def public_name(module: str, qualname: str) -> str:
    """A function's name as people write it: `os.getpid` for `posix.getpid`."""
    if module == "builtins":
        return qualname
    return f"{_PUBLIC_MODULE.get(module, module)}.{qualname}"


def _prefixes(name: str) -> Iterator[str]:
    """`a.b.c`, `a.b`, `a`."""
    while name:
        yield name
        name = name.rpartition(".")[0]


@functools.cache
def is_under(module: str, packages: frozenset[str]) -> bool:
    """Whether a module is one of `packages`, or inside one."""
    return not packages.isdisjoint(_prefixes(module))


def classify_name(name: str) -> Violation | None:
    """What is wrong with calling the standard library's function of this dotted name."""
    hazard = next((_BY_NAME[prefix] for prefix in _prefixes(name) if prefix in _BY_NAME), None)
    return hazard and Violation(f"{name}()", hazard)


def classify_method(owner: Any, name: str) -> Violation | None:
    """What is wrong with calling the function `name` of a module, a class or an instance."""
    kind = type(owner)
    if kind is types.ModuleType:
        return classify_name(public_name(owner.__name__, name))
    if issubclass(kind, type):
        # Subclasses inherit the hazard, as they do `now`.
        bases = [each for each in owner.__mro__ if each.__module__ in ("datetime", "zoneinfo")]
        return classify_name(f"{bases[0].__module__}.{bases[0].__name__}.{name}") if bases else None
    if issubclass(kind, _random.Random):
        unseeded = owner is _MODULE_RANDOM or issubclass(kind, random.SystemRandom)
        return classify_name(f"random.{name}") if unseeded else None
    if owner is os.environ:
        return ENVIRON
    # Opening is audited, but using a pooled connection or a file opened earlier is not.
    if (issubclass(kind, _socket.socket) and name in _SOCKET_METHODS) or (
        kind.__name__ == "_SSLSocket" and name in _STREAM_METHODS
    ):
        return Violation(f"socket.{name}()", Hazard.NETWORK)
    if name in _STREAM_METHODS and _is_real_file(owner):
        return Violation(f"file.{name}()", Hazard.FILE)
    return None


def classify_argument_count(
    function: types.BuiltinFunctionType, count: int | None
) -> Violation | None:
    """What is wrong with giving a C function only `count` arguments, if that number is known."""
    needed = _TIME_ARGUMENTS.get(function.__name__, 0) if function.__self__ is time else 0
    reads_clock = count is not None and count < needed
    return Violation(f"time.{function.__name__}()", Hazard.CLOCK) if reads_clock else None


def _is_real_file(stream: Any) -> bool:
    if any(stream is each for each in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)):
        return False
    if type(stream) is _io.TextIOWrapper:
        stream = stream.buffer
    if type(stream) in (_io.BufferedReader, _io.BufferedWriter, _io.BufferedRandom):
        stream = stream.raw
    return type(stream) is _io.FileIO and (stream.closed or stream.fileno() not in (1, 2))


def classify_callable(target: object) -> Violation | None:
    """What is wrong with calling this object, seen through any `functools.partial`."""
    target = unwrap_partial(target)
    if isinstance(target, types.BuiltinFunctionType):
        return classify_method(target.__self__, target.__name__)
    if isinstance(target, types.MethodType):
        name = getattr(target, "__name__", "")
        return classify_method(target.__self__, name) or classify_callable(target.__func__)
    if isinstance(target, type) and issubclass(target, BaseException):
        return None
    if isinstance(target, types.FunctionType | type):
        module = str(target.__module__)
        file = getattr(sys.modules.get(module), "__file__", None)
        # The user's own module may be called `sched` or `platform`.
        if not (file and is_user_code(module, file)):
            return classify_name(public_name(module, target.__qualname__))
    return None


def classify_builtin(target: object) -> Violation | None:
    """What is wrong with calling this object, if it is a C function or a partial of one."""
    target = unwrap_partial(target)
    return classify_callable(target) if isinstance(target, types.BuiltinFunctionType) else None
