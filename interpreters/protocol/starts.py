"""Starting a run or attaching to it, for commands, clients, Nexus and the simulation alike."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from types import NoneType
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from ...codecs import Codec
from ...codecs.crossings import decode_arguments, encode_arguments
from ...codecs.failures import FailureData, encode_failure
from ...dsl import (
    AlreadyStarted,
    Ask,
    LimitExceeded,
    Operation,
    RunNotFound,
    Send,
    ServerRefused,
    Unanswered,
    UsageError,
)
from ...dsl.failures import Continued
from ...dsl.options import require_name
from ...dsl.signatures import Named, Signature
from ...dsl.workflows import workflow_definition
from ..determinism import guarded
from .bindings import encode_bound
from .effects import (
    AskUpdate,
    GetInput,
    GetStatus,
    SendMessage,
    StartRun,
    TerminateRun,
)
from .events import ATTACHED, NOTHING, Outcome
from .messages import call_of
from .options import properties, settings
from .outcomes import decode_or_raise, failed_with
from .requests import (
    RunRequest,
    decode_reply,
    deliver_update,
    describe_run,
    inspect_run,
    send_update,
    signal_effect,
    stop_run,
    update_effect,
)
from .same_start import digest, first_difference
from .status import Inspect, RunDescription

_RERUN: dict[str, Any] = {"rerun": "always", "rerun_if_failed": "if_failed"}


class StartPlan(NamedTuple):
    """A start, encoded. Its `id` is empty if the starter is to make one up."""

    start: StartRun
    #: `None` where the caller has left the policy to its default.
    if_running: str | None
    if_closed: str | None
    signature: Signature
    #: The workflow's function, unless only its name is known.
    fn: Callable[..., Any] | None
    #: The type of the reply to the update that it carries.
    reply: Any
    #: Whether the caller gave its message a key, and so may repeat the start.
    keyed: bool = False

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
        signature, values = call_of(definition, args)
        payloads = encode_arguments(codec, signature, values)
        id = id or guarded(definition.id_for, args)
        if definition.task_queue:
            options = {"task_queue": definition.task_queue, **options}
    if_running, if_closed = options.get("if_running"), options.get("if_closed")
    message: SendMessage | AskUpdate | None = None
    reply, fn = None, None if isinstance(workflow, Named) else workflow
    ours = fn is not None
    if "signal" in options:
        channel, value = options["signal"]
        message = signal_effect(codec, Send(channel, value, to="?", key=options.get("key")), ours)
    elif "update" in options:
        update, value = options["update"]
        message, reply = (
            update_effect(codec, Ask(update, value, to="?", key=options.get("key")), ours),
            update.reply,
        )
    if message and if_running not in (None, "same", "attach"):
        raise UsageError("a start that carries a message goes to the running run; drop if_running=")
    if "cron" in options:
        _check_cron(options, ours)
    extras = properties(codec, options.get("search_attributes", ()), options.get("memo"))
    start = StartRun(
        id or "",
        signature.name,
        payloads,
        settings(options),
        extras,
        _RERUN.get(if_closed or "", "never"),
        message=message,
        ours=ours,
        bound=encode_bound(codec) if ours else None,
        zone=options.get("zone"),
        inline=ours and workflow_definition(fn).inline,
        tells_attached=message is not None,
    )
    return StartPlan(start, if_running, if_closed, signature, fn, reply, "key" in options)


def _check_cron(options: Mapping[str, Any], ours: bool) -> None:
    require_name(options["cron"], "a start's cron=")
    if options.get("delay") or "update" in options:
        raise UsageError("a start with cron= takes neither delay= nor update=")
    if ours and "timeout" in options:
        raise UsageError(
            "with cron=, the server would end the run at its timeout= and skip its undos; "
            "use run_timeout=, or a schedule with ends="
        )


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
    # A Nexus call carries no `Context` values, and those of the serving process are not its own.
    return planned.under(planned.start.id or id, bound=None)


def start_or_attach(
    codec: Codec,
    plan: StartPlan,
    default: str = "same",
    compares: Callable[[], bool] = lambda: True,
    on_failed_update: Callable[[], None] = lambda: None,
) -> RunRequest[tuple[bool, Any]]:
    """Start a run or attach to it. Answers whether this start made the run, and any reply.

    `default` is the policy where the plan has none. `compares` is asked once the id proves to be
    taken, and is false for a history of format 1, in which the default was to attach.
    `on_failed_update` is called if the start has made the run, and the update has then failed.
    """
    start, message = plan.start, plan.start.message
    if isinstance(message, AskUpdate):
        start = replace(start, message=_as_first_update(message, start.token))
    if plan.keyed and plan.if_closed == "rerun":  # The closed run may have taken this very message.
        start = replace(start, rerun="never")
    while failed_with(outcome := (yield start), AlreadyStarted):
        current = compares()
        # A message is meant for the running run, so there the default is never to fail.
        defaults = ("same" if message else default, default) if current else ("attach", "attach")
        if_running, if_closed = plan.if_running or defaults[0], plan.if_closed or defaults[1]
        wants_input = "same" in (if_running, if_closed) or (current and message is not None)
        found = yield from describe_run(codec, (GetInput if wants_input else GetStatus)(start.id))
        policy = if_running if found.open else if_closed
        _require_usable(codec, plan, found, policy)
        if policy == "terminate":
            yield from stop_run(codec, TerminateRun(start.id))
            start = replace(start, rerun="always")
        elif policy in ("same", "attach") or (
            policy == "rerun_if_failed" and found.state == "completed"
        ):
            if start.message is None:
                return False, None
            if not current:
                raise RunNotFound(start.id)
            sent = yield from _send_to_existing(codec, plan, found)
            if not (found.open and failed_with(sent, RunNotFound)):
                return False, _reply(codec, plan, sent)
        elif policy == "rerun" and start.rerun == "never":
            if found.state == "completed":
                sent = yield from _send_to_existing(codec, plan, found)
                if not failed_with(sent, RunNotFound, Unanswered):
                    return False, _reply(codec, plan, sent)
            start = replace(start, rerun="always")
        # The run has closed since the start was refused, so `if_closed` now applies.
    if outcome == ATTACHED and isinstance(message, SendMessage):
        return False, None
    if isinstance(start.message, AskUpdate) and isinstance(outcome, FailureData):
        unsent = outcome.unstarted and outcome.is_a(LimitExceeded)
        if not (unsent or outcome.is_a(ServerRefused)):
            on_failed_update()
        if failed_with(outcome, Continued):
            return True, (yield from send_update(codec, start.message, plan.reply))
    return True, decode_or_raise(codec, outcome, message and plan.reply, f"start of {start.name}")


def update_or_start(codec: Codec, plan: StartPlan) -> RunRequest[tuple[bool, Any]]:
    """`start_or_attach` for a client's start with an update, in fewer requests.

    Such a start mostly finds its run open, so it looks first. Its token begins with a hash of its
    arguments, by which a later start that has the same ones need not read them from history.
    """
    id, policy = plan.start.id, plan.if_running or "same"
    hashed = hashlib.sha256(msgspec.msgpack.encode(plan.start.args)).hexdigest()[:32]
    plan = plan.under(id, token=f"{hashed}/{plan.start.token}")
    try:
        found = yield from describe_run(codec, GetInput(id, hashed if policy == "same" else ""))
    except RunNotFound:
        return (yield from start_or_attach(codec, plan.under(id, id_was_free=True)))
    if found.open:
        _require_usable(codec, plan, found, policy)
        if not failed_with(sent := (yield from _send_to_existing(codec, plan, found)), RunNotFound):
            return False, _reply(codec, plan, sent)
    return (yield from start_or_attach(codec, plan))


def _require_usable(codec: Codec, plan: StartPlan, found: RunDescription, policy: str) -> None:
    """Raise `AlreadyStarted` if the policy forbids going on with the run that has the id."""
    start, reason = plan.start, None
    if found.workflow != start.name:
        reason = f"it belongs to workflow {found.workflow}"
    elif policy == "fail":
        option = "if_running" if found.open else "if_closed"
        rerun = "" if found.open else 'if_closed="rerun" to run it again, '
        reason = (
            f"its run is {found.state}; use a new id, {rerun}"
            f'or {option}="attach" to share that run and its work'
        )
    elif policy == "same" and found.first_args is not None:
        compared = codec, plan.signature, plan.fn, found.first_args, start.args
        if not isinstance(start.message, SendMessage) and (name := first_difference(*compared)):
            reason = f"it was first started with another value of argument {name}"
    if reason:
        raise AlreadyStarted(start.id, reason)


def _as_first_update(update: AskUpdate, token: str | None) -> AskUpdate:
    """An update that starts a run, with a key that a repeat can derive from the run's token."""
    if token is None or (update.key is not None and not update.generated_key):
        return update
    return replace(update, key=f"{token}/{digest(b''.join(update.args))}", generated_key=True)


def _send_to_existing(codec: Codec, plan: StartPlan, found: RunDescription) -> RunRequest[Outcome]:
    """Deliver a start's message to a run that was there. A closed one only answers a repeat."""
    message = plan.start.message
    if isinstance(message, AskUpdate):
        update = message if found.open else _as_first_update(message, found.token)
        return (yield from deliver_update(update))
    assert message is not None
    if found.open:
        return (yield message)
    asked = Inspect(False, message.name, message.key)
    if message.key is None or not (yield from inspect_run(codec, message.id, asked)).key_seen:
        return encode_failure(codec, RunNotFound(message.id))
    return NOTHING


def _reply(codec: Codec, plan: StartPlan, sent: Outcome) -> Any:
    assert plan.start.message is not None
    return decode_reply(codec, plan.start.message, sent, plan.reply)
