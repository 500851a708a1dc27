"""`Version`, `Now`, `Random`, `NewId`, `Info`, `Log` and `Upsert`."""

from __future__ import annotations

import random
import uuid
from datetime import datetime
from typing import TYPE_CHECKING

import attrs

from ....dsl import Info, Log, NewId, Now, Random, RunInfo, Upsert, UsageError, Version
from ..effects import SetProperties, WriteLog
from ..exchanges import properties, settle
from ..scope import Scope, Steps

if TYPE_CHECKING:
    from ..run import Run


def version(run: Run, scope: Scope, command: Version) -> str:
    site, names = command.site, command.names
    if site not in run.versions:
        marked = (name for name in reversed(names[1:]) if run.world.mark(f"{site}:{name}"))
        run.versions[site] = next(marked, names[0])
        if run.versions[site] == names[0]:
            # Once older names are retired the first has marks in history, which must be claimed.
            # Alone, it goes on marking, so that a rollback still knows which way a run went.
            run.world.retire(f"{site}:{names[0]}")
    elif run.versions[site] in names[1:]:
        # A name that a simulation chose is marked as a real run's is. A repeat adds nothing.
        run.world.mark(f"{site}:{run.versions[site]}")
    if run.versions[site] not in names:
        raise UsageError(f"this run follows {run.versions[site]!r} at {site!r}, not one of {names}")
    return run.versions[site]


def now(run: Run, scope: Scope, command: Now) -> datetime:
    return run.world.now()


def generator(run: Run, scope: Scope, command: Random) -> random.Random:
    return run.world.random()


def fresh_id(run: Run) -> str:
    """A UUID drawn as the SDK draws it, so that a ported workflow's children keep their ids."""
    made = str(uuid.UUID(int=run.world.random().getrandbits(128), version=4))
    if run.recorder:
        run.recorder.generated.append(made)
    return made


def new_id(run: Run, scope: Scope, command: NewId) -> str:
    return fresh_id(run)


def info(run: Run, scope: Scope, command: Info) -> RunInfo:
    found = run.world.info()
    # A backlog too large to carry must be read, which a loop that heeds the advice would never do.
    return attrs.evolve(found, should_continue=False) if run.mailbox.overflowing() else found


def log(run: Run, scope: Scope, command: Log) -> None:
    text = command.message % command.args if command.args else command.message
    run.notify(WriteLog(command.level, text))


def seal_upsert(run: Run, command: Upsert) -> tuple[SetProperties, int]:
    effect = SetProperties(properties(run.codec, command.values, command.memo))
    return effect, effect.size()


def upsert(run: Run, scope: Scope, command: Upsert) -> Steps[None]:
    outcome = yield run.operations.perform(scope, scope.sealed(command))
    settle(run.codec, outcome, None, "Upsert")
