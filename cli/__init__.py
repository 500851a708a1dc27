"""The `yieldwork` command. `app` declares the subcommands, and each has a module of its name.

It may import any other folder. `--help` and `check` do not load temporalio.
"""

from .app import main

__all__ = ["main"]
