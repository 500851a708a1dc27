"""A handle on a run, for callers that block: the simulation's and the blocking client's."""

from collections.abc import Callable, Iterator
from typing import Any, overload

from ...dsl import Channel, Progress, Query, RunStatus, State, Stream, StreamItem, Update
from ..protocol.incidents import Incidents
from ..protocol.progress import read_progress
from ..protocol.requests import HandleRequests, RunRequest
from ..protocol.stream_reader import StreamReader
lazy from ..transcript import Transcript


class BlockingHandle[T, Reply = Any]:
    """A handle on a run. Each method does what the command of the same meaning does.

    `reply` answers the update that the start carried, if it carried one. `attached` says that the
    start found the run, and did not make it.
    """

    def __init__(
        self,
        requests: HandleRequests,
        drive: Callable[[RunRequest[Any]], Any],
        transcript: Callable[[], Transcript],
        reply: Any = None,
        attached: bool = False,
        result: Callable[[], Any] | None = None,
        user: Callable[[], str] = lambda: "operator",
    ) -> None:
        self.id, self.attached = requests.id, attached
        self.reply: Reply = reply
        self._requests, self._drive, self._transcript = requests, drive, transcript
        self._result, self._incidents = result, Incidents(requests.codec, requests.id, user)

    def result(self) -> T:
        """Wait for the run's result, or raise its failure."""
        result: T = self._result() if self._result else self._drive(self._requests.result())
        return result

    @overload
    def send(self, channel: Channel[None], *, key: str | None = None) -> None: ...
    @overload
    def send[A](self, channel: Channel[A], value: A, *, key: str | None = None) -> None: ...
    def send(self, channel: Any, value: Any = None, *, key: str | None = None) -> None:
        """Send a message. Of messages with one `key`, the run takes only the first."""
        self._drive(self._requests.send(channel, value, key))

    @overload
    def ask[R](self, update: Update[None, R], *, key: str | None = None) -> R: ...
    @overload
    def ask[A, R](self, update: Update[A, R], value: A, *, key: str | None = None) -> R: ...
    def ask(self, update: Any, value: Any = None, *, key: str | None = None) -> Any:
        """Send an update and wait for the reply. Updates with one `key` apply once."""
        return self._drive(self._requests.ask(update, value, key))

    @overload
    def read[R](self, subject: State[R] | Query[None, R]) -> R: ...
    @overload
    def read[A, R](self, subject: Query[A, R], argument: A) -> R: ...
    def read(self, subject: Any, argument: Any = None) -> Any:
        """The run's published state, or its answer to a query."""
        return self._drive(self._requests.read(subject, argument))

    def retry(self, step: str, *, reason: str = "", by: str | None = None) -> None:
        """Try a failing or parked step now, and begin its retry policy again.

        Here and below, `step` is an id from `status().failing`, or a name if only one has it.
        History and the transcript keep the `reason` and who it was `by`: by default, this user.
        """
        self._drive(self._incidents.mend("retry", step, reason, by))

    def resolve(
        self, step: str, value: object = None, *, reason: str = "", by: str | None = None
    ) -> None:
        """Give a failing step its result by hand. One of the wrong type raises `CodecError`."""
        self._drive(self._incidents.mend("resolve", step, reason, by, value))

    def fail(self, step: str, *, reason: str = "", by: str | None = None) -> None:
        """Make a failing step raise `ActivityFailed` now."""
        self._drive(self._incidents.mend("fail", step, reason, by))

    def skip(self, step: str, *, reason: str = "", by: str | None = None) -> None:
        """Pass over a failing undo, an id in `status().owed`, or a channel's unreadable message."""
        self._drive(self._incidents.mend("skip", step, reason, by))

    def undo(self, *, reason: str = "", by: str | None = None, wait: bool = True) -> None:
        """Have a worker run what a closed run owes, once. Raises `UndoFailed` if some is left."""
        self._drive(self._incidents.undo(reason, by, wait))

    def rerun(self, *, reason: str = "", by: str | None = None) -> None:
        """Start a closed run again with its first input. Refused while it owes anything."""
        self._drive(self._incidents.rerun(reason, by))

    def stream[A](self, stream: Stream[A], *, after: int | None = None) -> Iterator[StreamItem[A]]:
        """The items of a stream that follow the offset `after`, in order, until the run closes."""
        return StreamReader(self._requests.codec, self.id, stream, after).items(self._drive)

    def cancel(self, *, reason: str = "") -> None:
        """Ask the run to stop and undo its work. It reads `reason` in `Info().cancel_reason`."""
        self._drive(self._requests.cancel(reason))

    def terminate(self) -> None:
        """End the run at once, with no undos."""
        self._drive(self._requests.terminate())

    def status(self) -> RunStatus:
        """Where the run stands: its state, and what it waits for, fails at and owes."""
        status: RunStatus = self._drive(self._incidents.status())
        return status

    def progress(self) -> Progress:
        """How far the run's present `Map` has got, or its last. Those that overlap are added up."""
        progress: Progress = self._drive(read_progress(self._requests.codec, self.id))
        return progress

    def transcript(self) -> Transcript:
        """The command stream so far."""
        return self._transcript()
