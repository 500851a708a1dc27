"""The promises about scopes, undos, cancels and messages, as checks on one finished run."""

import collections
import itertools
import re

import attrs

from tests.soak.cases import CHANNELS, Case
from tests.soak.program import Note, Refused, failed_undos
from yieldwork.dsl import RunCancelled

#: Seconds after which a scope gives up waiting for a bare loser.
_PATIENCE = 30
_WAITING = ("step", "plain", "sleep", "signal", "race", "all", "timeout", "call", "locked", "join")


@attrs.define
class Record:
    """What the world outside the run saw. Times are kept only on a virtual clock."""

    case: Case
    #: Each activity that ran to its end, in order, with the time.
    ledger: list[tuple[str, float]] = attrs.Factory(list)
    #: Each message or cancel that the run accepted. A message's value is its place here.
    sent: list[tuple[str, float]] = attrs.Factory(list)
    outcome: object = None
    notes: list[Note] = attrs.Factory(list)
    transcript: str = ""
    closed: float | None = None

    def perform(self, name, at=0.0):
        """Be an activity."""
        self.ledger.append((name, at))
        match self.case.fates[name].end:
            case "refused":
                raise Refused(name)
            case "lost":
                raise ConnectionError(name)

    def noted(self, *kinds):
        return [note for note in self.notes if note.kind in kinds]


class _RuleChecker:
    def __init__(self, record):
        self.record, self.fates = record, record.case.fates
        self.nodes = {node.id: node for node in record.case.program.walk()}
        self.parents = {part.id: node for node in self.nodes.values() for part in node.parts}
        self.places = {name: place for place, (name, _) in enumerate(record.ledger)}
        self.failed = isinstance(record.outcome, BaseException)

    def owner(self, node):
        """The command or program that a node is written in."""
        node = self.parents.get(node.id)
        while node and node.kind in ("shield", "catch", "swallow", "finally", "block"):
            node = self.parents[node.id]
        return node

    def nothing_runs_twice(self):
        assert len(self.places) == len(self.record.ledger)

    def work_is_undone_unless_it_is_kept(self):
        record = self.record
        sure, maybe = map(set, ((), ()) if self.failed else record.outcome)
        sure.update(id for note in record.noted("sure") for id in note.ids)
        maybe.update(id for note in record.noted("maybe") for id in note.ids)
        registered = {note.node for note in record.noted("registered")}
        for id, node in self.nodes.items():
            done, undone = f"do{id}" in self.places, f"undo{id}" in self.places
            if node.kind == "early":
                owed = id in registered
            elif node.kind == "step" and done:
                owed = self.fates[f"do{id}"].end != "refused"
            else:
                continue  # A step that was cancelled in flight may have its `if_unknown` run.
            if id in sure or not owed:
                assert not undone, f"#{id} was undone"
            elif id not in maybe:
                assert undone, f"#{id} was not undone"

    def undos_run_newest_first(self):
        held = collections.defaultdict(list)
        for note in self.record.noted("held"):
            places = [self.places[f"undo{id}"] for id in note.ids if f"undo{id}" in self.places]
            if places:
                held[note.node].append(places)
        for statements in held.values():
            for older, newer in itertools.pairwise(statements):
                assert max(newer) < min(older)

    def undos_wait_until_their_scope_is_still(self):
        for id, node in self.nodes.items():
            if (place := self.places.get(f"undo{id}")) is None:
                continue
            fate = self.fates.get(f"do{id}")
            if fate and (fate.end == "lost" or f"do{id}" not in self.places):
                continue  # The undo of a step that is in doubt runs at once.
            scope, owner = node, self.owner(node)
            if owner.kind in ("call", "all"):
                scope = owner
                outer = self.parents.get(owner.id)
                if owner.kind == "call" and outer and outer.kind == "all":
                    scope = outer
            for each in scope.walk():
                if each.kind == "plain" and self.fates[f"do{each.id}"].takes > _PATIENCE:
                    continue
                assert self.places.get(f"do{each.id}", -1) < place, f"#{each.id} after undo{id}"

    def a_failed_undo_is_never_hidden(self):
        told = {id for note in self.record.noted("reported") for id in note.ids}
        told.update(failed_undos(self.record.outcome))
        failed = {
            int(name[4:])
            for name in self.places
            if name.startswith("undo") and self.fates[name].end == "refused"
        }
        assert told == failed

    def cancelled_is_thrown_once_and_never_into_cleanup(self):
        thrown = self.record.noted("Cancelled")
        assert len({note.ids for note in thrown}) == len(thrown)
        protected = {note.node for note in self.record.noted("protected")}
        assert not protected & {note.node for note in thrown}

    def every_program_that_begins_ends(self):
        ended = self.record.noted("returned", "failed", "cancelled")
        assert sorted(n.node for n in ended) == sorted(n.node for n in self.record.noted("enter"))

    def the_outcome_is_the_programs(self):
        (end,) = [
            n.kind for n in self.record.noted("returned", "failed", "cancelled") if not n.node
        ]
        assert self.failed or end == "returned"
        if isinstance(self.record.outcome, RunCancelled):
            assert end == "cancelled"
            assert "cancel" in dict(self.record.sent)

    def each_message_is_seen_once_or_reported_unread(self):
        record = self.record
        seen = {(note.node, value) for note in record.noted("seen") for value in note.ids}
        assert len({value for _, value in seen}) == len(seen)
        for channel in CHANNELS:
            sent = {value for value, (name, _) in enumerate(record.sent) if name == channel}
            unread = re.search(rf"(\d+) unread messages? on {channel}", record.transcript)
            assert len(sent - {value for _, value in seen}) == (int(unread[1]) if unread else 0)

    def a_message_not_seen_is_back_before_the_program_resumes(self):
        seen, latest = set(), -1
        for note in self.record.noted("seen", "answered"):
            node = self.nodes[note.node]
            if note.kind == "seen":
                seen.update(note.ids)
                latest = max((latest, *note.ids))
                assert list(note.ids) == sorted(note.ids)
            elif node.kind == "poll" and not node.n:
                for value, (name, at) in enumerate(self.record.sent):
                    due = name == "solo" and (at < note.at or value < latest)
                    assert not due or value in seen, f"message {value}"

    def nothing_new_begins_after_a_cancel(self):
        asked = dict(self.record.sent).get("cancel")
        late = None
        for note in self.record.notes if asked is not None else ():
            if note.ids != (0,) or note.kind in ("held", "seen", "reported", "protected"):
                continue
            if note.kind == "Cancelled":
                return
            assert late is None, f"#{late} ran"
            if note.kind == "began" and note.at > asked and self.nodes[note.node].kind in _WAITING:
                late = note.node

    def a_timeout_raises_after_its_branch_has_unwound(self):
        times = dict(self.record.ledger)
        for note in self.record.noted("TimedOut"):
            for each in self.nodes[note.node].walk():
                if self.nodes[note.node].kind == "timeout" and each.kind == "step":
                    assert times.get(f"do{each.id}", 0) <= note.at

    def only_a_bare_command_outlasts_a_run_and_only_a_successful_one(self):
        for name, at in self.record.ledger:
            if at > self.record.closed:
                assert not self.failed, name
                assert self.nodes[int(name.removeprefix("un")[2:])].kind == "plain", name


_RULES = (
    _RuleChecker.nothing_runs_twice,
    _RuleChecker.work_is_undone_unless_it_is_kept,
    _RuleChecker.undos_run_newest_first,
    _RuleChecker.undos_wait_until_their_scope_is_still,
    _RuleChecker.a_failed_undo_is_never_hidden,
    _RuleChecker.cancelled_is_thrown_once_and_never_into_cleanup,
    _RuleChecker.every_program_that_begins_ends,
    _RuleChecker.the_outcome_is_the_programs,
    _RuleChecker.each_message_is_seen_once_or_reported_unread,
)
_TIMED_RULES = (
    _RuleChecker.a_message_not_seen_is_back_before_the_program_resumes,
    _RuleChecker.nothing_new_begins_after_a_cancel,
    _RuleChecker.a_timeout_raises_after_its_branch_has_unwound,
    _RuleChecker.only_a_bare_command_outlasts_a_run_and_only_a_successful_one,
)


def check_rules(record):
    """Raise `AssertionError`, naming the rule, if the run broke one."""
    bench = _RuleChecker(record)
    for rule in _RULES + _TIMED_RULES * (record.closed is not None):
        try:
            rule(bench)
        except AssertionError as error:
            stream = record.transcript.partition("\n")[2]
            story = f"{record.case}\n{stream}\n{record.ledger}"
            raise AssertionError(f"{rule.__name__}: {error}\n{story}") from error
