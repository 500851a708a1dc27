"""Round trips of nested records through a payload, beside the SDK's two converters.

Run `python -m benchmarks.codec`. Each figure is the peer's CPU time over ours.
"""

import dataclasses
import time
from collections.abc import Callable
from typing import Any

import attrs
import pydantic
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.converter import DataConverter

from yieldwork.codecs import Codec
from yieldwork.codecs.payloads import from_payload, to_payload

SIZES = (1, 50, 2000)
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
    """How many times faster than each peer, at each size."""
    ratios = {}
    for size in SIZES:
        trips = {
            "ours": _ours(_order(attrs.frozen, size)),
            "default": _theirs(DataConverter.default, _order(dataclasses.dataclass, size)),
            "pydantic": _theirs(
                pydantic_data_converter, _order(lambda cls: cls, size, pydantic.BaseModel)
            ),
        }
        best = {name: max(_seconds(trip, 3), 1e-6) for name, trip in trips.items()}
        repeats = {name: int(SECONDS_A_SAMPLE / best[name]) + 1 for name in trips}
        # Interleaved, keeping the best sample, so that a busy neighbour favours nobody.
        for _ in range(ROUNDS):
            for name, trip in trips.items():
                best[name] = min(best[name], _seconds(trip, repeats[name]))
        for peer in ("default", "pydantic"):
            ratios[f"codec, {size} records, vs {peer}"] = best[peer] / best["ours"]
    return ratios


if __name__ == "__main__":
    for label, ratio in measure().items():
        print(f"{label:<36}{ratio:6.2f}x")
