"""Playing cases in the simulation."""

import functools
import hashlib
import logging
from datetime import UTC, datetime

import hypothesis

from tests.soak.cases import CHANNELS, cases
from tests.soak.program import channels, generated, notes
from tests.soak.rules import Record, check_rules
from yieldwork.codecs import Codec
from yieldwork.dsl import Failure, RunNotFound
from yieldwork.testing import Fake, Simulation

_CODEC = Codec()
_EPOCH = datetime(2030, 1, 1, tzinfo=UTC)
START = _EPOCH.timestamp()
# Messages keep coming after a case's own, so that every wait ends. The pace meets no other event.
_PACE, _MOST_EXTRA = 11.01357, 400


def simulate(case, key="case", more_messages=True):
    """Play a case, and return its record."""
    record = Record(case)

    def perform(name, _key):
        record.perform(name, sim.now.timestamp())

    def send(name):
        try:
            if name == "cancel":
                run.cancel()
            else:
                run.send(channels[CHANNELS.index(name)], len(record.sent))
        except RunNotFound:
            return False
        record.sent.append((name, sim.now.timestamp()))
        return True

    def keep_sending(count):
        if send(CHANNELS[count % 2]) and count < _MOST_EXTRA:
            sim.after(_PACE, lambda: keep_sending(count + 1))

    fakes = {
        name: Fake(functools.partial(perform, name), takes=fate.takes)
        for name, fate in case.fates.items()
    }
    sim = Simulation(fakes=fakes, codec=_CODEC, start=_EPOCH)
    run = sim.start(generated, key, case.program)
    for at, name in case.events:
        sim.after(at, functools.partial(send, name))
    if more_messages:
        sim.after(_PACE + max((at for at, _ in case.events), default=0), lambda: keep_sending(0))
    try:
        record.outcome = run.result()
    except Failure as failure:
        record.outcome = failure
    record.closed = sim.now.timestamp()
    sim.advance(1_000)
    record.notes, record.transcript = run.read(notes), run.transcript()
    return record


def for_cases(count, seed, action, cases=cases):
    """Call `action` on `count` generated cases. If it raises, do so for the smallest."""

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(cases)
    def each(case):
        action(case)

    each()


def check(case):
    """Play a case and judge it."""
    check_rules(simulate(case))


def session(seed, count):
    """Judge some cases, and return a fingerprint of each."""
    logging.disable(logging.WARNING)
    seen = set()

    def each(case):
        check(case)
        seen.add(hashlib.blake2b(str(case).encode(), digest_size=8).digest())

    for_cases(count, seed, each)
    return seen
