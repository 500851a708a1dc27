"""What both copies of an inline program do alike: its clock, its ids, and choosing its steps."""

import abc
import decimal
import random
import zlib
from collections import deque
from contextvars import Context
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from .... import dsl
from ....dsl import Command
from ...protocol import journal
from ...protocol.effects import RunActivity
from ...protocol.events import Outcome
from ...protocol.options import KEEP_ALIVE_MARK
from ..commands.context import fresh_id
from ..scope import Routine, Scope
from .answers import SHARED

if TYPE_CHECKING:
    from ..run import Run
    from ..table import CommandSpec

# The variables that tracing and logging libraries set, which do not steer a program.
_OBSERVERS = ("yieldwork", "temporalio", "opentelemetry", "sentry_sdk", "ddtrace", "structlog")


class InlineProgram(abc.ABC):
    """Stands between the scopes of an inline program and the commands that they yield."""

    #: The journal no longer tells all that has happened to the program, so the rest runs as usual.
    stopped = False

    def __init__(self, run: Run, top: Scope, first: journal.Program) -> None:
        self.run, self.top = run, top
        self.time, self._seed = first.time, first.seed
        #: How many activities the program has asked for.
        self.steps = 0
        self._random: random.Random | None = None
        #: The entries that the program is yet to be given.
        self.ahead: deque[journal.Entry] = deque()

    def around(self, body: Routine[Any]) -> Routine[Any]:
        """Run the program, which is `body`, in the scope `top`."""
        top, outer = self.top, self.top.inherited
        top.inherited = replace(outer, inline=self)
        try:
            return (yield from body)
        finally:
            top.inherited, self.stopped = outer, True

    def spec_for(self, command: Command[Any], spec: CommandSpec) -> CommandSpec:
        """How to carry out a command of the program, whose usual row in the table is `spec`."""
        if isinstance(command, SHARED) or (self.stopped and not self.ahead):
            return spec
        if type(command) in (dsl.Now, dsl.NewId, dsl.Random):
            return replace(spec, run=self._read)
        return self.spec_for_other(command, spec)

    def _read(self, run: Run, scope: Scope, command: Command[Any]) -> Any:
        if type(command) is dsl.Now:
            return self.time
        self._random = self._random or random.Random(self._seed)
        if isinstance(command, dsl.NewId):
            return fresh_id(run, command.version, self._random, self.time)
        return self._random

    @abc.abstractmethod
    def spec_for_other(self, command: Command[Any], spec: CommandSpec) -> CommandSpec:
        """The same, for a command that only the workflow can carry out."""

    @abc.abstractmethod
    def perform(self, scope: Scope, effect: RunActivity) -> Routine[Outcome]:
        """Wait for one of the program's activities."""

    def holds_cancel(self, scope: Scope, level: int) -> bool:
        """Whether a cancel has to wait, because the program has gone on in another process."""
        return False


def runs_inline(effect: RunActivity, task_queue: str) -> bool:
    """Whether an activity has no option that takes the server to keep."""
    settings = effect.settings
    # Such a timeout is only for noticing a lost worker, as the host's own is.
    kept_alive = settings.retry and KEEP_ALIVE_MARK in settings.retry.never
    return settings.task_queue in (None, task_queue) and not (
        settings.local
        or settings.id
        or (settings.heartbeat and not kept_alive)
        or settings.grace is not None
        or settings.priority
        or settings.fairness_key
        or settings.fairness_weight
    )


def private_variable(context: Context) -> str | None:
    """The name of a context variable that is set here, and would not be in another process."""
    for variable, value in context.items():
        if isinstance(value, decimal.Context):
            if _settings_of(value) != _USUAL_DECIMAL:
                return "decimal"
        elif value is not None and not (
            variable.name.startswith(_OBSERVERS) or type(value).__module__.startswith(_OBSERVERS)
        ):
            return variable.name
    return None


def _settings_of(context: decimal.Context) -> object:
    return context.prec, context.rounding, context.Emin, context.Emax, dict(context.traps)


_USUAL_DECIMAL = _settings_of(decimal.Context())


def checksum_of(effect: RunActivity) -> int:
    """What tells the two copies of a program that they have come to the same step."""
    return zlib.crc32(b"\0".join((effect.name.encode(), *effect.payloads())))
