"""The values of a command, encoded at its yield so that later mutation changes nothing."""

from collections.abc import Callable
from typing import Any

import msgspec

from ...dsl import Command
from ..introspection.formatting import format_command


class Encoded(msgspec.Struct):
    """What one command will send across a boundary."""

    value: Any
    size: int
    #: The command as a transcript shows it, if the run is observed.
    text: str


#: For a yielded command and those inside it, by their `identity`.
type EncodedParts = dict[int, Encoded]
#: Tells objects apart as `id` does, but `id` would call the guard's audit hook.
identity: Callable[[object], int] = object.__hash__


def text_of(command: Command[Any], parts: EncodedParts) -> str:
    """A command as it read when it was yielded."""
    encoded = parts.get(identity(command))
    return encoded.text if encoded else format_command(command)
