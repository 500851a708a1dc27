"""What the chaos runners share: a server and processes to kill, a ledger, and the report."""

import argparse
import asyncio
import collections
import contextlib
import logging
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import attrs
from temporalio.runtime import Runtime, TelemetryConfig

from tests.chaos.ledger import Ledger
from yieldwork.dsl import Failure, ServerUnavailable
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.sdk.dev_server import start_server
from yieldwork.interpreters.workflow import Worker

_ROOT, _WORKERS = Path(__file__).parents[2], 2


@attrs.define
class Report:
    figures: collections.Counter = attrs.Factory(collections.Counter)
    #: Each way in which the promise was broken.
    violations: list[str] = attrs.Factory(list)


async def with_retries(call):
    while True:
        with contextlib.suppress(ServerUnavailable):
            return await call()
        await asyncio.sleep(0.2)


async def ending_of(run):
    """Its result or its failure."""
    try:
        return await with_retries(run.result)
    except Failure as failure:
        return failure


def wave_of(number, waves, sagas):
    """The numbers of the sagas in one of several waves."""
    return range(sagas * number // waves, sagas * (number + 1) // waves)


class Chaos:
    """A runner. It keeps its files in `folder`. If it is `broken`, its audit should fail."""

    start_server = staticmethod(start_server)

    def __init__(self, folder, *, seed=0, broken=False):
        self.folder, self.seed, self.broken = folder, seed, broken
        self.chance, self.report = random.Random(seed), Report()
        self.figures, self.violations = self.report.figures, self.report.violations
        self.ledger = Ledger(folder / "ledger.db")
        #: By process id.
        self.processes = {}

    @contextlib.asynccontextmanager
    async def running(self, patience, late):
        """Run a server for the block. Taking over `patience` seconds is the violation `late`."""
        self.ledger.create()
        await self._start_server(None)
        self.client = Client(self._server.client)
        self.address = self.client.sdk.service_client.config.target_host
        try:
            async with asyncio.timeout(patience):
                yield
        except TimeoutError:
            self.violations.append(f"{late} after {patience} s")
        finally:
            for pid in list(self.processes):
                self.kill(pid)
            await self._server.shutdown()

    async def _start_server(self, port):
        database = str(self.folder / "server.db")
        self._server = await self.start_server(dev_server_database_filename=database, port=port)

    async def kill_server(self):
        """Start it again afterwards, with the same port and database."""
        await self._server.shutdown()  # The SDK ends it with SIGKILL.
        await self._start_server(int(self.address.rpartition(":")[2]))
        self.figures["server restarts"] += 1

    def spawn(self, serve, *args):
        """Start a process that runs `serve(address, *args)`. Answers its id."""
        name, args = serve.__name__, (self.address, *args)
        module = sys.modules[serve.__module__].__spec__.name  # It may have been run as a script.
        code = f"import asyncio; from {module} import {name}; asyncio.run({name}(*{args!r}))"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen([sys.executable, "-c", code], cwd=_ROOT, **pipes)
        self.processes[process.pid] = process
        return process.pid

    def replace_workers(self, serve, *args):
        """Start as many as are missing, and answer their ids."""
        for pid in [pid for pid, each in self.processes.items() if each.poll() is not None]:
            self.kill(pid)
        return [self.spawn(serve, *args) for _ in range(_WORKERS - len(self.processes))]

    async def until_serving(self, pid):
        assert await asyncio.to_thread(self.processes[pid].stdout.readline), "it did not start"

    def kill(self, pid):
        if process := self.processes.pop(pid, None):
            process.kill()
            process.communicate()

    def freeze(self, pid):
        """Stop a process at a moment when it has no lock on the ledger, which would stop all."""
        while True:
            self.processes[pid].send_signal(signal.SIGSTOP)
            os.waitpid(pid, os.WUNTRACED)
            if not self.ledger.is_locked():
                return
            self.figures["freezes put off"] += 1
            self.thaw(pid)
            time.sleep(0.02)

    def thaw(self, pid):
        self.processes[pid].send_signal(signal.SIGCONT)

    def audit_ending(self, saga, ending, whole=set):
        """A saga that has failed has no step standing, and any other has `whole(ending)`."""
        failed = isinstance(ending, Failure)
        self.figures[f"undone after {type(ending).__name__}" if failed else "done"] += 1
        if (standing := self.ledger.standing(saga)) != (set() if failed else whole(ending)):
            self.violations.append(
                f"order {saga} ended with {ending!r}, and has {sorted(standing)}"
            )


# In a process that a runner has started.


async def connect(address):
    logging.disable(logging.ERROR)
    runtime = Runtime(telemetry=TelemetryConfig(logging=None))
    return await with_retries(lambda: Client.connect(address, runtime=runtime))


async def until_dismissed():
    """Wait for standard input to close."""
    await asyncio.to_thread(sys.stdin.read)


async def run_worker(address, *, winds_down=False, **options):
    """Write a line once it is serving, and serve until it is killed or dismissed."""
    async with Worker(await connect(address), **options):
        print("serving", flush=True)
        await until_dismissed()
        if not winds_down:  # Its runner has gone, and perhaps the server.
            os._exit(0)


# On the command line.


def parser_for(description, *, seed=True, broken=None, **sizes):
    """A parser with the common options. `broken` is the help of that one, if it is offered."""
    parser = argparse.ArgumentParser(description=description)
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    if seed:
        parser.add_argument("--seed", type=int)
    parser.add_argument("--patience", type=float, default=900, help="seconds before giving up")
    if broken:
        parser.add_argument("--broken", action="store_true", help=broken)
    parser.set_defaults(seed=0, broken=False)
    return parser


def run_and_print(kind, options, *sizes):
    """Run a runner in a temporary folder, print its report, and say whether it has violations."""
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        chaos = kind(Path(folder), seed=options.seed, broken=options.broken)
        report = asyncio.run(chaos.run(*sizes, options.patience))
    for name, count in report.figures.items():
        print(f"{count:>8,}  {name}")
    print(f"{len(report.violations):>8,}  violations, in {time.monotonic() - began:.0f} s")
    for violation in report.violations[:10]:
        print(violation)
    return bool(report.violations)
