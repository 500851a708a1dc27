"""What each action would do to a run, given its status. Planning changes nothing."""

import json
from typing import Any

from ..dsl import Failing, NotHandled, ServerUnavailable
from ..interpreters.client import Client, Handle
from ..interpreters.protocol.incidents import require_debts_known
from .arguments import Document, message
from .bulk import AlreadyDone, NothingToDo, Plan, WrongStep
from .options import Author
from .runs import Run, listed
from .user_code import Code


class Actions:
    """Each method takes the run, and then what the person typed.

    With `many` runs, a step is known only by its name, since an id means another step in each.
    """

    def __init__(self, client: Client, code: Code, *, many: bool) -> None:
        self._client, self._code, self._many = client, code, many

    def send(self, run: Run, name: str, value: Document | None, key: str | None) -> Plan:
        _require_open(run)
        channel = self._code.declaration(run.workflow, "signal", name)
        decoded = message(value, channel.type, self._client.codec, f"signal {name}")
        handle: Handle[Any] = self._client.handle(self._code.workflow(run.workflow), run.id)
        return Plan(f"send {name}", lambda: handle.send(channel, decoded, key=key))

    def cancel(self, run: Run, reason: str) -> Plan:
        if run.status.state == "cancelled":
            raise AlreadyDone("it has been cancelled")
        _require_open(run)
        return Plan("cancel", lambda: run.handle.cancel(reason=reason))

    def retry(self, run: Run, step: str | None, author: Author) -> Plan:
        _require_not_stuck(run)
        steps = run.status.failing if step is None else self._failing(run, step)
        if not steps:
            _require_answer(run)
            raise (NothingToDo if run.status.owed else AlreadyDone)(_nothing_fails(run))

        async def retry_each() -> None:
            for each in steps:
                try:
                    await run.handle.retry(each.id, **author.keywords())
                except NotHandled:
                    # Temporal's own next attempt may have come first, and succeeded.
                    if any(e.id == each.id for e in (await run.handle.status()).failing):
                        raise

        return Plan(f"retry {_names(steps)}", retry_each)

    def resolve(self, run: Run, step: str, value: Document | None, author: Author) -> Plan:
        found, codec = self._one_failing(run, step), self._client.codec
        kind = self._code.result_type(run.workflow, found.name)
        result = message(value, kind, codec, f"the result of {found.name}")
        # As plain data, since the handle knows the value's class but not the declared type.
        data = json.loads(codec.encode(result, kind))
        return Plan(
            f"resolve {found.name}",
            lambda: run.handle.resolve(found.id, data, **author.keywords()),
            found.id,
        )

    def fail(self, run: Run, step: str, author: Author) -> Plan:
        found = self._one_failing(run, step)
        return Plan(
            f"fail {found.name}", lambda: run.handle.fail(found.id, **author.keywords()), found.id
        )

    def skip(self, run: Run, step: str, author: Author) -> Plan:
        id, text = self._to_skip(run, step)
        # The ids of what a run owes shift when one of those things is settled.
        subject = id, [each.id for each in run.status.owed]
        return Plan(f"skip {text}", lambda: run.handle.skip(id, **author.keywords()), subject)

    def undo(self, run: Run, author: Author) -> Plan:
        if not run.closed:
            raise NothingToDo(f"it is {run.status.state}; `cancel` has an open run undo its work")
        if not run.status.owed:
            kept = run.status.state == "completed"
            raise (NothingToDo if kept else AlreadyDone)(f"it is {run.status.state}, owing nothing")
        owed = _names(run.status.owed)
        return Plan(f"undo what it owes: {owed}", lambda: run.handle.undo(**author.keywords()))

    def rerun(self, run: Run, completed: bool, author: Author) -> Plan:
        if run.workflow.startswith("yieldwork."):  # It would repeat undos, or part of a map.
            raise NothingToDo("it is one of yieldwork's own runs, which serves another")
        if not run.closed:
            raise NothingToDo(f"it is {run.status.state}, and only a closed run can be rerun")
        if run.status.owed:
            require_debts_known(run.id, run.status)
            raise NothingToDo(f"it owes {_names(run.status.owed)}; `undo` or `skip` that first")
        # It may be the rerun that another operator has just made, or this command before a repeat.
        if run.status.state == "completed" and not completed:
            raise NothingToDo("it has completed; to do its work twice, give its id and --completed")
        text = "rerun" + ", apart from the run that started it" * run.has_parent
        return Plan(text, lambda: run.handle.rerun(**author.keywords()))

    def _to_skip(self, run: Run, step: str) -> tuple[str, str]:
        status = run.status
        if status.owed and run.closed and not status.failing:
            ids = [e.id for e in status.owed if e.id == e.name or not self._many]
            require_debts_known(run.id, run.status)
            if step not in ids:
                raise WrongStep(
                    f"it does not owe {step}; it owes {listed([e.id for e in status.owed])}"
                )
            return step, f"{step}, which it owes"
        named = any(step in (each.id, each.name) for each in status.failing)
        if not named and status.state == "running" and "skip(" in (status.error or ""):
            if f"skip({step!r})" not in (status.error or ""):
                raise WrongStep(f"there is no {step} to skip; {status.error}")
            return step, f"the unreadable signal {step}"
        found = self._one_failing(run, step)
        if not found.undo:
            raise WrongStep(f"{found.name} is not an undo; `resolve` or `fail` it instead")
        return found.id, f"the undo {found.name}"

    def _failing(self, run: Run, step: str) -> list[Failing]:
        _require_not_stuck(run)
        failing = run.status.failing
        found = [each for each in failing if each.id == step and not self._many]
        if not (found := found or [each for each in failing if each.name == step]):
            _require_answer(run)
            if not failing:
                raise NothingToDo(_nothing_fails(run))
            choices = [f"{each.name} (id {each.id})" for each in failing]
            right = _names(failing) if self._many else listed(choices)
            raise WrongStep(f"no step {step} is failing; what is failing is {right}")
        return found

    def _one_failing(self, run: Run, step: str) -> Failing:
        first, *others = found = self._failing(run, step)
        if others:
            ids = listed([each.id for each in found])
            raise WrongStep(f"{len(found)} steps named {step} are failing; give one's id: {ids}")
        return first


def _names(steps: Any) -> str:
    return listed(list(dict.fromkeys(each.name for each in steps)), 5)


def _nothing_fails(run: Run) -> str:
    if run.closed and run.status.owed:
        return f"it is {run.status.state}, and owes {_names(run.status.owed)}; use `undo`"
    return f"it is {run.status.state}, and no step is failing"


def _require_answer(run: Run) -> None:
    """Some failing steps are known only to a worker, so without its answer any may be failing."""
    if run.steps_unknown:
        raise ServerUnavailable(f"no worker has said in time what fails in {run.id}; try again")


def _require_open(run: Run) -> None:
    if run.closed:
        raise NothingToDo(f"it has closed, as {run.status.state}")


def _require_not_stuck(run: Run) -> None:
    if run.status.state == "stuck":
        raise NothingToDo("it is stuck on a bug, and goes on by itself once a fix is deployed")
