"""The `yieldwork` command. `app` declares the subcommands, and each has a module of its name.

It may import any other folder. `--help` and `check` do not load temporalio.
"""

import io
import sys

lazy from .app import run_command  # The embedded server's process needs no parser.

__all__ = ["main"]


def main() -> int:
    """Carry out the command line, and give the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # As on standard error, what the encoding lacks is escaped, so a report is never lost.
        sys.stdout.reconfigure(errors="backslashreplace")
    return run_command(sys.argv[1:])
