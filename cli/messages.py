"""`yieldwork start`, `ask` and `read`: one request, and its answer."""

import contextlib
import sys
from collections.abc import Awaitable, Sequence
from typing import Any

from ..dsl import Failure, Query, RunNotFound, ServerRefused, ServerUnavailable
from ..interpreters.client import Client
from ..interpreters.introspection.formatting import printable
from ..interpreters.protocol.registration import register
from . import arguments, loading, runs
from .catalogue import workflow_at
from .connection import Connection
from .diagnosis import explaining_delays
from .outcomes import Status
from .terminal import output, output_json, print_error, say
from .user_code import Code


async def start(
    reference: str, words: Sequence[str], connection: Connection, **given: str | None
) -> Status:
    """Start a run for the workers, and print its id."""
    with contextlib.redirect_stdout(sys.stderr):
        _, workflow = workflow_at(reference)
    (definition,) = register([workflow], connection.codec).values()
    args = arguments.decode(words, definition.signature, connection.codec)
    with loading.as_misuse(f"work out the id of {definition.name}"):
        given["id"] = given["id"] or definition.id_for(args)
    options: Any = {name: value for name, value in given.items() if value}
    handle = await (await connection.open()).start(workflow, *args, **options)
    if handle.attached:
        say("it had been started already, with the same arguments", "yellow")
    output(printable(handle.id))
    return Status.OK


async def ask(
    connection: Connection, code: Code, id: str, name: str, word: str | None, key: str | None
) -> Status:
    """Send an update, and print its reply."""
    client = await connection.open()
    run = await runs.find(client, id)
    update = code.declaration(run.workflow, "update", name)
    value = arguments.message(
        arguments.document(word, name), update.request, client.codec, f"update {name}"
    )
    handle = client.handle(code.workflow(run.workflow), id)
    return await _print_answer(client, id, handle.ask(update, value, key=key), update.reply)


async def read(connection: Connection, code: Code, id: str, name: str, word: str | None) -> Status:
    """Print a run's published state, or its answer to a query."""
    client = await connection.open()
    run = await runs.find(client, id)
    subject = code.declaration(run.workflow, "state or query", name)
    takes, gives = (
        (subject.argument, subject.result) if isinstance(subject, Query) else (None, subject.type)
    )
    value = arguments.message(arguments.document(word, name), takes, client.codec, name)
    handle = client.handle(code.workflow(run.workflow), id)
    return await _print_answer(client, id, handle.read(subject, value), gives)


async def _print_answer(client: Client, id: str, asking: Awaitable[Any], kind: Any) -> Status:
    try:
        with explaining_delays(client, id):
            answer = await asking
    except ServerUnavailable, ServerRefused:
        raise
    except Failure as error:
        print_error(f"{printable(id)}: {failure_text(error, id)}")
        return Status.FAILED
    output_json(client.codec.encode(answer, kind))
    return Status.OK


def failure_text(error: Exception, id: str) -> str:
    """A failure of a request to the run with this id, in one line."""
    if isinstance(error, RunNotFound) and error.id == id:
        return "it has closed"
    return printable(type(error).__name__ + (f": {error}" if str(error) else ""))
