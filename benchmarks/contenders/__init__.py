"""The same workflows three ways, under the same names and with the same payloads.

`default` is the SDK's sandbox with its models passed through, dataclasses and its own converter.
`tuned` is the SDK unsandboxed, with its pydantic converter. `ours` has every default on.
"""

import importlib
from typing import Any

NAMES = ("default", "tuned", "ours")
#: Lines in an order whose JSON takes about this much.
SMALL, KB_4, KB_80 = 1, 42, 840


def load(name: str) -> Any:
    """A contender's module: `converter`, `worker(sdk, queue, **options)` and `replayer()`."""
    return importlib.import_module(f"{__name__}.{name}")


def order(lines: int) -> dict[str, Any]:
    """An order as plain JSON, which every contender reads as its own classes."""
    return {
        "id": "order-1",
        "paid": True,
        "lines": [
            {
                "sku": f"sku-{n:05}",
                "qty": n % 7 + 1,
                "weight": n / 8,
                "price": {"cents": 199 + n, "currency": "EUR"},
                "note": None if n % 3 else "gift wrap",
            }
            for n in range(lines)
        ],
    }
