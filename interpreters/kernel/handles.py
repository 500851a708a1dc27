"""A handle on a run, for callers that block: the simulation's and the blocking client's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar, overload

from ...codecs import Codec
from ...dsl import Ask, Channel, Query, Read, RunStatus, Send, State, Update
from . import exchanges
from .effects import CancelRun, TerminateRun
from .exchanges import Exchange
from .transcript import Transcript

A = TypeVar("A")
R = TypeVar("R")
T = TypeVar("T")


class Dealings:
    """The exchange behind each method of a handle."""

    def __init__(self, codec: Codec, id: str, returns: Any) -> None:
        self.codec, self.id, self.returns = codec, id, returns

    def result(self) -> Exchange[Any]:
        return exchanges.watching(self.codec, self.id, self.returns)

    def send(self, channel: Channel[Any], value: Any, key: str | None) -> Exchange[None]:
        effect = exchanges.message_for(self.codec, Send(channel, value, to=self.id, key=key))
        return exchanges.sending(self.codec, effect)

    def ask(self, update: Update[Any, Any], value: Any, key: str | None) -> Exchange[Any]:
        effect = exchanges.update_for(self.codec, Ask(update, value, to=self.id, key=key))
        return exchanges.asking(self.codec, effect, update.reply)

    def read(self, subject: Any, argument: Any) -> Exchange[Any]:
        command = Read(subject, argument, of=self.id)
        return exchanges.reading(self.codec, exchanges.query_for(self.codec, command), command)

    def cancel(self) -> Exchange[None]:
        return exchanges.stopping(self.codec, CancelRun(self.id))

    def terminate(self) -> Exchange[None]:
        return exchanges.stopping(self.codec, TerminateRun(self.id))

    def status(self) -> Exchange[RunStatus]:
        return exchanges.describing(self.codec, self.id)


class BlockingHandle(Generic[T]):
    """A run. Each method does what the command of the same meaning does.

    `reply` answers the update that the start carried, if it carried one.
    """

    def __init__(
        self,
        dealings: Dealings,
        conduct: Callable[[Exchange[Any]], Any],
        transcript: Callable[[], Transcript],
        reply: Any = None,
        result: Callable[[], Any] | None = None,
    ) -> None:
        self.id, self.reply = dealings.id, reply
        self._dealings, self._conduct, self._transcript = dealings, conduct, transcript
        self._result = result

    def result(self) -> T:
        """Wait for the run's result, or raise its failure."""
        result: T = self._result() if self._result else self._conduct(self._dealings.result())
        return result

    @overload
    def send(self, channel: Channel[None], *, key: str | None = None) -> None: ...
    @overload
    def send(self, channel: Channel[A], value: A, *, key: str | None = None) -> None: ...
    def send(self, channel: Any, value: Any = None, *, key: str | None = None) -> None:
        """Send a message. Of messages with one `key`, the run takes only the first."""
        self._conduct(self._dealings.send(channel, value, key))

    @overload
    def ask(self, update: Update[None, R], *, key: str | None = None) -> R: ...
    @overload
    def ask(self, update: Update[A, R], value: A, *, key: str | None = None) -> R: ...
    def ask(self, update: Any, value: Any = None, *, key: str | None = None) -> Any:
        """Send an update and wait for the reply. Updates with one `key` apply once."""
        return self._conduct(self._dealings.ask(update, value, key))

    @overload
    def read(self, subject: State[R] | Query[None, R]) -> R: ...
    @overload
    def read(self, subject: Query[A, R], argument: A) -> R: ...
    def read(self, subject: Any, argument: Any = None) -> Any:
        """The run's published state, or its answer to a query."""
        return self._conduct(self._dealings.read(subject, argument))

    def cancel(self) -> None:
        """Ask the run to stop and undo its work."""
        self._conduct(self._dealings.cancel())

    def terminate(self) -> None:
        """End the run at once, with no undos."""
        self._conduct(self._dealings.terminate())

    def status(self) -> RunStatus:
        """Where the run stands."""
        status: RunStatus = self._conduct(self._dealings.status())
        return status

    def transcript(self) -> Transcript:
        """The command stream so far."""
        return self._transcript()
