"""`python -m tests.chaos.inline`: inline sagas through kills, freezes, cancels and a deploy."""

import asyncio
import collections
import itertools
import statistics
import sys
import time
from typing import NamedTuple

from temporalio.api.enums.v1 import TimeoutType

from tests.chaos.harness import Chaos, ending_of, parser_for, run_and_print, wave_of, with_retries
from tests.chaos.inline_saga import ADDED, RELEASES, serve
from tests.chaos.saga import Refused
from yieldwork.dsl import Failure

_CANCELLED_SHARE, _TAKEOVER_SECONDS = 0.2, 10
#: Each wave of sagas meets one of these, in turn.
FAULTS = ("kill", "freeze", "deploy", "server", "kill", "freeze", "kill", "kill", "freeze", "kill")


class Entry(NamedTuple):
    step: str
    kind: str
    process: int
    activity: str
    attempt: int
    time: float


class InlineChaos(Chaos):
    async def run(self, sagas, faults, patience):
        """Start the sagas in waves, each of which meets a fault and is then left to end."""
        endings, self._release, self._cancelled = {}, "old", set()
        #: For each saga that a killed or frozen worker had: the seconds until its next step.
        self.takeovers = {"kill": [], "freeze": []}
        late = "the sagas had not all ended"
        async with self.running(patience, late), asyncio.TaskGroup() as group:
            for wave, fault in enumerate(faults):
                await self._replace_workers()
                numbers = wave_of(wave, len(faults), sagas)
                tasks = {saga: group.create_task(self._run_saga(saga)) for saga in numbers}
                endings |= tasks
                await self._meet(fault, tasks)
                await asyncio.wait(tasks.values())
                self.figures[f"waves with fault: {fault}"] += 1
            for saga, task in endings.items():
                await self._audit(saga, task.result())
        return self.report

    async def _replace_workers(self):
        given = self.ledger.path, self._release, self.seed, self.broken
        for pid in self.replace_workers(serve, *given):
            await self.until_serving(pid)

    async def _run_saga(self, saga):
        cancel_at = self.chance.randint(1, 14) if self.chance.random() < _CANCELLED_SHARE else 0
        run = await with_retries(lambda: self.client.start(RELEASES["old"], saga, task_timeout=4))
        result = asyncio.create_task(ending_of(run))
        if cancel_at:
            while not result.done() and self.ledger.entries(saga) < cancel_at:
                await asyncio.sleep(0.1)
            self._cancelled.add(saga)
            await with_retries(run.cancel)
        return await result

    def _entries(self, saga):
        rows = [
            (step, kind, pid, *text.split()) for _, step, kind, text, pid in self.ledger.rows(saga)
        ]
        return [Entry(*row[:4], int(row[4]), float(row[5])) for row in rows]

    async def _busy_worker(self, tasks):
        """A worker that has done a step of some saga, and begun another."""
        while True:
            for saga in tasks:
                last = self._entries(saga)[-3:]
                if [each.kind for each in last] == ["began", "done", "began"]:
                    return last[-1].process
            if all(task.done() for task in tasks.values()):
                return next(iter(self.processes))
            await asyncio.sleep(0.01)

    async def _meet(self, fault, tasks):
        pid = await self._busy_worker(tasks)
        if fault == "server":
            await self.kill_server()
        elif fault == "deploy":
            self._release = "new"
            for each in list(self.processes):
                self.kill(each)
            await self._replace_workers()
        else:
            await self._take_away(pid, fault, tasks)

    async def _take_away(self, pid, fault, tasks):
        """Kill a worker, or freeze it, and wait until another has gone on with its inline steps."""
        if fault == "freeze":
            self.freeze(pid)
        else:
            self.kill(pid)
        since = time.time()
        last = {saga: each[-1] for saga in tasks if (each := self._entries(saga))}
        held = {
            saga
            for saga, entry in last.items()
            if (entry.process, entry.kind, entry.attempt) == (pid, "began", 1)
            and entry.activity.startswith("inline-")
        }
        while held:
            await asyncio.sleep(0.1)
            for saga in list(held):
                if later := [each.time for each in self._entries(saga) if each.time > since]:
                    self.takeovers[fault].append(later[0] - since)
                if later or tasks[saga].done():
                    held.remove(saga)
        if fault == "freeze":
            self.thaw(pid)

    async def _audit(self, saga, ending):
        figures, entries = self.figures, self._entries(saga)
        failed = isinstance(ending, Failure)
        self.audit_ending(saga, ending)
        figures["done with the step that the deploy added"] += not failed and ADDED in ending
        began = [each for each in entries if each.kind == "began"]
        figures["attempts"] += len(began)
        figures["checkpoints refused"] += sum(each.kind == "refused" for each in entries)
        figures["segments lost"] += await self._segments_lost(saga)
        found = list(problems(entries))
        if failed and not isinstance(ending, Refused) and saga not in self._cancelled:
            found.append(f"it was neither refused nor cancelled, and ended with {ending!r}")
        self.violations += [f"order {saga}: {each}" for each in found]

    async def _segments_lost(self, saga):
        history = await self.client.sdk.get_workflow_handle(f"order-{saga}").fetch_history()
        ends = (each.activity_task_timed_out_event_attributes for each in history.events)
        kinds = [each.failure.timeout_failure_info.timeout_type for each in ends]
        return kinds.count(TimeoutType.TIMEOUT_TYPE_HEARTBEAT)  # Only a host has that timeout.


def problems(entries):
    """A step is finished once a later one has begun. Only its first attempt can be a host's."""
    first = {}
    for place, entry in enumerate(entries):
        if entry.kind != "began":
            continue
        earlier = entries[:place]
        order = list(first)
        began = first.setdefault(entry.step, entry)
        # A frozen worker goes on with an attempt that it had been given before.
        overtaken = any(e.step == entry.step and e.attempt > entry.attempt for e in earlier)
        if entry.step in order[:-1] and not overtaken:
            yield f"{entry.step} ran again after {order[-1]} had begun"
        if began is not entry and began.activity != entry.activity:
            yield f"{entry.step} ran as {began.activity} and as {entry.activity}"
        own = [each for each in earlier if each.process == entry.process]
        stale = own and own[-1].kind == "refused" and entry.attempt == 1
        if stale and any(each.step == entry.step and each.kind == "began" for each in earlier):
            yield f"{entry.step} began under a host whose checkpoint had been refused"
    counts = collections.Counter((e.step, e.attempt) for e in entries if e.kind == "began")
    yield from (f"{s} had attempt {n} twice" for (s, n), times in counts.items() if times > 1)


class TimedInlineChaos(InlineChaos):
    """Also judges how long takeovers take, which only a quiet machine can tell."""

    async def run(self, *sizes):
        await super().run(*sizes)
        for fault, took in self.takeovers.items():
            median, most = statistics.median(took or [0]), max(took, default=0)
            name = f"takeovers after a {fault}: median {median:.1f} s, most {most:.1f} s"
            self.figures[name] = len(took)
            # A frozen worker's open polls take tasks, each of which must then time out.
            if fault == "kill" and most > _TAKEOVER_SECONDS:
                self.violations.append(f"a takeover took over {_TAKEOVER_SECONDS} s")
        return self.report


def main():
    parser = parser_for(__doc__, broken="have workers write no checkpoints", sagas=500, waves=10)
    options = parser.parse_args()
    if not 0 < options.waves <= options.sagas:
        parser.error("--waves must be from 1 to --sagas")
    faults = list(itertools.islice(itertools.cycle(FAULTS), options.waves))
    return run_and_print(TimedInlineChaos, options, options.sagas, faults)


if __name__ == "__main__":
    sys.exit(main())
