"""`python -m tests.soak.entities`: generated entities, callers and children, in the simulation.

`entity_cases` makes them, `entity_program` plays one, and `entity_rules` judges what happened.
"""

import argparse
import contextlib
import functools
import logging
import time

from hypothesis import strategies as st

from tests.soak.entity_cases import SIZE, read
from tests.soak.entity_program import CarriedState, actor
from tests.soak.entity_rules import ExternalSystem, Trace, check_rules
from tests.soak.simulated import for_cases
from yieldwork.codecs import Codec
from yieldwork.dsl import Failure
from yieldwork.testing import Fake, Simulation

_CODEC = Codec()
# Hypothesis remembers every example of a session, so the cases come in sessions of this many.
_SESSION = 500
# Longer than any case, and shorter than the timeouts that would end a wait that hangs.
_LONG_ENOUGH = 280


def simulate(case):
    """Play a case, and return its ledger and the trace of each run."""
    ledger = ExternalSystem()
    fakes = {f"do{takes}": Fake(ledger.do, takes=takes) for takes in range(3)}
    fakes["undo"] = Fake(ledger.undo, takes=1)
    sim = Simulation(fakes=fakes, codec=_CODEC, limits=case.bounds())
    runs = sim._server.runs

    def cancel(place):
        id = list(runs)[place % len(runs)]
        if runs[id].outcome is None:
            ledger.cancelled.add(id)
        sim.handle(actor, id).cancel()

    for id, (at, program) in case.runs.items():
        sim.after(at, functools.partial(sim.start, actor, program, CarriedState(), id=id))
    for at, place in case.cancels:
        sim.after(at, functools.partial(cancel, place))
    sim.advance(_LONG_ENOUGH)
    traces = {}
    for id, run in runs.items():
        assert run.outcome is not None, f"nothing_hangs: {sim._waits()}\n{case}"
        ending = None
        with contextlib.suppress(Failure):
            ending = sim.handle(actor, id).result()
        traces[id] = Trace(run, ending)
    return ledger, traces


def check(case):
    """Play a case and judge it."""
    check_rules(case, *simulate(case))


def session(seed, count):
    """Judge some cases, and return the hash of each. If one fails, raise for the smallest."""
    seen = set()

    def each(case):
        check(case)
        seen.add(hash(str(case)))

    for_cases(count, seed, each, st.binary(min_size=SIZE, max_size=SIZE).map(read))
    return seen


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=170, help="begin no session after this")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    began, seen, seed = time.monotonic(), set(), options.seed << 16
    while time.monotonic() - began < options.seconds:
        seen |= session(seed := seed + 1, _SESSION)
        print(f"{len(seen):,} different cases hold", flush=True)


if __name__ == "__main__":
    main()
