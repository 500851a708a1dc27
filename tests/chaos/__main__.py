"""`python -m tests.chaos`: every saga ends whole or undone, and a deploy loses nothing."""

import argparse
import asyncio
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos.rollout import Rollout
from tests.chaos.runner import ChaosRunner


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sagas", type=int, default=500)
    parser.add_argument("--kills", type=int, default=25)
    parser.add_argument("--accounts", type=int, default=72, help="for each phase of the deploys")
    parser.add_argument("--only", choices=["crashes", "deploys"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--patience", type=float, default=900, help="seconds before giving up")
    parser.add_argument("--broken", action="store_true", help="break the rules that are checked")
    options = parser.parse_args()
    if not 0 < options.kills <= options.sagas:
        parser.error("--kills must be from 1 to --sagas")
    parts = {"crashes": _crashes, "deploys": _deploys}
    chosen = [options.only] if options.only else parts
    return sum(_has_violations(name, parts[name], options) for name in chosen)


def _crashes(folder, options):
    runner = ChaosRunner(folder, seed=options.seed, broken=options.broken)
    return runner.run(options.sagas, options.kills, options.patience)


def _deploys(folder, options):
    return Rollout(folder, broken=options.broken).run(options.accounts, options.patience)


def _has_violations(title, part, options):
    print(title)
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        report = asyncio.run(part(Path(folder), options))
    for name, count in report.figures.items():
        print(f"{count:>6,}  {name}")
    print(f"{len(report.violations):>6,}  violations, in {time.monotonic() - began:.0f} s")
    for violation in report.violations[:10]:
        print(violation)
    return bool(report.violations)


if __name__ == "__main__":
    sys.exit(main())
