"""Testing workflows: a simulation on a virtual clock, and a real server when one is wanted.

It may import anything but `cli`. The simulation loads neither temporalio nor pytest.
"""

from ..interpreters.kernel.limits import Limits
from ..interpreters.kernel.transcript import Transcript
from .fakes import Fake
from .simulation import Simulation

__all__ = ["Fake", "Limits", "Simulation", "Transcript"]
