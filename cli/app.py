"""The subcommands and their options. Each imports its own module late, to keep start-up quick."""

from __future__ import annotations

import asyncio
import contextlib
import enum
import os
import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..dsl import Failure, ServerRefused, ServerUnavailable, UsageError
from . import references, terminal
from .catalogue import Catalogue
from .outcomes import Misuse, Status

if TYPE_CHECKING:
    from .connection import Connection

app = typer.Typer(
    help="Durable Temporal workflows, written as generators. To signal, query, cancel or list "
    "runs, use the `temporal` command.",
    epilog="Exit status: 0 success, 1 failure, 2 misuse, 3 no server, 4 stuck, 130 interrupted.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        terminal.output(f"yieldwork {version('yieldwork')}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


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
Address = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="The server, in place of TEMPORAL_ADDRESS.")
]
Profile = Annotated[str | None, typer.Option(metavar="NAME", help="A profile of temporal.toml.")]
CodecName = Annotated[
    str | None,
    typer.Option(
        "--codec",
        metavar="MODULE:NAME",
        envvar="YIELDWORK_CODEC",
        help="A Codec, or a function that gives one.",
    ),
]
Options = Annotated[
    str | None,
    typer.Option(
        metavar="MODULE:NAME",
        envvar="YIELDWORK_OPTIONS",
        help="A dict of keywords for Client.connect and Worker, or a function that gives one.",
    ),
]
Activities = Annotated[
    list[str] | None,
    typer.Option(
        metavar="MODULE:NAME",
        help="An object whose methods are activities, or a class or function that makes one or a "
        "list of them. Repeatable.",
    ),
]


def _name(value: str | None) -> str | None:
    if value is not None and (not value or value != value.encode(errors="replace").decode()):
        raise typer.BadParameter("it is empty, or not UTF-8 text")
    return value


def _connection(
    profile: str | None, address: str | None, codec: str | None, options: str | None
) -> Connection:
    from .connection import Connection

    return Connection(profile, address, references.codec(codec), references.options(options))


@app.command()
def run(
    workflow: Annotated[str, typer.Argument(metavar="MODULE:WORKFLOW")],
    args: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ARG]...", help="JSON, @file, or @- for standard input."),
    ] = None,
    interpreter: Annotated[
        Interpreter, typer.Option("--in", help="Durably, or through the client interpreter.")
    ] = Interpreter.worker,
    id: Annotated[
        str | None, typer.Option(metavar="ID", callback=_name, help="The run's id.")
    ] = None,
    task_queue: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            callback=_name,
            help="Serve nothing here; use the workers of this queue.",
        ),
    ] = None,
    activities: Activities = None,
    codec: CodecName = None,
    options: Options = None,
    address: Address = None,
    profile: Profile = None,
) -> Status:
    """Run a workflow, and print its result as JSON.

    The command stream goes to standard error. With no server configured, it starts one for this
    run alone. Ctrl-C cancels the run and waits for its undos.
    """
    from .run import run

    results = sys.stdout
    with contextlib.redirect_stdout(sys.stderr):  # The user's own prints would spoil the JSON.
        terminal.log("WARNING", brief=True)
        return asyncio.run(
            run(
                workflow,
                args or [],
                _connection(profile, address, codec, options),
                durable=interpreter is Interpreter.worker,
                id=id,
                task_queue=task_queue,
                supplied=activities or [],
                results=results,
            )
        )


@app.command()
def worker(
    context: typer.Context,
    modules: Modules,
    task_queue: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", callback=_name, help="Otherwise the workflows' own, or `default`."
        ),
    ] = None,
    activities: Activities = None,
    codec: CodecName = None,
    options: Options = None,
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
    address: Address = None,
    profile: Profile = None,
) -> Status:
    """Serve workflows and the activities that they name.

    SIGTERM or Ctrl-C stops it, once running activities have finished.
    """
    from .dev import SERVER, develop
    from .worker import work

    if dev and (address or profile):
        raise Misuse("--dev starts its own server; leave out --address and --profile")
    if dev and SERVER not in os.environ:
        return asyncio.run(develop(context.obj, port, ui_port))
    catalogue = Catalogue.of(modules, needs_workflows=False)
    connection = _connection(profile, address, codec, options)
    if dev:
        connection.embed(os.environ[SERVER])
    terminal.log(log_level.upper())
    return asyncio.run(
        work(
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


@app.command()
def trace(
    id: Annotated[str, typer.Argument(metavar="ID", callback=_name)],
    modules: Annotated[
        list[str] | None,
        typer.Argument(metavar="[MODULE]...", help="Otherwise found under the current folder."),
    ] = None,
    codec: CodecName = None,
    options: Options = None,
    address: Address = None,
    profile: Profile = None,
) -> Status:
    """Show a run's commands, and where it waits or why it is stuck.

    The run's history is replayed here, so no worker is needed and nothing is run again.
    """
    from .trace import trace

    terminal.log("CRITICAL")
    return asyncio.run(trace(id, modules or [], _connection(profile, address, codec, options)))


@app.command()
def replay(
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
    codec: CodecName = None,
    options: Options = None,
    address: Address = None,
    profile: Profile = None,
) -> Status:
    """Check that this code can carry on the runs that other code began.

    The runs come from the server, or with --history from files.
    """
    from .replay import replay

    if history and (query is not None or limit or save):
        raise Misuse("--query, --limit and --save are for a server's runs; leave out --history")
    terminal.log("CRITICAL")
    return asyncio.run(
        replay(
            Catalogue.of(modules).workflows,
            _connection(profile, address, codec, options),
            paths=history or [],
            query=query,
            limit=limit,
            save=save,
            arguments=not ignore_arguments,
        )
    )


@app.command()
def check(modules: Modules, codec: CodecName = None) -> Status:
    """Find non-determinism, missing yields and unsupported types."""
    from .check import check

    return check(modules, references.codec(codec))


def run_command(arguments: list[str]) -> int:
    """Run a subcommand, and turn each way in which it can end into a message and a status."""
    try:
        return int(
            app(arguments or ["--help"], "yieldwork", standalone_mode=False, obj=arguments) or 0
        )
    except (KeyboardInterrupt, typer.Abort):
        return Status.INTERRUPTED
    except (ServerUnavailable, ServerRefused) as error:
        terminal.print_error(str(error))
        return Status.NO_SERVER
    except (Misuse, UsageError, Failure) as error:
        terminal.print_error(str(error))
    except Exception as error:
        # The parser's errors are click's or typer's own, depending on the release.
        if not hasattr(error, "format_message"):
            terminal.print_error(f"this is a bug in yieldwork\n{traceback.format_exc()}")
            return Status.CRASHED
        terminal.print_error(f"{error.format_message()} (see --help)")
    return Status.MISUSE
