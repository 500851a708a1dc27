"""`Client` without `await`, for Django, Flask and scripts."""

import asyncio
import atexit
import functools
from collections.abc import Awaitable, Callable, Iterator, Sequence
from datetime import datetime
from typing import Any, Self, TypeForm, Unpack, overload

from ...dsl import Program, StartOptions, Update
from ...dsl.options import (
    InterpretBesideUpdate,
    InterpretOptions,
    OptionsBesideUpdate,
    Overlap,
    ScheduleOptions,
)
from ...dsl.signatures import Named
from ..local.handle import BlockingHandle
from ..protocol.schedules import ScheduleStatus
from . import exiting, sigterm  # noqa: F401  # `exiting` must register its function before ours.
from .background import BackgroundLoop
from .client import Client
from .handle import Handle, current_user
from .listing import Listed, Listing, Page, RunFilter
from .schedules import Schedule
lazy from ..storage import Pruned


class BlockingClient:
    """Each method does what `Client`'s does, and blocks. Any number of threads may share one.

    It takes the arguments of `Client.connect`, but connects at its first call, so it can be made
    at import, before a server forks its workers. Once it has been used, a forked child is refused.
    Closing it, or the process's exit, cancels its interpreted runs and waits for their undos.
    """

    def __init__(self, address: str | None = None, **options: Any) -> None:
        self._connect = functools.partial(Client.connect, address, **options)
        self._client: Client | None = None
        self._connecting = asyncio.Lock()
        self._background = BackgroundLoop()
        atexit.register(self._background.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Undo the interpreted runs that are still going, and take no more calls."""
        self._background.close()
        atexit.unregister(self._background.close)

    @overload
    def start[*Ts, T, A, U](
        self,
        workflow: Callable[[*Ts], Program[T]],
        /,
        *args: *Ts,
        update: tuple[Update[A, U], A],
        **options: Unpack[OptionsBesideUpdate],
    ) -> BlockingHandle[T, U]: ...
    @overload
    def start[*Ts, T](
        self, workflow: Callable[[*Ts], Program[T]], /, *args: *Ts, **options: Unpack[StartOptions]
    ) -> BlockingHandle[T]: ...
    def start(self, workflow: Any, /, *args: Any, **options: Any) -> BlockingHandle[Any]:  # type: ignore[misc]
        """Start a durable run on a worker, or attach to the one that has its id."""
        return self._blocking(self._call(lambda client: client.start(workflow, *args, **options)))

    def start_named[T](
        self,
        name: str,
        /,
        *args: object,
        returns: TypeForm[T],
        types: Sequence[Any] | None = None,
        **options: Unpack[StartOptions],
    ) -> BlockingHandle[T]:
        """Start a workflow by name. Arguments are encoded as `types`, or else as their classes."""
        named: Any = Named(name, returns, types)
        return self.start(named, *args, **options)

    def execute[*Ts, T](
        self, workflow: Callable[[*Ts], Program[T]], /, *args: *Ts, **options: Unpack[StartOptions]
    ) -> T:
        """Start a durable run and wait for its result."""
        return self.start(workflow, *args, **options).result()

    @overload
    def interpret[*Ts, T, A, U](
        self,
        workflow: Callable[[*Ts], Program[T]],
        /,
        *args: *Ts,
        update: tuple[Update[A, U], A],
        **options: Unpack[InterpretBesideUpdate],
    ) -> BlockingHandle[T, U]: ...
    @overload
    def interpret[*Ts, T](
        self,
        workflow: Callable[[*Ts], Program[T]],
        /,
        *args: *Ts,
        **options: Unpack[InterpretOptions],
    ) -> BlockingHandle[T]: ...
    def interpret(self, workflow: Any, /, *args: Any, **options: Any) -> BlockingHandle[Any]:  # type: ignore[misc]
        """Run a workflow in this process, or resume it. Ctrl-C in `result()` undoes it."""
        sigterm.install()
        handle = self._call(lambda client: client.interpret(workflow, *args, **options))
        return self._blocking(handle)

    @overload
    def handle[T](self, workflow: Callable[..., Program[T]], id: str) -> BlockingHandle[T]: ...
    @overload
    def handle[T](self, workflow: str, id: str, *, returns: TypeForm[T]) -> BlockingHandle[T]: ...
    def handle(self, workflow: Any, id: str, *, returns: Any = Any) -> BlockingHandle[Any]:
        """A handle on the durable run with this id."""
        return self._blocking(self._connected().handle(workflow, id, returns=returns))

    def list(
        self, workflow: Callable[..., Program[Any]] | str | None = None, **where: Unpack[RunFilter]
    ) -> BlockingListing:
        """The matching durable runs: iterate over them, or take one `page()` at a time."""
        return BlockingListing(self._connected().list(workflow, **where), self._background)

    def count(
        self, workflow: Callable[..., Program[Any]] | str | None = None, **where: Unpack[RunFilter]
    ) -> int:
        """How many runs `list` would give."""
        return self._call(lambda client: client.count(workflow, **where))

    def schedule[*Ts](
        self,
        id: str,
        workflow: Callable[[*Ts], Program[Any]],
        /,
        *args: *Ts,
        **options: Unpack[ScheduleOptions],
    ) -> BlockingSchedule:
        """Create the schedule with this id, or replace its times, arguments and options."""
        made = self._call(lambda client: client.schedule(id, workflow, *args, **options))
        return BlockingSchedule(made, self._background)

    def schedule_handle(self, id: str) -> BlockingSchedule:
        """A handle on the schedule with this id."""
        return BlockingSchedule(self._connected().schedule_handle(id), self._background)

    def prune_storage(self, *, also: Sequence[BlockingClient] = (), **options: Any) -> Pruned:
        """Delete the stored values that nothing refers to. See `Client.prune_storage`."""
        others = [each._connected() for each in also]
        return self._call(lambda client: client.prune_storage(also=others, **options))

    def _connected(self) -> Client:
        async def connect() -> Client:
            async with self._connecting:
                self._client = self._client or await self._connect()
                return self._client

        return self._client or self._background.call(connect)

    def _call[T](self, work: Callable[[Client], Awaitable[T]]) -> T:
        return self._background.call(functools.partial(work, self._connected()))

    def _blocking[T](self, handle: Handle[T]) -> BlockingHandle[T]:
        call = self._background.call
        return BlockingHandle(
            handle.requests,
            lambda request: call(lambda: handle.transport.drive(request)),
            lambda: call(handle.transcript),
            handle.reply,
            handle.attached,
            lambda: call(handle.result),
            current_user,
        )


class BlockingListing:
    """The runs that match a filter, newest first."""

    def __init__(self, listing: Listing, background: BackgroundLoop) -> None:
        self._listing, self._call = listing, background.call

    def page(self, size: int = 100, *, after: str | None = None) -> Page:
        """At most `size` runs: the first, or those that follow an earlier page."""
        return self._call(lambda: self._listing.page(size, after=after))

    def __iter__(self) -> Iterator[Listed]:
        page = None
        while page is None or page.next:
            page = self.page(self._listing.page_size, after=page.next if page else None)
            yield from page.runs


class BlockingSchedule:
    """A schedule on the server. Each method does what `Schedule`'s does."""

    def __init__(self, schedule: Schedule, background: BackgroundLoop) -> None:
        self.id, self._schedule, self._call = schedule.id, schedule, background.call

    def trigger(self, *, overlap: Overlap | None = None) -> None:
        """Start a run now, even if paused."""
        self._call(lambda: self._schedule.trigger(overlap=overlap))

    def backfill(
        self, starts: datetime, ends: datetime, *, overlap: Overlap = "buffer_all"
    ) -> None:
        """Start the runs that fell due in a span of the past."""
        self._call(lambda: self._schedule.backfill(starts, ends, overlap=overlap))

    def pause(self, note: str | None = None) -> None:
        """Start no more runs until `resume`."""
        self._call(lambda: self._schedule.pause(note))

    def resume(self, note: str | None = None) -> None:
        """Start runs again."""
        self._call(lambda: self._schedule.resume(note))

    def delete(self) -> None:
        """Remove the schedule, if it is there."""
        self._call(self._schedule.delete)

    def status(self) -> ScheduleStatus:
        """Whether the schedule is paused, and its recent and upcoming runs."""
        return self._call(self._schedule.status)
