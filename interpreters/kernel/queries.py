"""What a run answers between turns: published state, queries, and the validation of updates."""

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec

from ...codecs.crossings import encode
from ...codecs.failures import FailureData, encode_failure
from ...dsl import CodecError, Dynamic, NotHandled, Query, ServerUnavailable
from ..determinism import guarded
from ..introspection.formatting import format_command
from ..protocol.actions import MEND
from ..protocol.carryover import MessageKey
from ..protocol.events import Message, Outcome
from ..protocol.journal import JOURNAL_QUERY
from ..protocol.limits import no_room
from ..protocol.messages import decode_value
from ..protocol.outcomes import encode_program_failure
from ..protocol.status import INSPECT, SKIP, SURVEY, Inspect, Inspection, Survey, first_that_fit
from ..protocol.streams import READ, USAGE, PageRequest
from .commands.inline import journal_page
from .owed import has_started, owed_if_terminated
from .status import summarize_debts

if TYPE_CHECKING:
    from .run import Run

# These keep a `Survey` within one payload.
_WAITS, _FAILING, _TEXT_LENGTH = 100, 1_000, 300
_UNREADABLE = "the worker cannot read this update, and may be older than its sender; try again"


class Queries:
    """What `Publish` and `Expose` have set. A driver calls the methods, which change nothing."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.states: dict[str, bytes] = {}
        self.handlers: dict[str, tuple[Query[Any, Any], Callable[[Any], Any]]] = {}
        self.update_checks: dict[str, Callable[[Any], Any]] = {}

    def names(self) -> list[str]:
        """The states and queries that can be read."""
        return [*self.states, *self.handlers]

    def answer(self, asked: Message) -> Outcome:
        """The answer to a query. Temporal gives its caller no more of a failure than the text."""
        codec, name, args = self._run.codec, asked.name, asked.args
        if name == INSPECT:
            return msgspec.json.encode(self._inspect(msgspec.json.decode(args[0], type=Inspect)))
        if name == SURVEY:
            return msgspec.json.encode(self._survey(*map(msgspec.json.decode, args)))
        if name == JOURNAL_QUERY:
            return journal_page(self._run, *msgspec.json.decode(args[0], type=tuple[int, int]))
        if name == READ:
            request = msgspec.json.decode(args[0], type=PageRequest)
            return msgspec.json.encode(self._run.mailbox.streams.page(request))
        if name == USAGE:
            return msgspec.json.encode(self._run.mailbox.usage())
        if name not in self.handlers and name not in self.states:
            dynamic = (
                key for key, (query, _) in self.handlers.items() if query.argument is Dynamic
            )
            name = next(dynamic, name)
        if name not in self.handlers and name not in self.states:
            known = ", ".join(self.names()) or "nothing"
            missing = f"the run has not published {name!r}; it has published {known}"
            return encode_failure(codec, NotHandled(missing))
        try:
            if name in self.handlers:
                query, handler = self.handlers[name]
                argument = decode_value(codec, query, asked.name, args)
                value = self._run.contexts.call_for(asked, guarded, handler, argument)
                data = encode(codec, value, query.result, f"answer to {name}")
            else:
                data = self.states[name]
            if refusal := self._run.admission.limits.oversize(len(data), f"the answer to {name}"):
                raise refusal
        except BaseException as error:
            return encode_failure(codec, NotHandled(f"{type(error).__name__}: {error}"))
        return data

    def _survey(self, started: list[str] | None = None) -> Survey:
        run = self._run
        if started is not None:
            return Survey(owed=summarize_debts(owed_if_terminated(run, has_started(run, started))))
        waits = (
            format_command(scope.waits_for)[:_TEXT_LENGTH]
            for scope in run.scopes
            if scope.running and scope.waits_for is not None
            if (spec := run.table[type(scope.waits_for)]) and not spec.nests
        )
        failing = run.status.failing.shown()[:_FAILING]
        found = Survey([*itertools.islice(waits, _WAITS)], failing, [*run.mailbox.unreadable])
        found.numbers = run.status.failing.numbers()
        return found

    def _inspect(self, asked: Inspect) -> Inspection:
        mailbox, found = self._run.mailbox, Inspection()
        found.stalled_updates = mailbox.stalled_updates()
        if asked.key is not None:
            found.key_seen = mailbox.has_taken(MessageKey(asked.update, asked.name, asked.key))
            found.reply = mailbox.earlier_reply(asked.name, asked.key)
        if asked.unread_from is not None:
            rest = self._run.status.note.unread[asked.unread_from :]
            room = self._run.admission.limits.plain_payload_bytes // 2
            found.unread = first_that_fit(rest, room) or rest[:1]
        return found

    def validate_update(self, request: Message) -> FailureData | None:
        """The reason to refuse an update before it enters history, if there is one."""
        run, name = self._run, request.name
        # The server records the request in this workflow task, even if it is refused.
        size = sum(map(run.admission.limits.stored, map(len, request.args)))
        run.admission.count_task_bytes(size)
        try:
            if run.admission.overfull():
                raise no_room(f"the request of update {name}")
            if name == MEND:
                run.status.failing.validate(request.args[0])
                return None
            if name == SKIP:
                return self._validate_skip(msgspec.json.decode(request.args[0]))
            if (update := run.definition.updates.get(run.definition.route(True, name))) is None:
                known = ", ".join(run.definition.updates) or "none"
                raise NotHandled(
                    f"{run.definition.name} has no update {name!r}; it accepts: {known}"
                )
            try:
                value = decode_value(run.codec, update, name, request.args)
            except CodecError as error:
                if request.foreign or not request.args:
                    raise
                return encode_failure(run.codec, ServerUnavailable(f"{_UNREADABLE}: {error}"))
            if request.key is None or MessageKey(True, name, request.key) not in run.mailbox.keys:
                for check in filter(None, (update.validate, self.update_checks.get(update.name))):
                    run.contexts.call_for(request, guarded, check, value)
        except BaseException as error:
            return encode_program_failure(run.codec, error)
        return None

    def _validate_skip(self, name: str) -> FailureData | None:
        if name in (held := self._run.mailbox.unreadable):
            return None
        known = f"try {' or '.join(map(repr, held))}" if held else "nothing is"
        problem = f"no message on {name!r} is waiting for a worker that can read it; {known}"
        return encode_failure(self._run.codec, NotHandled(problem))
