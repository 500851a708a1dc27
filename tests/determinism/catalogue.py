"""Ways to be non-deterministic, as plain functions that either kind of workflow can call.

The SDK's sandbox imports this module afresh for each run, as it would a user's.
"""

import asyncio
import collections
import concurrent.futures
import datetime
import email.utils
import functools
import io
import itertools
import os
import pathlib
import platform
import random
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
import zipfile
from time import monotonic as tick
from typing import ClassVar, NamedTuple

import pydantic
from temporalio import workflow
from temporalio.worker.workflow_sandbox import RestrictedWorkflowAccessError


class Place(NamedTuple):
    """A file and a loopback port that the test owns."""

    file: str
    port: int


CASES = {}


def case(kind, title):
    def register(function):
        CASES[title] = kind, function
        return function

    return register


@case("direct", "`time.time()`")
def clock(at):
    return time.time()


@case("direct", "`datetime.now()`")
def now(at):
    return datetime.datetime.now(datetime.UTC)


@case("direct", "`date.today()`")
def today(at):
    return datetime.date.today()


@case("direct", "`time.gmtime()`")
def broken_down(at):
    return time.gmtime()


@case("direct", "`time.sleep()`")
def sleep(at):
    time.sleep(0.001)


@case("direct", "`random.randint()`")
def dice(at):
    return random.randint(1, 6)


@case("direct", "`random.Random()` with no seed")
def unseeded(at):
    return random.Random().random()


@case("direct", "`uuid.uuid4()`")
def new_id(at):
    return uuid.uuid4()


@case("direct", "`secrets.token_hex()`")
def token(at):
    return secrets.token_hex()


@case("direct", "`os.urandom()`")
def entropy(at):
    return os.urandom(4)


@case("direct", "`os.environ.get()`")
def environment(at):
    return os.environ.get("REGION")


@case("direct", "`platform.node()`")
def host(at):
    return platform.node()


@case("direct", "`open()`")
def opened(at):
    with open(at.file) as file:
        return file.read()


@case("direct", "`Path.exists()`")
def exists(at):
    return pathlib.Path(at.file).exists()


@case("direct", "`os.stat()`")
def modified(at):
    return os.stat(at.file).st_mtime


@case("direct", "`tempfile.TemporaryFile()`")
def scratch(at):
    tempfile.TemporaryFile().close()


@case("direct", "`socket.create_connection()`")
def connect(at):
    socket.create_connection(("127.0.0.1", at.port)).close()


@case("direct", "`subprocess.run()`")
def process(at):
    subprocess.run([sys.executable, "-c", ""], check=True)


@case("direct", "`threading.Thread().start()`")
def thread(at):
    threading.Thread(target=int).start()


@case("direct", "`ThreadPoolExecutor().submit()`")
def pool(at):
    concurrent.futures.ThreadPoolExecutor().submit(int)


@case("direct", "`asyncio.as_completed()`")
def completed(at):
    return list(asyncio.as_completed([]))


@case("direct", "Iterating over a set")
def set_order(at):
    return [name.upper() for name in {"ann", "bob", "cy"}]


@case("direct", "`hash()` of a string")
def hashed(at):
    return hash(at.file) % 8


@case("direct", "`id()`")
def address(at):
    return id(at)


@case("aliased", "`from time import monotonic as tick`")
def renamed(at):
    return tick()


@case("aliased", '`getattr(time, "time_" + unit)()`')
def looked_up(at, unit="ns"):
    return getattr(time, "time_" + unit)()


stamp = functools.partial(time.time)


@case("aliased", "`functools.partial(time.time)`")
def partial(at):
    return stamp()


@case("aliased", "`defaultdict(random.random)`")
def factory(at):
    return collections.defaultdict(random.random)["key"]


@case("library", "`email.utils.formatdate()`")
def header(at):
    return email.utils.formatdate()


@case("library", "`ZipFile.writestr()`, which stamps the time")
def archive(at):
    with zipfile.ZipFile(io.BytesIO(), "w") as file:
        file.writestr("receipt", "paid")


class Event(pydantic.BaseModel):
    at: float = pydantic.Field(default_factory=time.time)


@case("library", "A pydantic `default_factory=time.time`")
def model(at):
    return Event().at


class Batch(pydantic.BaseModel):
    events: list[Event]


@case("library", "The same default in a nested model, built from a dict")
def nested_model(at):
    return Batch(events=[{}]).events[0].at


count = 0
seen = []
numbers = itertools.count()
generator = random.Random(7)


class Ledger:
    entries: ClassVar[list[int]] = []


@case("state", "`global count; count += 1`")
def counter(at):
    global count
    count += 1
    return count


@case("state", "Appending to a module's list, by an alias")
def appended(at):
    mine = seen
    mine.append(1)
    return len(mine)


@case("state", "Appending to a class's list")
def class_level(at):
    Ledger.entries.append(1)
    return len(Ledger.entries)


@case("state", "A mutable default argument")
def default(at, calls=[]):  # noqa: B006
    calls.append(1)
    return len(calls)


@case("state", "`next()` on a module's iterator")
def numbered(at):
    return next(numbers)


@case("state", "A module's seeded `Random`")
def drawn(at):
    return generator.random()


prices = {}


def look_up_price(item):
    prices[item] = len(prices)


@case("state", "Reading a dict that an activity fills")
def cached(at):
    return len(prices)


@case("unseen", "The local time zone, through `fromtimestamp()`")
def local_zone(at):
    return datetime.datetime.fromtimestamp(0).hour


@case("unseen", "An address, through the default `repr()`")
def shown(at):
    return repr(object())


PROCESS_START = email.utils.formatdate()


@case("unseen", "A constant computed during the import")
def constant(at):
    return PROCESS_START


@case("unseen", "A set inside a local dict")
def hidden_set(at):
    groups = {"staff": {"ann", "bob"}}
    return list(groups["staff"])


@workflow.defn
class Sandboxed:
    @workflow.run
    async def run(self, title: str, file: str, port: int) -> str:
        try:
            return repr(CASES[title][1](Place(file, port)))
        except RestrictedWorkflowAccessError:
            return "refused"
