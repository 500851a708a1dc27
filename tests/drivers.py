"""The three drivers behind one awaitable interface, so that a test is written once."""

import asyncio
import contextlib
import functools
import inspect
import tempfile
from datetime import timedelta

from temporalio.api.nexus.v1 import EndpointSpec, EndpointTarget
from temporalio.api.operatorservice.v1 import CreateNexusEndpointRequest, ListNexusEndpointsRequest

from tests.corpus import steps
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.storage import StoragePlugin
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import Simulation

#: The Nexus endpoint behind which a driver serves operations, and the name of its task queue.
ENDPOINT = "services"
_SERVED, _STORING = {}, {}


def serves(operation):
    """Have any driver that is given this workflow serve it as `operation`, at `ENDPOINT`."""

    def add(workflow):
        _SERVED[workflow] = operation
        return workflow

    return add


def operations_of(workflows):
    return {_SERVED[each]: each for each in workflows if each in _SERVED}


def stores(*activities):
    """Have any driver that is given this workflow use storage, and serve these activities."""

    def add(workflow):
        _STORING[workflow] = activities
        return workflow

    return add


def storing(workflows):
    return [activity for each in workflows for activity in _STORING.get(each, ())]


async def open_endpoint(sdk):
    """One endpoint lasts as long as the server, which is slow to notice a change in one."""
    service = sdk.operator_service
    if not (await service.list_nexus_endpoints(ListNexusEndpointsRequest(name=ENDPOINT))).endpoints:
        worker = EndpointTarget.Worker(namespace=sdk.namespace, task_queue=ENDPOINT)
        spec = EndpointSpec(name=ENDPOINT, target=EndpointTarget(worker=worker))
        await service.create_nexus_endpoint(CreateNexusEndpointRequest(spec=spec))


async def eventually(check, seconds=30):
    """Wait until `check()`, which may be awaitable, gives something true."""
    async with asyncio.timeout(seconds):
        while True:
            found = check()
            if found := await found if inspect.isawaitable(found) else found:
                return found
            await asyncio.sleep(0.02)


class _Awaitable:
    """A simulated run's handle, with the methods of a client's."""

    def __init__(self, handle):
        self.id, self.reply, self._handle = handle.id, handle.reply, handle
        self.attached = handle.attached

    def __getattr__(self, name):
        async def call(*args, **options):
            return getattr(self._handle, name)(*args, **options)

        return call


class SimulatedStage:
    name = "simulation"

    def __init__(self, sim):
        self.sim, self.ledger = sim, steps.LEDGER

    async def start(self, workflow, *args, **options):
        return _Awaitable(self.sim.start(workflow, *args, **options))

    def handle(self, workflow, id):
        return _Awaitable(self.sim.handle(workflow, id))

    async def until(self, check):
        for _ in range(3_000):
            found = check()
            if found := await found if inspect.isawaitable(found) else found:
                return found
            self.sim.advance(0.01)
        raise TimeoutError

    async def begun(self, name):
        self.sim.advance(0.01)


class LiveStage:
    def __init__(self, name, client):
        self.name, self.client, self.ledger = name, client, steps.LEDGER
        self.start = client.interpret if name == "client" else client.start
        self.handle, self.until = client.handle, eventually

    async def begun(self, name):
        """Wait until the slow activity of this name is running."""
        await eventually(lambda: name in steps.BEGUN)


async def wait_for_line(stage, run, text, times=1):
    """Wait until the run's transcript has `text` in it."""

    async def there():
        return (await run.transcript()).count(text) >= times

    await stage.until(there)


@contextlib.asynccontextmanager
async def simulation(client, workflows, *, activities=(), fakes=None, limits=None, codec=None, **_):
    steps.reset()
    yield SimulatedStage(
        Simulation(
            workflows=workflows,
            operations=operations_of(workflows),
            activities=[*steps.ACTIVITIES, *activities, *storing(workflows)],
            storage=bool(storing(workflows)),
            fakes={**steps.FAKES, **(fakes or {})},
            limits=limits or client.limits,
            codec=codec,
        )
    )


def _live(name):
    @contextlib.asynccontextmanager
    async def live(
        client, workflows, *, activities=(), fakes=None, limits=None, codec=None, **more
    ):
        """`fakes` are for the simulation alone; other keywords go to the worker."""
        steps.reset()
        sdk, stack = client.sdk, contextlib.AsyncExitStack()
        if storing(workflows):
            plugin = StoragePlugin(stack.enter_context(tempfile.TemporaryDirectory()))
            sdk = type(sdk)(**sdk.config() | {"plugins": [plugin]})
        client = Client(sdk, task_queue=client.task_queue, limits=limits, codec=codec)
        more.setdefault("graceful_shutdown_timeout", steps.NO_TIME)
        more.setdefault("max_heartbeat_throttle_interval", timedelta(seconds=0.2))
        served = [*steps.ACTIVITIES, *activities, *storing(workflows)]
        worker = functools.partial(Worker, client, workflows=workflows, activities=served, **more)
        async with stack:
            if operations := operations_of(workflows):
                await open_endpoint(client.sdk)
                await stack.enter_async_context(worker(task_queue=ENDPOINT, operations=operations))
            await stack.enter_async_context(worker())
            yield LiveStage(name, client)

    return live


DRIVERS = {"simulation": simulation, "workflow": _live("workflow"), "client": _live("client")}
