"""`Map`, which is a program in `interpreters/maps`, and what that program needs of its run."""

from typing import TYPE_CHECKING, Any

import msgspec

from ....codecs.crossings import check_signature
from ....codecs.raw import RawJson
from ....dsl.maps import Map
from ...maps import Environment, GetEnvironment, callees_of, run_map
from ...protocol.progress import PROGRESS, Readings
from ..scope import Routine, Scope
from ..steps import set_verdict
from .branches import await_child
from .composite import perform_each

if TYPE_CHECKING:
    from ..run import Run


def check_map(run: Run, command: Map[Any]) -> tuple[None, int]:
    """Refuse functions of the wrong types at the user's yield. Items are encoded as they go."""
    for kind, fn, signature in callees_of(command):
        check_signature(run.codec, signature)
        if kind == "activity":
            run.operations.names.add(fn, command.step_options if fn is command.step else {})
        if run.observer:
            run.observer.callee_used(kind, fn, signature)
    return None, 0


def map_items(run: Run, scope: Scope, command: Map[Any]) -> Routine[Any]:
    if command.undo is None:  # However it fails, some items may have been done.
        set_verdict(scope, "retried")
    # In a scope of its own, so that its undos have run by the time that its failure is raised.
    inside = run.fork(scope, "call", "")
    inside.frames.append(perform_each(run, inside, run_map(command)))
    yield from await_child(run, scope, inside)
    scope.adopt(inside)
    return inside.result()


def environment(run: Run, scope: Scope, command: GetEnvironment) -> Environment:
    readings = run.tasks.map_readings

    def answer(_: None) -> RawJson:
        found = Readings(run.driver.info().run_id, [read() for read in readings])
        return RawJson(msgspec.json.encode(found))

    run.queries.handlers[PROGRESS.name] = PROGRESS, answer
    versioning, report = run.definition.versioning, run.status.failing.report
    return Environment(run.codec, run.admission.exceeds, readings, versioning, report)
