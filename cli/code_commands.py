"""The subcommands that write, run and check code. Each loads its own module when it is called."""

import contextlib
import enum
import os
import sys
from pathlib import Path
from typing import Annotated
lazy import asyncio

import typer

from .options import CodecName, Id, Server, command, text_option
from .outcomes import Misuse, Status
lazy from . import local_state, references, terminal
lazy from .catalogue import Catalogue
lazy from .check import check
lazy from .dev import SERVER, develop
lazy from .new import new
lazy from .replay import replay
lazy from .run import run
lazy from .trace import trace
lazy from .worker import work

app = typer.Typer()


class Interpreter(enum.StrEnum):
    worker = "worker"
    client = "client"


class Level(enum.StrEnum):
    debug = "debug"
    info = "info"
    warning = "warning"
    error = "error"


Modules = Annotated[
    list[str],
    typer.Argument(metavar="MODULE...", help="As shop, shop.orders or shop/orders.py."),
]
Activities = Annotated[
    list[str] | None,
    typer.Option(
        metavar="MODULE:NAME",
        help="An object whose methods are activities, or a class or function that makes one or a "
        "list of them. Repeatable.",
    ),
]


@command(app)
def new_(name: Annotated[str, typer.Argument(metavar="NAME")]) -> Status:
    """Write a project: a saga, its tests, a Dockerfile and a CI file."""
    return new(name)


@command(app)
def run_(
    workflow: Annotated[str, typer.Argument(metavar="MODULE:WORKFLOW")],
    args: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ARG]...", help="JSON, @file, or @- for standard input."),
    ] = None,
    interpreter: Annotated[
        Interpreter, typer.Option("--in", help="On a worker, or through the client interpreter.")
    ] = Interpreter.worker,
    id: Annotated[str | None, text_option("ID", "The run's id.", "--id")] = None,
    task_queue: Annotated[
        str | None, text_option("NAME", "Serve nothing here; use the workers of this queue.")
    ] = None,
    activities: Activities = None,
    *,
    server: Server,
) -> Status:
    """Run a workflow, and print its result as JSON.

    The command stream goes to standard error. With no server configured, it starts one for this
    run alone. Ctrl-C cancels the run and waits for its undos.
    """
    results = sys.stdout
    with contextlib.redirect_stdout(sys.stderr):  # The user's own prints would spoil the JSON.
        terminal.log("WARNING", brief=True)
        return asyncio.run(
            run(
                workflow,
                args or [],
                server.connection(),
                durable=interpreter is Interpreter.worker,
                id=id,
                task_queue=task_queue,
                supplied=activities or [],
                results=results,
            )
        )


@command(app)
def worker(
    context: typer.Context,
    modules: Modules,
    task_queue: Annotated[
        str | None, text_option("NAME", "Otherwise the workflows' own, or `default`.")
    ] = None,
    activities: Activities = None,
    drain: Annotated[
        int | None,
        typer.Option(
            metavar="SECONDS",
            min=0,
            max=86_400,
            help="How long activities may go on after a stop: 30, or 2 with --dev.",
        ),
    ] = None,
    metrics: Annotated[
        str | None, typer.Option(metavar="[HOST:]PORT", help="Serve Prometheus metrics.")
    ] = None,
    ready: Annotated[
        str | None, typer.Option(metavar="[HOST:]PORT", help="Serve an HTTP readiness check.")
    ] = None,
    log_level: Annotated[Level, typer.Option(case_sensitive=False)] = Level.info,
    dev: Annotated[
        bool, typer.Option("--dev", help="Add a server with Temporal's UI, and reload on change.")
    ] = False,
    port: Annotated[int, typer.Option(min=0, help="The port of --dev's server.")] = 7233,
    ui_port: Annotated[int, typer.Option(min=0, help="The port of --dev's UI.")] = 8233,
    *,
    server: Server,
) -> Status:
    """Serve workflows and the activities that they name.

    SIGTERM or Ctrl-C stops it, once running activities have finished.
    """
    if dev and (server.address or server.profile):
        raise Misuse("--dev starts its own server; leave out --address and --profile")
    if dev and SERVER not in os.environ:
        return asyncio.run(develop(context.obj, port, ui_port))
    serve = work  # This loads our modules before the user's folder is on the path.
    catalogue = Catalogue.of(modules, needs_workflows=False)
    connection = server.connection()
    if dev:
        connection.embed(os.environ[SERVER])
        connection.store_by_default_in(local_state.STORAGE)
    terminal.log(log_level.upper())
    return asyncio.run(
        serve(
            catalogue,
            connection,
            task_queue=task_queue,
            every_queue=dev,
            supplied=activities or [],
            drain=(2 if dev else 30) if drain is None else drain,
            metrics=metrics,
            ready=ready,
        )
    )


@command(app)
def trace_(
    id: Id,
    modules: Annotated[
        list[str] | None,
        typer.Argument(metavar="[MODULE]...", help="Otherwise found under the current folder."),
    ] = None,
    *,
    server: Server,
) -> Status:
    """Show a run's commands, and where it waits or why it is stuck.

    The run's history is replayed here, so no worker is needed and nothing is run again.
    """
    terminal.log("CRITICAL")
    return asyncio.run(trace(id, modules or [], server.connection()))


@command(app)
def replay_(
    modules: Modules,
    history: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="A history, a recording or a folder. Repeatable."),
    ] = None,
    query: Annotated[
        str | None,
        typer.Option(help="Which runs on the server. Otherwise the open runs of these workflows."),
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="At most this many of them.")] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Keep their histories here.")
    ] = None,
    ignore_arguments: Annotated[
        bool, typer.Option("--ignore-arguments", help="Accept changed values, as Temporal does.")
    ] = False,
    *,
    server: Server,
) -> Status:
    """Check that this code can carry on the runs that other code began.

    The runs come from the server, or with --history from files.
    """
    if history and (query is not None or limit or save):
        raise Misuse("--query, --limit and --save are for a server's runs; leave out --history")
    terminal.log("CRITICAL")
    return asyncio.run(
        replay(
            Catalogue.of(modules).workflows,
            server.connection(),
            paths=history or [],
            query=query,
            limit=limit,
            save=save,
            arguments=not ignore_arguments,
        )
    )


@command(app)
def check_(modules: Modules, codec: CodecName = None) -> Status:
    """Find non-determinism, missing yields and unsupported types."""
    return check(modules, references.codec(codec))
