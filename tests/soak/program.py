"""The workflow that plays a generated program, and notes what its code was shown.

It works out which steps it has kept from the results that reach it, and never asks the kernel.
"""

import attrs

from tests.soak.cases import CHANNELS, Node
from yieldwork import dsl
from yieldwork.dsl import Activity, Cancelled, Failure, Program, UndoFailed, workflow


@attrs.define
class Refused(Failure):
    name: str


@attrs.frozen
class Note:
    kind: str
    node: int
    ids: tuple[int, ...] = ()
    at: float = attrs.field(default=0.0, eq=False)


channels = [dsl.Channel(name, int) for name in CHANNELS]
notes = dsl.Query("notes", None, list[Note])
_LOCK = dsl.Lock()
_ONCE = dsl.Retry(attempts=1)


def failed_undos(error):
    """The undos that an error reports as failed."""
    found = []
    if isinstance(error, UndoFailed):
        refusals = [each for each in error.failures if isinstance(each, Refused)]
        found += [int(each.name.removeprefix("undo")) for each in refusals]
        found += failed_undos(error.original)
    for other in getattr(error, "others", ()):
        found += failed_undos(other)
    return found


class ProgramBuilder:
    """One scope's program. Its undos are `sure`, or `maybe` if they are an unjoined task's."""

    def __init__(self, key, log, node, tasks):
        self.key, self.log, self.node, self.tasks = key, log, node, dict(tasks)
        self.sure, self.maybe, self.own = [], [], []

    def note(self, kind, node, ids=(), at=0.0):
        self.log.append(Note(kind, node.id, tuple(ids), at))

    def play(self):
        self.note("enter", self.node)
        try:
            yield from self.block(self.node.parts, False)
        except (Failure, Cancelled) as error:
            self.note("cancelled" if isinstance(error, Cancelled) else "failed", self.node)
            raise
        self.note("returned", self.node)
        return self.sure, self.maybe

    def block(self, statements, cleanup):
        for node in statements:
            match node.kind:
                case "early":
                    yield dsl.Compensate(undo=self.activity("undo", node))
                    self.note("registered", node)
                    self.hold([node.id])
                case "commit":
                    yield dsl.Commit()
                    self.note("sure", node, self.sure)
                    self.note("maybe", node, self.maybe)
                    self.sure = []
                case "raise":
                    raise Refused(f"raise{node.id}")
                case "spawn":
                    task = yield dsl.Spawn(self.command(node.parts[0]))
                    self.tasks[node.id] = task, node.parts[0]
                    self.own.append(node.id)
                    self.maybe += [each.id for each in node.walk()]
                case "cancel":
                    yield dsl.Cancel(self.tasks[int(node.n)][0])
                case "catch":
                    try:
                        yield from self.block(node.parts, cleanup)
                    except Failure:
                        self.note("caught", node)
                case "swallow":
                    try:
                        yield from self.block(node.parts, cleanup)
                    except Cancelled:
                        self.note("caught", node)
                case "finally":
                    try:
                        yield from self.block(node.parts[0].parts, cleanup)
                    finally:
                        yield from self.block(node.parts[1].parts, True)
                case _:
                    yield from self.perform(node, cleanup)

    def perform(self, node, cleanup):
        protected = cleanup or node.kind == "shield"
        began = yield dsl.Now()
        self.note("protected" if protected else "began", node, [self.node.id], began.timestamp())
        try:
            value = yield self.command(node)
        except (Failure, Cancelled) as error:
            self.note("reported", node, failed_undos(error))
            ended = yield dsl.Now()
            self.note(type(error).__name__, node, [self.node.id], ended.timestamp())
            while node.kind == "shield":
                node = node.parts[0]
            if node.kind == "step":
                self.maybe.append(node.id)  # Its `if_unknown` may now be this scope's.
            raise
        sure, maybe = self.absorb(node, value)
        self.maybe += maybe
        self.hold(sure, ordered=all(each.kind != "join" for each in node.walk()))
        self.note("answered", node, [self.node.id], began.timestamp())

    def hold(self, ids, ordered=True):
        self.sure += ids
        if ordered:
            self.note("held", self.node, ids)

    def absorb(self, node, value):
        """Note the messages in a result, and give the steps whose undos came with it."""
        match node.kind:
            case "step":
                return [node.id], []
            case "call":
                return value
            case "signal" | "poll":
                self.note("seen", node, [value] if node.kind == "signal" else value)
            case "race":
                return self.absorb(node.parts[value[0]], value[1])
            case "timeout" | "shield" | "locked":
                return self.absorb(node.parts[0], value)
            case "all":
                parts = [self.absorb(*pair) for pair in zip(node.parts, value, strict=True)]
                return [id for p in parts for id in p[0]], [id for p in parts for id in p[1]]
            case "join":
                work = self.absorb(self.tasks[int(node.n)][1], value)
                if int(node.n) in self.own:
                    return work
        return [], []

    def activity(self, verb, node):
        options = {"heartbeat": 60} if verb == "do" and node.n else {}
        return Activity.named(f"{verb}{node.id}", self.key, returns=None, retry=_ONCE, **options)

    def command(self, node):
        match node.kind:
            case "plain":
                return self.activity("do", node)
            case "step":
                undo = self.activity("undo", node)
                made = undo if node.id % 2 else lambda _: undo
                return dsl.Compensate(self.activity("do", node), undo=made, if_unknown=undo)
            case "sleep":
                return dsl.Sleep(node.n)
            case "signal":
                return dsl.Signal(channels[int(node.n)])
            case "poll":
                return dsl.Poll(channels[int(node.n)])
            case "until":
                return dsl.Until(lambda: len(self.log) >= 4 * node.n)
            case "join":
                return dsl.Join(self.tasks[int(node.n)][0])
            case "call":
                return dsl.Call(ProgramBuilder(self.key, self.log, node, self.tasks).play)
        parts = [self.command(part) for part in node.parts]
        match node.kind:
            case "race":
                return dsl.Race(*parts)
            case "all":
                return dsl.All(*parts, limit=int(node.n) or None)
            case "timeout":
                return dsl.Timeout(parts[0], node.n)
            case "shield":
                return dsl.Shield(parts[0])
        return dsl.Locked(_LOCK, parts[0])


@workflow
def generated(key: str, program: Node) -> Program[tuple[list[int], list[int]]]:
    log = []
    yield dsl.Expose(notes, lambda _: log)
    return (yield from ProgramBuilder(key, log, program, {}).play())
