"""Commands that call activities and workflows by name, with JSON in and JSON out."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import attrs
import msgspec
from msgspec.structs import replace

from ...codecs import Codec
from ...codecs.raw import RawJson, raw_json
from ...dsl import (
    Activity,
    AlreadyStarted,
    Attempt,
    Call,
    Child,
    Command,
    Composite,
    Join,
    Now,
    Program,
    Retry,
    Start,
    Started,
    activity,
)
from ...dsl.signatures import Signature
from ...dsl.workflows import WorkflowDefinition
from ..protocol.actions import Mend
from ..protocol.effects import Settings
from ..protocol.options import KEEP_ALIVE_MARK
from ..protocol.progress import Reading
from ..protocol.status import FailingStep
from .forms import PART, Callee, Plan

type _Body = Callable[[RawJson], Program[RawJson]]
_BEHAVIOURS = None, "pinned", "auto_upgrade"
#: An activity whose worker has been silent for so long is given to another.
HEARTBEAT_SECONDS = 10


class Environment(NamedTuple):
    """What a map needs of its run, and no public command gives."""

    codec: Codec
    #: Whether a payload of so many bytes is too large. A replay gets the same answers.
    exceeds: Callable[[int], bool]
    #: How far each of the run's maps has got. `run.progress()` reads these.
    readings: list[Callable[[], Reading]]
    versioning: str | None
    #: Shows a step in `status().failing`, and takes the function for an operator's actions.
    report_failing: Callable[[FailingStep | None, Callable[[Mend], None]], None]


@attrs.frozen
class GetEnvironment(Command[Environment]):
    """Answer the run's `Environment`."""


@attrs.frozen
class AfterEarlierRun(Composite[RawJson]):
    """A child that starts once any open run with its id has closed."""

    child: Child[RawJson]

    @property
    def parts(self) -> tuple[Command[object], ...]:
        return (self.child,)

    def expand(self) -> Program[RawJson]:
        try:
            return (yield from self.child)
        except AlreadyStarted:
            yield Attempt(join(self.child.options["id"]))
        return (yield from self.child)


def _define(fn: Any, name: str, task_queue: str | None, versioning: Any) -> WorkflowDefinition:
    definition = WorkflowDefinition(fn, name, None, task_queue, {}, (), versioning)
    vars(definition)["signature"] = Signature(name, (("item", RawJson),), 1, None, RawJson)
    return definition


def _versioned(name: str, versioning: str | None) -> str:
    return f"{name}.{versioning}" if versioning else name


def definitions(bodies: Mapping[str, _Body]) -> dict[str, WorkflowDefinition]:
    """Built-in workflows by name. A workflow has one versioning behaviour, so each has three."""
    found = [
        _define(body, _versioned(name, versioning), None, versioning)
        for name, body in bodies.items()
        for versioning in _BEHAVIOURS
    ]
    return {each.name: each for each in found}


# A call by function carries `Context` values, and a call by name does not. So these stand for the
# functions.


@functools.lru_cache(maxsize=1024)
def _activity(name: str) -> Callable[[RawJson], RawJson]:
    def stand_in(item: RawJson) -> RawJson:
        raise AssertionError("a worker runs the activity of this name")

    return activity(name=name)(stand_in)


@functools.lru_cache(maxsize=1024)
def _workflow(name: str, task_queue: str | None) -> _Body:
    def stand_in(item: RawJson) -> Program[RawJson]:
        raise AssertionError("a worker runs the workflow of this name")

    stand_in.__name__ = name
    vars(stand_in)["__yieldwork_workflow__"] = _define(stand_in, name, task_queue, None)
    return stand_in


def _options(settings: Settings) -> Any:
    fields = msgspec.structs.asdict(settings).items()
    options = {name: value for name, value in fields if value is not None and value is not False}
    if settings.retry:
        policy = msgspec.structs.asdict(settings.retry)
        options["retry"] = Retry(then="park" if policy.pop("park") else "fail", **policy)
    return options


def call_activity(name: str, settings: Settings, argument: RawJson) -> Activity[RawJson]:
    """A call of one of the user's activities, or of its batch."""
    return Activity(_activity(name), argument, **_options(settings))


def call_helper(callee: Callee, argument: RawJson) -> Activity[RawJson]:
    """A call of `fetch` or `reduce`. The map waits for it, so a lost worker must be noticed."""
    settings = callee.settings
    if settings.retry and not settings.heartbeat:
        retry = replace(settings.retry, never=(*settings.retry.never, KEEP_ALIVE_MARK))
        settings = replace(settings, heartbeat=HEARTBEAT_SECONDS, retry=retry)
    return call_activity(callee.name, settings, argument)


def call_workflow(callee: Callee, argument: RawJson, id: str) -> Child[RawJson]:
    """A child run of one of the user's workflows."""
    options = _options(callee.settings) | callee.more
    return Child(_workflow(callee.name, None), argument, id=id, **options)


def encoded(value: object, label: str = "...") -> RawJson:
    """One of the forms as an argument or a result."""
    return raw_json(msgspec.json.encode(value), label)


def child(
    name: str, plan: Plan, argument: RawJson, id: str, task_queue: str | None = None
) -> Command[RawJson]:
    """A child run of a built-in workflow.

    An undo may be run again, under the ids that it had before. Its coordinator is repeated unless
    it completed. Its parts are always repeated, since an id may now stand for other items.
    """
    workflow = _workflow(_versioned(name, plan.versioning), task_queue)
    if not plan.undoing:
        return Child(workflow, argument, id=id)
    if_closed: Literal["rerun", "rerun_if_failed"] = "rerun" if name == PART else "rerun_if_failed"
    return AfterEarlierRun(Child(workflow, argument, id=id, if_closed=if_closed))


def start(name: str, plan: Plan, argument: RawJson, id: str) -> Start[RawJson]:
    """A run of a built-in workflow that outlives its starter."""
    return Start(_workflow(_versioned(name, plan.versioning), None), argument, id=id)


def join(id: str) -> Command[RawJson]:
    """A wait for the result of the run with this id."""
    started: Started[RawJson] = Started(id, returns=RawJson)
    return Join(started)


def call[*Ts](program: Callable[[*Ts], Program[None]], *args: *Ts) -> Call[None]:
    """`Call`, less the arguments, which a transcript would spell out."""

    def bound() -> Program[None]:
        return program(*args)

    bound.__name__ = program.__name__.lstrip("_")
    return Call(bound)


def now() -> Program[float]:
    """The run's time, in seconds."""
    return (yield from Now()).timestamp()


def plural(count: int, noun: str) -> str:
    """`3 items`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
