"""`python -m tests.chaos`: every saga ends whole or undone, and a deploy loses nothing."""

import sys

from tests.chaos.harness import parser_for, run_and_print
from tests.chaos.rollout import Rollout
from tests.chaos.runner import ChaosRunner


def main():
    parser = parser_for(__doc__, broken="break the rules that are checked", sagas=500, kills=25)
    parser.add_argument("--accounts", type=int, default=72, help="for each phase of the deploys")
    parser.add_argument("--only", choices=["crashes", "deploys"])
    options = parser.parse_args()
    if not 0 < options.kills <= options.sagas:
        parser.error("--kills must be from 1 to --sagas")
    parts = {
        "crashes": (ChaosRunner, options, options.sagas, options.kills),
        "deploys": (Rollout, options, options.accounts),
    }
    failed = 0
    for name in [options.only] if options.only else parts:
        print(name)
        failed += run_and_print(*parts[name])
    return failed


if __name__ == "__main__":
    sys.exit(main())
