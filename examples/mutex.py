"""A mutex between workflows: one workflow for each resource grants turns in order of arrival.

A holder that fails or is cancelled releases at once. One that is terminated or stuck cannot, so a
turn is a lease. A holder may outlive its lease, so each turn has a token, higher than the last, and
the resource refuses an old one.
"""

import asyncio
import contextlib
from collections.abc import Callable
from datetime import timedelta

import attrs

from examples.embedded import launch
from yieldwork.dsl import (
    Activity,
    Call,
    Channel,
    ContinueAsNew,
    Failure,
    Info,
    NewId,
    Program,
    Race,
    RunNotFound,
    Send,
    Signal,
    Start,
    TimedOut,
    Timeout,
    activity,
    workflow,
    workflow_id,
)
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Worker

LEASE = timedelta(minutes=10)


@attrs.frozen
class Claim:
    run: str
    ticket: str

    @property
    def granted(self) -> Channel[int]:
        return Channel(f"granted-{self.ticket}", int)


acquire = Channel("acquire", Claim)
release = Channel("release", Claim)


@workflow(id=lambda resource, *_: f"mutex-{resource}")
def mutex(resource: str, line: tuple[Claim, ...] = (), token: int = 1) -> Program[None]:
    waiting = list(line)

    def listen_while(condition: Callable[[], bool]) -> Program[None]:
        while condition():
            match (yield from Race(Signal(acquire), Signal(release))):
                case 0, claim:
                    waiting.append(claim)
                case 1, claim if claim in waiting:
                    waiting.remove(claim)

    yield from listen_while(lambda: not waiting)
    holder = waiting[0]
    with contextlib.suppress(RunNotFound, TimedOut):
        yield Send(holder.granted, token, to=holder.run)
        yield Timeout(Call(listen_while, lambda: holder in waiting), LEASE)
    yield ContinueAsNew(resource, tuple(each for each in waiting if each != holder), token + 1)


def holding[T](resource: str, section: Callable[[int], Program[T]]) -> Program[T]:
    """Wait for a turn, and run `section` with its token."""
    claim = Claim((yield from Info()).id, (yield from NewId()))
    try:
        yield Start(mutex, resource, signal=(acquire, claim))
        token = yield from Signal(claim.granted)
        return (yield from Call(section, token))
    finally:
        with contextlib.suppress(Failure):  # The lease covers a release that does not arrive.
            yield Send(release, claim, to=workflow_id(mutex, resource))


@workflow
def append_line(name: str, line: str) -> Program[None]:
    def edit(token: int) -> Program[None]:
        lines = yield from Activity(load, name, token)
        yield Activity(save, name, token, [*lines, line])

    yield from holding(name, edit)


@attrs.define
class LeaseLost(Failure):
    token: int


@attrs.define
class Document:
    lines: list[str] = attrs.Factory(list)
    token: int = 0


documents: dict[str, Document] = {}


def fenced(name: str, token: int) -> Document:
    document = documents.setdefault(name, Document())
    if token < document.token:
        raise LeaseLost(token)
    document.token = token
    return document


@activity
async def load(name: str, token: int) -> list[str]:
    return fenced(name, token).lines


@activity
async def save(name: str, token: int, lines: list[str]) -> None:
    fenced(name, token).lines = lines


async def main(client: Client) -> None:
    async with Worker(client, workflows=[mutex, append_line], activities=[load, save]):
        await asyncio.gather(*(client.execute(append_line, "notes", line) for line in "abc"))
        print("Three writers at once left", sorted(documents["notes"].lines))


if __name__ == "__main__":
    launch(main)
