"""Runs the sagas, kills workers and the server, mends the runs, and audits the ledger."""

import asyncio
import json
import subprocess
import sys

from tests.chaos.harness import Chaos, ending_of, wave_of, with_retries
from tests.chaos.saga import order, whole
from tests.chaos.worker import serve
from yieldwork.dsl import RunTerminated

_CANCELLED_SHARE = 0.3
# One saga in so many is terminated, once it has up to so many entries. A whole one has 14 or more.
_TERMINATED_EVERY, _TERMINATED_BY = 20, 13


class ChaosRunner(Chaos):
    async def run(self, sagas, kills, patience):
        """Start the sagas in `kills` waves, killing a busy worker in each and the server in one.

        From the last third of the waves on, one undo is broken.
        """
        endings, self._targets = {}, set()
        late = "the sagas had not all been mended"
        async with self.running(patience, late), asyncio.TaskGroup() as group:
            for wave in range(kills):
                numbers = wave_of(wave, kills, sagas)
                if wave == kills * 2 // 3:
                    self.ledger.set_outage("reserve")
                for saga in numbers:
                    cancel = saga > numbers.start and self.chance.random() < _CANCELLED_SHARE
                    delay = self.chance.uniform(0, 3) if cancel else None
                    endings[saga] = group.create_task(self._run_saga(saga, delay))
                    if saga % _TERMINATED_EVERY == 1:
                        point = self.chance.randint(1, _TERMINATED_BY)
                        group.create_task(self._terminate_one(saga, point, endings))
                await self._kill_a_busy_worker(numbers.start)
                if wave == kills // 2:
                    await self.kill_server()
            await self._mend(endings)
        self._audit(endings)
        return self.report

    def _replace_workers(self):
        self.replace_workers(serve, self.ledger.path, "saga", self.seed, self.broken)

    async def _kill_a_busy_worker(self, since):
        while self.ledger.last_writer(since) not in self.processes:
            self._replace_workers()
            await asyncio.sleep(0.05)
        await asyncio.sleep(self.chance.uniform(0, 1.5))
        self.kill(self.ledger.last_writer(since))
        self.figures["workers killed"] += 1

    async def _run_saga(self, saga, cancel_after):
        run = await with_retries(lambda: self.client.start(order, saga, task_timeout=4))
        if cancel_after is not None:
            await asyncio.sleep(cancel_after)
            await with_retries(run.cancel)
        return await ending_of(run)

    async def _terminate_one(self, saga, entries, endings):
        """Terminate a saga once it has so many entries. If it ends first, take another at once."""
        while self.ledger.entries(saga) < entries and not endings[saga].done():
            await asyncio.sleep(0.1)
        while saga is not None:
            self._targets.add(saga)
            await with_retries(self.client.handle(order, f"order-{saga}").terminate)
            if isinstance(await asyncio.shield(endings[saga]), RunTerminated):
                return
            left = (n for n, task in endings.items() if not task.done() and n not in self._targets)
            saga = next(
                (n for n in left if n % _TERMINATED_EVERY != 1 and self.ledger.entries(n)), None
            )

    async def _yieldwork(self, *words):
        """Run the command, and answer its lines of JSON. If it fails with none, answer `None`."""
        self._replace_workers()
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "yieldwork.cli", *words, "--json", "--address", self.address),
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        try:
            lines = (await process.communicate())[0].splitlines()
        finally:
            if process.returncode is None:
                process.kill()
        return None if process.returncode and not lines else [json.loads(line) for line in lines]

    async def _mend(self, endings):
        """Do what a person on call would: wait for the list to show the trouble, and act on it."""
        figures = self.figures

        def all_ended_or_in(listed):
            ids = {each["id"] for each in listed}
            return all(task.done() or f"order-{saga}" in ids for saga, task in endings.items())

        while not all_ended_or_in(listed := await self._yieldwork("list", "--attention") or []):
            await asyncio.sleep(0.5)
        figures["runs listed as needing attention"] = len(listed)
        self.ledger.set_outage(None)
        while True:
            for action, query in (("undo", "Terminated"), ("retry", "Running")):
                chosen = "--attention", "--query", f"ExecutionStatus = '{query}'", "--yes"
                outcomes = await self._yieldwork(action, *chosen) or []
                # One that is unfinished has outlasted the command's wait, and goes on.
                acted = sum(each["outcome"] in ("done", "unfinished") for each in outcomes)
                figures[f"runs mended by {action}"] += acted
                figures["actions refused, and repeated"] += sum(
                    e["outcome"] == "failed" for e in outcomes
                )
            await asyncio.wait(endings.values(), timeout=3)
            if all_ended_or_in([]) and await self._yieldwork("list", "--attention") == []:
                return

    def _audit(self, endings):
        figures, violations, ledger = self.figures, self.violations, self.ledger
        for saga, task in endings.items():
            if task.cancelled():
                violations.append(f"order {saga} never ended")
            else:
                self.audit_ending(saga, task.result(), whole)
        figures["steps that took effect"] = ledger.count("done")
        figures["of those, run more than once"] = ledger.count("done", "count(*) > 1")
        figures["undos"] = ledger.count("undone")
        ended = {saga: task.result() for saga, task in endings.items() if not task.cancelled()}
        # An undo that was under way at a termination has no known outcome, so `undo` repeats it.
        cut_short = {saga for saga, ending in ended.items() if isinstance(ending, RunTerminated)}
        if twice := sum(times > 1 + (saga in cut_short) for saga, _, times in ledger.undone_by()):
            violations.append(f"{twice} undos were issued more than once")
