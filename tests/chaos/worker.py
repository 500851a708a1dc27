"""A worker process. It lives until it is killed or its standard input closes."""

import asyncio
import logging
import os
import sys
from datetime import timedelta

from temporalio.runtime import Runtime, TelemetryConfig

from tests.chaos.ledger import Ledger
from tests.chaos.releases import RELEASES
from tests.chaos.saga import Bank, order
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.kernel.commands import activities, branches
from yieldwork.interpreters.sdk import wire
from yieldwork.interpreters.workflow import Worker


def _break_rules(program):
    if program == "saga":  # The loser of a race that finishes anyway now keeps its work.
        branches.discard = lambda run, scope: run.cancel(scope)
    else:  # What a worker cannot read is now taken to be malformed.
        wire.is_foreign = lambda values: True
        activities.is_not_runnable = lambda failure: False


def _served(program, ledger, seed):
    if program == "saga":
        bank = Bank(ledger, seed)
        return {"workflows": [order], "activities": [bank.apply, bank.reverse]}
    books = RELEASES[program].books(ledger)
    return {"workflows": [RELEASES[program].account], "activities": [books.book, books.reverse]}


async def serve(address, ledger, program, seed, rules):
    logging.disable(logging.WARNING)
    if rules == "broken":
        _break_rules(program)
    runtime = Runtime(telemetry=TelemetryConfig(logging=None))
    client = await Client.connect(address, runtime=runtime)
    async with Worker(
        client,
        **_served(program, Ledger(ledger), seed),
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
    ):
        print("serving", flush=True)
        await asyncio.to_thread(sys.stdin.read)
        if (
            program == "saga"
        ):  # Its runner has gone, and perhaps the server, so it cannot wind down.
            os._exit(0)


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
