"""Playing a case with and without inline steps, in the simulation and on a real server."""

import asyncio
import collections
import contextlib
import difflib
import functools
import uuid

import attrs

from tests.drivers import eventually
from tests.soak.inline import program
from tests.soak.inline.cases import generate
from yieldwork.codecs import Codec
from yieldwork.dsl import Failure, RunNotFound, activity
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import Fake, Simulation, explore

_CODEC = Codec()
_WORKFLOWS = [program.as_usual, program.all_inline, program.child]
_MESSAGES, _MOST_NODES = 60, 120


@attrs.define
class World:
    """What the steps of one run have done."""

    case: object
    #: Each attempt: its step, argument and end, and in the simulation its time.
    attempts: list[str] = attrs.Factory(list)
    tried: collections.Counter = attrs.Factory(collections.Counter)
    #: When the first attempt of each step ended.
    ended: dict[str, float] = attrs.Factory(dict)
    outcome: str = ""
    transcript: str = ""

    def attempt(self, name, seen, when=""):
        (_, ends), number = self.case.fates[name], self.tried[name, seen]
        self.tried[name, seen] += 1
        end = ends[number] if number < len(ends) else "ok"
        self.attempts.append(f"{name}({seen}) {end} {when}")
        if end == "refused":
            raise program.Refused(name)
        if end != "ok":
            raise ConnectionError(end)
        return seen % 1_000

    def steps(self):
        return sum(name.startswith("do") for name, _ in self.tried)

    def story(self):
        return [*self.attempts, self.outcome]


def simulate(case, inline, timed=True, faults=None):
    """Play a case on the virtual clock."""
    world = World(case)

    def send(kind, value=0):
        with contextlib.suppress(RunNotFound):
            if kind == "cancel":
                run.cancel()
            else:
                run.send(program.jobs if kind == "job" else program.messages, value)

    def perform(name, key, seen):
        world.ended.setdefault(name, at := (sim.now - start).total_seconds())
        return world.attempt(name, seen, f"{at:.4f}" * timed)

    fakes = {"echo": Fake(lambda key, id: id, takes=0.01234)}
    for name, (takes, ends) in case.fates.items():
        slow = "slow" in ends and name.startswith("do")
        fakes[name] = Fake(functools.partial(perform, name), takes=takes + slow * program.TIMEOUT)
    sim = Simulation(workflows=_WORKFLOWS, fakes=fakes, codec=_CODEC, faults=faults)
    start, run = sim.now, sim.start(*program.started_with(case, "case", inline))
    for at, kind in case.events:
        sim.after(at, functools.partial(send, kind))
    for number in range(_MESSAGES):  # So that every wait ends.
        sim.after(timed * (number + 1) * 3.01357, functools.partial(send, "message", number))
    for late in range(1, 20):
        sim.after(late * 1_000, functools.partial(send, "message"))
    try:
        world.outcome = program.outcome_of(run.result())
    except Failure as failure:
        world.outcome = program.outcome_of(failure)
    sim.advance(100)
    world.transcript = run.transcript()
    return world


def with_its_cancel(case, timed=True):
    """The case with a cancel among its events, in the middle of the step that is to have it."""
    name = case.cancelled_in
    if name is None or (end := simulate(case, False, timed).ended.get(name)) is None:
        return case
    return attrs.evolve(case, events=(*case.events, (end - case.fates[name][0] / 2, "cancel")))


def require_same(seed, usual, inline):
    """Raise unless two runs of a case had the same attempts, in the same order, and outcome."""
    if usual.story() != inline.story():
        differences = "\n".join(difflib.unified_diff(usual.story(), inline.story(), lineterm=""))
        raise AssertionError(
            f"case {seed} differs when inline\n{usual.case}\n{differences}\n\n"
            f"{usual.transcript}\n\n{inline.transcript}"
        )


def check(seed):
    """Compare the two ways in the simulation, and answer how many steps ran."""
    case = with_its_cancel(generate(seed))
    inline = simulate(case, True)
    require_same(seed, simulate(case, False), inline)
    return inline.steps()


def check_hand_backs(seed):
    """The same with a hand-back before each step in turn. Answers how many were tried."""
    case = with_its_cancel(generate(seed))
    usual = simulate(case, False)

    def scenario(faults):
        require_same(seed, usual, simulate(case, True, faults=faults))

    return len(explore(scenario, kinds=["hand_back"], depth=1).paths) - 1


class CaseWorker:
    """A worker whose activities do what each case says."""

    def __init__(self, client, **options):
        self._client, self._worlds = client, {}
        names = [f"{verb}{id}" for verb in ("do", "undo") for id in range(_MOST_NODES)]

        @activity(name="echo")
        async def echo(key: str, id: str) -> str:
            return id

        served = [echo, *map(self._activity, names)]
        self.worker = Worker(client, workflows=_WORKFLOWS, activities=served, **options)

    def _activity(self, name):
        @activity(name=name)
        async def perform(key: str, seen: int) -> int:
            world = self._worlds[key]
            if name == world.case.cancelled_in:
                await self._cancel(key)
            return world.attempt(name, seen)

        return perform

    async def _cancel(self, id):
        """Return once the run has acted on its cancel."""
        handle = self._client.sdk.get_workflow_handle(id)

        async def idle():
            return not (await handle.describe()).raw_description.HasField("pending_workflow_task")

        await handle.cancel()
        await eventually(idle)

    async def check(self, seed):
        """Compare an inline run on the server with a usual one in the simulation."""
        case, key = generate(seed, timed=False), uuid.uuid4().hex
        if any(f"do{node.id}" == case.cancelled_in for node in _children(case)):
            case = attrs.evolve(case, cancelled_in=None)  # It takes a while to reach a child.
        world = self._worlds[key] = World(case)
        run = await self._client.start(*program.started_with(case, key, True), id=key)
        waits = sum(node.kind == "signal" for node in case.program.walk())
        with contextlib.suppress(RunNotFound):
            for number in range(waits):
                await run.send(program.messages, number)
        try:
            world.outcome = program.outcome_of(await run.result())
        except Failure as failure:
            world.outcome = program.outcome_of(failure)
        world.transcript = await run.transcript()
        usual = await asyncio.to_thread(
            lambda: simulate(with_its_cancel(case, False), False, False)
        )
        require_same(seed, usual, world)
        return world.steps()


def _children(case):
    return (node for node in case.program.walk() if node.kind == "child")
