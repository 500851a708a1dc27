"""Testing workflows: a simulation on a virtual clock, and a real server when one is wanted.

`simulation` runs workflows, `replay` checks new code against old runs, and `exploration` injects
faults. It may import anything but `cli`.
The simulation loads neither temporalio nor pytest.
"""

from ..interpreters.protocol.limits import Limits
from ..interpreters.transcript import Transcript
from .exploration import BudgetSpent, Faults, Injection, Path, Report, explore
from .replay import (
    Difference,
    Verdict,
    check_replay,
    check_replay_on_server,
    save_histories,
    verdicts,
)
from .simulation import Fake, Recording, Simulation
lazy from ..interpreters.sdk.dev_server import start_server

__all__ = [
    "BudgetSpent",
    "Difference",
    "Fake",
    "Faults",
    "Injection",
    "Limits",
    "Path",
    "Recording",
    "Report",
    "Simulation",
    "Transcript",
    "Verdict",
    "check_replay",
    "check_replay_on_server",
    "explore",
    "save_histories",
    "start_server",
    "verdicts",
]
