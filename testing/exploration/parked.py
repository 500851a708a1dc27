"""`explore` as the operator of a step that one of its faults has parked."""

import msgspec

from ...interpreters.protocol.actions import MEND, Author, Mend
from ...interpreters.protocol.effects import AskUpdate
from ..simulation.server import Server

_AUTHOR = Author("explore", "nothing else could happen")


def fail_a_parked_step(server: Server) -> bool:
    """Make a parked step fail, which is the path that parking hides. Says whether there was one."""
    for id, run in server.runs.items():
        for step in run.run.status.failing.shown() if run.outcome is None else ():
            if step.parked:
                mend = Mend("fail", step.id, step.name, step.attempt, step.error, _AUTHOR)
                run.receive(AskUpdate(id, MEND, (msgspec.json.encode(mend),)), lambda _: None)
                return True
    return False
