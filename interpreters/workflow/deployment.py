"""What the workflow class needs to know of the worker that it runs in."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import attrs

from ...codecs import Codec
from ...dsl import UsageError
from ...dsl.workflows import WorkflowDefinition
from ..kernel import Observer, Run
from ..protocol.limits import Limits

#: The name of the extern function that returns the worker's `Deployment`.
EXTERN = "yieldwork"


@attrs.frozen(eq=False)
class Deployment:
    """One worker's or replayer's workflows, and the runs that it has in memory."""

    workflows: Mapping[str, WorkflowDefinition]
    codec: Codec
    limits: Limits
    #: Whether the client has a payload codec, so that no value may go in a failure's message.
    private: bool
    #: Gives the observer for a run id, if runs are observed.
    observer: Callable[[str], Observer] | None
    #: Whether the worker is versioned. The server fails any other's task that names a behaviour.
    versioned: bool
    live: set[Run] = attrs.field(factory=set)

    def find(self, name: str) -> WorkflowDefinition:
        """The workflow of this name."""
        if name not in self.workflows:
            known = ", ".join(sorted(self.workflows))
            raise UsageError(f"this worker has no workflow {name}; it has: {known}")
        return self.workflows[name]

    def close(self) -> None:
        """End every generator still suspended. A worker that shuts down evicts nothing."""
        while self.live:
            self.live.pop().close()
