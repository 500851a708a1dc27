"""A saga that is terminated at any moment has nothing standing after `undo()`."""

import random

import pytest

from tests.chaos.saga import Bank, Refused, order
from yieldwork.dsl import Inline, Program, workflow
from yieldwork.testing import Fake, Simulation


def _order(saga: int) -> Program[str]:
    return (yield from order(saga))


@workflow
def inline_order(saga: int) -> Program[str]:
    return (yield from Inline(_order, saga))


def terminate_and_undo(program, seed):
    """Answers whether the run owed anything."""
    chance, standing = random.Random(seed), set()

    def apply(saga, step):
        if random.Random(f"{seed}/{step}").random() < 0.08:
            raise Refused(step)
        standing.add(step)
        if chance.random() < 0.15:
            raise ConnectionError("the answer was lost")

    def reverse(saga, step):
        if chance.random() < 0.15:
            raise ConnectionError("the request was lost")
        standing.discard(step)

    fakes = {Bank.apply: Fake(apply, takes=1), Bank.reverse: Fake(reverse, takes=0.7)}
    sim = Simulation(fakes=fakes)
    run = sim.start(program, 1)
    if chance.random() < 0.3:
        sim.after(chance.uniform(0, 4), run.cancel)
    sim.advance(chance.uniform(0, 6))
    run.terminate()
    status = run.status()
    if status.state == "completed":
        return False
    if status.owed:
        run.undo()
    sim.advance(60)
    assert (standing, run.status().needs_attention) == (set(), False), f"{seed}\n{run.transcript()}"
    return bool(status.owed)


@pytest.mark.parametrize("program", [order, inline_order])
def test_nothing_is_left_standing(program):
    assert sum(terminate_and_undo(program, seed) for seed in range(150)) > 100
