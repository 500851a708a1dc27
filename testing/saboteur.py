"""Where a simulation can go wrong. Each place is offered to `Faults`, which says if it does.

Only what Temporal could do is offered: a step with one attempt never runs twice, and one that is
retried without limit, as an undo is by default, never fails for good.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..codecs.failures import FailureData, encode_failure
from ..interpreters.kernel import Branch, spec_of
from ..interpreters.local.run import OnOutcome
from ..interpreters.protocol import effects
from ..interpreters.protocol.batches import BatchCall
from ..interpreters.protocol.effects import AskUpdate, Effect, RunActivity, SendMessage, Settings
from ..interpreters.protocol.events import NOTHING, Outcome
from .attempts import START_TO_CLOSE
from .contests import Delay, awaited_message, branches_around, branches_beside, field
from .faults import Faults, Injection
from .trail import Trail, title
from .troubles import BROKEN, Trouble, gives_up

if TYPE_CHECKING:
    from .server import Server
    from .simulated import SimulatedRun


class _Origin(NamedTuple):
    """The run and scope that wait for a run, and whether that wait has a timeout of its own."""

    run: SimulatedRun
    scope: Branch | None
    bounded: bool


class _LateMail(Delay):
    """Messages for one run, of which the first is late and the others are behind it."""

    def __init__(self, target: SimulatedRun, name: str) -> None:
        super().__init__(target.run)
        self.target, self.name = target, name


class Saboteur:
    """Injects one pass's faults into one simulation."""

    def __init__(self, server: Server, faults: Faults) -> None:
        self._server, self._faults = server, faults
        self._trails: dict[SimulatedRun, Trail] = {}
        self._origins: dict[SimulatedRun, _Origin] = {}
        self._cancelled: set[SimulatedRun] = set()
        self._delays: list[Delay] = []
        self._stepped = False
        #: By run id and number, how each batched call that has been met is to end.
        self._calls: dict[tuple[str, int], FailureData | None] = {}

    # What the server reports.

    def started(self, run: SimulatedRun, caller: SimulatedRun | None, cause: Effect | None) -> None:
        """A run is about to begin. If `caller` waits for it, `cause` is the effect that asked."""
        drawn = not self._server.stands_in(run)
        run.recorder = self._trails[run] = Trail(run, self._faults.chart if drawn else None)
        self._faults.runs.append(run)
        if caller and isinstance(cause, effects.StartRun | effects.CallNexus):
            bounded = bool(cause.settings.timeout or cause.settings.run_timeout)
            self._origins[run] = _Origin(
                caller, self._trails[caller].issuers.get(id(cause)), bounded
            )

    def turned(self, run: SimulatedRun) -> None:
        """A run has taken a turn."""
        stepped, self._stepped = self._stepped, False
        for delay in list(self._delays):
            if (isinstance(delay, _LateMail) and not self._aim(delay)) or delay.over():
                self._release(delay)
        if not (stepped or self._faults.spent() or self._server.stands_in(run)):
            self._offer_cancel_of_wait(run)

    def idle(self) -> bool:
        """Nothing more can happen. Lets go of something that was kept, if there is anything."""
        if not self._delays:
            return False
        self._release(self._delays[0])
        return True

    # Activities.

    def trouble(
        self, run: SimulatedRun, effect: RunActivity, name: str, batch: Sequence[BatchCall] | None
    ) -> Trouble | None:
        """What is to go wrong with an activity, or with a batch as a whole."""
        self._stepped = True
        if self._faults.spent() and not self._delays:
            return None
        scope = self._trails[run].issuers.get(id(effect))
        branches = self._branches(run, scope)
        trouble = Trouble(keep=functools.partial(self._keep, branches) if branches else None)
        if batch and all(each.attempt > 1 for each in batch):
            return trouble
        if not (site := self._faults.step(f"{name}.batch" if batch else name)):
            return trouble
        step = f"the undo {site}" if scope and scope.in_undo else site
        if target := self._cancellable(run):
            whom = f"{target.definition.name} is cancelled"
            choice = self._faults.choose(
                [
                    Injection("cancel", f"cancel:before:{site}", f"{whom} before {step} starts"),
                    Injection("cancel", f"cancel:during:{site}", f"{whom} while {step} runs"),
                ]
            )
            if choice == 0:
                self._cancel(target)
                trouble.queued = True
                return trouble
            if choice == 1:
                self._cancelled.add(target)
                trouble.meanwhile = functools.partial(self._cancel, target)
        if name in self._faults.spared:
            return trouble
        if branches and not trouble.meanwhile:
            self._offer_rivals(branches, site, step)
        failures = [] if batch else self._failures(name, site, step, effect.settings)
        options = [injection for injection, _ in failures]
        options += self._doubts(run, site, step, effect.settings)
        if (choice := self._faults.choose(options)) is not None:
            trouble.fault = failures[choice][1] if choice < len(failures) else None
            trouble.lost = options[choice].kind == "lost"
            trouble.repeated = options[choice].kind == "repeat"
        return trouble

    def call_fault(
        self, run: SimulatedRun, name: str, settings: Settings, call: BatchCall
    ) -> FailureData | None:
        """What one call of a batch is to end with, in place of running."""
        key = run.run_id, call.number
        if key not in self._calls:
            site = self._faults.site(name)
            failures = self._failures(name, site, site, settings)
            spared = name in self._faults.spared
            choice = None if spared else self._faults.choose([each for each, _ in failures])
            self._calls[key] = None if choice is None else failures[choice][1]
        fault = self._calls[key]
        if fault is BROKEN and not gives_up(settings, BROKEN.type):
            self._calls[key] = None
        return fault

    def _failures(
        self, name: str, site: str, step: str, settings: Settings
    ) -> list[tuple[Injection, FailureData]]:
        how = "for good" if gives_up(settings, BROKEN.type) else "once, and is retried"
        found = [(Injection("fail", f"fail:{site}", f"{step} fails {how}"), BROKEN)]
        for failure in self._faults.failures.get(name, ()):
            kind = type(failure).__name__
            key = self._faults.site(f"fail:{site}:{kind}")
            fault = encode_failure(self._server.codec, failure)
            found.append((Injection("fail", key, f"{step} raises {failure!r}"), fault))
        return found

    def _doubts(
        self, run: SimulatedRun, site: str, step: str, settings: Settings
    ) -> list[Injection]:
        """The ways in which a step can take effect without its caller learning of that."""
        lost = f"{step} takes effect and then times out"
        if self._server.stands_in(run):
            # Temporal starts a workflow once, and waits for it for as long as it is allowed to.
            origin = self._origins.get(run)
            return [Injection("lost", f"lost:{site}", lost)] if origin and origin.bounded else []
        if not gives_up(settings, START_TO_CLOSE.type):
            lost += ", and is retried"
        found = [Injection("lost", f"lost:{site}", lost)]
        # A local activity runs again with its workflow task, whatever its policy says.
        if settings.local or (settings.retry and settings.retry.attempts != 1):
            found.append(Injection("repeat", f"repeat:{site}", f"{step} runs twice"))
        return found

    # Cancels.

    def _cancellable(self, run: SimulatedRun) -> SimulatedRun | None:
        """The outermost run that waits for this one, which is the one that a person cancels."""
        while (origin := self._origins.get(run)) and origin.run.outcome is None:
            run = origin.run
        over = run in self._cancelled or run.run.main.cancelled or run.outcome is not None
        return None if over or run.definition.name in self._faults.spared else run

    def _cancel(self, run: SimulatedRun) -> None:
        self._cancelled.add(run)
        cancel = functools.partial(run.receive, effects.CancelRun(run.start.id), lambda _: None)
        self._server.timeline.later(0, cancel)

    def _offer_cancel_of_wait(self, run: SimulatedRun) -> None:
        if run.outcome is not None or not (target := self._cancellable(run)):
            return
        commands = (scope.waits_for for scope in run.run.branches() if scope.running)
        if name := next(
            filter(None, (title(c) for c in commands if c is not None and not spec_of(c).nests)),
            None,
        ):
            key = self._faults.site(f"cancel:at:{name}")
            where = "it" if target is run else run.definition.name
            words = f"{target.definition.name} is cancelled while {where} is at {name}"
            if self._faults.choose([Injection("cancel", key, words)]) is not None:
                self._cancel(target)

    # Races.

    def _branches(self, run: SimulatedRun, scope: Branch | None) -> dict[Branch, SimulatedRun]:
        """The racing branches that wait for a scope's work, in its run and in those above."""
        found = dict.fromkeys((*branches_around(scope), *branches_beside(run.run)), run)
        origin = self._origins.get(run)
        return found | self._branches(origin.run, origin.scope) if origin else found

    def _offer_rivals(self, branches: dict[Branch, SimulatedRun], site: str, step: str) -> None:
        if any(delay.slow & branches.keys() for delay in self._delays):
            return
        options, delays = [], []
        for branch, run in branches.items():
            race = field(branch)
            for rival in race:
                if rival is not branch:
                    key = self._faults.site(f"race:{site}:{rival.label}")
                    name = (
                        None
                        if rival.command is None or spec_of(rival.command).nests
                        else title(rival.command)
                    )
                    winner = f"{rival.label}, {name}," if name else rival.label
                    goal = "let its Timeout pass" if rival.command is None else f"let {winner} win"
                    options.append(Injection("race", key, f"{step} is slow enough to {goal}"))
                    delays.append((run.run, race, rival))
        if (choice := self._faults.choose(options)) is not None:
            self._delays.append(Delay(*delays[choice]))

    def _keep(self, branches: dict[Branch, SimulatedRun], work: Callable[[], None]) -> bool:
        for delay in self._delays:
            if delay.slow & branches.keys():
                delay.kept.append(work)
                return True
        return False

    def _release(self, delay: Delay) -> None:
        self._delays.remove(delay)
        for work in delay.kept:
            self._server.timeline.later(0, work)

    def answering(self, run: SimulatedRun, effect: AskUpdate, report: OnOutcome) -> OnOutcome:
        """How to report the reply to an `Ask`, which may be slow to come back."""
        branches = self._branches(run, self._trails[run].issuers.get(id(effect)))
        if not branches:
            return report
        site = self._faults.site(f"{effect.name}.reply")
        self._offer_rivals(branches, site, f"the reply to {effect.name}")

        def answer(outcome: Outcome) -> None:
            if not self._keep(branches, lambda: report(outcome)):
                report(outcome)

        return answer

    def holds_up(
        self, run: SimulatedRun, effect: SendMessage | AskUpdate, report: OnOutcome, waits: bool
    ) -> bool:
        """Whether a message is late. Its sender `waits` with it if it can, which keeps order."""
        mail = next((d for d in self._delays if isinstance(d, _LateMail) and d.target is run), None)
        if mail is None:
            if run.outcome is not None:
                return False
            site = self._faults.site(f"race:{effect.name}")
            words = f"the message {site.removeprefix('race:')} is late, to let another branch win"
            raced = bool(self._branches(run, None))
            trail = self._trails[run]

            def matters() -> bool:
                return trail.listened.get(effect.name, False) or raced

            if self._faults.choose([Injection("race", site, words)], matters) is None:
                return False
            mail = _LateMail(run, effect.name)
            if not self._aim(mail):
                return False
            self._delays.append(mail)
        if not waits and isinstance(effect, SendMessage):
            report(NOTHING)
        mail.kept.append(lambda: run.receive(effect, report if waits else lambda _: None))
        return True

    def _aim(self, mail: _LateMail) -> bool:
        """Find the race that a message is to miss. False if it is awaited outside any race."""
        if not mail.race:
            mail.run = mail.target.run
            for scope in mail.run.branches():
                if scope.running and awaited_message(scope.waits_for) == mail.name:
                    branch = next(iter(self._branches(mail.target, scope)), None)
                    mail.race = field(branch) if branch else []
                    return branch is not None
        return True
