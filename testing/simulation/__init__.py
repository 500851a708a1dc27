"""Running workflows on a virtual clock, with no server, and recording what they do.

Start with `api`, then `server` and `run`. It may import `dsl`, `codecs` and `interpreters`, but
loads temporalio only to call a real activity or an interceptor.
"""

from .api import Simulation
from .fakes import Fake
from .recordings import Recording

__all__ = ["Fake", "Recording", "Simulation"]
