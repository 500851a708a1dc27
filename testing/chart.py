"""Every path of an exploration as one graph, and that graph as a Mermaid flowchart."""

from __future__ import annotations

from typing import NamedTuple

from ..interpreters.kernel.frames import Place
from ..interpreters.kernel.spelling import printable

CANCELLED = "cancelled"

_LONGEST = 48
_SHAPES = {
    "start": "([{}])",
    "step": "[{}]",
    "wait": "({})",
    "race": "{{{{{}}}}}",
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


class Node(NamedTuple):
    """One thing that one line of a workflow does, or one way in which the workflow ends."""

    workflow: str
    shape: str
    name: str
    place: Place | None = None


def _text(text: str) -> str:
    """`text` as a quoted label, in which neither Mermaid, Markdown nor HTML finds any syntax."""
    text = printable(text)
    text = text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"
    return '"' + "".join(c if c.isalnum() or c in " ,'" else f"#{ord(c)};" for c in text) + '"'


class Chart:
    """Nodes and edges, in the order in which they were first met."""

    def __init__(self) -> None:
        self._edges: dict[tuple[Node, Node], dict[str, None]] = {}
        self._names: dict[Node, dict[tuple[str, str], None]] = {}

    def describe(self, node: Node, name: str, line: str) -> None:
        """Note what a node was called this time, and its line in the transcript."""
        self._names.setdefault(node, {})[name, line] = None

    def link(self, tail: Node, head: Node, mishap: str) -> None:
        """Note that `head` came after `tail`, because of `mishap` if that is not empty."""
        self._edges.setdefault((tail, head), {})[mishap] = None

    def mermaid(self) -> str:
        """The flowchart's source."""
        nodes = list(dict.fromkeys(node for edge in self._edges for node in edge))
        ids = {node: f"n{count}" for count, node in enumerate(nodes)}
        lines = ["flowchart TD"]
        for node in nodes:
            label = f"undo {node.name}" if node.shape == "undo" else node.name
            style = f":::{node.shape}" * (node.shape in _STYLES)
            lines.append(f"  {ids[node]}{_SHAPES[node.shape].format(_text(label))}{style}")
        for (tail, head), mishaps in self._edges.items():
            label = ", ".join(filter(None, mishaps))
            arrow = "-->" if "" in mishaps else f"-.->|{_text(label)}|"
            lines.append(f"  {ids[tail]} {arrow} {ids[head]}")
        lines += [f"  classDef {name} {style}" for name, style in _STYLES.items()]
        return "\n".join(lines)
