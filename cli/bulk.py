"""Acting on one run or on many: plan, show, ask, and then act at a bounded rate.

Nothing is changed until every run has been planned, so a wrong value changes none. Each run is
planned again just before its turn, from what the server says then. That is why an interrupted
command can be repeated, and why a run that someone else has dealt with meanwhile is left alone.
"""

import asyncio
import contextlib
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence
from typing import Literal, NamedTuple

import msgspec

from ..dsl import AlreadyStarted, Failure, RunNotFound, ServerUnavailable, UsageError
from ..interpreters.client import Client
from ..interpreters.client.listing import Listed
from ..interpreters.introspection.formatting import printable
from ..interpreters.protocol.incidents import debts_unknown
from . import runs
from .connection import target
from .diagnosis import explaining_delays
from .messages import failure_text
from .options import Bulk, Filters
from .outcomes import Misuse, Status
from .runs import Run, listed
from .stopping import stop_requests
from .terminal import confirm, output, output_json, print_error, progress_bar, say, table

_IN_FLIGHT = 100
_UNSUCCESSFUL = ("failed", "unfinished")
#: How long requests that have been sent are waited for after Ctrl-C.
_GRACE_SECONDS = 2


class Plan(NamedTuple):
    """What an action would do to one run, as in "retry ship", and the call that does it."""

    text: str
    perform: Callable[[], Awaitable[object]]
    #: What it applies to, such as a step's id. If that has changed by its turn, it is not done.
    subject: object = None


class NothingToDo(Misuse):
    """The action does not apply to this run. Among many runs, that is no error."""


class AlreadyDone(NothingToDo):
    """The run is as the action would leave it, which is no error even for one run."""


class WrongStep(NothingToDo):
    """The run has steps that the action applies to, but not the one that was named."""


class Action(NamedTuple):
    """What to do to each run."""

    plan: Callable[[Run], Plan]
    #: Whether the plan can do with a brief status, for which no worker is asked.
    brief: bool = True


class Outcome(NamedTuple):
    """What became of one run. After "unfinished", the action may yet take effect."""

    id: str
    outcome: Literal["planned", "done", "unchanged", "failed", "unfinished"]
    detail: str


async def act(
    client: Client, action: Action, id: str | None, filters: Filters, options: Bulk
) -> Status:
    """Carry out the action on the run `id`, or else on those that the options choose."""
    if id is not None:
        outcome = await _act_on_one(client, action, id, options)
        _print(outcome, options)
        return _status(Counter([outcome.outcome]))

    planned, left = await _plan_all(client, action, filters, options)
    previews = [Outcome(run.id, "planned", plan.text) for run, plan in planned]
    _preview([*previews, *left])
    where = f"namespace {client.sdk.namespace} at {target(client)}"
    question = f"Change {count(len(planned))} in {where}?"
    if planned and not (options.dry_run or options.yes or confirm(question)):
        say("nothing was changed")
        return Status.FAILED
    for outcome in [*previews * options.dry_run, *left]:
        _print(outcome, options)
    totals = Counter[str](each.outcome for each in left)
    if options.dry_run or not planned:
        say("nothing was changed" if planned or totals["failed"] else "there is nothing to do")
        return _status(totals)
    return await _perform_all(client, action, planned, options, totals)


def _status(totals: Counter[str]) -> Status:
    return Status.FAILED if any(totals[each] for each in _UNSUCCESSFUL) else Status.OK


def count(number: int) -> str:
    """A number of runs, in words."""
    return f"{number:,} run{'s' * (number != 1)}"


async def _act_on_one(client: Client, action: Action, id: str, options: Bulk) -> Outcome:
    try:
        plan = action.plan(await runs.find(client, id, brief=action.brief))
    except AlreadyDone as error:
        return Outcome(id, "unchanged", str(error))
    except NothingToDo as error:
        raise Misuse(f"{printable(id)}: {error}") from None
    if options.dry_run:
        return Outcome(id, "planned", plan.text)
    with explaining_delays(client, id):
        return await _perform(id, plan, options.wait)


async def _plan_all(
    client: Client, action: Action, filters: Filters, options: Bulk
) -> tuple[list[tuple[Run, Plan]], list[Outcome]]:
    planned, left, wrong = [], [], []
    for id, run in (await _choose(client, filters, options.ids, action.brief)).items():
        try:
            if run is None:
                raise NothingToDo("a later run has its id, or it is no longer retained")
            planned.append((run, action.plan(run)))
        except NothingToDo as error:
            left.append(Outcome(id, "unchanged", str(error)))
            wrong += [str(error)] * isinstance(error, WrongStep)
        except ServerUnavailable as error:
            left.append(Outcome(id, "failed", failure_text(error, id)))
    if wrong and not planned and all(each.outcome == "unchanged" for each in left):
        raise Misuse("none of the runs fits: " + listed(list(dict.fromkeys(wrong)), 5, "; or "))
    return planned, left


async def _choose(
    client: Client, filters: Filters, file: str | None, brief: bool
) -> dict[str, Run | None]:
    if file is None:
        # The whole list comes first, since acting on a run moves it within the server's index.
        entries: dict[str, Listed] = {}
        async for entry in runs.listing(client, filters):
            entries.setdefault(entry.id, entry)
        found = await runs.look_at(
            [*entries.values()], lambda each: runs.latest(client, each, brief=brief)
        )
        return dict(zip(entries, found, strict=True))
    ids = runs.ids_in(file)
    found = await runs.look_at(ids, lambda id: _describe_if_found(client, id, brief))
    if missing := [id for id, run in zip(ids, found, strict=True) if run is None]:
        raise Misuse(f"--ids takes one id a line, and {await runs.not_found(client, missing)}")
    return dict(zip(ids, found, strict=True))


async def _describe_if_found(client: Client, id: str, brief: bool) -> Run | None:
    try:
        return await runs.describe(client, id, brief=brief)
    except RunNotFound:
        return None


def _preview(outcomes: Sequence[Outcome]) -> None:
    groups = defaultdict(list)
    for id, outcome, detail in outcomes:
        groups[f"would {detail}" if outcome == "planned" else f"would leave: {detail}"].append(id)
    if groups:
        say(table([(count(len(ids)), text, listed(ids, 3)) for text, ids in groups.items()]))


async def _perform_all(
    client: Client,
    action: Action,
    planned: list[tuple[Run, Plan]],
    options: Bulk,
    totals: Counter[str],
) -> Status:
    room, chosen = asyncio.Semaphore(_IN_FLIGHT), len(planned) + totals.total()

    async def take_turn(run: Run, plan: Plan) -> None:
        outcome = Outcome(run.id, "unfinished", "interrupted while waiting for its answer")
        try:
            outcome = await _perform_if_unchanged(client, action, run, plan, options.wait)
        finally:
            room.release()
            totals[outcome.outcome] += 1
            _print(outcome, options)
            advance()

    async def take_turns() -> None:
        async with asyncio.TaskGroup() as group:
            for number, (run, plan) in enumerate(planned):
                await asyncio.wait([stopping], timeout=bool(number) / options.rate)
                await room.acquire()
                if stop.is_set():
                    return
                group.create_task(take_turn(run, plan))

    with stop_requests("stopped at once") as stop, progress_bar("acting", len(planned)) as advance:
        working, stopping = asyncio.create_task(take_turns()), asyncio.create_task(stop.wait())
        await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
        stopping.cancel()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(working, _GRACE_SECONDS)
    left = chosen - totals.total()
    say(", ".join(f"{n:,} {name}" for name, n in [*totals.items(), ("not reached", left)] if n))
    if stop.is_set():
        print_error("interrupted; repeat the command to do the rest")
        return Status.INTERRUPTED
    return _status(totals)


async def _perform_if_unchanged(
    client: Client, action: Action, shown: Run, agreed: Plan, wait: float
) -> Outcome:
    try:
        # A worker that answered for the preview may now be busy with the other runs' actions.
        patient = not (debts_unknown(shown.status) or shown.steps_unknown)
        run = await runs.describe(client, shown.id, brief=action.brief, patient=patient)
        if run.first_run_id != shown.first_run_id:
            raise NothingToDo("a later run has taken its id since the preview")
        plan = action.plan(run)
        if plan.subject != agreed.subject:
            raise NothingToDo("it has moved on since the preview")
    except NothingToDo as error:
        return Outcome(shown.id, "unchanged", str(error))
    except (Failure, Misuse) as error:
        return Outcome(shown.id, "failed", failure_text(error, shown.id))
    return await _perform(run.id, plan, wait)


async def _perform(id: str, plan: Plan, wait: float) -> Outcome:
    try:
        async with asyncio.timeout(wait):
            await plan.perform()
    except TimeoutError:
        return Outcome(id, "unfinished", f"{plan.text}: no answer in {wait} s; it may go on")
    except AlreadyStarted:
        return Outcome(id, "unchanged", "someone else has just started it again")
    except ServerUnavailable as error:
        return Outcome(id, "unfinished", f"{plan.text}: {error}; it may have taken effect")
    except (Failure, UsageError) as error:
        return Outcome(id, "failed", f"{plan.text}: {failure_text(error, id)}")
    return Outcome(id, "done", plan.text)


def _print(outcome: Outcome, options: Bulk) -> None:
    if options.json:
        output_json(msgspec.json.encode(outcome._asdict()))
    else:
        output(printable(f"{outcome.outcome:<10}  {outcome.id}  {outcome.detail}"))
