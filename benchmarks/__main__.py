"""Print the table. Name modules, as in `python -m benchmarks replay codec`, to run only those."""

import multiprocessing
import os
import platform
import sys
from concurrent.futures import ProcessPoolExecutor

from benchmarks.report import measure, show

MODULES = (
    "replay",
    "share",
    "live",
    "codec",
    "simulation",
    "memory",
    "batch",
    "maps",
    "explore",
    "wide",
    "attention",
    "streams",
    "storage",
    "checkpoints",
    "jobs",
)


if __name__ == "__main__":
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores\n")
    print("| Measure | Figure |\n|---|--:|")
    for name in sys.argv[1:] or MODULES:
        # A process each, so that none measures what another has left behind.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            show(process.submit(measure, name).result())
