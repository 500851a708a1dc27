"""A worker process. It lives until it is killed or its standard input closes."""

import asyncio
import logging
import os
import sys
from datetime import timedelta

from temporalio.runtime import Runtime, TelemetryConfig

from tests.chaos.ledger import Ledger
from tests.chaos.saga import Bank, order
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.kernel.commands import branches
from yieldwork.interpreters.workflow import Worker


async def serve(address, ledger, seed, rules):
    logging.disable(logging.WARNING)
    if rules == "broken":  # The loser of a race that finishes anyway now keeps its work.
        branches.discard = lambda run, scope: run.cancel(scope)
    runtime = Runtime(telemetry=TelemetryConfig(logging=None))
    client = await Client.connect(address, runtime=runtime)
    bank = Bank(Ledger(ledger), seed)
    async with Worker(
        client,
        workflows=[order],
        activities=[bank.apply, bank.reverse],
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
    ):
        await asyncio.to_thread(sys.stdin.read)
        os._exit(0)


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
