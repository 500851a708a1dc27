"""The `yieldwork` command. `app` declares the subcommands, and each has a module of its name.

It may import any other folder. `--help` and `check` do not load temporalio.
"""

import sys

__all__ = ["main"]


def main() -> int:
    """Carry out the command line, and give the exit status."""
    # Late, since the embedded server's keeper loads this package and needs no parser.
    from .app import carry_out

    return carry_out(sys.argv[1:])
