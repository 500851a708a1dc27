"""The subcommands that find runs on a server and act on them. Each loads its module when called."""

import functools
from collections.abc import Coroutine
from typing import Annotated, Any
lazy import asyncio

import typer

from .options import (
    Author,
    Bulk,
    DryRun,
    Filters,
    Id,
    Json,
    Reason,
    Server,
    Yes,
    command,
    nonempty,
    text_option,
)
from .outcomes import Misuse, Status
lazy from . import messages, terminal
lazy from .actions import Actions
lazy from .arguments import document
lazy from .bulk import Action, act
lazy from .listing import list_runs
lazy from .prune import prune
lazy from .status import status
lazy from .user_code import Code

app = typer.Typer()

_VALUE = "JSON, @file, or @- for standard input."
Name = Annotated[str, typer.Argument(metavar="NAME", callback=nonempty)]
Value = Annotated[str | None, typer.Argument(metavar="[VALUE]", help=_VALUE)]
Key = Annotated[
    str | None, text_option("KEY", "Of messages with one key, a run takes the first.", "--key")
]
Modules = Annotated[
    list[str] | None,
    typer.Option(
        "--module",
        metavar="MODULE",
        envvar="YIELDWORK_MODULE",
        help="Where the workflow is, if not under the current folder. Repeatable.",
    ),
]


def _words(usage: str) -> Any:
    return typer.Argument(metavar=usage, help="Leave out ID to choose runs with the options.")


def _run(work: Coroutine[Any, Any, Status]) -> Status:
    terminal.log("CRITICAL")
    return asyncio.run(work)


@command(app)
def start(
    workflow: Annotated[str, typer.Argument(metavar="MODULE:WORKFLOW")],
    args: Annotated[list[str] | None, typer.Argument(metavar="[ARG]...", help=_VALUE)] = None,
    id: Annotated[str | None, text_option("ID", "The run's id.", "--id")] = None,
    task_queue: Annotated[
        str | None, text_option("NAME", "Otherwise the workflow's own, or `default`.")
    ] = None,
    *,
    server: Server,
) -> Status:
    """Start a run for the workers, and print its id."""
    return _run(
        messages.start(workflow, args or [], server.connection(), id=id, task_queue=task_queue)
    )


@command(app)
def list_(
    filters: Filters,
    limit: Annotated[int | None, typer.Option(min=1, help="At most this many runs.")] = None,
    json: Json = False,
    *,
    server: Server,
) -> Status:
    """List runs, grouped by what is wrong with them."""
    return _run(list_runs(server.connection(), filters, limit, json))


@command(app)
def status_(id: Id, json: Json = False, *, server: Server) -> Status:
    """Show what a run waits for, what is failing and what it owes."""
    return _run(status(server.connection(), id, json))


@command(app)
def ask(
    id: Id,
    name: Name,
    value: Value = None,
    key: Key = None,
    module: Modules = None,
    *,
    server: Server,
) -> Status:
    """Send an update, and print its reply as JSON."""
    return _run(messages.ask(server.connection(), Code(module or []), id, name, value, key))


@command(app)
def read(
    id: Id, name: Name, value: Value = None, module: Modules = None, *, server: Server
) -> Status:
    """Print a run's state, or its answer to a query, as JSON."""
    return _run(messages.read(server.connection(), Code(module or []), id, name, value))


def _act(
    name: str,
    usage: str,
    words: list[str] | None,
    filters: Filters,
    bulk: Bulk,
    server: Server,
    modules: list[str] | None = None,
    **settings: Any,
) -> Status:
    """Carry out the method of `Actions` of this name. `usage` names the words after the id."""
    many = any(filters) or bulk.ids is not None
    wanted, given = ("ID " * (not many) + usage).split(), list(words or [])
    if not sum(each[0] != "[" for each in wanted) <= len(given) <= len(wanted):
        raise Misuse(f"write `yieldwork {name} {f'ID {usage}'.strip()}`, with either ID or --query")
    if any(filters) and bulk.ids is not None:
        raise Misuse("give either --ids or filters such as --query, not both")
    if bulk.ids == "-" and "@-" in given:
        raise Misuse("standard input cannot give both the ids and the value")
    typed: dict[str, Any] = dict(
        zip((e.strip("[]").lower() for e in wanted), [*given, None], strict=False)
    )
    id = nonempty(typed.pop("id", None))
    subject = nonempty(typed.get("step", typed.get("name")))
    if "value" in typed:
        typed["value"] = document(typed["value"], subject or "")

    async def work() -> Status:
        actions = Actions(
            client := await server.connection().open(), Code(modules or []), many=many
        )
        method = getattr(actions, name)
        action = Action(functools.partial(method, **typed, **settings), brief="step" not in typed)
        return await act(client, action, id, filters, bulk)

    return _run(work())


@command(app)
def send(
    words: Annotated[list[str] | None, _words("ID NAME [VALUE]")] = None,
    key: Key = None,
    module: Modules = None,
    *,
    filters: Filters,
    bulk: Bulk,
    server: Server,
) -> Status:
    """Send a signal. VALUE is JSON, @file, or @- for standard input."""
    if key is None and (any(filters) or bulk.ids):
        raise Misuse("sending to many runs needs a --key, so that a repeat sends nothing twice")
    return _act("send", "NAME [VALUE]", words, filters, bulk, server, module, key=key)


@command(app)
def cancel(
    words: Annotated[list[str] | None, _words("ID")] = None,
    reason: Reason = None,
    *,
    filters: Filters,
    bulk: Bulk,
    server: Server,
) -> Status:
    """Ask a run to stop and undo its work."""
    return _act("cancel", "", words, filters, bulk, server, reason=reason or "")


def _declare_mend(name: str, usage: str, help: str) -> None:
    """Declare an action that takes no options of its own."""

    def mend(
        words: Annotated[list[str] | None, _words(f"ID {usage}".strip())] = None,
        *,
        author: Author,
        filters: Filters,
        bulk: Bulk,
        server: Server,
    ) -> Status:
        return _act(name, usage, words, filters, bulk, server, author=author)

    mend.__name__, mend.__doc__ = name, help
    command(app)(mend)


_declare_mend("retry", "[STEP]", "Try a failing or parked step now; without STEP, every one.")


@command(app)
def resolve(
    words: Annotated[list[str] | None, _words("ID STEP [VALUE]")] = None,
    module: Modules = None,
    *,
    author: Author,
    filters: Filters,
    bulk: Bulk,
    server: Server,
) -> Status:
    """Give a failing step's result by hand, as JSON."""
    return _act("resolve", "STEP [VALUE]", words, filters, bulk, server, module, author=author)


_declare_mend("fail", "STEP", "Make a failing step fail now.")
_declare_mend("skip", "STEP", "Pass over an undo, or a signal that no worker can read.")
_declare_mend("undo", "", "Run the undos that a closed run owes.")


@command(app)
def rerun(
    words: Annotated[list[str] | None, _words("ID")] = None,
    completed: Annotated[
        bool, typer.Option("--completed", help="Even if it completed. For one id only.")
    ] = False,
    *,
    author: Author,
    filters: Filters,
    bulk: Bulk,
    server: Server,
) -> Status:
    """Start a closed run again, with its input."""
    if completed and (any(filters) or bulk.ids):
        raise Misuse("--completed takes one id, since a repeat would rerun each run once more")
    return _act("rerun", "", words, filters, bulk, server, completed=completed, author=author)


@command(app)
def prune_(
    older_than: Annotated[
        str,
        typer.Option(metavar="TIME", help="Keep younger values, which a run may be about to use."),
    ] = "1d",
    also: Annotated[
        list[str] | None,
        typer.Option(metavar="PROFILE", help="Another server that uses the storage. Repeatable."),
    ] = None,
    forget: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMESPACE", help="One that used it, and is gone. Repeatable."),
    ] = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    json: Json = False,
    *,
    server: Server,
) -> Status:
    """Delete the stored values that no retained run refers to."""
    return _run(
        prune(
            server.connection(),
            older_than=older_than,
            also=also or [],
            forget=forget or [],
            yes=yes,
            dry_run=dry_run,
            json=json,
        )
    )
