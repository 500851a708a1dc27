"""The options that subcommands share, and the declaring of a subcommand."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import typer

lazy from ..codecs import Codec
lazy from . import references
lazy from .connection import Connection


def nonempty(value: str | None) -> str | None:
    """Refuse an empty value, which is most often a shell variable that was not set."""
    if value is not None and (
        not value.strip() or value != value.encode(errors="replace").decode()
    ):
        raise typer.BadParameter("it is empty, or not UTF-8 text")
    return value


def _rate(value: float) -> float:
    if not 0.01 <= value <= 1000:  # Unlike the parser's own range, this refuses nan.
        raise typer.BadParameter("it must be from 0.01 to 1000")
    return value


def text_option(metavar: str, help: str, *names: str, **settings: Any) -> Any:
    """An option whose value is text that is not empty."""
    return typer.Option(*names, metavar=metavar, help=help, callback=nonempty, **settings)


Id = Annotated[str, typer.Argument(metavar="ID", callback=nonempty)]
Json = Annotated[bool, typer.Option("--json", help="Write JSON, for scripts.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Go ahead without asking.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show what would be done.")]
Reason = Annotated[str | None, text_option("TEXT", "Why. It is kept in the run's history.")]
CodecName = Annotated[
    str | None,
    typer.Option(
        "--codec",
        metavar="MODULE:NAME",
        envvar="YIELDWORK_CODEC",
        help="A Codec, or a function that gives one.",
    ),
]


class Server(NamedTuple):
    """The options of every subcommand that makes a client."""

    codec: CodecName = None
    options: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE:NAME",
            envvar="YIELDWORK_OPTIONS",
            help="A dict of keywords for Client.connect and Worker, or a function that gives one.",
        ),
    ] = None
    storage: Annotated[
        str | None,
        text_option("FOLDER|URL", "Where large values are kept.", envvar="YIELDWORK_STORAGE"),
    ] = None
    address: Annotated[
        str | None, text_option("HOST:PORT", "The server, in place of TEMPORAL_ADDRESS.")
    ] = None
    profile: Annotated[str | None, text_option("NAME", "A profile of temporal.toml.")] = None

    def connection(self) -> Connection:
        # `Connection` loads the SDK, which must come before the user's folder is on the path.
        return Connection(self.profile, self.address, *self._load())

    def _load(self) -> tuple[Codec, dict[str, Any]]:
        with contextlib.redirect_stdout(sys.stderr):  # A module's prints would spoil the JSON.
            codec, options = references.codec(self.codec), references.options(self.options)
        return codec, options | ({"storage": self.storage} if self.storage else {})


class Filters(NamedTuple):
    """The options that choose runs. A run must match them all."""

    query: Annotated[str | None, text_option("FILTER", "In Temporal's filter language.")] = None
    workflow: Annotated[str | None, text_option("NAME", "Runs of this workflow.")] = None
    state: Annotated[
        str | None,
        text_option(
            "STATE", "running, completed, failed, cancelled, terminated or timed_out.", "--state"
        ),
    ] = None
    attention: Annotated[
        bool, typer.Option("--attention", help="Runs that need a person to act.")
    ] = False


class Bulk(NamedTuple):
    """The options of an action, most of them for when it is on many runs."""

    ids: Annotated[
        str | None, text_option("FILE", "The runs in a file, one id a line; - is standard input.")
    ] = None
    yes: Yes = False
    dry_run: DryRun = False
    rate: Annotated[
        float,
        typer.Option(metavar="N", callback=_rate, help="At most this many runs a second."),
    ] = 10
    wait: Annotated[
        int,
        typer.Option(metavar="SECONDS", min=1, max=86_400, help="How long to wait for each run."),
    ] = 60
    json: Json = False


class Author(NamedTuple):
    """The options that go into a run's history with an action."""

    reason: Reason = None
    by: Annotated[str | None, text_option("NAME", "Who acts, if not this user.", "--by")] = None

    def keywords(self) -> dict[str, Any]:
        return {"reason": self.reason or "", "by": self.by}


_GROUPS = {group: inspect.signature(group).parameters for group in (Server, Filters, Bulk, Author)}


def command[F: Callable[..., Any]](app: typer.Typer) -> Callable[[F], F]:
    """As `app.command`, but a parameter whose type is a group above stands for all its options.

    A trailing underscore is left off the subcommand's name.
    """

    def declare(function: F) -> F:
        own = inspect.signature(function).parameters
        groups = {key: each.annotation for key, each in own.items() if each.annotation in _GROUPS}

        @functools.wraps(function, assigned=("__name__", "__doc__"))
        def expanded(**given: Any) -> Any:
            for key, group in groups.items():
                given[key] = group(*map(given.pop, group._fields))
            return function(**given)

        parameters = [
            field.replace(kind=field.KEYWORD_ONLY)
            for each in own.values()
            for field in (_GROUPS[each.annotation].values() if each.name in groups else [each])
        ]
        vars(expanded)["__signature__"] = inspect.Signature(parameters)
        app.command(function.__name__.removesuffix("_"))(expanded)
        return function

    return declare
