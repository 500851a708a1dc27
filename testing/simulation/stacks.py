"""Taking stack traces out of a recording: they differ between checkouts, Pythons and releases."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

_PLACEHOLDER = b"<stack>"
# Recordings of earlier releases hold stacks without their files and line numbers.
_STACK = re.compile(r'  (File "[^"]*", line \d+, )?in \S+\n')
# The same part of a trace that no failure here holds, such as one that came in a message.
_FILE_AND_LINE = re.compile(rb'File \\+"[^"]*", line \d+, ')


class Stacks:
    """The stack traces of the failures in some decoded documents.

    A workflow may pass a stack on inside any value. Each copy gets the same placeholder, so that
    on replay the workflow still yields what was recorded.
    """

    def __init__(self, *documents: Any) -> None:
        # Longest first, since one stack may be part of another.
        self._stacks = sorted(set(_stacks_in(list(documents))), key=lambda s: (-len(s), s))

    def cut(self, text: bytes) -> bytes:
        """`text` without the stacks, however many times they have been escaped as JSON."""
        for stack in self._stacks:
            form = stack.encode()
            while len(form) <= len(text):
                text = text.replace(form, _PLACEHOLDER)
                form = msgspec.json.encode(form.decode())[1:-1]
        return _FILE_AND_LINE.sub(b"", text)

    def cut_within(self, value: Any) -> Any:
        """Decoded MessagePack without the stacks."""
        if isinstance(value, dict):
            return {key: self.cut_within(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(self.cut_within, value))
        if isinstance(value, str):
            return self.cut(value.encode()).decode()
        return self.cut(value) if isinstance(value, bytes) else value


def _stacks_in(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for each in value:
            yield from _stacks_in(each)
    elif isinstance(value, dict):
        for key, each in value.items():
            if not isinstance(each, str):
                yield from _stacks_in(each)
            elif key == "stack" and _STACK.match(each):
                yield each
            elif key == "fields":
                # A failure's fields are JSON text. A user's own `fields` need not be.
                with contextlib.suppress(ValueError):
                    yield from _stacks_in(json.loads(each))
