"""`python -m tests.chaos`: every saga must end wholly done or wholly undone."""

import argparse
import asyncio
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos.runner import ChaosRunner


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sagas", type=int, default=500)
    parser.add_argument("--kills", type=int, default=25)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--patience", type=float, default=900, help="seconds before giving up")
    parser.add_argument("--broken", action="store_true", help="let losers of races keep their work")
    options = parser.parse_args()
    if not 0 < options.kills <= options.sagas:
        parser.error("--kills must be from 1 to --sagas")
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        runner = ChaosRunner(Path(folder), seed=options.seed, broken=options.broken)
        report = asyncio.run(runner.run(options.sagas, options.kills, options.patience))
    for name, count in report.figures.items():
        print(f"{count:>6,}  {name}")
    print(f"{len(report.violations):>6,}  violations, in {time.monotonic() - began:.0f} s")
    for violation in report.violations[:10]:
        print(violation)
    return bool(report.violations)


if __name__ == "__main__":
    sys.exit(main())
