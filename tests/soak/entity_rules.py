"""The promises about updates, signals, children, batches and continuing, as checks on a case."""

import collections
import json
import logging
import re

import attrs

from tests.soak.entity_cases import ENTITY
from tests.soak.program import Refused
from yieldwork.interpreters.protocol import effects
from yieldwork.interpreters.protocol.events import CancelRequested, Done, Message
from yieldwork.testing.replay.recording_replay import differences

# A cancel passes from run to run with no wait but that for the next task, which is far less.
_PROMPTLY = 0.25
# Events that the kernel cannot refuse: its own timers and cancels, and those of each message.
_SLACK, _MESSAGE_EVENTS = 20, 5


@attrs.define
class ExternalSystem:
    """The other system: what took effect there, and what was undone."""

    entries: list[tuple[str, str]] = attrs.Factory(list)
    tried: collections.Counter = attrs.Factory(collections.Counter)
    #: The runs that were open when the schedule cancelled them.
    cancelled: set[str] = attrs.Factory(set)

    def do(self, token, end, bulk, _padding):
        self.tried[token] += 1
        if end == "refused":
            raise Refused(token)
        if end == "flaky" and self.tried[token] == 1:
            raise ConnectionError(token)
        if not (end == "lost" or bulk) or ("do", token) not in self.entries:  # Those may rerun.
            self.entries.append(("do", token))
        if end == "lost":
            raise ConnectionError(token)
        return token + " " * bulk

    def undo(self, token):
        self.entries.append(("undo", token))


class Trace:
    """What the runs of one id were given and what they logged, each with the number of its task."""

    def __init__(self, simulated, ending):
        self.simulated, self.ending = simulated, ending
        self.turns = [turn for log in simulated.logs for turn in log.turns]
        self.events, self.effects, self.notes = [], [], []
        for task, turn in enumerate(self.turns):
            self.events += [(task, event) for event in turn.events]
            self.effects += [
                (task, effect[1]) for effect in turn.effects if not isinstance(effect, str)
            ]
        for task, effect in self.effects:
            if isinstance(effect, effects.WriteLog) and effect.level == logging.DEBUG:
                self.notes.append((task, *json.loads(effect.text)))
        self.cancelled = next((t for t, e in self.events if isinstance(e, CancelRequested)), None)
        self.closed = self.time(-1)

    def time(self, task):
        return self.turns[task].time.timestamp()

    def noted(self, kind):
        return [note[2:] for note in self.notes if note[1] == kind]


class _RuleChecker:
    def __init__(self, case, ledger, traces):
        self.case, self.ledger, self.traces, self.entity = case, ledger, traces, traces[ENTITY]
        self.nodes = {node.id: node for _, run in case.runs.values() for node in run.walk()}
        #: The runs that a node of their own began.
        self.begun = {id: self.nodes[int(re.search(r"\d+$", id)[0])] for id in traces if "/" in id}

    def noted(self, kind):
        return [note for trace in self.traces.values() for note in trace.noted(kind)]

    def a_step_is_kept_or_undone_once(self):
        entries = self.ledger.entries
        assert len(set(entries)) == len(entries), "twice"
        done = {token for verb, token in entries if verb == "do"}
        undone = {token for verb, token in entries if verb == "undo"}
        for id, node in self.begun.items():
            if node.kind == "child" and "bare" not in node.words and self.traces[id].ending:
                done.add(id)
        kept = {token for (tokens,) in self.noted("kept") for token in tokens}
        kept.update(*(trace.ending.held for trace in self.traces.values() if trace.ending))
        assert not kept & undone, f"kept and undone: {kept & undone}"
        assert kept <= done, f"kept and never done: {kept - done}"
        assert done <= kept | undone, f"left standing: {done - kept - undone}"
        for token in done & undone - set(self.begun):
            if not token.endswith("~"):  # Past its grace, a step may land after its undo.
                assert entries.index(("do", token)) < entries.index(("undo", token)), token

    def an_update_is_seen_once(self):
        seen = [key or token for token, key, _ in self.entity.noted("seen")]
        assert len(set(seen)) == len(seen), seen

    def a_caller_is_told_the_truth(self):
        seen = {key or token for token, key, _ in self.entity.noted("seen")}
        applied = {key or token: token for token, key in self.entity.noted("applied")}
        for kind, token, key, reply in self.noted("told"):
            assert kind == "send" or applied.get(key or token) == reply, token
        for kind, token, key, error, received in self.noted("failed"):
            assert token not in applied.values(), f"{token} was applied, and told {error}"
            if kind == "ask" and error == "Unanswered":
                assert received == ((key or token) in seen), f"{token}: received={received}"
                assert (key or token) not in applied, f"{token} was not given the first reply"

    def state_holds_all_that_was_applied(self):
        applied = []
        for _, kind, *facts in self.entity.notes:
            if kind == "applied":
                applied.append(facts[0])
            assert kind != "enter" or facts[1] == applied, facts
        assert not self.entity.ending or self.entity.ending.applied == applied

    def serve_keeps_its_limit_and_its_check(self):
        busy, guarded = collections.Counter(), 0
        for _, kind, *facts in self.entity.notes:
            if kind == "busy":
                serve, limit, change = facts
                busy[serve] += change
                assert not limit or busy[serve] <= limit, serve
            guarded = 0 if kind == "enter" else guarded + (kind == "seen" and "guarded" in facts[2])
            assert guarded <= 1, facts

    def a_signal_is_seen_once_in_order_or_reported(self):
        arrived = {}
        for _, event in self.entity.events:
            if isinstance(event, Message) and event.caller is None:
                token = json.loads(event.args[0])["token"]
                arrived.setdefault(event.key or token, (event.name, token))
        for kind, token, key, _ in self.noted("told"):
            assert kind == "ask" or (key or token) in arrived, token
        heard = [token for (token,) in self.entity.noted("heard")]
        assert len(set(heard)) == len(heard), heard
        assert set(heard) <= {token for _, token in arrived.values()}, heard
        logged = " ".join(d.text for _, d in self.entity.effects if isinstance(d, effects.WriteLog))
        unread = {name: int(n) for n, name in re.findall(r"(\d+) unread \w+ on (\w+)", logged)}
        for channel in ("solo", "anyone"):
            sent = [token for name, token in arrived.values() if name == channel]
            read = [token for token in heard if token in sent]
            assert len(read) + unread.get(channel, 0) == len(sent), (read, unread, sent)
            assert channel != "solo" or read == sent[: len(read)], (read, sent)

    def a_cancel_is_never_lost(self):
        for id in self.ledger.cancelled:
            assert self.traces[id].cancelled is not None, id
        for id, trace in self.traces.items():
            if trace.cancelled is None:
                continue
            later = [note[1:] for note in trace.notes if note[0] > trace.cancelled]
            for kind, *facts in later:
                assert kind != "enter", f"{id} began another life"
                assert kind != "began" or ("passed", *facts) not in later, f"{id} went on"

    def children_are_cancelled_with_their_parent(self):
        for id, node in self.begun.items():
            child = self.traces[id]
            if node.kind != "child":
                continue
            parent = self.traces[child.simulated.parent]
            task = len(parent.turns) - 1 if parent.cancelled is None else parent.cancelled
            if ">" in id.rpartition("/")[2]:  # A handler is cancelled once the program has ended.
                task = max(task, *(note[0] for note in parent.notes if note[1] == "ended"))
            gone = parent.time(task)
            heard = child.time(-1 if child.cancelled is None else child.cancelled)
            assert heard <= gone + _PROMPTLY, f"{id} was left running"
            patient = not {"grace", "bare"} & set(node.words)
            assert not patient or child.closed <= parent.closed, f"{id} was not waited for"

    def no_other_run_is_cancelled(self):
        for id, trace in self.traces.items():
            for _, effect in trace.effects:
                if isinstance(effect, effects.CancelRun):
                    assert self.traces[effect.id].simulated.parent == id, (
                        f"{id} cancelled {effect.id}"
                    )
            awaited = trace.simulated.start.child == "awaited"
            assert awaited or trace.cancelled is None or id in self.ledger.cancelled, id

    def pending_activities_stay_within_their_limit(self):
        most = self.case.bounds().pending
        for id, trace in self.traces.items():
            for log in trace.simulated.logs:
                pending = set()
                for turn in log.turns:
                    pending -= {event.number for event in turn.events if isinstance(event, Done)}
                    emitted = (effect for effect in turn.effects if not isinstance(effect, str))
                    pending |= {
                        n for n, effect in emitted if isinstance(effect, effects.RunActivity)
                    }
                    assert len(pending) <= most, id

    def history_stays_within_its_limit(self):
        most = self.case.bounds().history_events + _SLACK
        for id, trace in self.traces.items():
            for turns in filter(None, (log.turns for log in trace.simulated.logs)):
                unasked = sum(not isinstance(e, Done) for turn in turns for e in turn.events)
                assert turns[-1].history[0] <= most + unasked * _MESSAGE_EVENTS, id

    def every_run_replays(self):
        for id, trace in self.traces.items():
            found = differences(trace.simulated)
            assert not found, f"{id}: {found}"


_RULES = [rule for name, rule in vars(_RuleChecker).items() if name[0] != "_" and name != "noted"]


def check_rules(case, ledger, traces):
    """Raise `AssertionError`, naming the rule, if the runs broke one."""
    bench = _RuleChecker(case, ledger, traces)
    for rule in _RULES:
        try:
            rule(bench)
        except AssertionError as error:
            streams = (f"{id}: {t.simulated.recorder.transcript()}" for id, t in traces.items())
            story = "\n".join([str(case), *streams, str(ledger.entries)])
            raise AssertionError(f"{rule.__name__}: {error}\n{story}") from error
