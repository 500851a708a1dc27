"""How far a run's maps have got: what each run answers, and the request that adds those up."""

import msgspec

from ...codecs import Codec
from ...codecs.failures import decode_failure
from ...codecs.raw import RawJson
from ...dsl import NotHandled, Query, RunNotFound
from ...dsl.maps import Progress
from .effects import ReadValue
from .outcomes import failed_with
from .requests import RunRequest

#: Answers a `Readings`.
PROGRESS: Query[None, RawJson] = Query("yieldwork.progress", None, RawJson)


class Reading(msgspec.Struct):
    """One run's count for one map, less what the child runs in `running` have done."""

    done: int = 0
    failed: int = 0
    total: int | None = None
    running: list[str] = []
    over: bool = False


class Readings(msgspec.Struct):
    """Those of one run."""

    run_id: str
    maps: list[Reading]


def read_progress(codec: Codec, id: str, is_child: bool = False) -> RunRequest[Progress]:
    """The sum over a run's maps and their child runs. Queries add nothing to any history."""
    outcome = yield ReadValue(id, PROGRESS.name, ())
    # A child that has been asked for may not have been started yet.
    if failed_with(outcome, NotHandled) or (is_child and failed_with(outcome, RunNotFound)):
        return Progress()
    if not isinstance(outcome, bytes):
        raise decode_failure(codec, outcome)
    done = failed = 0
    totals = []
    for reading in msgspec.json.decode(outcome, type=Readings).maps:
        done, failed, total = done + reading.done, failed + reading.failed, reading.total
        for child in reading.running:
            below = yield from read_progress(codec, child, True)
            done, failed = done + below.done, failed + below.failed
            if total is None and below.total is not None:
                total = reading.done + reading.failed + below.total
        totals.append(total)
    known = [each for each in totals if each is not None]
    return Progress(done, failed, sum(known) if known and known == totals else None)
