"""What a run answers between turns: published state, queries, and the validation of updates."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ...codecs.crossings import decode_message, encode
from ...codecs.failures import FailureData, encode_failure
from ...dsl import NonDeterminism, NotHandled, Query
from ..determinism import guarded
from ..protocol.carryover import MessageKey
from ..protocol.events import Outcome

if TYPE_CHECKING:
    from .run import Run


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

    def answer(self, name: str, args: Sequence[bytes]) -> Outcome:
        """The answer to a query. Temporal gives its caller no more of a failure than the text."""
        codec = self._run.codec
        if name not in self.handlers and name not in self.states:
            known = ", ".join(self.names()) or "nothing"
            missing = f"the run has not published {name!r}; it has published {known}"
            return encode_failure(codec, NotHandled(missing))
        try:
            if name in self.handlers:
                query, handler = self.handlers[name]
                argument = decode_message(codec, args, query.argument, f"query {name}")
                data = encode(codec, guarded(handler, argument), query.result, f"answer to {name}")
            else:
                data = self.states[name]
            if refusal := self._run.admission.limits.oversize(len(data), f"the answer to {name}"):
                raise refusal
        except (Exception, NonDeterminism) as error:
            return encode_failure(codec, NotHandled(f"{type(error).__name__}: {error}"))
        return data

    def validate_update(
        self, name: str, args: Sequence[bytes], key: str | None
    ) -> FailureData | None:
        """The reason to refuse an update before it enters history, if there is one."""
        definition, codec = self._run.definition, self._run.codec
        try:
            update = definition.updates.get(name)
            if update is None:
                known = ", ".join(definition.updates) or "none"
                raise NotHandled(f"{definition.name} has no update {name!r}; it accepts: {known}")
            value = decode_message(codec, args, update.request, f"update {name}")
            if key is None or MessageKey(True, name, key) not in self._run.mailbox.keys:
                for check in filter(None, (update.validate, self.update_checks.get(name))):
                    guarded(check, value)
        except (Exception, NonDeterminism) as error:
            return encode_failure(codec, error)
        return None
