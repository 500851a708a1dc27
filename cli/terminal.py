"""All that the command writes: never with a control character in it, or a secret."""

import contextlib
import functools
import json
import linecache
import logging
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import IO

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.text import Text

from ..interpreters.introspection.formatting import printable
from ..interpreters.introspection.frames import Place
from ..interpreters.transcript import Line
from .outcomes import Misuse


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Ignore a closed pipe: the reader has gone, but a run may be half done."""
        self.quiet = True
        _discard(self.file)


STDERR = _Console(stderr=True, soft_wrap=True)
_SECRETS: set[str] = set()
# The last is logged when a run ends while a reading of its progress is on its way.
_REPORTED = re.compile("WorkflowBug|gRPC call .* retried|Query not found when attempting")
_STYLES = {"-> raised": "red", "bug:": "bold red", "warning:": "yellow", "->": "green"}


def add_secret(secret: str) -> None:
    """Keep `secret` out of every message from now on."""
    if secret.strip():
        _SECRETS.add(secret.strip())


def clean(text: str) -> str:
    """`text` with secrets and control characters replaced."""
    for secret in sorted(_SECRETS, key=len, reverse=True):
        text = text.replace(secret, "<secret>")
    return "\n".join(map(printable, text.split("\n")))


def relative(place: object) -> str:
    """A place, or a message with places in it, less the path of the current folder."""
    here = os.getcwd() + os.sep
    return re.sub(rf"(?<!\S){re.escape(here)}", "", str(place))


def say(text: str, style: str = "") -> None:
    """Tell the person, on standard error."""
    STDERR.print(Text(clean(text), style))


def print_error(text: str) -> None:
    """Report an error. Its later lines are indented, so that none passes for a message of ours."""
    say("yieldwork: " + relative(text).replace("\n", "\n  "), "red")


def output(text: str) -> None:
    """Write what the command was asked for, on standard output."""
    _write(clean(text))


def _write(line: str) -> None:
    try:
        print(line, flush=True)
    except BrokenPipeError:  # The reader has gone, as `head` does, but an action may be half done.
        _discard(sys.stdout)


def _discard(file: IO[str]) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), file.fileno())


def output_json(data: bytes) -> None:
    """Write a JSON document as one line of standard output."""
    _write(as_json(data, sys.stdout.encoding or "ascii"))  # Under a progress bar it has none.


def table(rows: Sequence[Sequence[str]], indent: str = "") -> str:
    """Rows in columns, a line each. No cell is cut or wrapped, so that an id can be copied."""
    cells = [[printable(each) for each in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        indent + "  ".join(map(set_cell_size, row, widths, strict=True)).rstrip() for row in cells
    )


def confirm(question: str) -> bool:
    """Ask the person. Input that has ended is no answer, so a script must say `--yes`."""
    STDERR.print(Text(clean(f"{question} [y/N] ")), end="")
    # asyncio's own handler would leave the read waiting.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        answer = sys.stdin.buffer.readline() if sys.stdin else b""
    finally:
        signal.signal(signal.SIGINT, earlier)
    if not (answer and sys.stdin.isatty()):
        STDERR.print()
    if not answer:
        raise Misuse("there was no answer, so nothing was changed; give --yes to go ahead")
    return answer.strip().lower() in (b"y", b"yes")


@contextlib.contextmanager
def progress_bar(label: str, total: int | None) -> Iterator[Callable[[], None]]:
    """At a terminal, show a bar for the length of the block. It gives the call that advances it."""
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    # Output that goes to a pipe or a file must not be drawn above the bar instead.
    bar = Progress(*columns, console=STDERR, transient=True, redirect_stdout=sys.stdout.isatty())
    with bar if STDERR.is_terminal else contextlib.nullcontext():
        yield functools.partial(bar.advance, bar.add_task(label, total=total))


def as_json(data: bytes, encoding: str) -> str:
    """The same JSON, with whatever a terminal would act on or cannot encode spelled as escapes."""
    unicode = encoding.lower().startswith("utf")
    return "".join(
        each if each.isprintable() and (unicode or each.isascii()) else json.dumps(each)[1:-1]
        for each in data.decode()
    ).replace("\x7f", "\\u007f")


def show(line: Line, run: str = "") -> None:
    """One line of a live command stream. `run` names any run but the one that was asked for."""
    style = next((s for start, s in _STYLES.items() if line.text.startswith(start)), "")
    where = f"  {printable(run)}" if run else ""
    where += f"  {relative(line.place)}" if line.place else ""
    STDERR.print(Text.assemble((clean(str(line)), style), (clean(where), "dim")))


def quoted(place: Place) -> str:
    """A place with the source line that is there."""
    return f"{relative(place)}: {linecache.getline(place.file, place.line).strip()}"


class _Log(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else ""
        say(self.format(record).replace("\n", "\n  "), style)


def log(level: int | str, *, brief: bool = False) -> None:
    """Send logs to standard error, unless logging is configured already.

    A `brief` log has one line for a record, and leaves out those that the command reports itself.
    """
    handler = _Log()
    if brief:
        handler.setFormatter(_Brief())
        handler.addFilter(lambda record: not _REPORTED.search(f"{record.exc_info}{record.msg}"))
    logging.basicConfig(
        level=level, handlers=[handler], format="%(asctime)s %(levelname)s %(name)s %(message)s"
    )


class _Brief(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        error = record.exc_info[1] if record.exc_info else None
        activity = getattr(record, "temporal_activity", None)
        if activity and error:
            attempt = f"attempt {activity['attempt']} of {activity['activity_type']}"
            return f"{attempt} failed: {error}"
        return record.getMessage() + (f": {error}" if error else "")
