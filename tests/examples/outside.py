"""The services that the examples keep in memory, and exploring against them."""

import functools

from examples import (
    cluster,
    early_return,
    mutex,
    nexus_call,
    order_saga,
    polling,
    schedule,
    sliding_window,
    subscription,
)
from yieldwork.dsl import Failure
from yieldwork.testing import explore


def reset():
    order_saga.shop = order_saga.Shop()
    for store in (
        cluster.running,
        early_return.payments,
        mutex.documents,
        nexus_call.rooms,
        polling.polls,
        schedule.outbox,
        sliding_window.indexed,
        subscription.invoices,
    ):
        store.clear()


def endings(scenario, **options):
    """Explore every pair of faults, each on fresh services, and answer how the runs ended."""

    @functools.wraps(scenario)
    def fresh(faults):
        reset()
        scenario(faults)

    return {
        ending for path in explore(fresh, depth=2, **options).paths for _, ending in path.endings
    }


def completes(run):
    """Wait for a run, and say whether it succeeded."""
    try:
        run.result()
    except Failure:
        return False
    return True
