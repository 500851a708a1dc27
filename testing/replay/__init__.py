"""Checking that the present code can continue the runs in histories and recordings.

Start with `check`. It may import `simulation` and what that may.
"""

from .check import Verdict, check_replay, check_replay_on_server, summary, verdicts
from .comparison import Difference
from .sources import ReplaySource, fetch, load, save_histories

__all__ = [
    "Difference",
    "ReplaySource",
    "Verdict",
    "check_replay",
    "check_replay_on_server",
    "fetch",
    "load",
    "save_histories",
    "summary",
    "verdicts",
]
