"""`python -m tests.chaos.streams`: readers miss and repeat nothing, whatever is killed.

A run streams chapters of tokens from an activity, and continues as new after every second one.
"""

import asyncio
import itertools
import os
import sys
from datetime import timedelta

import attrs

from tests.chaos.harness import Chaos, parser_for, run_and_print, run_worker, with_retries
from tests.drivers import eventually
from yieldwork.dsl import Activity, ContinueAsNew, Emit, Program, Retry, Stream, workflow

_LIVE_READERS, _TOKENS_A_SECOND = 3, 200
# A reader that reconnects does so after this many items.
_SESSION = 37


@attrs.frozen
class Token:
    chapter: int
    #: The workflow ends each chapter with `None`.
    number: int | None
    #: The process that emitted it, which is the one to kill.
    pid: int = 0
    #: Makes a chapter more than one run carries to the next.
    padding: str = "." * 300


tokens = Stream("tokens", Token)


async def write(chapter: int, length: int) -> None:
    for number in range(length):
        tokens.emit(Token(chapter, number, os.getpid()))
        await asyncio.sleep(1 / _TOKENS_A_SECOND)


@workflow
def book(first: int, chapters: int, length: int) -> Program[None]:
    retry = Retry(attempts=None, first=0.1, factor=1)
    for chapter in range(first, chapters):
        if chapter == first + 2:
            yield ContinueAsNew(chapter, chapters, length)
        yield Activity(write, chapter, length, heartbeat=2, retry=retry)
        yield Emit(tokens, Token(chapter, None))


def audit(readers, chapters, length):
    """Each way in which what the readers got, by their names, breaks the promise."""
    (_, items), *others = readers.items()
    found = [f"{name} got other items than the first" for name, got in others if got != items]
    if [each.offset for each in items] != list(range(len(items))):
        found.append("the offsets do not count up from 0")
    by_chapter = [(n, [*group]) for n, group in itertools.groupby(items, lambda i: i.value.chapter)]
    if [number for number, _ in by_chapter] != list(range(chapters)):
        found.append("chapters are missing, repeated or out of order")
    for chapter, (*written, end) in by_chapter:
        by_attempt = itertools.groupby(written, lambda item: item.attempt)
        attempts = [(n, [each.value.number for each in group]) for n, group in by_attempt]
        whole = end.value.number is None and attempts and len(attempts[-1][1]) == length
        rising = all(a < b for (a, _), (b, _) in itertools.pairwise(attempts))
        if not (whole and rising and all(got == [*range(len(got))] for _, got in attempts)):
            found.append(f"chapter {chapter} has tokens missing, repeated or out of order")
    return found


class StreamChaos(Chaos):
    async def run(self, chapters, length, kills, patience):
        """Kill the emitting worker `kills` times, and the server once, each during a chapter."""
        self.readers = {f"live reader {number}": [] for number in range(_LIVE_READERS)}
        async with self.running(patience, "the readers had not all ended"):
            await self._stream(chapters, length, kills)
        items = self.readers["live reader 0"]
        self.violations += audit(self.readers, chapters, length)
        self.figures["readers"] = len(self.readers)
        self.figures["items that each read"] = len(items)
        self.figures["of those, from a retry"] = sum(each.attempt > 1 for each in items)
        return self.report

    async def _stream(self, chapters, length, kills):
        run = await self.client.start(book, 0, chapters, length, task_timeout=2)
        async with asyncio.TaskGroup() as group:
            supervising = group.create_task(self._keep_workers())
            reading = [group.create_task(_read(run, got)) for got in self.readers.values()]
            reading.append(group.create_task(_reconnect(run, self._reader("reconnecting"))))
            faults = ["worker"] * kills
            faults.insert((kills + 1) // 2, "server")
            for index, fault in enumerate(faults):
                await self._strike(fault, index * chapters // len(faults))
            await asyncio.gather(*reading)
            await with_retries(run.result)
            await _read(run, self._reader("late"))
            supervising.cancel()

    def _reader(self, kind):
        return self.readers.setdefault(f"the {kind} reader", [])

    async def _strike(self, fault, chapter):
        """Wait for a token of this chapter, or else for the last of a later one, and kill."""
        items = self.readers["live reader 0"]

        def writer():
            written = (each.value for each in reversed(items) if each.value.pid)
            return (last := next(written, None)) and last.chapter >= chapter and last.pid

        pid = await eventually(writer, seconds=None)
        if fault == "worker":
            self.kill(pid if pid in self.processes else next(iter(self.processes)))
            self.replace_workers(serve)
            self.figures["workers killed"] += 1
        else:
            await self.kill_server()

    async def _keep_workers(self):
        while True:
            self.replace_workers(serve)
            await asyncio.sleep(0.2)


async def _read(run, got):
    async for item in run.stream(tokens):
        got.append(item)


async def _reconnect(run, got):
    while True:
        async for item in run.stream(tokens, after=got[-1].offset if got else None):
            got.append(item)
            if len(got) % _SESSION == 0:
                break
        else:
            return


async def serve(address):
    sticky = {"sticky_queue_schedule_to_start_timeout": timedelta(seconds=1)}
    await run_worker(address, workflows=[book], activities=[write], **sticky)


if __name__ == "__main__":
    parser = parser_for(__doc__, seed=False, chapters=40, kills=15)
    parser.add_argument("--length", type=int, default=300, help="tokens in a chapter")
    options = parser.parse_args()
    sys.exit(run_and_print(StreamChaos, options, options.chapters, options.length, options.kills))
