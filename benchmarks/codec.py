"""Round trips of nested records through a payload, beside the SDK's two converters.

Run `python -m benchmarks.codec`. Each figure is the peer's CPU time over ours.
"""

import dataclasses
import enum
import functools
import statistics
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, Literal, TypedDict
from uuid import UUID

import attrs
import pydantic
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.converter import DataConverter

from yieldwork.codecs import Codec
from yieldwork.codecs.payloads import from_payload, to_payload

ROUNDS = 15
SECONDS_A_SAMPLE = 0.01

Trip = Callable[[], object]


def _order(declare: Callable[[type], Any], size: int, *parents: type) -> Any:
    """The same order for every contender, in the kind of class that `declare` makes."""

    @declare
    class Price(*parents):
        cents: int
        currency: str

    @declare
    class Line(*parents):
        sku: str
        qty: int
        weight: float
        price: Price
        note: str | None

    @declare
    class Order(*parents):
        id: str
        paid: bool
        tags: list[str]
        lines: list[Line]

    lines = [
        Line(
            sku=f"sku-{n:05}",
            qty=n % 7 + 1,
            weight=n / 8,
            price=Price(cents=199 + n, currency="EUR"),
            note=None if n % 3 else "gift wrap",
        )
        for n in range(size)
    ]
    return Order(id="order-1", paid=True, tags=["web", "priority"], lines=lines)


def _for_default(cls: type) -> type:
    return dataclasses.dataclass(cls)


class Status(enum.StrEnum):
    PENDING = "pending"
    SETTLED = "settled"


def _ledger(declare: Callable[[type], Any], size: int, *parents: type, mixed: bool = False) -> Any:
    """Payments with an amount, an id, a time and a status; if `mixed`, a union and a set too."""

    # The SDK's default converter cannot write a Decimal, so it is given the text of one.
    money = str if declare is _for_default else Decimal

    @declare
    class Card(*parents):
        last4: str

    @declare
    class Transfer(*parents):
        iban: str

    @declare
    class Payment(*parents):
        id: UUID
        amount: money
        currency: str
        at: datetime
        status: Status
        if mixed:
            method: Card | Transfer
            flags: set[str]

    @declare
    class Ledger(*parents):
        account: str
        payments: list[Payment]

    def payment(n: int) -> Any:
        method = Card(last4=f"{n:04}") if n % 2 else Transfer(iban=f"DE{n:020}")
        return Payment(
            id=UUID(int=n << 64, version=4),
            amount=money(Decimal(199 + n).scaleb(-2)),
            currency="EUR",
            at=datetime(2026, 1, 2, tzinfo=UTC) + timedelta(seconds=n),
            status=Status.SETTLED if n % 3 else Status.PENDING,
            **({"method": method, "flags": {"web", "3ds"}} if mixed else {}),
        )

    return Ledger(account="acct-1", payments=[payment(n) for n in range(size)])


def _inventory(declare: Callable[[type], Any], size: int, *parents: type) -> Any:
    """Stock by product and warehouse: dicts, tuples, an optional record and defaults."""

    @declare
    class Hold(*parents):
        order: str
        until: datetime

    @declare
    class Stock(*parents):
        counts: dict[str, int]
        size: tuple[float, float, float]
        hold: Hold | None = None
        listed: bool = True

    @declare
    class Inventory(*parents):
        products: dict[str, Stock]

    def stock(n: int) -> Any:
        hold = Hold(order=f"order-{n}", until=datetime(2026, 1, 2, n % 24, tzinfo=UTC))
        counts = {"AMS": n, "LHR": n * 3, "SIN": 0}
        return Stock(counts=counts, size=(n / 2, 1.5, 20.0), hold=None if n % 4 else hold)

    return Inventory(products={f"sku-{n:05}": stock(n) for n in range(size)})


def _thread(declare: Callable[[type], Any], depth: int, *parents: type) -> Any:
    """A recursive type: a comment with three replies, each with three of its own, and so on."""

    class Comment(*parents):
        author: str
        kind: Literal["question", "answer"]
        text: str
        votes: int
        replies: list[Comment]

    if not parents:
        Comment = declare(Comment)

    def comment(level: int) -> Any:
        replies = [comment(level + 1) for _ in range(3 if level < depth else 0)]
        kind, text = "answer" if level else "question", "It works for me. " * 6
        return Comment(author=f"user-{level}", kind=kind, text=text, votes=level, replies=replies)

    return comment(0)


def _chat(declare: Callable[[type], Any], size: int, *parents: type) -> Any:
    """Messages that are TypedDicts for every contender."""

    class Message(TypedDict):
        role: Literal["user", "assistant"]
        content: str
        tokens: int

    @declare
    class Chat(*parents):
        messages: list[Message]

    text = "hello there " * 20
    return Chat(messages=[Message(role="user", content=text, tokens=n) for n in range(size)])


#: A label, the shape, its size, and the kind of class that we are given.
ROWS = [
    *((f"{size} records", _order, size, attrs.frozen) for size in (1, 50, 2000)),
    ("50 payments", _ledger, 50, attrs.frozen),
    (
        "50 dataclasses with unions and sets",
        functools.partial(_ledger, mixed=True),
        50,
        dataclasses.dataclass,
    ),
    ("100 products in dicts", _inventory, 100, attrs.frozen),
    ("a tree of 121 comments", _thread, 4, dataclasses.dataclass),
    ("50 TypedDict messages", _chat, 50, attrs.frozen),
]


def _ours(order: Any) -> Trip:
    codec = Codec()
    encode, decode = codec.encoder(type(order)), codec.decoder(type(order))
    return _checked(order, lambda: decode(from_payload(to_payload(encode(order)))))


def _theirs(converter: DataConverter, order: Any) -> Trip:
    payloads, hints = converter.payload_converter, [type(order)]
    return _checked(order, lambda: payloads.from_payloads(payloads.to_payloads([order]), hints)[0])


def _checked(order: Any, trip: Trip) -> Trip:
    if trip() != order:
        raise AssertionError("the order did not come back equal")
    return trip


def _seconds(trip: Trip, repeats: int) -> float:
    start = time.process_time()
    for _ in range(repeats):
        trip()
    return (time.process_time() - start) / repeats


def measure() -> dict[str, float]:
    """How many times faster than each peer, for each row."""
    ratios = {}
    for label, shape, size, declare in ROWS:
        trips = {
            "ours": _ours(shape(declare, size)),
            "default": _theirs(DataConverter.default, shape(_for_default, size)),
            "pydantic": _theirs(
                pydantic_data_converter, shape(lambda cls: cls, size, pydantic.BaseModel)
            ),
        }
        best = {name: max(_seconds(trip, 3), 1e-6) for name, trip in trips.items()}
        repeats = {name: int(SECONDS_A_SAMPLE / best[name]) + 1 for name in trips}
        # Interleaved, keeping the best sample, so that a busy neighbour favours nobody.
        for _ in range(ROUNDS):
            for name, trip in trips.items():
                best[name] = min(best[name], _seconds(trip, repeats[name]))
        for peer in ("default", "pydantic"):
            ratios[f"codec, {label}, vs {peer}"] = best[peer] / best["ours"]
    return ratios


if __name__ == "__main__":
    found = measure()
    for peer in ("default", "pydantic"):
        rows = [ratio for label, ratio in found.items() if label.endswith(peer)]
        found[f"geometric mean, vs {peer}"] = statistics.geometric_mean(rows)
    for label, ratio in found.items():
        print(f"{label:<58}{ratio:6.2f}x")
