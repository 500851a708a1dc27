"""A handle on a run, under either interpreter."""

from __future__ import annotations

from typing import Any, Generic, Protocol, TypeVar, overload

from ...dsl import Channel, Query, RunStatus, State, Update
from ...dsl.runs import Reply_co
from ..protocol.requests import HandleRequests, RunRequest
from ..transcript import Transcript

A = TypeVar("A")
R = TypeVar("R")
T = TypeVar("T")


class Transport(Protocol):
    """How a handle's requests get to its run: through the server, or within this process."""

    async def drive(self, request: RunRequest[R]) -> R: ...

    async def result(self, requests: HandleRequests) -> Any: ...

    async def transcript(self) -> Transcript: ...


class Handle(Generic[T, Reply_co]):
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
        self.reply: Reply_co = reply
        self.requests, self.transport = requests, transport

    async def result(self) -> T:
        """Wait for the run's result, or raise its failure.

        Cancelling this wait leaves a durable run alone. An interpreted one is cancelled and undone.
        """
        result: T = await self.transport.result(self.requests)
        return result

    @overload
    async def send(self, channel: Channel[None], *, key: str | None = None) -> None: ...
    @overload
    async def send(self, channel: Channel[A], value: A, *, key: str | None = None) -> None: ...
    async def send(self, channel: Any, value: Any = None, *, key: str | None = None) -> None:
        """Send a message. Of messages with one `key`, the run takes only the first."""
        await self.transport.drive(self.requests.send(channel, value, key))

    @overload
    async def ask(self, update: Update[None, R], *, key: str | None = None) -> R: ...
    @overload
    async def ask(self, update: Update[A, R], value: A, *, key: str | None = None) -> R: ...
    async def ask(self, update: Any, value: Any = None, *, key: str | None = None) -> Any:
        """Send an update and wait for the reply. Updates with one `key` apply once."""
        return await self.transport.drive(self.requests.ask(update, value, key))

    @overload
    async def read(self, subject: State[R] | Query[None, R]) -> R: ...
    @overload
    async def read(self, subject: Query[A, R], argument: A) -> R: ...
    async def read(self, subject: Any, argument: Any = None) -> Any:
        """The run's published state, or its answer to a query."""
        return await self.transport.drive(self.requests.read(subject, argument))

    async def skip(self, step: str, *, reason: str = "") -> None:
        """Pass over the message on channel `step` that no worker can read. It is then `unread`."""
        await self.transport.drive(self.requests.skip(step, reason))

    async def cancel(self, *, reason: str = "") -> None:
        """Ask the run to stop and undo its work. It reads `reason` in `Info().cancel_reason`."""
        await self.transport.drive(self.requests.cancel(reason))

    async def terminate(self) -> None:
        """End the run at once, with no undos."""
        await self.transport.drive(self.requests.terminate())

    async def status(self) -> RunStatus:
        """Whether the run is running, stuck on a bug or closed, and how it closed."""
        return await self.transport.drive(self.requests.status())

    async def transcript(self) -> Transcript:
        """The command stream so far. A durable run's is rebuilt here, by replaying its history."""
        return await self.transport.transcript()
