"""A handle on a run, under either interpreter."""

import getpass
import socket
from collections.abc import AsyncIterator
from typing import Any, Protocol, overload

from ...dsl import Channel, Progress, Query, RunStatus, State, Stream, StreamItem, Update
from ..protocol.incidents import Incidents
from ..protocol.progress import read_progress
from ..protocol.requests import HandleRequests, RunRequest
from ..protocol.stream_reader import StreamReader
lazy from ..transcript import Transcript


def current_user() -> str:
    """Who is acting, as `name@host`."""
    try:
        name = getpass.getuser()
    except KeyError, OSError:  # A container's user may have no name.
        name = "unknown"
    return f"{name}@{socket.gethostname()}"


class Transport(Protocol):
    """How a handle's requests get to its run: through the server, or within this process."""

    async def drive[R](self, request: RunRequest[R]) -> R: ...

    async def result(self, requests: HandleRequests) -> Any: ...

    async def transcript(self) -> Transcript: ...


class Handle[T, Reply = Any]:
    """A handle on a run. Each method does what the command of the same meaning does.

    `reply` answers the update that the start carried, if it carried one. `attached` says that the
    start found the run, and did not make it.
    """

    def __init__(
        self,
        requests: HandleRequests,
        transport: Transport,
        reply: Any = None,
        attached: bool = False,
    ) -> None:
        self.id, self.attached = requests.id, attached
        self.reply: Reply = reply
        self.requests, self.transport = requests, transport
        self._incidents = Incidents(requests.codec, requests.id, current_user)

    async def result(self) -> T:
        """Wait for the run's result, or raise its failure.

        Cancelling this wait leaves a durable run alone. An interpreted one is cancelled and undone.
        """
        result: T = await self.transport.result(self.requests)
        return result

    @overload
    async def send(self, channel: Channel[None], *, key: str | None = None) -> None: ...
    @overload
    async def send[A](self, channel: Channel[A], value: A, *, key: str | None = None) -> None: ...
    async def send(self, channel: Any, value: Any = None, *, key: str | None = None) -> None:
        """Send a message. Of messages with one `key`, the run takes only the first."""
        await self.transport.drive(self.requests.send(channel, value, key))

    @overload
    async def ask[R](self, update: Update[None, R], *, key: str | None = None) -> R: ...
    @overload
    async def ask[A, R](self, update: Update[A, R], value: A, *, key: str | None = None) -> R: ...
    async def ask(self, update: Any, value: Any = None, *, key: str | None = None) -> Any:
        """Send an update and wait for the reply. Updates with one `key` apply once."""
        return await self.transport.drive(self.requests.ask(update, value, key))

    @overload
    async def read[R](self, subject: State[R] | Query[None, R]) -> R: ...
    @overload
    async def read[A, R](self, subject: Query[A, R], argument: A) -> R: ...
    async def read(self, subject: Any, argument: Any = None) -> Any:
        """The run's published state, or its answer to a query."""
        return await self.transport.drive(self.requests.read(subject, argument))

    async def retry(self, step: str, *, reason: str = "", by: str | None = None) -> None:
        """Try a failing or parked step now, and begin its retry policy again.

        Here and below, `step` is an id from `status().failing`, or a name if only one has it.
        History and the transcript keep the `reason` and who it was `by`: by default, this user.
        """
        await self.transport.drive(self._incidents.mend("retry", step, reason, by))

    async def resolve(
        self, step: str, value: object = None, *, reason: str = "", by: str | None = None
    ) -> None:
        """Give a failing step its result by hand. One of the wrong type raises `CodecError`."""
        await self.transport.drive(self._incidents.mend("resolve", step, reason, by, value))

    async def fail(self, step: str, *, reason: str = "", by: str | None = None) -> None:
        """Make a failing step raise `ActivityFailed` now."""
        await self.transport.drive(self._incidents.mend("fail", step, reason, by))

    async def skip(self, step: str, *, reason: str = "", by: str | None = None) -> None:
        """Pass over a failing undo, an id in `status().owed`, or a channel's unreadable message."""
        await self.transport.drive(self._incidents.mend("skip", step, reason, by))

    async def undo(self, *, reason: str = "", by: str | None = None, wait: bool = True) -> None:
        """Have a worker run what a closed run owes, once. Raises `UndoFailed` if some is left."""
        await self.transport.drive(self._incidents.undo(reason, by, wait))

    async def rerun(self, *, reason: str = "", by: str | None = None) -> None:
        """Start a closed run again with its first input. Refused while it owes anything."""
        await self.transport.drive(self._incidents.rerun(reason, by))

    def stream[A](
        self, stream: Stream[A], *, after: int | None = None
    ) -> AsyncIterator[StreamItem[A]]:
        """The items of a stream that follow the offset `after`, in order, until the run closes."""
        reader = StreamReader(self.requests.codec, self.id, stream, after)
        return reader.async_items(self.transport.drive)

    async def cancel(self, *, reason: str = "") -> None:
        """Ask the run to stop and undo its work. It reads `reason` in `Info().cancel_reason`."""
        await self.transport.drive(self.requests.cancel(reason))

    async def terminate(self) -> None:
        """End the run at once, with no undos."""
        await self.transport.drive(self.requests.terminate())

    async def status(self) -> RunStatus:
        """Where the run stands: its state, and what it waits for, fails at and owes."""
        return await self.transport.drive(self._incidents.status())

    async def progress(self) -> Progress:
        """How far the run's present `Map` has got, or its last. Those that overlap are added up."""
        return await self.transport.drive(read_progress(self.requests.codec, self.id))

    async def transcript(self) -> Transcript:
        """The command stream so far. A durable run's is rebuilt here, by replaying its history."""
        return await self.transport.transcript()
