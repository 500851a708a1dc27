"""What the guard lets through: logging, imports, honest code, and other people's tools."""

import contextlib
import copy
import cProfile
import datetime
import decimal
import functools
import gc
import io
import logging
import logging.handlers
import os
import pathlib
import pdb
import pstats
import random
import signal
import sqlite3
import sys
import time
import traceback
import uuid
import warnings
import weakref
import zoneinfo

import attrs
import pydantic
import pytest

from tests.determinism.test_guard import Entry, Stamped
from yieldwork.dsl import NonDeterminism
from yieldwork.interpreters.determinism import guarded


def test_logging_warnings_and_printing_work(tmp_path, capsys):
    logger = logging.Logger("shop")
    handler = logging.handlers.RotatingFileHandler(tmp_path / "log", maxBytes=999, delay=True)
    handler.setFormatter(logging.Formatter("%(asctime)s %(process)d %(message)s"))
    logger.addHandler(handler)

    def step():
        try:
            raise KeyError("sku")
        except KeyError:
            logger.exception("missing")
            print(traceback.format_exc())
        warnings.warn("old", stacklevel=1)

    with contextlib.closing(handler), pytest.warns(UserWarning, match="old"):
        guarded(step)
    assert "missing" in (tmp_path / "log").read_text()
    assert 'raise KeyError("sku")' in capsys.readouterr().out


def test_printing_works_when_a_notebook_has_replaced_stdout():
    class Timed(io.StringIO):
        def write(self, text):
            self.last = time.time()
            return super().write(text)

    with contextlib.redirect_stdout(Timed()) as stream:
        guarded(lambda: print("hello"))
    assert stream.getvalue() == "hello\n"


def test_a_first_import_may_do_anything(tmp_path, monkeypatch):
    (tmp_path / "late_settings.py").write_text("import os, time\nAT = time.time(), os.getenv('A')")
    monkeypatch.syspath_prepend(tmp_path)
    assert guarded(lambda: __import__("late_settings")) is sys.modules.pop("late_settings")


def lazy_model():
    class Lazy(pydantic.BaseModel, defer_build=True):
        amount: decimal.Decimal

    return Lazy(amount="1.5").model_dump_json()


EPOCH = datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)
HONEST = {
    "zoneinfo": lambda: EPOCH.astimezone(zoneinfo.ZoneInfo.no_cache("Asia/Tokyo")).hour,
    "dates as text": lambda: datetime.datetime.strptime(f"{EPOCH:%d %b %Y}", "%d %b %Y"),
    "a given time": lambda: time.strftime("%Y", time.gmtime(0)),
    "decimal": lambda: (decimal.Decimal(1) / 3).quantize(decimal.Decimal("0.01")),
    "seeded Random": lambda: random.Random(3).sample(range(99), 5),
    "copied Random": lambda: copy.deepcopy(random.Random(3)).random(),
    "uuid5": lambda: uuid.uuid5(uuid.NAMESPACE_DNS, "example.com"),
    "attrs": lambda: repr(attrs.evolve(Entry(1), at=2)),
    "a new attrs class": lambda: attrs.asdict(attrs.make_class("Point", ["x"])(1)),
    "pydantic given its field": lambda: (Stamped(at=EPOCH), Stamped.model_validate({"at": EPOCH})),
    "pydantic built late": lazy_model,
    "paths as text": lambda: (pathlib.Path("a") / "b.txt").suffix + os.path.normpath("a/../b"),
    "streams in memory": lambda: io.TextIOWrapper(io.BytesIO(b"a"), "ascii").read(),
    "sqlite in memory": lambda: sqlite3.connect(":memory:").close(),
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_code_gives_its_usual_result(name):
    assert guarded(HONEST[name]) == HONEST[name]()


def test_finalizers_of_other_peoples_garbage_are_exempt():
    class Cycle:
        def __init__(self):
            self.me = self

    ran = []
    kept = [Cycle()]
    weakref.finalize(kept[0], lambda: ran.append(time.time()))
    assert guarded(lambda: (kept.clear(), gc.collect(), len(ran))[-1]) == 1
    with pytest.raises(NonDeterminism):
        guarded(lambda: (gc.collect(), time.time()))


class Agent:
    def __init__(self):
        self.times = []

    def __call__(self, *args):
        self.times.append(time.perf_counter())


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("form", [lambda it: it, lambda it: it.__call__, functools.partial])
def test_other_peoples_collector_callbacks_are_exempt(first, form):
    guarded(int)
    callback = form(agent := Agent())
    gc.callbacks.insert(0 if first else len(gc.callbacks), callback)
    try:
        guarded(gc.collect, 0)
        assert len(agent.times) >= 2
        with pytest.raises(NonDeterminism, match=r"time\.time"):
            guarded(lambda: (gc.collect(0), time.time()))
    finally:
        gc.callbacks.remove(callback)


def test_a_signal_handler_that_interrupts_a_step_is_exempt():
    ran = []
    previous = signal.signal(signal.SIGINT, lambda *_: ran.append(time.time()))
    try:
        guarded(lambda: signal.raise_signal(signal.SIGINT))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(ran) == 1


def priced():
    price = 6 * 7
    return price


def test_a_debugger_can_stop_in_a_step():
    output = io.StringIO()
    commands = io.StringIO("step\nstep\nstep\nlist\np price\ncontinue\n")
    debugger = pdb.Pdb(stdin=commands, stdout=output, nosigint=True, readrc=False)

    def step():
        debugger.set_trace()
        return priced()

    tracer = sys.gettrace()
    try:
        assert guarded(step) == 42
    finally:
        sys.settrace(tracer)
    assert "price = 6 * 7" in output.getvalue()


def test_cprofile_sees_into_a_step_and_carries_on_after_it():
    with cProfile.Profile() as profiler:
        guarded(priced)
        priced()
    assert pstats.Stats(profiler).get_stats_profile().func_profiles["priced"].ncalls == "2"


def test_a_profile_function_and_the_guard_both_see_a_step():
    seen = []
    sys.setprofile(profiler := lambda frame, event, arg: seen.append(frame.f_code.co_name))
    try:
        with pytest.raises(NonDeterminism):
            guarded(lambda: (priced(), time.time()))
        assert sys.getprofile() is profiler
    finally:
        sys.setprofile(None)
    assert "priced" in seen
