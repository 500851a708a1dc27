"""Deploys a new release, rolls it back and deploys it again under load, and audits the ledger."""

import asyncio

import attrs

from tests.chaos.harness import Chaos, with_retries
from tests.chaos.releases import RELEASES, in_hand
from tests.chaos.saga import Refused
from tests.chaos.worker import serve
from yieldwork.dsl import ActivityFailed, Failure, RunCancelled, ServerUnavailable

#: In each phase, the releases of the workers, and that of the senders.
PHASES = (
    (("old", "old"), "old"),
    (("old", "new"), "new"),
    (("new", "new"), "new"),
    (("new", "old"), "new"),
    (("old", "old"), "new"),
    (("old", "old"), "old"),
    (("old", "new"), "new"),
    (("new", "new"), "new"),
)
#: The same deploy and rollback with one worker, which is quicker.
SHORT_PHASES = ((("old",), "old"), (("new",), "new"), (("old",), "new"), (("new",), "new"))
# Temporal does not retry an attempt that times out after its cancel, so that failure may end a run.
_ENDINGS = {"refuse": Refused, "close": type(None), "cancel": (RunCancelled, ActivityFailed)}
_WAITS = {
    "can read its input": "starts that waited",
    "a message on lines waits": "signals that waited",
    "reverse waits": "undos that waited",
    "cannot read this update": "updates that were sent again",
}


@attrs.define
class Account:
    """One run. It is opened in phase `first`, and its sender goes on and ends it in the next."""

    number: int
    first: int
    #: Which of its values has the new currency, if a new sender sends it.
    novelty: str | None
    ending: str
    #: The entries that it has been asked to book.
    sent: list[str] = attrs.Factory(list)
    tip: str | None = None
    #: The last phase in which its update was refused.
    refused_in: int | None = None
    run: object = attrs.field(default=None, repr=False)
    outcome: object = "no end"
    waits: set[str] = attrs.Factory(set)


class Rollout(Chaos):
    def __init__(self, folder, *, phases=PHASES, **options):
        super().__init__(folder, **options)
        self._phases = phases
        #: For each phase: its senders are at work; its workers are too.
        self._begun = [asyncio.Event() for _ in phases]
        self._serving = [asyncio.Event() for _ in phases]
        self._phase, self._workers = 0, {}

    async def run(self, per_phase, patience):
        """Open `per_phase` accounts in each phase but the last."""
        novelties, endings = ("open", "second", "tip", None), list(_ENDINGS)
        accounts = [
            Account(phase * per_phase + n, phase, novelties[n % 4], endings[n % 3])
            for phase in range(len(self._phases) - 1)
            for n in range(per_phase)
        ]
        async with self.running(patience, "the deploys had not ended"):
            async with asyncio.TaskGroup() as group:
                for account in accounts:
                    group.create_task(self._use(account))
                for phase, (workers, _) in enumerate(self._phases):
                    self._phase = phase
                    self._begun[phase].set()
                    await self._deploy(workers)
                    self._serving[phase].set()
                    for account in accounts:
                        await self._settle(account)
            for account in accounts:
                await self._audit(account)
        late = [each for each in accounts if each.run and each.outcome == "no end"]
        self.violations += [f"{each} has not ended in phase {self._phase}" for each in late]
        self.figures["undos"] = self.ledger.count("undone")
        return self.report

    async def _deploy(self, releases):
        """Replace the workers that have another release, letting each finish what it has begun."""
        for place, release in enumerate(releases):
            running, pid = self._workers.get(place, (None, None))
            if running == release:
                continue
            if pid:
                await asyncio.to_thread(self.processes[pid].communicate)
                del self.processes[pid]
                self.figures["workers replaced"] += 1
            pid = self.spawn(serve, self.ledger.path, release, 0, self.broken)
            self._workers[place] = release, pid
            await self.until_serving(pid)

    async def _settle(self, account):
        """Wait until this phase's workers have done all that they can for an account."""
        may_wait = "old" in self._phases[self._phase][0]
        while account.first <= self._phase and account.outcome == "no end":
            if may_wait and account.run:
                status = await with_retries(account.run.status)
                if status.error:
                    return self._note_wait(account, status.error)
                if status.state != "running" or account.refused_in == self._phase:
                    return
            if account.first == self._phase and len(self.ledger.done(account.number)) == 2:
                return
            await asyncio.sleep(0.05)

    def _note_wait(self, account, text):
        account.waits |= {name for sign, name in _WAITS.items() if sign in text}

    def _sender(self, account, name):
        """The senders' present release, and the currency that it gives to this value."""
        release = self._phases[self._phase][1]
        novel = release == "new" and account.novelty == name
        return RELEASES[release], RELEASES[release].Currency("nzd" if novel else "eur")

    async def _use(self, account):
        try:
            await self._begun[account.first].wait()
            await self._open(account)
            await self._send(account, "first")
            await self._serving[account.first + 1].wait()
            await self._tip(account)
            for name in ("second", "third"):
                await self._send(account, name)
            if account.ending == "cancel":
                await with_retries(account.run.cancel)
            else:
                await self._send(account, account.ending)
            account.outcome = await with_retries(account.run.result)
        except Failure as failure:
            account.outcome = failure

    async def _open(self, account):
        release, currency = self._sender(account, "open")
        args = release.account, account.number, currency, False
        account.run = await with_retries(lambda: self.client.start(*args, task_timeout=4))
        account.sent.append(f"open {currency}")

    async def _send(self, account, name):
        release, currency = self._sender(account, name)
        line = release.Line(name, currency)
        await with_retries(lambda: account.run.send(release.lines, line, key=name))
        if name not in _ENDINGS:
            account.sent.append(f"{name} {currency}")

    async def _tip(self, account):
        release, currency = self._sender(account, "tip")

        async def ask():
            try:
                await account.run.ask(release.tip, currency, key="tip")
            except ServerUnavailable as refusal:
                self._note_wait(account, str(refusal))
                account.refused_in = self._phase
                raise

        await with_retries(ask)
        account.tip = f"tip {currency}"

    async def _audit(self, account):
        figures, outcome = self.figures, account.outcome
        figures.update(["starts", f"ended by {account.ending}", *account.waits])
        figures["signals"] += len(account.sent) - (account.ending == "cancel")
        figures["updates"] += bool(account.tip)
        status = await account.run.status()
        unread = ["{name} {currency}".format(**each.value) for each in status.unread]
        figures["signals reported unread after a cancel"] += len(unread)
        done = [each for each in self.ledger.done(account.number) if each != account.tip]
        handled = done
        if isinstance(outcome, _ENDINGS["cancel"]):  # It may have taken a line and not booked it.
            last = await with_retries(lambda: account.run.read(in_hand))
            handled = list(dict.fromkeys([*done, last, *unread]))
        standing = self.ledger.standing(account.number)
        kept = {account.tip, *(account.sent if account.ending == "close" else ())}
        problems = {
            f"ended with {outcome!r}": not isinstance(outcome, _ENDINGS[account.ending]),
            f"was sent {account.sent}, and handled {handled}": handled != account.sent,
            f"has {sorted(standing)} standing": standing != kept - {None},
            f"owes {status.owed}": status.owed,
        }
        name = f"account {account.number}"
        self.violations += [f"{name} {text}" for text, found in problems.items() if found]
