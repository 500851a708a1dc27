"""`Version`, `Now`, `Random`, `NewId`, `Info`, `Log` and `Upsert`."""

from __future__ import annotations

import random
import uuid
from datetime import datetime
from typing import TYPE_CHECKING

import attrs

from ....dsl import Info, Log, NewId, Now, Random, RunInfo, Upsert, UsageError, Version
from ...protocol.effects import SetProperties, WriteLog
from ...protocol.options import properties
from ...protocol.outcomes import decode_or_raise
from ..scope import Routine, Scope

if TYPE_CHECKING:
    from ..run import Run


def version(run: Run, scope: Scope, command: Version) -> str:
    site, names = command.site, command.names
    if site not in run.versions:
        marked = (name for name in reversed(names[1:]) if run.patched(f"{site}:{name}"))
        run.versions[site] = next(marked, names[0])
        if run.versions[site] == names[0]:
            # Once older names are retired the first has marks in history, which must be claimed.
            # Alone, it goes on marking, so that a rollback still knows which way a run went.
            run.driver.deprecate_patch(f"{site}:{names[0]}")
            run.admission.count_marker(f"{site}:{names[0]}")
            if run.observer:
                run.observer.patch_checked(f"{site}:{names[0]}")
    elif run.versions[site] in names[1:]:
        # A name that a simulation chose is marked as a real run's is. A repeat adds nothing.
        run.patched(f"{site}:{run.versions[site]}")
    if run.versions[site] not in names:
        raise UsageError(f"this run follows {run.versions[site]!r} at {site!r}, not one of {names}")
    return run.versions[site]


def now(run: Run, scope: Scope, command: Now) -> datetime:
    return run.driver.now()


def generator(run: Run, scope: Scope, command: Random) -> random.Random:
    return run.driver.random()


def fresh_id(run: Run) -> str:
    """A UUID drawn as the SDK draws it, so that a ported workflow's children keep their ids."""
    made = str(uuid.UUID(int=run.driver.random().getrandbits(128), version=4))
    if run.observer:
        run.observer.id_generated(made)
    return made


def new_id(run: Run, scope: Scope, command: NewId) -> str:
    return fresh_id(run)


def info(run: Run, scope: Scope, command: Info) -> RunInfo:
    found = run.driver.info()
    if policy := run.lifetime.policy:
        found = attrs.evolve(found, attempt=policy.attempt)
    # A backlog too large to carry must be read, which a loop that heeds the advice would never do.
    return attrs.evolve(found, should_continue=False) if run.mailbox.overflowing() else found


def log(run: Run, scope: Scope, command: Log) -> None:
    text = command.message % command.args if command.args else command.message
    run.notify(WriteLog(command.level, text))


def encode_upsert(run: Run, command: Upsert) -> tuple[SetProperties, int]:
    effect = SetProperties(properties(run.codec, command.values, command.memo))
    return effect, effect.size()


def upsert(run: Run, scope: Scope, command: Upsert) -> Routine[None]:
    outcome = yield run.operations.perform(scope, scope.encoded_for(command))
    decode_or_raise(run.codec, outcome, None, "Upsert")
