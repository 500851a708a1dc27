"""The worker process of the crashes and the deploys."""

from datetime import timedelta

from tests.chaos.harness import run_worker
from tests.chaos.ledger import Ledger
from tests.chaos.releases import RELEASES
from tests.chaos.saga import Bank, order
from yieldwork.interpreters.kernel.commands import activities, branches
from yieldwork.interpreters.sdk import wire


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


async def serve(address, ledger, program, seed, broken):
    """`program` is "saga" or the name of a release."""
    if broken:
        _break_rules(program)
    await run_worker(
        address,
        winds_down=program != "saga",
        **_served(program, Ledger(ledger), seed),
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
    )
