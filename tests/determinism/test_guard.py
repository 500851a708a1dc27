import asyncio
import collections
import contextlib
import dataclasses
import datetime
import email.utils
import functools
import io
import os
import pathlib
import random
import secrets
import socket
import sqlite3
import subprocess
import sys
import threading
import time
import uuid
from time import perf_counter as bound_early

import attrs
import pydantic
import pytest

from yieldwork.dsl import NonDeterminism
from yieldwork.interpreters.determinism import guarded


class Stamped(pydantic.BaseModel):
    at: datetime.datetime = pydantic.Field(default_factory=datetime.datetime.now)


class Keyed(pydantic.BaseModel):
    key: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)


@attrs.define
class Entry:
    at: float = attrs.field(factory=time.time)


@dataclasses.dataclass
class Row:
    at: float = dataclasses.field(default_factory=time.monotonic)


FORBIDDEN = [
    (lambda: time.time(), "time.time()", "Now()"),
    (lambda: bound_early(), "time.perf_counter()", "Now()"),
    (lambda: datetime.datetime.now(datetime.UTC), "datetime.now()", "Now()"),
    (lambda: datetime.date.today(), "date.today()", "Now()"),
    (lambda: email.utils.formatdate(), "email.utils.formatdate()", "Now()"),
    (lambda: time.gmtime(), "time.gmtime()", "Now()"),
    (lambda: time.strftime("%Y"), "time.strftime()", "Now()"),
    (lambda: Entry(), "time.time()", "Now()"),
    (lambda: Row(), "time.monotonic()", "Now()"),
    (lambda: Stamped(), "Stamped.at", "Now()"),
    (lambda: Stamped.model_validate({}), "Stamped.at", "Now()"),
    (lambda: time.sleep(0), "time.sleep()", "Sleep"),
    (lambda: random.random(), "random.random()", "Random()"),
    (lambda: random.choice("abc"), "choice()", "Random()"),
    (lambda: random.seed(1), "seed()", "Random()"),
    (lambda: random.Random(), "without a seed", "Random()"),
    (lambda: random.SystemRandom().random(), "urandom()", "Random()"),
    (lambda: secrets.token_hex(), "secrets.token_hex()", "Random()"),
    (lambda: uuid.uuid1(), "uuid.uuid1()", "NewId()"),
    (lambda: uuid.uuid4(), "uuid.uuid4()", "NewId()"),
    (lambda: functools.partial(uuid.uuid4)(), "uuid.uuid4()", "NewId()"),
    (lambda: collections.defaultdict(uuid.uuid4)[0], "uuid.uuid4()", "NewId()"),
    (lambda: Keyed(), "uuid.uuid4()", "NewId()"),
    (lambda: os.environ["PATH"], "os.environ", "Activity"),
    (lambda: "CI" in os.environ, "os.environ", "Activity"),
    (lambda: os.getenv("CI"), "os.getenv()", "Activity"),
    (lambda: os.getpid(), "os.getpid()", "Activity"),
    (lambda: pathlib.Path(__file__).exists(), "Path.exists()", "Activity"),
    (lambda: pathlib.Path(__file__).read_text(), "Path.read_text()", "Activity"),
    (lambda: io.FileIO(__file__), "open()", "Activity"),
    (lambda: socket.socket(), "socket", "Activity"),
    (lambda: threading.Event().wait(0), "Event.wait()", "Spawn"),
    (lambda: asyncio.get_running_loop(), "asyncio.get_running_loop()", "Spawn"),
    (lambda: asyncio.new_event_loop(), "new_event_loop()", "Spawn"),
]


@pytest.mark.parametrize(("step", "call", "command"), FORBIDDEN, ids=[f[1] for f in FORBIDDEN])
def test_a_fault_names_the_line_the_call_and_the_command(step, call, command):
    with pytest.raises(NonDeterminism) as raised:
        guarded(step)
    message = str(raised.value)
    assert message.startswith(f"{__file__}:{step.__code__.co_firstlineno}: ")
    assert call in message
    assert command in message


def test_a_clock_behind_a_partial_is_stopped():
    clock = functools.partial(datetime.datetime.now, datetime.UTC)
    with pytest.raises(NonDeterminism, match="reads the clock"):
        guarded(lambda: clock())


def test_a_line_that_was_harmless_before_is_still_watched():
    def stamp(clock):
        return clock()

    for _ in range(100):
        stamp(float), stamp(time.time), guarded(stamp, float)
    with pytest.raises(NonDeterminism):
        guarded(stamp, time.time)


def never():
    return 0


def test_a_line_that_named_a_harmless_function_as_one_choice_is_still_watched():
    def stamp(clock):
        return (clock or never)()

    assert stamp(None) == guarded(stamp, None) == 0
    with pytest.raises(NonDeterminism):
        guarded(stamp, time.time)


async def test_an_event_loop_that_has_been_running_is_still_out_of_bounds():
    loop = asyncio.get_running_loop()
    guarded(int)
    steps = [lambda: loop.time(), lambda: loop.call_later(0, int)]
    for step in steps:
        step()
        await asyncio.sleep(0)
        with pytest.raises(NonDeterminism):
            guarded(step)


async def test_an_idle_event_loop_is_not_watched():
    guarded(int)
    tool = next(each for each in (4, 3) if sys.monitoring.get_tool(each) == "yieldwork")
    event, seen = sys.monitoring.events.CALL, []

    def counting(code, *rest):
        seen.append(code.co_qualname)
        return watching(code, *rest)

    async def idle():
        for _ in range(200):
            await asyncio.sleep(0)

    await idle()
    watching = sys.monitoring.register_callback(tool, event, counting)
    try:
        await idle()
    finally:
        sys.monitoring.register_callback(tool, event, watching)
    assert max(collections.Counter(seen).values(), default=0) < 100


def test_results_and_errors_pass_through():
    def program():
        try:
            yield (yield 1) + 1
        except KeyError:
            return "caught"

    steps = program()
    assert (guarded(steps.send, None), guarded(steps.send, 5)) == (1, 6)
    with pytest.raises(StopIteration, match="caught"):
        guarded(steps.throw, KeyError())


def test_a_swallowed_fault_is_raised_and_later_effects_are_still_stopped(tmp_path):
    done = []
    effects = [
        lambda: time.time(),
        lambda: time.sleep(0),
        lambda: (tmp_path / "a").write_text(""),
        lambda: functools.partial(os.mkdir, tmp_path / "b")(),
        lambda: list(map(os.mkdir, [tmp_path / "c"])),
        lambda: sqlite3.connect(tmp_path / "d"),
        lambda: subprocess.run([sys.executable, "-c", ""]),
        lambda: threading.Thread(target=int).start(),
        lambda: os.environ.update(YIELDWORK_LEAK="1"),
        lambda: random.random(),
    ]

    def stubborn():
        for effect in effects:
            with contextlib.suppress(BaseException):
                effect()
                done.append(effect)

    before = random.getstate()
    with pytest.raises(NonDeterminism, match=r"time\.time"):
        guarded(stubborn)
    assert done == list(tmp_path.iterdir()) == []
    assert "YIELDWORK_LEAK" not in os.environ
    assert random.getstate() == before
    assert guarded(lambda: "the next step") == "the next step"


def test_nothing_is_sent_on_a_connection_opened_earlier():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as pooled,
        listener.accept()[0] as peer,
    ):
        with pytest.raises(NonDeterminism, match="network"):
            guarded(lambda: pooled.sendall(b"pay"))
        pooled.sendall(b"end")
        assert peer.recv(6) == b"end"


def test_nothing_is_written_to_a_file_opened_earlier(tmp_path):
    with open(tmp_path / "audit", "w") as file, pytest.raises(NonDeterminism, match="files"):
        guarded(lambda: file.write("paid"))
    assert (tmp_path / "audit").read_text() == ""


def test_a_call_in_a_library_is_reported_at_the_users_line(module):
    library = module("import time\ndef sign():\n    return time.time()", "signer", "site-packages")
    shop = module("import signer\ndef helper():\n    signer.sign()\ndef step():\n    helper()")
    with pytest.raises(NonDeterminism) as raised:
        guarded(shop.step)
    assert str(raised.value).startswith(f"{shop.__file__}:3: time.time(), called by signer.sign()")
    assert library.sign() > 0


def test_a_tracing_decorator_may_read_the_clock_but_what_it_wraps_may_not(module):
    tracing = """
        import time
        def trace(function):
            def wrapper():
                time.time()
                return function()
            return wrapper
    """
    trace = module(tracing, "sentry_sdk.tracing", "site-packages").trace
    assert guarded(trace(lambda: 1)) == 1
    with pytest.raises(NonDeterminism, match="monotonic"):
        guarded(trace(lambda: time.monotonic()))


def test_a_step_inside_a_step_leaves_the_guard_on():
    with pytest.raises(NonDeterminism):
        guarded(lambda: (guarded(int), time.time()))


def test_other_threads_are_free_during_a_step():
    inside, finished, seen = threading.Lock(), threading.Lock(), []
    inside.acquire(), finished.acquire()

    def neighbour():
        with inside:
            try:
                guarded(int)
                seen.append(time.time() and uuid.uuid4())
            finally:
                finished.release()

    thread = threading.Thread(target=neighbour)
    thread.start()
    guarded(lambda: (inside.release(), finished.acquire()))
    thread.join()
    assert len(seen) == 1
