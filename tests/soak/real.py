"""Playing a case on a real server, with its events in the order that the simulation gave them."""

import asyncio
import contextlib
import random
import uuid

import attrs

from tests.soak.cases import CHANNELS, ActivityPlan, Case
from tests.soak.program import channels, generated, notes
from tests.soak.rules import Record, check_rules
from tests.soak.simulated import START, simulate
from yieldwork.dsl import Failure, RunNotFound, activity
from yieldwork.interpreters.workflow import Worker

#: Seconds between events. A busy machine can reorder them, so a case that differs is run slower.
PACES = (0.3, 1, 2, 4)
_MOST_NODES = 200
_TIMERS = ("sleep", "timeout")
_NEVER = 250


def _retimed(case, duration, events):
    """The case with each timer and activity taking `duration(name, what it took)`."""

    def rebuild(node):
        n = node.n
        if node.kind in _TIMERS and n:
            n = duration(f"timer{node.id}", n)
        elif node.kind in ("step", "plain"):
            n = 0  # A cancel travels on a heartbeat, at a moment that cannot be chosen.
        return attrs.evolve(node, n=n, parts=tuple(map(rebuild, node.parts)))

    fates = {
        name: ActivityPlan(duration(name, fate.takes), fate.end)
        for name, fate in case.fates.items()
    }
    return Case(rebuild(case.program), fates, tuple(events))


def paced(case, pace):
    """The case with no two events at one moment, and `pace` seconds from each to the next."""
    durations, chance = {}, random.Random(0)

    def untied(name, seconds):
        durations[name] = round(seconds + chance.uniform(0.01, 0.9), 6)
        return durations[name]

    events = [(at + 0.0007 * (place + 1), name) for place, (at, name) in enumerate(case.events)]
    case = _retimed(case, untied, events)
    record = simulate(case)
    ends = {name: at - START for name, at in record.ledger}
    timers = {seconds: name for name, seconds in durations.items() if name.startswith("timer")}
    for line in record.transcript.lines:
        if name := timers.get(getattr(line.command, "duration", None)):
            ends[name] = line.seconds + durations[name]
    events = [(at - START, name) for name, at in record.sent]
    moments = sorted({0, *(round(at, 6) for at in (*ends.values(), *dict(events)))})

    def moved(at):
        return pace * min(range(len(moments)), key=lambda rank: abs(moments[rank] - at))

    def duration(name, seconds):
        return round(moved(ends[name]) - moved(ends[name] - seconds), 3) if name in ends else _NEVER

    return _retimed(case, duration, [(moved(at), name) for at, name in events])


@attrs.define
class _CaseRun:
    record: Record
    #: When each activity is to end, in seconds from the start.
    ends: dict[str, float]
    began: float = 0.0

    async def until(self, at):
        await asyncio.sleep(self.began + at - asyncio.get_running_loop().time())


class CaseWorker:
    """A worker whose activities do what each case says."""

    def __init__(self, client, **options):
        self._client, self._performances = client, {}
        names = [f"{verb}{id}" for verb in ("do", "undo") for id in range(_MOST_NODES)]
        served = [self._activity(name) for name in names]
        self.worker = Worker(client, workflows=[generated], activities=served, **options)

    def _activity(self, name):
        @activity(name=name)
        async def perform(key: str) -> None:
            performance = self._performances[key]
            await performance.until(performance.ends.get(name, 0))
            performance.record.perform(name)

        return perform

    async def agrees(self, case, driver):
        """The pace at which the server gave what the simulation does. Each attempt is judged."""
        for pace in PACES:
            timed, key = paced(case, pace), uuid.uuid4().hex
            expected = simulate(timed, key, more_messages=False)
            real = await self._play(timed, key, expected, driver)
            if "type='Timeout'" in real.transcript:
                continue  # A task was lost on the way to the worker, and a case allows no retries.
            check_rules(real)
            if _story(real) == _story(expected):
                return pace
        raise AssertionError(
            f"the {driver} driver and the simulation differ on\n{timed}\n"
            f"{real.transcript}\n\n{expected.transcript}"
        )

    async def _play(self, case, key, expected, driver):
        record = Record(case)
        ends = {name: at - START for name, at in expected.ledger}
        performance = self._performances[key] = _CaseRun(record, ends)
        performance.began = asyncio.get_running_loop().time()
        start = self._client.interpret if driver == "client" else self._client.start
        run = await start(generated, key, case.program)
        result = asyncio.create_task(run.result())

        async def send(at, name):
            wait = performance.began + at - asyncio.get_running_loop().time()
            await asyncio.wait([result], timeout=max(wait, 0))
            with contextlib.suppress(RunNotFound):
                if name == "cancel":
                    await run.cancel()
                else:
                    await run.send(channels[CHANNELS.index(name)], len(record.sent))
                record.sent.append((name, at))

        for at, name in case.events:
            await send(at, name)
        # A run whose events were reordered may want messages that the simulated one did not.
        at = expected.closed - START
        while not result.done():
            at += 10
            for name in CHANNELS:
                await send(at, name)
        try:
            record.outcome = await result
        except Failure as failure:
            record.outcome = failure
        record.notes, record.transcript = await run.read(notes), await run.transcript()
        return attrs.evolve(record, ledger=list(record.ledger))


def _story(record):
    """All that two drivers must agree on. A bare loser may end after its run, or never begin."""
    failed = isinstance(record.outcome, BaseException)
    plain = {f"do{node.id}" for node in record.case.program.walk() if node.kind == "plain"}
    return (
        type(record.outcome) if failed else record.outcome,
        record.notes,
        [name for name, _ in record.ledger if name not in plain],
        record.transcript.untimed(),
    )
