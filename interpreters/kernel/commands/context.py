"""`Version`, `Patched`, `Now`, `Random`, `NewId`, `Info`, `Log`, `Observe` and `Upsert`."""

import logging
import random
import uuid
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from ....dsl import (
    Info,
    Log,
    NewId,
    Now,
    Observe,
    Patched,
    Random,
    RunInfo,
    Upsert,
    UsageError,
    Version,
)
from ...protocol.effects import SetProperties, WriteLog
from ...protocol.options import properties
from ...protocol.outcomes import decode_or_raise
from ..contexts import independent_copy
from ..scope import Routine, Scope

if TYPE_CHECKING:
    from ..run import Run

_EPOCH = datetime.fromtimestamp(0, UTC)


def version(run: Run, scope: Scope, command: Version) -> str:
    site, names = command.site, command.names
    if site not in run.versions:
        marked = (name for name in reversed(names[1:]) if run.patched(f"{site}:{name}"))
        run.versions[site] = next(marked, names[0])
        if run.versions[site] == names[0]:
            # Once older names are retired the first has marks in history, which must be claimed.
            # Alone, it goes on marking, so that a rollback still knows which way a run went.
            _deprecate_patch(run, f"{site}:{names[0]}")
    elif run.versions[site] in names[1:]:
        # A name that a simulation chose is marked as a real run's is. A repeat adds nothing.
        run.patched(f"{site}:{run.versions[site]}")
    if run.versions[site] not in names:
        raise UsageError(f"this run follows {run.versions[site]!r} at {site!r}, not one of {names}")
    return run.versions[site]


def patched(run: Run, scope: Scope, command: Patched) -> bool:
    if not command.deprecated:
        # A simulation plays a run that passed here earlier with `versions={id: "old"}`.
        return run.versions.get(command.id) != "old" and run.patched(command.id)
    _deprecate_patch(run, command.id)
    return True


def _deprecate_patch(run: Run, name: str) -> None:
    run.driver.deprecate_patch(name)
    run.admission.count_marker(name)
    if run.observer:
        run.observer.patch_checked(name)


def now(run: Run, scope: Scope, command: Now) -> datetime:
    return run.driver.now()


def generator(run: Run, scope: Scope, command: Random) -> random.Random:
    return run.driver.random()


def fresh_id(
    run: Run, version: int = 4, source: random.Random | None = None, time: datetime | None = None
) -> str:
    """A UUID drawn as the SDK draws it, so that a ported workflow's children keep their ids."""
    bits = (source or run.driver.random()).getrandbits
    if version == 4:
        made = str(uuid.UUID(int=bits(128), version=4))
    else:  # RFC 9562: milliseconds, the version, random bits, the variant, and more random bits.
        milliseconds = ((time or run.driver.now()) - _EPOCH) // timedelta(milliseconds=1)
        made = str(
            uuid.UUID(int=milliseconds << 80 | 7 << 76 | bits(12) << 64 | 2 << 62 | bits(62))
        )
    if run.observer:
        run.observer.id_generated(made)
    return made


def new_id(run: Run, scope: Scope, command: NewId) -> str:
    return fresh_id(run, command.version)


def info(run: Run, scope: Scope, command: Info) -> RunInfo:
    return run.lifetime.facts.info()


def log(run: Run, scope: Scope, command: Log) -> None:
    text = command.message % command.args if command.args else command.message
    run.notify(WriteLog(command.level, text, dict(command.extra or ()), scope.context.copy()))


def observe(run: Run, scope: Scope, command: Observe) -> None:
    if run.admission.replaying:
        return
    try:
        # In a copy, since a replay would not repeat whatever it sets.
        independent_copy(scope.context).run(command.fn, *command.args, **command.options)
    except Exception as error:
        # Not a line of the transcript, which a replay could not give again.
        text = f"Observe at {scope.place()} raised {type(error).__name__}: {error}"
        run.notify(WriteLog(logging.ERROR, text, context=scope.context.copy()))


def encode_upsert(run: Run, command: Upsert) -> tuple[SetProperties, int]:
    effect = SetProperties(properties(run.codec, command.values, command.memo))
    return effect, effect.size()


def upsert(run: Run, scope: Scope, command: Upsert) -> Routine[None]:
    effect: SetProperties = scope.encoded_for(command)
    decode_or_raise(run.codec, (yield run.operations.perform(scope, effect)), None, "Upsert")
    run.lifetime.facts.upserted(effect.properties)
