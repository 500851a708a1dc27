"""Every command, and the function that carries it out."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec

from ... import dsl
from .commands import activities, branches, context, continuing, messages, runs, tasks, undos
from .scope import Scope

if TYPE_CHECKING:
    from .run import Run


class Rule(msgspec.Struct, frozen=True):
    """How one command runs."""

    #: Answers the command; or is a generator of `Steps` that does, in which case `steps` is true.
    carry_out: Callable[[Run, Scope, Any], Any]
    steps: bool
    #: Whether a pending cancel is thrown here instead.
    waits: bool
    #: Encodes what the command sends across a boundary, and returns that with its size.
    seal: Callable[[Run, Any], tuple[Any, int]] | None


def _waits(carry_out: Any, seal: Any = None) -> Rule:
    return Rule(carry_out, True, True, seal)


def _passes(carry_out: Any, seal: Any = None) -> Rule:
    return Rule(carry_out, inspect.isgeneratorfunction(carry_out), False, seal)


TABLE: dict[type, Rule] = {
    dsl.Activity: _waits(activities.activity, activities.seal_activity),
    dsl.Sleep: _waits(activities.sleep),
    dsl.Race: _waits(branches.race),
    dsl.Timeout: _waits(branches.timeout),
    dsl.All: _waits(branches.all_of),
    dsl.Call: _waits(branches.call),
    dsl.Compensate: _passes(undos.compensate),
    dsl.Commit: _passes(undos.commit),
    dsl.Shield: _passes(tasks.shield),
    dsl.Locked: _waits(tasks.locked),
    dsl.Spawn: _passes(tasks.spawn),
    dsl.Join: _waits(tasks.join),
    dsl.Cancel: _passes(tasks.cancel),
    dsl.Until: _waits(tasks.until),
    dsl.Signal: _waits(messages.signal),
    dsl.Poll: _passes(messages.poll),
    dsl.Receive: _waits(messages.receive),
    dsl.Reply: _passes(messages.reply, messages.seal_reply),
    dsl.Serve: _waits(messages.serve),
    dsl.Publish: _passes(messages.publish, messages.seal_publish),
    dsl.Expose: _passes(messages.expose),
    dsl.Send: _waits(runs.send, runs.seal_send),
    dsl.Ask: _waits(runs.ask, runs.seal_ask),
    dsl.Read: _waits(runs.read, runs.seal_read),
    dsl.Status: _waits(runs.status),
    dsl.Terminate: _waits(runs.terminate),
    dsl.Child: _waits(runs.child, runs.seal_start),
    dsl.Start: _waits(runs.start, runs.seal_start),
    dsl.Nexus: _waits(runs.nexus, runs.seal_nexus),
    dsl.ContinueAsNew: _waits(continuing.continue_as_new, continuing.seal_continue),
    dsl.Version: _passes(context.version),
    dsl.Now: _passes(context.now),
    dsl.Random: _passes(context.generator),
    dsl.NewId: _passes(context.new_id),
    dsl.Info: _passes(context.info),
    dsl.Log: _passes(context.log),
    dsl.Upsert: _passes(context.upsert, context.seal_upsert),
}
