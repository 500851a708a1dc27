"""Seeded types, values and damaged payloads.

A case is Python source, so that it can be stored in a file and shown when a test fails.
"""

import copy
import dataclasses
import json
import random
import sys
import types
from datetime import datetime, time
from typing import Any, NamedTuple

import attrs
import pydantic

from yieldwork.codecs import Codec

PRELUDE = """
import dataclasses, enum, attrs, pydantic
from datetime import *
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import *
from uuid import UUID
from zoneinfo import ZoneInfo
from temporalio.api.common.v1 import WorkflowExecution
T = TypeVar("T")
Colour = enum.Enum("Colour", {"RED": "a", "NONE": 0})
Level = enum.IntEnum("Level", {"LOW": 0, "HIGH": 1})
Status = enum.StrEnum("Status", ["open", "paid"])
Access = enum.Flag("Access", ["READ", "WRITE"])
Sku = NewType("Sku", str)
@attrs.frozen
class Box(Generic[T]):
    item: T
class Model(pydantic.BaseModel):
    n: int
    price: Decimal
@dataclasses.dataclass
class Tree:
    kids: "list[Tree | Leaf]"
@dataclasses.dataclass
class Leaf:
    next: "Leaf | None" = None
"""
WORDS = ["'a'", "'1'", "'NaN'", "'_type'", "'_value'", "'2026-01-02'", "'é\\0'", "''"]
HASHABLE = {
    "None": ["None"],
    "bool": ["True", "False"],
    "int": ["0", "1", "-7", "2**53 + 1", "2**70"],
    "float": ["1.0", "-0.0", "1e-7", "2.5", "float('inf')"],
    "str": WORDS,
    "Sku": WORDS,
    "bytes": ["b''", "b'\\xfb\\xff'"],
    "Decimal": ["Decimal('9.50')", "Decimal('1E+40')", "Decimal(-3)"],
    "UUID": ["UUID(int=1)"],
    "Path": ["Path('a/b')"],
    "date": ["date(2026, 1, 2)"],
    "time": ["time(9)", "time(3, 4, 5, 6, UTC)"],
    "datetime": [
        "datetime(2026, 1, 2)",
        "datetime(2026, 1, 2, 3, 4, 5, 600, UTC)",
        "datetime(2026, 1, 2, tzinfo=timezone(timedelta(minutes=-90)))",
        "datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo('Europe/Paris'))",
    ],
    "timedelta": ["timedelta(0)", "timedelta(400, 90, 5)", "timedelta(seconds=-1)"],
    "Colour": ["Colour.RED", "Colour.NONE"],
    "Level": ["Level.LOW", "Level.HIGH"],
    "Status": ["Status.open", "Status.paid"],
    "Access": ["Access.READ | Access.WRITE"],
    "Literal['a', 1, False]": ["'a'", "1", "False"],
    "Literal['a', 'b']": ["'a'", "'b'"],
    "Fraction": ["Fraction(1, 3)"],
}
LEAVES = HASHABLE | {
    "list[Any]": ["[None, 'a']", "[{'a': [1, 1.5]}]", "[{'_type': 1}]"],
    "Model": ["Model(n=1, price=Decimal('1.0'))"],
    "WorkflowExecution": ["WorkflowExecution(workflow_id='w')"],
    "Tree": ["Tree([])", "Tree([Leaf(Leaf()), Tree([Leaf()])])"],
}
DECORATORS = ["@attrs.define", "@attrs.frozen", "@dataclasses.dataclass"]
DAMAGE = [
    None,
    True,
    0,
    1,
    1.0,
    2.5,
    2**70,
    "a",
    "1",
    "",
    "2026-01-02",
    [],
    [1],
    [[]],
    {},
    {"a": 1},
]

_prelude = sys.modules["codec_cases"] = types.ModuleType("codec_cases")
exec(PRELUDE, vars(_prelude))


class Case(NamedTuple):
    classes: str
    hint: str
    value: str

    def names(self) -> dict[str, Any]:
        names = dict(vars(_prelude))
        exec(self.classes, names)
        return names

    def load(self, names=None) -> tuple[Any, Any]:
        names = names or self.names()
        return eval(self.hint, names), eval(self.value, names)


def with_fractions(codec=None):
    """The codec for these cases, in which `Fraction` stands for any type that has hooks."""
    codec = codec or Codec()
    codec.register_unstructure_hook(_prelude.Fraction, str)
    codec.register_structure_hook(_prelude.Fraction, lambda text, cls: cls(text))
    return codec


class Generator:
    """`wrong` is the chance that a leaf of the value is of some other type than its own."""

    def __init__(self, seed: int, wrong: float = 0) -> None:
        self.random, self.wrong, self.classes = random.Random(seed), wrong, []

    def case(self) -> Case:
        hint, value = self.type(self.random.randint(1, 4))
        return Case("\n".join(self.classes), hint, value())

    def leaf(self, leaves):
        hint = self.random.choice(list(leaves))

        def value():
            other = self.random.random() < self.wrong and self.random.choice(list(leaves))
            return self.random.choice(leaves[other or hint])

        return hint, value

    def several(self, value):
        return "".join(f"{value()}, " for _ in range(self.random.randint(0, 3)))

    def type(self, depth):
        """The source of a type, and a function that gives that of one of its values."""
        if depth == 0 or self.random.random() < 0.15:
            return self.leaf(LEAVES)
        kinds = [
            "list",
            "tuple",
            "set",
            "dict",
            "fixed",
            "box",
            "optional",
            *["union", "record"] * 3,
        ]
        kind = self.random.choice(kinds)
        if kind == "record":
            return self.record(depth)
        if kind in ("union", "fixed"):
            parts = [self.type(depth - 1) for _ in range(self.random.randint(2, 3))]
            hints = ", ".join(hint for hint, _ in parts)
            if kind == "union":
                return f"Union[{hints}]", lambda: self.random.choice(parts)[1]()
            return f"tuple[{hints}]", lambda: f"({', '.join(value() for _, value in parts)})"
        key, key_value = self.leaf(HASHABLE)
        if kind == "set":
            return f"frozenset[{key}]", lambda: f"frozenset([{self.several(key_value)}])"
        hint, value = self.type(depth - 1)
        return {
            "list": (f"list[{hint}]", lambda: f"[{self.several(value)}]"),
            "tuple": (f"tuple[{hint}, ...]", lambda: f"({self.several(value)})"),
            "box": (f"Box[{hint}]", lambda: f"Box({value()})"),
            "optional": (f"Optional[{hint}]", lambda: self.random.choice(["None", value()])),
            "dict": (
                f"dict[{key}, {hint}]",
                lambda: "{" + self.several(lambda: f"{key_value()}: {value()}") + "}",
            ),
        }[kind]

    def record(self, depth):
        fields = {f"f{n}": self.type(depth - 1) for n in range(self.random.randint(1, 3))}
        name = f"R{len(self.classes)}"
        style = self.random.choice([*DECORATORS, "TypedDict", "NamedTuple"])
        head = f"{style}\nclass {name}:" if style in DECORATORS else f"class {name}({style}):"
        lines = [head, *(f"    {field}: {hint}" for field, (hint, _) in fields.items())]
        if self.random.random() < 0.4:
            lines.append(
                "    qty: NotRequired[int]" if style == "TypedDict" else "    qty: int = 1"
            )
        if style == "@dataclasses.dataclass" and self.random.random() < 0.3:
            lines.append("    def __post_init__(self): pass")
        self.classes.append("\n".join(lines))
        return name, lambda: f"{name}({', '.join(f'{f}={v()}' for f, (_, v) in fields.items())})"


def _places(plain):
    if isinstance(plain, list | dict):
        for key in range(len(plain)) if isinstance(plain, list) else plain:
            yield plain, key
            yield from _places(plain[key])


def damaged(data: bytes, chance: random.Random) -> bytes:
    """Valid JSON in which one item was replaced, removed or added, or every tag was removed."""
    whole = [json.loads(data)]
    places = list(_places(whole))
    (parent, key), how = chance.choice(places), chance.randrange(6)
    if how == 0:
        for holder, name in places:
            if name == "_type":
                del holder[name]
    elif how == 1 and parent is not whole:
        del parent[key]
    elif how == 2 and isinstance(parent, dict):
        parent["later"] = 1
    elif how == 3:
        holder, name = chance.choice(places)
        parent[key] = copy.deepcopy(holder[name])
    else:
        parent[key] = chance.choice(DAMAGE)
    return json.dumps(whole[0], separators=(",", ":"), ensure_ascii=False).encode()


def garbled(data: bytes, chance: random.Random) -> bytes:
    """Bytes in which a short stretch was replaced, dropped or repeated."""
    start = chance.randrange(len(data))
    if chance.random() < 0.5:  # Base64 stays valid, so that what is inside it is damaged.
        return data[:start] + bytes([chance.choice(b"ABQg/09z")]) + data[start + 1 :]
    end = start + chance.randint(0, 4)
    pieces = [b"", chance.randbytes(1), data[start:end] * 500, b'"', b"\\ud800", b"1e999", b"NaN"]
    return data[:start] + chance.choice([*pieces, b"[" * 2_000, b"9" * 5_000]) + data[end:]


def described(value):
    """Equal only for values that are equal and of the same classes all the way down."""
    if isinstance(value, dict):
        inside = [described(each) for each in value.items()]
    elif isinstance(value, list | tuple):
        inside = [described(each) for each in value]
    elif isinstance(value, frozenset):
        inside = sorted(repr(described(each)) for each in value)
    elif attrs.has(type(value)) or dataclasses.is_dataclass(value):
        inside = [described(getattr(value, name)) for name in value.__match_args__]
    elif isinstance(value, datetime | time):
        inside = value.isoformat(), value.utcoffset(), getattr(value.tzinfo, "key", None)
    elif isinstance(value, pydantic.BaseModel):
        inside = described(dict(value))
    else:
        inside = repr(value)
    return type(value), inside
