"""Running a scenario under every combination of a few injected faults.

Start with `search`, then `injector`. It may import `simulation`, `replay` and what they may.
"""

from .faults import Faults, Injection
from .search import BudgetSpent, Path, Report, explore

__all__ = ["BudgetSpent", "Faults", "Injection", "Path", "Report", "explore"]
