"""Which commands an inline program may go on after, and their answers as journal entries.

These rules decide which activities a history has, so they are part of the stored format.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec

from .... import dsl
from ....dsl import Command, RunInfo
from ....dsl.command import walk

if TYPE_CHECKING:
    from ....codecs import Codec
    from ..scope import Scope

#: Both copies of the program carry these out, since they need nothing from outside it.
SHARED = (dsl.Activity, dsl.Call, dsl.Compensate, dsl.Commit, dsl.Shield, dsl.Composite)
#: Only the workflow carries these out, and they tell the program nothing.
SILENT = (dsl.Log, dsl.Observe)

_NOTHING = (dsl.Sleep, dsl.Send, dsl.Publish, dsl.Emit, dsl.Upsert, dsl.Terminate)
#: The type of each command's answer, from the command and what was encoded at its yield.
_TYPES: dict[type, Callable[[Any, Callable[[], Any]], Any]] = {
    **dict.fromkeys(_NOTHING, lambda command, encoded: None),
    dsl.Activity: lambda command, encoded: encoded().callee.signature.returns,
    dsl.Child: lambda command, encoded: encoded().signature.returns,
    dsl.Nexus: lambda command, encoded: command.operation.output,
    dsl.Ask: lambda command, encoded: command.update.reply,
    dsl.Signal: lambda command, encoded: command.channel.type,
    dsl.Poll: lambda command, encoded: list[command.channel.type],  # type: ignore[name-defined]
    dsl.Read: lambda command, encoded: (
        command.subject.type if isinstance(command.subject, dsl.State) else command.subject.result
    ),
    dsl.Info: lambda command, encoded: RunInfo,
    dsl.Version: lambda command, encoded: str,
    dsl.Patched: lambda command, encoded: bool,
}
_WRAPPERS = (dsl.All, dsl.Race, dsl.Timeout, dsl.Shield, dsl.Compensate)


def has_undos(command: Command[Any]) -> bool:
    """Whether a command registers any."""
    return any(type(part) is dsl.Compensate for part in walk(command))


def can_be_journaled(command: Command[Any]) -> bool:
    """Whether all that a command does to the program is in its answer.

    It must run none of the program's code, and leave no loser that could still have an undo fail.
    """
    kinds = {type(part) for part in walk(command)}
    if dsl.Compensate in kinds and (dsl.Race in kinds or dsl.Timeout in kinds):
        return False
    if any(type(part) is dsl.Compensate and callable(part.undo) for part in walk(command)):
        return False
    return all(kind in _TYPES or kind in _WRAPPERS for kind in kinds)


def _inner(command: Any) -> Command[Any] | None:
    inner: Command[Any] | None = (
        command.step if type(command) is dsl.Compensate else command.command
    )
    return inner


def _type_of(scope: Scope, command: Command[Any]) -> Any:
    return _TYPES[type(command)](command, lambda: scope.encoded_for(command))


def encode_answer(codec: Codec, scope: Scope, command: Command[Any] | None, value: Any) -> bytes:
    """What a command has answered, as JSON."""
    if command is None:
        return b"null"
    if isinstance(command, dsl.Race):
        index, won = value
        return b"[%d,%b]" % (index, encode_answer(codec, scope, command.commands[index], won))
    if isinstance(command, dsl.All):
        pairs = zip(command.commands, value, strict=True)
        return b"[%b]" % b",".join(encode_answer(codec, scope, *pair) for pair in pairs)
    if type(command) in _WRAPPERS:
        return encode_answer(codec, scope, _inner(command), value)
    if isinstance(value, RunInfo) and (value.last_result, value.last_failure) != (None, None):
        raise dsl.CodecError("what the last run left is not encoded", "$", "Info")
    return codec.encoder(_type_of(scope, command))(value)


def decode_answer(codec: Codec, scope: Scope, command: Command[Any] | None, data: bytes) -> Any:
    """The reverse."""
    if command is None:
        return None
    if isinstance(command, dsl.Race):
        index, won = msgspec.json.decode(data, type=tuple[int, msgspec.Raw])
        return index, decode_answer(codec, scope, command.commands[index], bytes(won))
    if isinstance(command, dsl.All):
        parts = map(bytes, msgspec.json.decode(data, type=list[msgspec.Raw]))
        pairs = zip(command.commands, parts, strict=True)
        return tuple(decode_answer(codec, scope, *pair) for pair in pairs)
    if type(command) in _WRAPPERS:
        return decode_answer(codec, scope, _inner(command), data)
    return codec.decoder(_type_of(scope, command))(data)
