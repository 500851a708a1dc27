"""`Emit`."""

from typing import TYPE_CHECKING

from msgspec import Raw

from ....dsl.streams import Emit
from ...protocol.streams import encode_item
from ..scope import Scope

if TYPE_CHECKING:
    from ..run import Run


def encode_emit(run: Run, command: Emit) -> tuple[bytes, int]:
    return encode_item(run.codec, command.stream, command.value), 0


def emit(run: Run, scope: Scope, command: Emit) -> None:
    data, name = scope.encoded_for(command), command.stream.name
    # It is never stored, but a reader must be able to get it in the answer to a query.
    run.admission.require_fit(len(data), f"an item of stream {name}")
    run.mailbox.streams.add(name, [Raw(data)], run.lifetime.facts.attempt())
