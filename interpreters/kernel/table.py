"""Every command: the function that carries it out, and its traits."""

import inspect
from collections.abc import Callable
from typing import Any, Literal

import msgspec

from ... import dsl
from ..maps import GetEnvironment
from .commands import (
    activities,
    branches,
    children,
    composite,
    context,
    continue_as_new,
    history,
    inline,
    maps,
    messages,
    runs,
    serve,
    streams,
    tasks,
    undos,
)


class CommandSpec(msgspec.Struct, frozen=True):
    """One row of the table."""

    #: Takes the run, the scope and the command. It is a `Routine` unless it is `immediate`.
    run: Callable[..., Any]
    immediate: bool
    #: Encodes what the command sends across a boundary, and returns that with its size.
    encode: Callable[[Any, Any], tuple[Any, int]] | None = None
    #: Whether a pending cancel is thrown in its place.
    cancellable: bool = True
    #: Whether cancelling it may run undos or `finally` blocks, here or in another run.
    cleanup: Literal["here", "remote"] | None = None
    #: Whether it leaves something behind if it succeeds in spite of a cancel.
    has_effect: bool = False
    #: Whether it changes anything outside the run, which includes sending a signal.
    changes_others: bool = False
    #: What a diagram draws for it: a node of one of these shapes, or nothing.
    shape: Literal["step", "wait", "race", "all"] | None = None
    #: The field that a short title for it shows.
    subject: str | None = None
    #: Whether it only runs other commands, which are the ones that wait.
    nests: bool = False
    #: What it waits for, if that is a message or the work of another branch.
    awaits: Literal["message", "branch"] | None = None
    #: Whether it starts a run that may outlive this one.
    detaches: bool = False
    #: What a transcript shows for its result. `"nothing"` leaves out its failure too.
    result: Literal["value", "winner", "done", "type", "time", "nothing"] = "value"
    #: Whether a transcript has a line for its start.
    shown: bool = True


def _row(run: Callable[..., Any], encode: Any = None, **traits: Any) -> CommandSpec:
    immediate = not inspect.isgeneratorfunction(run)
    return CommandSpec(run, immediate, encode, **{"cancellable": not immediate, **traits})


def _step(run: Callable[..., Any], encode: Any, subject: str, **traits: Any) -> CommandSpec:
    return _row(
        run, encode, shape="step", subject=subject, has_effect=True, changes_others=True, **traits
    )


def _wrapper(run: Callable[..., Any], **traits: Any) -> CommandSpec:
    return _row(run, nests=True, cleanup="here", **traits)


_COMPOSITE = _wrapper(composite.composite, cancellable=False, result="done")


class _Table(dict[type, CommandSpec | None]):
    def __missing__(self, kind: type) -> CommandSpec | None:
        return _COMPOSITE if issubclass(kind, dsl.Composite) else None


_ROWS: dict[type, CommandSpec] = {
    dsl.Activity: _step(activities.activity, activities.encode_activity, "fn"),
    dsl.Sleep: _row(activities.sleep, shape="wait", subject="duration"),
    dsl.Race: _row(branches.race, nests=True, shape="race", result="winner"),
    dsl.Timeout: _row(
        branches.timeout, nests=True, shape="race", subject="duration", result="done"
    ),
    dsl.All: _row(branches.all_of, nests=True, shape="all", result="done"),
    dsl.Map: _wrapper(
        maps.map_items, encode=maps.check_map, subject="step", has_effect=True, changes_others=True
    ),
    GetEnvironment: _row(maps.environment, result="nothing", shown=False),
    dsl.Call: _wrapper(branches.call),
    dsl.Inline: _wrapper(inline.inline, encode=inline.encode_inline),
    dsl.Compensate: _wrapper(undos.compensate, cancellable=False, result="nothing", shown=False),
    dsl.Commit: _row(undos.commit),
    dsl.Shield: _wrapper(tasks.shield, cancellable=False, result="nothing"),
    dsl.Locked: _wrapper(tasks.locked, result="done"),
    dsl.Spawn: _wrapper(tasks.spawn, cancellable=False),
    dsl.Join: _row(tasks.join, shape="wait", awaits="branch"),
    dsl.Cancel: _row(tasks.cancel, cancellable=False),
    dsl.Until: _row(tasks.until, shape="wait", awaits="branch"),
    dsl.Signal: _row(messages.signal, shape="wait", subject="channel", awaits="message"),
    dsl.Poll: _row(messages.poll),
    dsl.Receive: _row(messages.receive, shape="wait", subject="update", awaits="message"),
    dsl.Reply: _row(messages.reply, messages.encode_reply, cancellable=False, cleanup="here"),
    dsl.Serve: _row(serve.serve, shape="step", subject="subject", cleanup="here"),
    dsl.Publish: _row(messages.publish, messages.encode_publish),
    dsl.Emit: _row(streams.emit, streams.encode_emit),
    dsl.HistoryFull: _row(history.history_full, shape="wait"),
    dsl.Expose: _row(messages.expose),
    dsl.Send: _row(
        runs.send, runs.encode_send, shape="step", subject="channel", changes_others=True
    ),
    dsl.Ask: _step(runs.ask, runs.encode_ask, "update"),
    dsl.Read: _row(runs.read, runs.encode_read),
    dsl.Status: _row(runs.status),
    dsl.Terminate: _row(runs.terminate, shape="step"),
    dsl.Nexus: _step(runs.nexus, runs.encode_nexus, "operation", cleanup="remote"),
    dsl.Child: _step(children.child, children.encode_start, "workflow", cleanup="remote"),
    dsl.Start: _step(children.start, children.encode_start, "workflow", detaches=True),
    dsl.ContinueAsNew: _row(continue_as_new.request, continue_as_new.encode_args, shape="step"),
    dsl.Version: _row(context.version),
    dsl.Patched: _row(context.patched),
    dsl.Now: _row(context.now, result="time"),
    dsl.Random: _row(context.generator),
    dsl.NewId: _row(context.new_id),
    dsl.Info: _row(context.info, result="type"),
    dsl.Log: _row(context.log),
    dsl.Observe: _row(context.observe),
    dsl.Upsert: _row(context.upsert, context.encode_upsert, cancellable=False),
}
#: Gives `None` for a type that is no command.
TABLE = _Table(_ROWS)


def spec_of(command: dsl.Command[Any]) -> CommandSpec:
    """The row of a command that a run has yielded."""
    spec = TABLE[type(command)]
    assert spec is not None
    return spec
