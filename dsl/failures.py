"""What can go wrong, split by who is at fault.

A `Failure` is expected: it crosses boundaries with its class and fields, and programs catch it.
A `UsageError` or `NonDeterminism` is a bug in the program. `Cancelled` is neither.
"""

import contextlib
import itertools
import reprlib
import sys
import weakref
from typing import Any, ClassVar, Self

import attrs

_CLASSES: dict[str, dict[str, weakref.ref[type[Failure]]]] = {}
#: What the names of the library's own modules begin with.
PACKAGE_PREFIX = __name__.partition(".")[0] + "."
_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 200


class Failure(Exception):
    """Base of expected errors. Never retried; arrives anywhere with the same class and fields.

    >>> @attrs.define
    ... class Declined(Failure):
    ...     code: int
    >>> str(Declined(51))
    'code=51'
    """

    #: False where the step that ended this way may still have taken effect.
    conclusive: ClassVar[bool] = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A slotted attrs class is made twice; the second replaces the first here.
        _CLASSES.setdefault(cls.__name__, {})[cls.__module__] = weakref.ref(cls)

    def __new__(cls, *args: Any, **fields: Any) -> Self:
        # Python and the SDK assign an exception's traceback and cause, which `frozen=True` forbids.
        if "__setattr__" in vars(cls) and hasattr(cls, "__dataclass_params__"):
            _allow_dunder_assignment(cls)
        return super().__new__(cls, *args)

    def __bool__(self) -> bool:
        return True  # Even with a `__len__` of zero, it must not pass for "no error".

    def __str__(self) -> str:
        names = getattr(self, "__match_args__", None)
        if names is None:
            return super().__str__()
        return ", ".join(f"{name}={_BRIEF.repr(getattr(self, name))}" for name in names)

    @property
    def others(self) -> list[BaseException]:
        """Later failures of the same `All` or scope, attached to the first."""
        found: list[BaseException] = self.__dict__.setdefault("_others", [])
        return found


def _allow_dunder_assignment(cls: Any) -> None:
    frozen = cls.__setattr__

    def assign(self: BaseException, name: str, value: object) -> None:
        (BaseException.__setattr__ if name.startswith("__") else frozen)(self, name, value)

    if frozen.__module__ != __name__:
        cls.__setattr__ = assign


def failure_class(name: str, module: str | None, outer: str = "") -> type[Failure] | None:
    """The loaded `Failure` class called `name`. Its module and its `outer` class break a tie.

    That is imported only if this process's own code has a `lazy` import of it, since
    `except Declined:` must match whether or not anything has used the name before.
    """
    for package in itertools.accumulate((module or "").split("."), "{}.{}".format):
        if package in sys.lazy_modules and package not in sys.modules:
            with contextlib.suppress(ImportError):
                __import__(package)
    if outer and module in sys.modules:
        nested: Any = sys.modules[module]
        for part in (*outer.split("."), name):
            nested = getattr(nested, "__dict__", {}).get(part)
        if isinstance(nested, type) and issubclass(nested, Failure):
            return nested
    classes = {}
    for module_name, latest in list(_CLASSES.get(name, {}).items()):
        # Asking the module first finds the run's own copy of the class inside the SDK's sandbox.
        found = getattr(sys.modules.get(module_name), "__dict__", {}).get(name)
        if not (
            isinstance(found, type)
            and issubclass(found, Failure)
            and found.__module__ == module_name
        ):
            found = latest()
        if found is not None:
            classes[module_name] = found
    if module in classes:
        return classes[module]
    # The library's own class stands in only for a failure that came from another language.
    if len(classes) > 1 or (module and not module.startswith(PACKAGE_PREFIX)):
        classes = {at: each for at, each in classes.items() if not at.startswith(PACKAGE_PREFIX)}
    return classes.popitem()[1] if len(classes) == 1 else None


class InfrastructureFailure(Failure):
    """Base of the failures that come from the system, and not from a decision of the business.

    An outage, a crash, a timeout of Temporal's, a limit, or a value that could not be read.
    """


class Cancelled(BaseException):
    """Thrown once into a cancelled scope. `except Exception` does not catch it."""


class Blocked(Exception):
    """A simulated run waits for something that can no longer happen."""


class UsageError(TypeError):
    """The program misuses the library. The message gives the place and the right spelling."""


class NonDeterminism(BaseException):
    """Workflow code did something that would not replay. `except Exception` does not catch it."""


@attrs.define
class _WithMessage(InfrastructureFailure):
    message: str

    def __str__(self) -> str:
        return self.message


@attrs.define
class UnknownFailure(Failure):
    """A failure whose class is not loaded here, such as one raised in another language."""

    name: str
    message: str
    details: Any = None

    def __str__(self) -> str:
        return f"{self.name}: {self.message}"


@attrs.define
class CodecError(InfrastructureFailure):
    """A value does not fit its declared type. `path` is the field, as in `$.lines[2].qty`."""

    conclusive: ClassVar[bool] = False

    problem: str
    path: str = "$"
    crossing: str = ""

    def __str__(self) -> str:
        return f"{self.crossing}{': ' if self.crossing else ''}{self.problem} at {self.path}"


@attrs.define
class LimitExceeded(_WithMessage):
    """A payload, an id or the history is too large for Temporal."""

    conclusive: ClassVar[bool] = False


@attrs.define
class ActivityFailed(InfrastructureFailure):
    """An activity ran out of attempts. `type` is the last error's class, or `"Timeout"`."""

    conclusive: ClassVar[bool] = False

    activity: str
    type: str
    message: str
    stack: str = attrs.field(default="", repr=False)

    def __str__(self) -> str:
        return f"{self.activity}: {self.type}: {self.message}"


@attrs.define
class NexusFailed(_WithMessage):
    """A Nexus operation could not be started, or ended without a typed failure."""

    conclusive: ClassVar[bool] = False


@attrs.define
class TimedOut(Failure):
    """The duration of a `Timeout` passed first."""

    conclusive: ClassVar[bool] = False

    seconds: float

    def __str__(self) -> str:
        return f"no answer in {self.seconds:g} s"


@attrs.define
class UndoFailed(InfrastructureFailure):
    """Some undos failed. `original` is why the scope was unwinding; `None` if it lost a race."""

    conclusive: ClassVar[bool] = False

    failures: list[BaseException]
    original: BaseException | None

    def __str__(self) -> str:
        failed = "; ".join(f"{type(each).__name__}: {each}" for each in self.failures)
        return f"{failed} (while undoing after {self.original!r})"


@attrs.define
class InDoubt(InfrastructureFailure):
    """A step may have taken effect, and nothing could undo it. It is found in `UndoFailed`."""

    conclusive: ClassVar[bool] = False

    step: str

    def __str__(self) -> str:
        return (
            f"{self.step} may have taken effect, and its undo needs the result that never came; "
            "give its Compensate an if_unknown= command, or if_unknown=None if it needs none"
        )


@attrs.define
class TaskCancelled(Failure):
    """The task that `Join` waited for was cancelled."""


@attrs.define
class _WithRunId(Failure):
    id: str


@attrs.define
class RunCancelled(_WithRunId):
    """The run that was waited for closed as Cancelled."""


@attrs.define
class RunTerminated(_WithRunId, InfrastructureFailure):
    """The run that was waited for was terminated, so its undos did not run."""

    conclusive: ClassVar[bool] = False


@attrs.define
class RunTimedOut(_WithRunId, InfrastructureFailure):
    """The run that was waited for passed its timeout. One of ours has `undone` its work."""

    conclusive: ClassVar[bool] = False

    undone: bool = attrs.field(default=False, repr=False)

    def __str__(self) -> str:
        return f"id={self.id!r}"


@attrs.define
class RunNotFound(_WithRunId):
    """No run has this id, or it has closed and takes no more messages."""


@attrs.define
class AlreadyStarted(_WithRunId):
    """A run or a pending activity has this id. `reason` says why it was not attached to."""

    reason: str = attrs.field(default="", repr=False)

    def __str__(self) -> str:
        return f"id={self.id!r}" + f": {self.reason}" * bool(self.reason)


@attrs.define
class Unanswered(InfrastructureFailure):
    """The run closed without answering an update. If not `received`, the program never saw it."""

    conclusive: ClassVar[bool] = False

    update: str
    received: bool


@attrs.define
class Continued(InfrastructureFailure):
    """The run continued as new before it received an update. Our client asks the next run."""

    update: str


@attrs.define
class NotHandled(_WithMessage):
    """The run does not accept this update, could not answer this query, or refuses this action."""


@attrs.define
class ServerRefused(_WithMessage):
    """The server understood a request and refused it; repeating it will not help."""


@attrs.define
class ServerUnavailable(_WithMessage):
    """The server could not be reached in time. The request may have taken effect."""

    conclusive: ClassVar[bool] = False


def merge(first: BaseException | None, later: BaseException | None) -> BaseException | None:
    """The one error to raise for two. A failed undo is never hidden behind another error."""
    if first is None or later is None or later is first:
        return first or later
    if isinstance(later, UndoFailed):
        if not isinstance(first, UndoFailed):
            return UndoFailed(list(later.failures), merge(first, later.original))
        first.failures += later.failures
        first.original = merge(first.original, later.original)
    elif isinstance(first, UndoFailed):
        first.original = merge(first.original, later)
    elif not isinstance(later, Cancelled):
        vars(first).setdefault("_others", []).append(later)
    return first
