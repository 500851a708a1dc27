"""The command as a whole. So that `--help` is quick, the library is imported only when needed."""

from typing import Annotated
lazy import traceback
lazy from importlib import metadata

import typer

from . import code_commands, run_commands
from .outcomes import Misuse, Status
lazy from ..dsl import Failure, ServerRefused, ServerUnavailable, UsageError
lazy from .terminal import print_error

app = typer.Typer(
    help="Durable Temporal workflows, written as generators.",
    epilog="Exit status: 0 success, 1 failure, 2 misuse, 3 no server, 4 stuck, 130 interrupted.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(code_commands.app)
app.add_typer(run_commands.app)


def _version(asked: bool) -> None:
    if asked:
        print(f"yieldwork {metadata.version('yieldwork')}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def run_command(arguments: list[str]) -> int:
    """Run a subcommand, and turn each way in which it can end into a message and a status."""
    try:
        return int(
            app(arguments or ["--help"], "yieldwork", standalone_mode=False, obj=arguments) or 0
        )
    except KeyboardInterrupt, typer.Abort:
        return Status.INTERRUPTED
    except Exception as error:
        return _report(error)


def _report(error: Exception) -> Status:
    if isinstance(error, Misuse | UsageError | Failure):
        print_error(str(error))
        unreached = isinstance(error, ServerUnavailable | ServerRefused)
        return Status.NO_SERVER if unreached else Status.MISUSE
    # The parser's errors are click's or typer's own, depending on the release.
    if hasattr(error, "format_message"):
        print_error(f"{error.format_message()} (see --help)")
        return Status.MISUSE
    print_error(f"this is a bug in yieldwork\n{traceback.format_exc()}")
    return Status.CRASHED
