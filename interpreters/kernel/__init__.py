"""The meaning of every command. Events go in, effects come out, and there is no I/O.

It may import `dsl`, `codecs`, `introspection`, `determinism` and `protocol`, but neither asyncio
nor temporalio. Other packages import only the names below.

**Scopes.** A run is a tree of scopes: its own, and one for each `Call`, branch, task and undo. A
scope is a stack of generators, the user's and ours, and owns the undos registered in it.

    running ----> closing ----> done
     |   ^           ^
     v   |           |
    draining --------+

- `running`: its body is being stepped, or is parked until something resumes it.
- `closing`: its body has ended. It cancels its children and waits for them. Then it keeps its work,
  which hands its undos to the parent, or it runs them newest first.
- `done`: `value` or `error` is final, and its parent has been told.
- `draining`: only for the run's own scope, which waits for its children before it encodes its
  result or continues as new. It runs again if what it would carry is too large.

A cancel does not change the state. It asks whatever the scope waits for to stop, and `Cancelled` is
thrown at the next command that waits. A scope that is also *discarded*, as the loser of a race is,
undoes its work even if its body succeeds.

**A turn.** The driver pushes events and calls `Run.advance`, which delivers messages, then a
cancel, then the outcomes of operations in the order in which they were issued. Each resumes some
scope, and scopes are stepped until all are parked. A yielded command is encoded, looked up in
`table` and carried out. If it needs Temporal, it asks for an operation and parks; `admission` lets
that through, holds it back or refuses it. `advance` returns the effects of all that was let
through.

Read `scope`, `run`, `stepping` and `unwinding` in that order, then `table` and `commands/`.
"""

from .inline.copy import InlineCopy
from .observer import Branch, Observer
from .playback import LogRecorder, Playback
from .recorded_undos import UndoRecorder
from .run import Run, Suspended
from .table import CommandSpec, spec_of

__all__ = [
    "Branch",
    "CommandSpec",
    "InlineCopy",
    "LogRecorder",
    "Observer",
    "Playback",
    "Run",
    "Suspended",
    "UndoRecorder",
    "spec_of",
]
