"""The workflow that plays a case. Each step is passed a digest of all that its program has seen."""

import functools
import zlib

import attrs

from tests.soak.cases import Node
from yieldwork import dsl
from yieldwork.dsl import Activity, Cancelled, Failure, Program, workflow

messages, jobs = dsl.Channel("messages", int), dsl.Channel("jobs", int)
latest = dsl.State("latest", int)
section = dsl.Context("section", int)
TIMEOUT = 20.0


@attrs.define
class Refused(Failure):
    name: str


@attrs.frozen
class Setting:
    key: str
    #: Whether an `inline` node is an `Inline`, or only a `Call`.
    inline: bool


def _activity(setting, verb, node, seen=0, **options):
    retry = dsl.Retry(attempts=int(node.n) or 2, first=0.0513, cap=0.0771)
    name = f"{verb}{node.id}"
    return Activity.named(
        name, setting.key, seen, returns=int, retry=retry, timeout=TIMEOUT, **options
    )


def _described(value):
    if isinstance(value, dsl.UndoFailed):
        return f"UndoFailed({_described(value.failures)}, {_described(value.original)})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_described, value))}]"
    if isinstance(value, dsl.ActivityFailed):
        return f"ActivityFailed({value.type})"
    return repr(value) if isinstance(value, int | str | Refused | None) else type(value).__name__


class _Player:
    def __init__(self, setting):
        self.setting, self.seen = setting, []

    def digest(self):
        return zlib.crc32(repr((self.seen, section.get(None))).encode())

    def block(self, statements):
        for node in statements:
            match node.kind:
                case "early":
                    yield dsl.Compensate(undo=_activity(self.setting, "undo", node, self.digest()))
                case "commit":
                    yield dsl.Commit()
                case "raise":
                    raise Refused(f"raise{node.id} after {self.digest()}")
                case "catch" | "swallow":
                    caught = Failure if node.kind == "catch" else Cancelled
                    try:
                        yield from self.block(node.parts)
                    except caught as error:
                        self.seen.append(_described(error))
                case "finally":
                    try:
                        yield from self.block(node.parts[0].parts)
                    finally:
                        yield from self.block(node.parts[1].parts)
                case "bind":
                    with section.bind(node.id):
                        yield from self.block(node.parts)
                case _:
                    self.seen.append(_described((yield self.command(node))))

    def command(self, node):
        setting, seen = self.setting, self.digest()
        do = functools.partial(_activity, setting, "do", node, seen)
        undo = functools.partial(_activity, setting, "undo", node)
        match node.kind:
            case "plain":
                return do()
            case "step" | "elsewhere":
                step = do(id=f"own-{node.id}-{seen}") if node.kind == "elsewhere" else do()
                if node.id % 3 == 0:
                    return dsl.Compensate(step, undo=undo(seen))
                return dsl.Compensate(
                    step, undo=undo, if_unknown=undo(0) if node.id % 3 == 1 else None
                )
            case "child":
                return dsl.Child(child, setting, attrs.evolve(node, kind="plain"))
            case "sleep":
                return dsl.Sleep(node.n)
            case "signal":
                return dsl.Signal(messages)
            case "poll":
                return dsl.Poll(messages)
            case "log":
                return dsl.Log("at %d", node.id)
            case "now":
                return dsl.Call(_reads_the_clock)
            case "id":
                return dsl.Call(_draws_an_id, setting, node)
            case "version":
                return dsl.Version(f"site{node.id}", "old", "new")
            case "publish":
                return dsl.Publish(latest, seen)
            case "call" | "inline":
                runner = dsl.Inline if node.kind == "inline" and setting.inline else dsl.Call
                return runner(play, setting, node)
            case "serve":
                return dsl.Spawn(dsl.Serve(jobs, functools.partial(_handle, setting, node)))
        parts = [self.command(part) for part in node.parts]
        match node.kind:
            case "whole":
                return dsl.Compensate(parts[0], undo=undo(seen), if_unknown=undo(0))
            case "timeout":
                return dsl.Timeout(parts[0], node.n)
        return getattr(dsl, node.kind.title())(*parts)


def _reads_the_clock() -> Program[None]:
    first = yield from dsl.Now()
    assert (yield from dsl.Now()) == first


def _draws_an_id(setting: Setting, node: Node) -> Program[int]:
    """The id differs from run to run, but the step must be given the one that the workflow has."""
    id = yield from dsl.NewId()
    assert (yield from Activity.named("echo", setting.key, id, returns=str)) == id
    return node.id


def _handle(setting, node, job):
    yield (dsl.Inline if setting.inline else dsl.Call)(play, setting, node)


def play(setting: Setting, node: Node) -> Program[list[str]]:
    player = _Player(setting)
    yield from player.block(node.parts)
    return player.seen


@workflow
def child(setting: Setting, node: Node) -> Program[int]:
    return (yield from _Player(setting).command(node))


@workflow(signals=[messages, jobs])
def as_usual(setting: Setting, node: Node) -> Program[list[str]]:
    return (yield from play(setting, node))


@workflow(signals=[messages, jobs], inline=True)
def all_inline(setting: Setting, node: Node) -> Program[list[str]]:
    return (yield from play(setting, node))


def started_with(case, key, inline):
    """The workflow and its arguments."""
    return all_inline if inline and case.whole else as_usual, Setting(key, inline), case.program


def outcome_of(value):
    """A result or a failure as text."""
    return _described(value)
