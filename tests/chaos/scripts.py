"""`python -m tests.chaos.scripts`: interpreted sagas end whole or undone, whatever is killed.

Two scripts at a time interpret every saga of a wave, so that one is its owner and the other waits
to be. The odd sagas run their steps in the script, and the even ones on a worker.
"""

import asyncio
import collections
import contextlib
import itertools
import os
import random
import shutil
import sys

from temporalio import activity
from temporalio.testing import WorkflowEnvironment

from tests.chaos.harness import (
    Chaos,
    connect,
    ending_of,
    parser_for,
    run_and_print,
    run_worker,
    until_dismissed,
    wave_of,
    with_retries,
)
from tests.chaos.ledger import Ledger
from tests.chaos.saga import Refused
from yieldwork.dsl import Activity, All, Compensate, Failure, Patched, Program, Retry, workflow

#: The steps of a stage run at once, and only when those of the stage before have finished.
STAGES = (("reserve",), ("charge", "pick"), ("label",), ("ship",), ("confirm",))
FAULTS = "script killed", "script frozen", "worker killed", "server killed", "deploy"
_OPTIONS = {"timeout": 5, "retry": Retry(attempts=None, first=0.1, cap=1)}
_ABANDONED_EVERY, _CANCELLED_SHARE = 10, 0.2


class Bank:
    def __init__(self, ledger):
        self._ledger = ledger

    def _write(self, saga, step, kind):
        self._ledger.write(saga, step, kind, activity.info().activity_id)

    async def apply(self, saga: int, step: str) -> None:
        self._write(saga, step, "began")
        if random.Random(f"{saga}/{step}").random() < 0.03:
            raise Refused(step)
        await asyncio.sleep(random.uniform(0.1, 0.6))
        self._write(saga, step, "done")

    async def reverse(self, saga: int, step: str) -> None:
        await asyncio.sleep(random.uniform(0, 0.2))
        self._write(saga, step, "undone")


def release(deployed):
    """The saga before or after a deploy, which adds a step."""

    def undoable(saga, step):
        undo = Activity.method(Bank.reverse, saga, step, **_OPTIONS)
        return Compensate(Activity.method(Bank.apply, saga, step, **_OPTIONS), undo=undo)

    @workflow(id=lambda saga: f"order-{saga}")
    def order(saga: int) -> Program[list[str]]:
        steps = ["insure"] if deployed and (yield from Patched("insure")) else []
        for stage in [*([steps] if steps else []), *STAGES]:
            yield All(*[undoable(saga, step) for step in stage])
        return [*steps, *itertools.chain(*STAGES)]

    return order


async def serve(address, ledger):
    bank = Bank(Ledger(ledger))
    await run_worker(address, activities=[bank.apply, bank.reverse])


async def script(address, ledger, deployed, sagas):
    """It lives until it is killed or dismissed."""
    client, bank = await connect(address), Bank(Ledger(ledger))
    activities, order = [bank.apply, bank.reverse], release(deployed)

    async def interpret(saga):
        own = activities if saga % 2 else ()
        patience = 1 if saga % _ABANDONED_EVERY == 0 else 600
        with contextlib.suppress(Failure):
            start = lambda: client.interpret(order, saga, activities=own, abandon_after=patience)  # noqa: E731
            await with_retries((await with_retries(start)).result)

    runs = asyncio.gather(*map(interpret, sagas))
    await until_dismissed()
    runs.cancel()
    os._exit(0)


class ScriptChaos(Chaos):
    def start_server(self, **options):
        """With its default settings, which is all that a script may count on."""
        return WorkflowEnvironment.start_local(
            dev_server_existing_path=shutil.which("temporal"),
            dev_server_log_level="never",
            dev_server_extra_args=["--output", "none"],
            **options,
        )

    async def run(self, sagas, faults, patience):
        """Run the sagas in a wave for each of the `faults`."""
        endings, self._deployed = {}, False
        #: For each frozen script: its process, and the last entry that it could have been amid.
        self._thawed = []
        async with self.running(patience, "the sagas had not all ended"):
            self._worker = self.spawn(serve, self.ledger.path)
            for number, fault in enumerate(faults):
                endings |= await self._wave(wave_of(number, len(faults), sagas), fault)
        self._audit(endings)
        return self.report

    def _start_script(self, sagas):
        return self.spawn(script, self.ledger.path, self._deployed, list(sagas))

    async def _wave(self, wave, fault):
        owner = self._start_script(wave)
        while not all(map(self.ledger.entries, wave)):
            await asyncio.sleep(0.02)
        endings = asyncio.gather(*map(self._ending, wave))
        await asyncio.sleep(self.chance.uniform(0, 0.8))
        self.figures[fault] += 1
        if fault == "script frozen":
            self.freeze(owner)
        elif fault == "worker killed":
            self.kill(self._worker)
            self._worker = self.spawn(serve, self.ledger.path)
        elif fault == "server killed":
            await self.kill_server()
        else:
            self.kill(owner)
            self._deployed |= fault == "deploy"
        other = self._start_script([each for each in wave if each % _ABANDONED_EVERY])
        found = dict(zip(wave, await endings, strict=True))
        if fault == "script frozen":
            await self._thaw(owner)
        self.kill(owner)
        self.kill(other)
        return found

    async def _thaw(self, owner):
        """Let a displaced owner go on, for as long as it takes to finish its steps in flight."""
        self._thawed.append((owner, len(self.ledger.rows())))
        self.thaw(owner)
        await asyncio.sleep(2)  # Nothing is to happen, so there is no event to wait for.

    async def _ending(self, saga):
        run = self.client.handle(release(False), f"order-{saga}")
        if self.chance.random() < _CANCELLED_SHARE:
            await asyncio.sleep(self.chance.uniform(0, 1.5))
            await with_retries(run.cancel)
        return await ending_of(run)

    def _audit(self, endings):
        figures, violations, ledger = self.figures, self.violations, self.ledger
        for saga, ending in endings.items():
            self.audit_ending(saga, ending)
        stage_of = {step: number for number, stage in enumerate(STAGES) for step in stage}
        reached, stale = collections.defaultdict(lambda: -1), collections.Counter()
        for number, (saga, step, kind, _, process) in enumerate(ledger.rows()):
            if kind != "began":
                continue
            if any(process == pid and number >= since for pid, since in self._thawed):
                # It may have been frozen between a checkpoint and the steps of that one stage.
                stale[saga] += 1
                figures["steps begun by a displaced owner"] += 1
                if stale[saga] > max(map(len, STAGES)):
                    violations.append(f"a displaced owner went on with order {saga}")
            elif stage_of.get(step, -1) < reached[saga]:
                violations.append(f"order {saga} began {step} again after it had finished")
            reached[saga] = max(reached[saga], stage_of.get(step, -1))
        figures["steps in flight that ran again"] = ledger.count("began", "count(*) > 1")
        figures["undos"] = ledger.count("undone")


if __name__ == "__main__":
    parser = parser_for(__doc__, sagas=100)
    parser.add_argument("--rounds", type=int, default=2, help="of every kind of fault")
    options = parser.parse_args()
    sys.exit(run_and_print(ScriptChaos, options, options.sagas, FAULTS * options.rounds))
