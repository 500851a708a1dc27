"""The workflow that plays an entity, a caller or a child, and logs what its code was shown.

Each step, message and child has a token that no other has. A command's result lists the tokens of
the work in it, so a program knows what it has kept without asking the kernel.
"""

import json
import logging

import attrs

from tests.soak.entity_cases import BULK, ENTITY, PADDING, SHARED, Part
from tests.soak.program import Refused
from yieldwork import dsl
from yieldwork.dsl import Activity, Call, Compensate, Failure, Program, Unanswered, workflow


@attrs.frozen
class Mail:
    token: str
    words: tuple[str, ...] = ()
    key: str | None = None
    padding: str = ""


@attrs.frozen
class CarriedState:
    """What one run hands to the next."""

    life: int = 0
    held: tuple[str, ...] = ()
    committed: tuple[str, ...] = ()
    applied: tuple[str, ...] = ()


@attrs.frozen
class Ending:
    held: list[str]
    applied: list[str]


solo, anyone = dsl.Channel("solo", Mail), dsl.Channel("anyone", Mail)
served, received = dsl.Update("served", Mail, str), dsl.Update("received", Mail, str)
_LOCK = dsl.Lock()
_TWICE = dsl.Retry(attempts=2)
_SHARED = Part("run", 0, 0, (Part("life", 1, 0, (Part("step", 2, 2, (), ("ok",)),)),))


def note(*facts):
    return dsl.Log("%s", json.dumps(facts), level=logging.DEBUG)


def _undo(token):
    return Activity.named("undo", token, returns=None)


def _padding(node):
    return "x" * PADDING * ("padded" in node.words)


class RunState:
    """What the scopes of one run share."""

    def __init__(self, applied):
        self.applied, self.guarded = list(applied), False

    def check(self, mail):
        if "vetoed" in mail.words or (self.guarded and "guarded" in mail.words):
            raise Refused("guarded")

    def handle(self, node, serve, mail):
        self.guarded |= "guarded" in mail.words
        yield note("seen", mail.token, mail.key, mail.words)
        yield note("busy", serve, node.n, 1)
        try:
            held = yield from ProgramBuilder(self, f"{mail.token}>").block(node.parts)
        except Unanswered:
            raise Refused("child") from None  # Passed on, it would seem to be about this request.
        finally:
            yield note("busy", serve, node.n, -1)
        if "doomed" in mail.words:
            raise Refused("doomed")
        yield note("kept", held)
        yield from self.apply(mail)
        return mail.token

    def apply(self, mail):
        self.applied.append(mail.token)
        yield note("applied", mail.token, mail.key)


class ProgramBuilder:
    """Makes the commands of one run or one request, whose tokens begin with `prefix`."""

    def __init__(self, life, prefix):
        self.life, self.prefix = life, prefix

    def block(self, statements, top=False):
        held = []
        for node in statements:
            if node.kind == "raise":
                raise Refused("raise")
            waits = top and node.kind not in ("spawn", "poll")
            if waits:
                yield note("began", node.id)
            held += yield from self.absorb(node, (yield self.command(node)))
            if waits:
                yield note("passed", node.id)
        return held

    def catch(self, node):
        try:
            return (yield Call(self.block, node.parts))
        except Failure:
            return []

    def absorb(self, node, value):
        """Look through a command's result, and answer the tokens of its work."""
        held, requests = [], []
        for leaf, found in _leaves(node, value):
            if leaf.kind == "step":
                held.append(found.strip())
            elif leaf.kind in ("call", "catch"):
                held += found
            elif leaf.kind == "child" and "bare" not in leaf.words:
                held.append(self.token(leaf))
            elif leaf.kind in ("signal", "poll"):
                for mail in found if leaf.kind == "poll" else [found]:
                    yield note("heard", mail.token)
            elif leaf.kind == "receive":
                yield note("seen", found.value.token, found.value.key, ())
                requests.append((leaf, found))
        for leaf, request in requests:
            refusal = dsl.Reply(request, Refused("reply"))
            answer = refusal if "refuse" in leaf.words else Call(self.accept, request)
            if "raced" in leaf.words:
                yield dsl.Race(answer, dsl.Sleep(0))
            elif "ignore" not in leaf.words:
                yield answer
        return held

    def accept(self, request):
        yield from self.life.apply(request.value)
        yield dsl.Reply(request, request.value.token)

    def token(self, node):
        return f"{self.prefix}{node.id}"

    def command(self, node):
        token, words, n = self.token(node), node.words, int(node.n)
        match node.kind:
            case "step":
                return self.step(node)
            case "sleep":
                return dsl.Sleep(n)
            case "race":
                return dsl.Race(*map(self.command, node.parts))
            case "all":
                batch = int(words[0].removeprefix("by")) if words else None
                return dsl.All(*map(self.command, node.parts), limit=n or None, batch=batch)
            case "timeout":
                return dsl.Timeout(self.command(node.parts[0]), n)
            case "locked":
                return dsl.Locked(_LOCK, self.command(node.parts[0]))
            case "spawn":
                return dsl.Spawn(self.command(node.parts[0]))
            case "call":
                return Call(self.block, node.parts)
            case "catch":
                return Call(self.catch, node)
            case "signal":
                return dsl.Signal(solo if "solo" in words else anyone)
            case "poll":
                return dsl.Poll(solo)
            case "receive":
                return dsl.Receive(received)
            case "serve":
                return dsl.Serve(
                    served, lambda mail: self.life.handle(node, token, mail), limit=n or None
                )
            case "ask" | "send":
                return self.message(node) if "bare" in words else Call(self.tell, node)
            case "child":
                return self.child(node)
            case "start":
                return Call(self.start, node, node.parts[0], token)
        if "join" in words:
            return Call(self.start, node, _SHARED, SHARED)
        return dsl.Child(
            actor, _SHARED, CarriedState(), id=SHARED, if_running="attach", if_closed="attach"
        )

    def step(self, node):
        token, end = self.token(node), node.words[0]
        options = {"heartbeat": 10} if "hears" in node.words else {}
        if "grace" in node.words:
            token, options = f"{token}~", {"grace": 0.5}
        bulk = sum(BULK.get(word, 0) for word in node.words)
        name, given = f"do{node.n:g}", (token, end, bulk, _padding(node))
        step = Activity.named(name, *given, returns=str, retry=_TWICE, **options)
        unsure = end == "lost" or "grace" in options
        return Compensate(step, undo=_undo(token), if_unknown=_undo(token) if unsure else None)

    def child(self, node):
        token, words = self.token(node), node.words
        options = {"grace": node.n} if "grace" in words else {}
        if "signal" in words:
            options["signal"] = anyone, Mail(token)
        if "update" in words:
            options["update"] = served, Mail(token, ("vetoed",) * (node.id % 2))
        child = dsl.Child(actor, node.parts[0], CarriedState(), id=token, **options)
        if "bare" in words:
            return child
        unsure = "grace" in words
        return Compensate(child, undo=_undo(token), if_unknown=_undo(token) if unsure else None)

    def start(self, node, program, id):
        run = yield dsl.Start(actor, program, CarriedState(), id=id)
        if "join" in node.words:
            yield dsl.Join(run)

    def message(self, node):
        if node.kind == "send":
            to, kind = dsl.Send, solo if "solo" in node.words else anyone
        else:
            to, kind = dsl.Ask, received if "received" in node.words else served
        key = f"{kind.name}{node.n:g}" if node.n else None
        return to(kind, Mail(self.token(node), node.words, key, _padding(node)), to=ENTITY, key=key)

    def tell(self, node):
        command = self.message(node)
        facts = node.kind, self.token(node), command.key
        try:
            reply = yield command
        except Failure as error:
            yield note("failed", *facts, type(error).__name__, getattr(error, "received", False))
        else:
            yield note("told", *facts, reply)


def _leaves(node, value):
    if node.kind == "race":
        return _leaves(node.parts[value[0]], value[1])
    if node.kind == "all":
        return [leaf for pair in zip(node.parts, value, strict=True) for leaf in _leaves(*pair)]
    if node.kind in ("timeout", "locked"):
        return _leaves(node.parts[0], value)
    return [(node, value)]


@workflow(updates=[served, received])
def actor(program: Part, past: CarriedState) -> Program[Ending]:
    life, node = RunState(past.applied), program.parts[past.life]
    id = (yield from dsl.Info()).id
    yield note("enter", past.life, past.applied)
    yield note("kept", past.committed)
    yield dsl.Expose(served, life.check)
    try:
        held = [
            *past.held,
            *(yield from ProgramBuilder(life, f"{id}/").block(node.parts, top=True)),
        ]
    finally:
        yield note("ended")
    if past.life + 1 == len(program.parts):
        return Ending(held, life.applied)
    (undos,) = node.words
    split = (tuple(held), ()) if undos == "carry" else ((), tuple(held))
    yield dsl.ContinueAsNew(
        lambda: (program, CarriedState(past.life + 1, *split, tuple(life.applied))), undos=undos
    )
