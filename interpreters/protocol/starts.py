"""Starting a run or attaching to it, for commands, clients, Nexus and the simulation alike."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import NoneType
from typing import Any, NamedTuple

from msgspec.structs import replace

from ...codecs import Codec
from ...codecs.crossings import decode_arguments, encode_arguments
from ...dsl import (
    AlreadyStarted,
    Ask,
    Operation,
    RunNotFound,
    Send,
    UsageError,
)
from ...dsl.failures import Continued
from ...dsl.signatures import Named, Signature
from ...dsl.workflows import workflow_definition
from ..determinism import guarded
from .effects import (
    AskUpdate,
    SendMessage,
    StartRun,
    TerminateRun,
)
from .options import properties, settings
from .outcomes import decode_or_raise, failed_with
from .requests import RunRequest, describe_run, send_update, signal_effect, stop_run, update_effect

_RERUN: dict[str, Any] = {"rerun": "always", "rerun_if_failed": "if_failed"}


class StartPlan(NamedTuple):
    """A start, encoded. Its `id` is empty if the starter is to make one up."""

    start: StartRun
    if_running: str
    if_closed: str
    signature: Signature
    reply: Any

    def under(self, id: str, **changes: Any) -> StartPlan:
        """The same start with its id settled, and any other `changes`."""
        message = self.start.message and replace(self.start.message, id=id)
        return self._replace(start=replace(self.start, **{"id": id, "message": message, **changes}))

    def with_defaults(
        self, new_id: Callable[[], str], task_queue: str, **changes: Any
    ) -> StartPlan:
        """The same start, with an id and a task queue if it had none."""
        settings = replace(
            self.start.settings, task_queue=self.start.settings.task_queue or task_queue
        )
        return self.under(self.start.id or new_id(), settings=settings, **changes)


def plan(codec: Codec, workflow: Any, args: Sequence[Any], options: Mapping[str, Any]) -> StartPlan:
    """Encode the start of a workflow, or of one that is `Named`."""
    id = options.get("id")
    if isinstance(workflow, Named):
        signature = workflow.signature(args)
        payloads = encode_arguments(codec, signature, args)
    else:
        definition = workflow_definition(workflow)
        signature = definition.signature
        payloads = encode_arguments(codec, signature, args)
        id = id or guarded(definition.id_for, args)
        if definition.task_queue:
            options = {"task_queue": definition.task_queue, **options}
    if_running, if_closed = options.get("if_running", "attach"), options.get("if_closed", "attach")
    message: SendMessage | AskUpdate | None = None
    reply = None
    if "signal" in options:
        channel, value = options["signal"]
        message = signal_effect(codec, Send(channel, value, to="?"))
    elif "update" in options:
        update, value = options["update"]
        message, reply = update_effect(codec, Ask(update, value, to="?")), update.reply
    if message and if_running != "attach":
        raise UsageError("a start that carries a message goes to the running run; drop if_running=")
    extras = properties(codec, options.get("search_attributes", ()), options.get("memo"))
    rerun = _RERUN.get(if_closed, "never")
    start = StartRun(id or "", signature.name, payloads, settings(options), extras, rerun)
    return StartPlan(replace(start, message=message), if_running, if_closed, signature, reply)


def check_operation(operation: Operation[Any, Any], workflow: Any) -> None:
    """Refuse a workflow whose types are not those of the operation that it is to serve."""
    if not isinstance(operation, Operation):
        raise UsageError(f"operations= maps an Operation to its workflow, not {operation!r}")
    signature = workflow_definition(workflow).signature
    subject = f"{signature.name} cannot serve {operation.service}/{operation.name}"
    if signature.required > 1:
        raise UsageError(f"{subject}: an operation has one input, and it needs more")
    takes = signature.parameters[0][1] if signature.parameters else None
    for verb, own, promised in (
        ("takes", takes, operation.input),
        ("returns", signature.returns, operation.output),
    ):
        if (own or NoneType) != (promised or NoneType):
            raise UsageError(f"{subject}: it {verb} {own!r}, and the operation {promised!r}")


def plan_operation(codec: Codec, workflow: Any, input: bytes, id: str) -> StartPlan:
    """The start of a workflow that serves a Nexus call, under its own id or else `id`."""
    signature = workflow_definition(workflow).signature
    args = decode_arguments(codec, signature, (input,) if signature.parameters else ())
    planned = plan(codec, workflow, args, {})
    return planned.under(planned.start.id or id)


def start_or_attach(codec: Codec, plan: StartPlan) -> RunRequest[tuple[bool, Any]]:
    """Start a run or attach to it. Answers whether the start went through, and any reply."""
    start, message = plan.start, plan.start.message
    while failed_with(outcome := (yield start), AlreadyStarted):
        description = yield from describe_run(codec, start.id)
        running = description.state in ("running", "stuck")
        policy = plan.if_running if running else plan.if_closed
        if policy == "fail" or description.workflow != start.name:
            raise AlreadyStarted(start.id)
        if policy == "terminate":
            yield from stop_run(codec, TerminateRun(start.id))
            start = replace(start, rerun="always")
        elif policy == "attach" or (
            policy == "rerun_if_failed" and description.state == "completed"
        ):
            if message:
                raise RunNotFound(start.id)
            return False, None
        # Otherwise it has closed since the start was refused, and may now run again.
    if isinstance(message, AskUpdate) and failed_with(outcome, Continued):
        return True, (yield from send_update(codec, message, plan.reply))
    return True, decode_or_raise(codec, outcome, message and plan.reply, f"start of {start.name}")
