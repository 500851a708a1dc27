"""Testing workflows: a simulation on a virtual clock, and a real server when one is wanted.

It may import anything but `cli`. The simulation loads neither temporalio nor pytest.
"""

from ..interpreters.kernel.limits import Limits
from ..interpreters.kernel.transcript import Transcript
from .exploration import BudgetSpent, Path, Report, explore
from .fakes import Fake
from .faults import Faults, Injection
from .simulation import Simulation

__all__ = [
    "BudgetSpent",
    "Fake",
    "Faults",
    "Injection",
    "Limits",
    "Path",
    "Report",
    "Simulation",
    "Transcript",
    "explore",
]
