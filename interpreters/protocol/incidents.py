"""The requests behind `status()` and an operator's actions, for clients and the simulation alike.

A step of an open run is mended by an update that the run's kernel handles. What a closed run owes
is settled by *undo runs*, whose ids follow from that run's, so that the server lets only one of
two operators start the next. The latest one's note says what is left.
"""

import itertools
from collections.abc import Callable, Iterable
from typing import Any, Literal

import attrs
import msgspec

from ...codecs import Codec
from ...codecs.crossings import encode
from ...dsl import (
    AlreadyStarted,
    Failing,
    NotHandled,
    RunNotFound,
    RunStatus,
    ServerUnavailable,
    UsageError,
)
from ...dsl.options import require_name
from ...dsl.signatures import type_of
from . import requests
from .actions import MEND, UNDO_PREFIX, Author, Mend, Rerun, UndoRequest, undo_run_id
from .effects import AskUpdate, GetStatus, ReadValue, Settings, StartRun
from .outcomes import decode_or_raise, failed_with
from .requests import RunRequest
from .status import SKIP, SURVEY, RunDescription, StatusNote, Survey

UNKNOWN_DEBT = "unknown", "no worker has replayed the run to find what it owes; undo() will"
NO_ANSWER = "unknown: no worker has answered"
_LISTED, _TEXT_LENGTH = 20, 2_000


def debts_unknown(status: RunStatus) -> bool:
    """Whether no worker has said what a run owes."""
    return [(each.name, each.reason) for each in status.owed] == [UNKNOWN_DEBT]


def require_debts_known(id: str, status: RunStatus) -> None:
    """Refuse an action that depends on what the run `id` owes, if no worker has said."""
    if debts_unknown(status):
        raise ServerUnavailable(f"no worker has said in time what {id} owes; try again, or undo it")


@attrs.define
class _Standing:
    """A run, and its latest undo run if it has had any."""

    run: RunDescription
    undo: RunDescription | None = None
    undo_runs: int = 0
    settled: str = "0"

    def undo_id(self, id: str, later: int = 0) -> str:
        return undo_run_id(id, self.run.run_id, self.undo_runs + later)

    @property
    def undoing(self) -> RunDescription | None:
        return self.undo if self.undo and self.undo.open else None

    def status(self) -> RunStatus:
        status = self.run.status()
        if not self.undoing:
            return status
        undo = self.undoing.status()
        error = f"its undo() is stuck: {undo.error}" if undo.error else status.error
        return attrs.evolve(status, error=error, waiting=undo.waiting, failing=undo.failing)


class Incidents:
    """The requests for one workflow id. `user` names whoever gives no `by=`."""

    def __init__(self, codec: Codec, id: str, user: Callable[[], str] = str) -> None:
        self._codec, self._id, self._user = codec, id, user

    def status(self, *, brief: bool = False, patient: bool = False) -> RunRequest[RunStatus]:
        """Where the run stands. A `brief` answer asks no worker about an open run.

        A `patient` one waits for a worker for as long as an action does.
        """
        found = yield from requests.describe_run(self._codec, GetStatus(self._id))
        if not brief:
            yield from requests.fetch_unread(self._codec, self._id, found)
        standing = yield from self._standing(found, find_owed=True, patient=patient)
        id, open = self._open_run(standing)
        if open and not brief and open.state != "stuck":
            survey = None if open.unserved else (yield from self._survey(id, patient=patient))
            if survey is None and not open.unserved:  # It may have become stuck meanwhile.
                now = yield from requests.describe_run(self._codec, GetStatus(id))
                if now.state == "stuck":
                    open.state, open.error, survey = now.state, now.error, Survey()
            open.add(survey or Survey(waiting=[NO_ANSWER]))
        return standing.status()

    def mend(
        self,
        action: Literal["retry", "resolve", "fail", "skip"],
        step: str,
        reason: str,
        by: str | None,
        value: object = None,
    ) -> RunRequest[None]:
        """Act on a failing step, an unreadable message, or something that a closed run owes."""
        require_name(step, f"the step to {action}")
        codec, author = self._codec, self._author(by, reason)
        data = encode(codec, value, type_of(value), f"result of {step}")
        found = yield from requests.describe_run(codec, GetStatus(self._id))
        standing = yield from self._standing(found, find_owed=True, patient=action == "skip")
        id, open = self._open_run(standing)
        if open is None:
            return (yield from self._mend_closed(standing, action, step, author))
        if open.state == "stuck":
            raise NotHandled(f"{id} is stuck, and takes no action until a fix is deployed")
        # In this order, a retry that comes between the two cannot look like more failed attempts.
        survey = yield from self._survey(id, patient=True, needed=True)
        open = yield from requests.describe_run(codec, GetStatus(id))
        open.add(survey := survey or Survey())
        if action == "skip" and step in survey.unreadable:
            args = msgspec.json.encode(step), msgspec.json.encode(f"{reason} (by {author.by})")
            yield from requests.send_update(codec, AskUpdate(id, SKIP, args), None)
            return None
        held = survey.unreadable if action == "skip" else []
        seen = _choose(id, step, open.status().failing, held)
        number = survey.numbers.get(seen.id, 0)
        if not number and seen.id not in (each.id for each in survey.failing):
            raise NotHandled(f"{id} did not know of {seen.name} just now; repeat this in a moment")
        about = seen.id, seen.name, seen.attempt, seen.error
        mend = Mend(action, *about, author, data.decode(), number)
        yield from requests.send_update(
            codec, AskUpdate(id, MEND, (msgspec.json.encode(mend),)), None
        )
        return None

    def undo(self, reason: str, by: str | None, wait: bool) -> RunRequest[None]:
        """Run what a closed run owes, or wait for whoever is doing that."""
        author = self._author(by, reason)
        found = yield from requests.describe_run(self._codec, GetStatus(self._id))
        if found.open:
            raise NotHandled(f"{self._id} is {found.state}; cancel() has an open run undo its work")
        if found.state == "completed" and not found.may_owe:
            raise NotHandled(f"{self._id} has completed, and owes nothing")
        standing = yield from self._standing(found, find_owed=False)
        while standing.undoing or standing.run.may_owe:
            id = standing.undo_id(self._id, later=not standing.undoing)
            if not standing.undoing:
                yield from self._start_undo_run(standing, author)
            if not wait:
                return
            if (yield from requests.await_result(self._codec, id, str)) != "skipped":
                return
            standing = yield from self._standing(found, find_owed=False)

    def rerun(self, reason: str, by: str | None) -> RunRequest[None]:
        """Repeat the id's first start, if its run has closed owing nothing."""
        author = self._author(by, reason)
        found = yield from requests.describe_run(self._codec, GetStatus(self._id))
        if found.open:
            raise AlreadyStarted(self._id, f"its run is {found.state}; rerun() is for a closed one")
        if found.workflow.startswith("yieldwork."):  # It would repeat undos, or part of a map.
            raise NotHandled(f"{self._id} is one of yieldwork's own runs, which serves another")
        standing = yield from self._standing(found, find_owed=True, patient=True)
        require_debts_known(self._id, standing.status())
        if owed := standing.status().owed:
            names = _listed(each.id for each in owed)
            raise NotHandled(f"{self._id} owes {names}; undo() it, or skip() each, before a rerun")
        outcome = yield Rerun(self._id, found.run_id, author)
        decode_or_raise(self._codec, outcome, None, "a rerun")

    def _author(self, by: str | None, reason: str) -> Author:
        for name, text in (("by", by or ""), ("reason", reason)):
            if not isinstance(text, str) or len(text) > _TEXT_LENGTH:
                raise UsageError(f"{name}= must be a string of at most {_TEXT_LENGTH:,} characters")
        return Author(by or self._user(), reason)

    def _open_run(self, standing: _Standing) -> tuple[str, RunDescription | None]:
        """The run that has the steps to act on: this one, or the undo run that is at work."""
        if standing.run.open:
            return self._id, standing.run
        return standing.undo_id(self._id), standing.undoing

    def _survey(
        self, id: str, *args: Any, patient: bool, needed: bool = False
    ) -> RunRequest[Survey | None]:
        """Ask a run's kernel. A workflow that is not ours has nothing to say."""
        asked = tuple(map(msgspec.json.encode, args))
        outcome = yield ReadValue(id, SURVEY, asked, patient=patient)
        if isinstance(outcome, bytes):
            return msgspec.json.decode(outcome, type=Survey)
        if needed and failed_with(outcome, ServerUnavailable):
            raise ServerUnavailable(f"no worker has answered for {id}: {outcome.message}")
        # Any SDK names a query that it lacks. So does an older worker of ours, in its own words.
        return Survey() if SURVEY in outcome.message and "publish" not in outcome.message else None

    def _standing(
        self, found: RunDescription, *, find_owed: bool, patient: bool = False
    ) -> RunRequest[_Standing]:
        """Bring what a closed run owes up to date. With `find_owed`, replay it if need be."""
        standing = _Standing(found)
        if not found.may_owe:
            return standing
        note = found.note = found.note or StatusNote()
        for number in itertools.count(1):
            try:
                undo = yield from requests.describe_run(
                    self._codec, GetStatus(undo_run_id(self._id, found.run_id, number))
                )
            except RunNotFound:
                break
            standing.undo, standing.undo_runs = undo, number
            if undo.note and undo.note.settled:
                note.owed, standing.settled = undo.note.owed, undo.note.settled
                found.owes_untold = False
        if found.owes_untold and find_owed:
            survey = yield from self._survey(self._id, found.started_activities, patient=patient)
            note.owed = [UNKNOWN_DEBT] if survey is None else survey.owed
        return standing

    def _mend_closed(
        self, standing: _Standing, action: str, step: str, author: Author
    ) -> RunRequest[None]:
        status = standing.status()
        if action == "skip":
            require_debts_known(self._id, status)
        owed = [each.id for each in status.owed]
        if action != "skip" or step not in owed:
            ways = f"it owes {_listed(owed)}: undo() it, or skip() one" if owed else "try rerun()"
            raise NotHandled(f"{self._id} is {status.state}, with no {step!r} to {action}; {ways}")
        if not (yield from self._start_undo_run(standing, author, step)):
            raise NotHandled(f"someone else has just acted on {self._id}; see its status() again")
        yield from requests.await_result(self._codec, standing.undo_id(self._id, later=1), str)

    def _start_undo_run(
        self, standing: _Standing, author: Author, skip: str | None = None
    ) -> RunRequest[bool]:
        """Start the next undo run, and say whether it was this request that did."""
        run = standing.run
        if run.workflow.startswith(UNDO_PREFIX):
            raise NotHandled(
                f"{self._id} is an undo run; act on {self._id.rpartition('/undo-')[0]}"
            )
        request = UndoRequest(self._id, run.run_id, author, standing.settled, skip)
        outcome = yield StartRun(
            standing.undo_id(self._id, later=1),
            UNDO_PREFIX + run.workflow,
            (msgspec.json.encode(request),),
            Settings(task_queue=run.task_queue),
        )
        if taken := failed_with(outcome, AlreadyStarted):
            return not taken
        decode_or_raise(self._codec, outcome, None, "the start of an undo run")
        return True


def _choose(id: str, step: str, failing: Iterable[Failing], channels: list[str]) -> Failing:
    """The failing step that has this id, or the only one that has this name."""
    failing = list(failing)
    found = [each for each in failing if each.id == step]
    found = found or [each for each in failing if each.name == step]
    if len(found) == 1:
        return found[0]
    if found:
        ids = _listed(each.id for each in found)
        raise NotHandled(
            f"{len(found)} failing steps of {id} are named {step!r}; give an id: {ids}"
        )
    choices = [f"{each.name!r} (id {each.id!r})" for each in failing[:_LISTED]]
    known = " or ".join([*choices, *map(repr, channels)])
    hint = f"try {known}" if known else "nothing is"
    raise NotHandled(f"no step or message {step!r} is failing in {id}; {hint}")


def _listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - _LISTED} more" * (len(names) > _LISTED)
    return ", ".join(map(repr, names[:_LISTED])) + more
