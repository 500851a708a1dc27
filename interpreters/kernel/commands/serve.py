"""`Serve`: a handler for each request of an update, or each signal of a channel."""

import inspect
from contextvars import Context
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ....codecs.crossings import encode
from ....codecs.failures import encode_failure
from ....dsl import Cancelled, CodecError, Command, Failure, Request, Serve, Unanswered, Update
from ....dsl.misuse import check_returned
from ...determinism import guarded
from ...introspection.formatting import format_value
from ...protocol.events import NOTHING
from ...protocol.outcomes import Bug, encode_program_failure
from ..buffered import BufferedMessage
from ..facts import UPDATE_ID
from ..scope import Routine, Scope
from ..waiters import Waiters
from .branches import await_child
from .messages import require_listed, send_reply
from .undos import keep_work

if TYPE_CHECKING:
    from ..run import Run


def serve(run: Run, scope: Scope, command: Serve) -> Routine[None]:
    subject, server = command.subject, _Server(run, command)
    require_listed(run, subject)
    if isinstance(subject, Update):
        run.mailbox.served_updates.add(subject.name)
    count, signals = 0, not isinstance(subject, Update)

    def done(_: Scope) -> None:
        server.active -= 1
        run.mailbox.signals_in_service -= signals
        vacancy.wake_one()

    vacancy = Waiters(run)
    try:
        while True:
            while command.limit is not None and server.active >= command.limit:
                yield vacancy.wait(scope)
            value = yield from run.mailbox.wait(scope, subject)
            server.active, count = server.active + 1, count + 1
            run.mailbox.signals_in_service += signals
            branch = run.fork(scope, "handler", f"{subject.name}[{count}]")
            branch.inherited = replace(branch.inherited, signals_in_hand=None)
            branch.context = _handler_context(run, scope, value)
            branch.frames.append(server.handle(branch, value))
            branch.on_done = done
            branch.unconsumed_messages, scope.unconsumed_messages = scope.unconsumed_messages, []
    finally:
        run.mailbox.waiting_handlers -= server.waits
        server.waits = True  # Handlers that are still at work must not count it again.


def _handler_context(run: Run, scope: Scope, taken: object) -> Context:
    """The context of the message that `Serve` has just taken."""
    buffered = scope.unconsumed_messages[-1]
    assert isinstance(buffered, BufferedMessage)
    context = run.contexts.of_message(buffered.message, scope.context)
    if isinstance(taken, Request):
        context.run(UPDATE_ID.set, taken.id)
    return context


class _Server:
    """Runs the handler of one `Serve`."""

    active = 0
    #: Whether the handler is known to wait, so that a request can be in flight between turns.
    waits = False

    def __init__(self, run: Run, command: Serve) -> None:
        self._run, self._command = run, command
        if inspect.isgeneratorfunction(command.handler):
            self._note_waiting()

    def handle(self, scope: Scope, taken: Any) -> Routine[None]:
        """Run the handler in a scope inside this one, so that its undos come before the answer."""
        run, name, buffered = self._run, self._command.subject.name, scope.unconsumed_messages[-1]
        assert isinstance(buffered, BufferedMessage)
        is_update = isinstance(self._command.subject, Update)
        handler = run.fork(
            scope, "call", "", self._call(scope, taken.value if is_update else taken)
        )
        yield from await_child(run, scope, handler)
        if scope.unconsumed_messages:
            raise Cancelled  # The handler never began, so the message goes back.
        keep_work(run, handler)
        if not is_update:
            if handler.error is not None:
                run.warn(scope, f"the handler of {name} raised {type(handler.error).__name__}")
                run.status.add_unread([buffered.message])
            return
        if handler.error is None:
            value, outcome = handler.value
        elif isinstance(handler.error, Cancelled):
            outcome = encode_failure(run.codec, value := Unanswered(name, True))
        else:
            outcome = encode_program_failure(run.codec, value := handler.error)
        run.note(scope, f"reply {format_value(value)}")
        yield from send_reply(run, scope, taken, outcome)

    def _call(self, scope: Scope, argument: Any) -> Routine[tuple[Any, bytes]]:
        run, subject, outcome = self._run, self._command.subject, NOTHING
        run.mailbox.consume(scope)
        what = "request" if isinstance(subject, Update) else "message"
        run.note(scope, f"{what} {format_value(argument)}")
        run.tasks.state_changed = True
        value = guarded(self._command.handler, argument)
        if inspect.isgenerator(value) or isinstance(value, Command):
            self._note_waiting()
            value = yield iter(value)
        if isinstance(value, Failure):
            raise value
        check_returned(value)
        if isinstance(subject, Update):
            try:
                outcome = encode(run.codec, value, subject.reply, f"reply to {subject.name}")
            except CodecError as error:
                raise Bug(error) from None
            run.admission.require_fit(len(outcome), f"the reply to {subject.name}")
        run.mailbox.served += 1
        return value, outcome

    def _note_waiting(self) -> None:
        self._run.mailbox.waiting_handlers += not self.waits
        self.waits = True
