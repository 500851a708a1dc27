"""Every path of an exploration as one graph, and that graph as a Mermaid flowchart."""

import re
from collections import Counter
from collections.abc import Collection

import msgspec
from msgspec.structs import replace

from ...interpreters.introspection.formatting import printable
from ...interpreters.introspection.frames import Place

CANCELLED = "cancelled"

_LONGEST = 48
# All but words and plain punctuation. Mermaid takes `direction TB` for a statement even in quotes.
_SYNTAX = re.compile(r"[^\w ,']|(?<![^\W_])_|_(?![^\W_])|(?<=direction) ")
_SHAPES = {
    "start": "([{}])",
    "step": "[{}]",
    "wait": "({})",
    "race": "{{{{{}}}}}",
    "all": "[/{}\\]",
    "undo": "[{}]",
    "completed": "([{}])",
    "failed": "([{}])",
}
# Each sets its text's colour too, so that it reads on a dark page.
_STYLES = {
    "race": "fill:#dbeafe,stroke:#2563eb,color:#111",
    "undo": "fill:#fef3c7,stroke:#d97706,color:#111",
    "completed": "fill:#dcfce7,stroke:#16a34a,color:#111",
    "failed": "fill:#fee2e2,stroke:#dc2626,color:#111",
}


class Node(msgspec.Struct, frozen=True, cache_hash=True):
    """One thing that one line of a workflow does, or one way in which the workflow ends."""

    workflow: str
    shape: str
    name: str
    place: Place | None = None


def _text(text: str) -> str:
    """`text` as a quoted label, in which neither Mermaid, Markdown nor HTML finds any syntax."""
    text = printable(text)
    text = text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"
    return '"' + _SYNTAX.sub(lambda found: f"#{ord(found[0])};", text) + '"'


class Chart:
    """Nodes and edges, in the order in which they were first met."""

    def __init__(self) -> None:
        self._edges: dict[tuple[Node, Node], dict[str, None]] = {}
        self._names: dict[Node, dict[tuple[str, str], None]] = {}

    def describe(self, node: Node, name: str, line: str) -> None:
        """Note what a node was called this time, and its line in the transcript."""
        self._names.setdefault(node, {})[name, line] = None

    def link(self, tail: Node, head: Node, reason: str) -> None:
        """Note that `head` came after `tail`, because of `reason` if that is not empty."""
        self._edges.setdefault((tail, head), {})[reason] = None

    def mermaid(self) -> str:
        """The flowchart's source."""
        nodes = list(dict.fromkeys(node for edge in self._edges for node in edge))
        ids = {node: f"n{count}" for count, node in enumerate(nodes)}
        name_counts = Counter(replace(node, place=None) for node in nodes)
        lines = []
        for node in nodes:
            label = _text(self._label(node, name_counts[replace(node, place=None)] > 1))
            style = f":::{node.shape}" * (node.shape in _STYLES)
            lines.append(f"{ids[node]}{_SHAPES[node.shape].format(label)}{style}")
        for (tail, head), reasons in self._edges.items():
            lines.append(f"{ids[tail]} {_arrow(tail, head, reasons)} {ids[head]}")
        used = {node.shape for node in nodes}
        lines += [f"classDef {name} {style}" for name, style in _STYLES.items() if name in used]
        return "\n  ".join(["flowchart TD", *lines])

    def _label(self, node: Node, ambiguous: bool) -> str:
        """A node's name, with its duration or arguments if those were the same on every path."""
        seen = self._names.get(node, {(node.name, ""): None})
        names, lines = {name for name, _ in seen}, {line for _, line in seen}
        label = names.pop() if len(names) == 1 else node.name
        if ambiguous and len(lines) == 1:
            _, found, arguments = lines.pop().partition(f"({label.rpartition(' ')[2]}, ")
            label += f"({arguments}" if found else ""
        return f"undo {label}" if node.shape == "undo" else label


def _arrow(tail: Node, head: Node, reasons: Collection[str]) -> str:
    label = ", ".join(sorted(filter(None, reasons), key=lambda each: each == CANCELLED))
    unwinding = head.shape in ("undo", "failed") or tail.shape == "undo"
    line = "-.->" if unwinding or "" not in reasons else "-->"
    return f"{line}|{_text(label)}|" if label and line == "-.->" else line
