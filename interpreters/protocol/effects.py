"""What the kernel asks a driver to do.

An operation is answered by one `Done` event with its number. A notice has no answer.
"""

import math
from collections.abc import Hashable, Mapping
from contextvars import Context
from typing import Any, ClassVar, Literal

import msgspec

from .events import NOTHING, Outcome

type Quota = Literal["activity", "local", "child", "nexus", "message"]


class Effect(msgspec.Struct, frozen=True, tag=True, omit_defaults=True):
    """An operation or a notice."""

    #: Whether it only waits or reads, so that a cancel need not wait for its outcome.
    read_only: ClassVar[bool] = False
    #: Whether it is a `Notice`. `isinstance` is slow on structs.
    notice: ClassVar[bool] = False

    def quota(self) -> Quota | None:
        """The server's cap on pending work that it counts against."""
        return None

    def payloads(self) -> tuple[bytes, ...]:
        """The values that it sends."""
        args, bound = getattr(self, "args", ()), getattr(self, "bound", None)
        return args if bound is None else (*args, bound)

    def size(self) -> int:
        """The bytes of its payloads, before any payload codec."""
        return sum(map(len, self.payloads()))

    def activity_id(self) -> str:
        """The id that the program has given it, if the server lets no two pending ones share it."""
        return ""

    def ids(self) -> tuple[str | None, ...]:
        """Its names and ids, whose length the server limits."""
        return ()


class Retries(msgspec.Struct, frozen=True, omit_defaults=True):
    """A retry policy in seconds. `attempts=None` is unlimited."""

    attempts: int | None
    first: float
    factor: float
    cap: float
    never: tuple[str, ...] = ()
    #: Whether a step whose attempts have run out waits for an operator.
    park: bool = False

    def wait_after(
        self, attempt: int, error: str, asked: float | None = None, left: float = math.inf
    ) -> float | None:
        """Seconds from the failure of `attempt` to the next, or `None` if there is no next.

        The error may have `asked` for a wait. The server does not begin one that would outlast
        what is `left` of a total timeout.
        """
        if error in self.never or (self.attempts is not None and attempt >= self.attempts):
            return None
        try:
            wait = asked or min(self.first * self.factor ** (attempt - 1), self.cap)
        except OverflowError:
            wait = self.cap
        return wait if wait <= left else None


class Settings(msgspec.Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """The plain options of an activity or a start, with durations in seconds."""

    id: str | None = None
    task_queue: str | None = None
    retry: Retries | None = None
    timeout: float | None = None
    total_timeout: float | None = None
    queue_timeout: float | None = None
    heartbeat: float | None = None
    run_timeout: float | None = None
    task_timeout: float | None = None
    delay: float | None = None
    grace: float | None = None
    local: bool = False
    summary: str | None = None
    details: str | None = None
    priority: int | None = None
    fairness_key: str | None = None
    fairness_weight: float | None = None
    local_retry_threshold: float | None = None
    cron: str | None = None
    parent_close: str | None = None


class RunActivity(Effect, frozen=True):
    """Run an activity, with retries. Aborting asks it to stop, and it may succeed all the same."""

    name: str
    args: tuple[bytes, ...]
    settings: Settings
    #: Here and below: the `Context` values that go with it.
    bound: bytes | None = None

    def quota(self) -> Quota | None:
        return "local" if self.settings.local else "activity"

    def payloads(self) -> tuple[bytes, ...]:
        return self.args if self.bound is None else (*self.args, self.bound)

    def activity_id(self) -> str:
        return "" if self.settings.local else self.settings.id or ""

    def ids(self) -> tuple[str | None, ...]:
        return self.name, self.settings.id, self.settings.task_queue


class StartTimer(Effect, frozen=True):
    """Wait."""

    read_only: ClassVar[bool] = True

    seconds: float
    summary: str
    #: Set if it waits for such code to be deployed. A driver in which that is fixed never fires it.
    for_deploy: Literal["workflow", "activity"] | None = None


class CallNexus(Effect, frozen=True):
    """Call a Nexus operation. Aborting asks it to stop."""

    endpoint: str
    service: str
    operation: str
    args: tuple[bytes, ...]
    settings: Settings
    #: Whether its type lets its result be large.
    unbounded: bool = True
    headers: tuple[tuple[str, str], ...] = ()

    def quota(self) -> Quota | None:
        return "nexus"

    def ids(self) -> tuple[str | None, ...]:
        return self.endpoint, self.service, self.operation


class Barrier(Effect, frozen=True):
    """End only after every event that arrived in the present task has been reported."""


class RunEffect(Effect, frozen=True):
    """An operation on the run with this id. One that is unknown fails with `RunNotFound`.

    These are stored, as requests to the built-in activity: no class or field may be renamed.
    """

    id: str

    def relayed(self) -> bool:
        """Whether a workflow cannot do it itself, so that the built-in activity does."""
        return not (getattr(self, "child", None) or type(self) in (SendMessage, CancelRun))

    def quota(self) -> Quota | None:
        if self.relayed():
            return "activity"
        child = getattr(self, "child", None)
        return "message" if child is None else "child" if child == "awaited" else None

    def ids(self) -> tuple[str | None, ...]:
        return self.id, getattr(self, "name", None), getattr(self, "key", None)


class SendMessage(RunEffect, frozen=True):
    """Signal a run."""

    name: str
    args: tuple[bytes, ...]
    key: str | None = None
    bound: bytes | None = None


class AskUpdate(RunEffect, frozen=True):
    """Send an update and wait for the reply."""

    name: str
    args: tuple[bytes, ...]
    key: str | None = None
    #: The key is the library's own, so it is no secret, and no later call repeats it.
    generated_key: bool = False
    bound: bytes | None = None


class ReadValue(RunEffect, frozen=True):
    """Query a run."""

    read_only: ClassVar[bool] = True

    name: str
    args: tuple[bytes, ...]
    bound: bytes | None = None
    #: For a survey: an action depends on it, so it waits for a worker that is busy or replaced.
    patient: bool = False


class GetStatus(RunEffect, frozen=True):
    """Describe a run."""

    read_only: ClassVar[bool] = True


class GetInput(RunEffect, frozen=True):
    """Describe a run, with the arguments of its id's first start."""

    read_only: ClassVar[bool] = True

    #: The arguments are not needed if that start's token begins with this.
    unless_token: str | None = None


class PauseUnstarted(RunEffect, frozen=True):
    """Keep those of this run's activities that have never started from starting, and list them.

    Temporal reports the cancel of a queued activity just as that of one between two attempts. The
    kernel gives its operations' `numbers`, and the driver adds their `activity_ids`, and then
    the id that it expects for this request, by which to check that it has counted correctly.
    """

    read_only: ClassVar[bool] = True

    run_id: str
    numbers: tuple[int, ...]
    activity_ids: tuple[str, ...] = ()


class ReserveRoom(RunEffect, frozen=True):
    """Answer whether a run's history has room for a signal, or for the outcome of its child."""

    read_only: ClassVar[bool] = True

    length: int
    #: The id of that child. The driver adds the `run_id` of its parent.
    for_child: str | None = None
    run_id: str | None = None


class CancelRun(RunEffect, frozen=True):
    """Ask a run to stop."""

    reason: str = ""


class TerminateRun(RunEffect, frozen=True):
    """End a run at once."""


class WatchRun(RunEffect, frozen=True):
    """Wait for a run's result. `child` says that this run has just started it as a child."""

    read_only: ClassVar[bool] = True

    child: bool = False
    #: After this many seconds the driver may answer `STILL_RUNNING`.
    patience: float | None = None
    #: Wait for this run and those that continue or retry it, even if the id has been used again.
    first_run_id: str | None = None


class Properties(msgspec.Struct, frozen=True, omit_defaults=True):
    """Search attributes as (name, kind, JSON), and memo fields as (name, JSON)."""

    attributes: tuple[tuple[str, str, bytes], ...] = ()
    memo: tuple[tuple[str, bytes], ...] = ()

    def payloads(self) -> tuple[bytes, ...]:
        """The values."""
        return *(data for _, _, data in self.attributes), *(data for _, data in self.memo)

    def merged(self, changes: Properties) -> Properties:
        """These after an upsert, in which a null removes a field."""

        def merge(old: Any, new: Any) -> Any:
            by_name = {each[0]: each for each in (*old, *new)}
            return tuple(each for each in by_name.values() if each[-1] != NOTHING)

        return Properties(
            merge(self.attributes, changes.attributes), merge(self.memo, changes.memo)
        )


class StartRun(RunEffect, frozen=True):
    """Start a run, or fail with `AlreadyStarted`.

    An `awaited` child is cancelled when its parent closes, and a `detached` one is not. Starts with
    one `token` are one start, however repeated. A start that is no child may carry a message. A
    signal goes to the running run if there is one, and the result is then `ATTACHED`. An update
    goes only to a new run, and the result is its reply.
    """

    name: str
    args: tuple[bytes, ...]
    settings: Settings
    properties: Properties = Properties()
    rerun: Literal["never", "always", "if_failed"] = "never"
    child: Literal["awaited", "detached"] | None = None
    message: SendMessage | AskUpdate | None = None
    token: str | None = None
    #: The workflow is one of ours, which keeps its own timeouts and retries so that it can undo.
    ours: bool = False
    #: False in requests of format 1, whose messages go to a running run and never get `ATTACHED`.
    tells_attached: bool = False
    bound: bytes | None = None
    #: The time zone of the schedule that makes this start.
    zone: str | None = None
    #: Whether the starter's code has `@workflow(inline=True)`.
    inline: bool = False
    #: The starter has just found no run with the id, so there is no repeat to look for.
    id_was_free: bool = False

    def payloads(self) -> tuple[bytes, ...]:
        message = self.message.payloads() if self.message else ()
        return *super().payloads(), *self.properties.payloads(), *message

    def ids(self) -> tuple[str | None, ...]:
        return self.id, self.name, self.settings.task_queue


class Notice(Effect, frozen=True):
    """An effect that the driver does not answer."""

    notice: ClassVar[bool] = True


class Abort(Notice, frozen=True):
    """Ask the operation of this number to stop. Unless it is harmless, its `Done` must follow."""


class Answer(Notice, frozen=True):
    """Answer an update's caller."""

    caller: Hashable
    outcome: Outcome

    def payloads(self) -> tuple[bytes, ...]:
        return (self.outcome if isinstance(self.outcome, bytes) else self.outcome.fields.encode(),)


class SetProperties(Notice, frozen=True):
    """Upsert search attributes and memo."""

    properties: Properties

    def payloads(self) -> tuple[bytes, ...]:
        return self.properties.payloads()


class WriteLog(Notice, frozen=True):
    """Log a line."""

    level: int
    text: str
    extra: Mapping[str, object] = {}
    context: Context | None = None


class Count(Notice, frozen=True):
    """Add one to a worker's metric."""

    name: str
    labels: Mapping[str, str]


class Close(Notice, frozen=True):
    """End the run: completed, failed, or cancelled if the fault is `CANCELLED`."""

    outcome: Outcome


class Continue(Notice, frozen=True):
    """End the run and start the next, handing it `carried`."""

    args: tuple[bytes, ...]
    carried: bytes | None
    context: Context | None = None
    #: The next run's workflow, if it is another, and those of the server's settings that change.
    name: str | None = None
    settings: Settings = Settings()
    upgrade: bool = False

    def payloads(self) -> tuple[bytes, ...]:
        return *self.args, self.carried or b""
