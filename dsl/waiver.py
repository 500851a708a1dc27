"""The way past the determinism guard and the static check."""

import sys

#: Audit events, since the guard already listens for those and `dsl` cannot import it.
ENTER_EVENT, EXIT_EVENT = "yieldwork.unguarded.enter", "yieldwork.unguarded.exit"


class unguarded:
    """Lifts the guard and the static check for a `with` block, and for what the block calls.

    The block runs again on every replay, so what the workflow takes from it must be the same each
    time. It must not yield: that is a `UsageError`. Outside workflow code it does nothing.

        with unguarded():  # It reads the clock, but a full timestamp takes nothing from it.
            due = dateutil.parser.parse(invoice.due)
    """

    __slots__ = ()

    def __enter__(self) -> None:
        sys.audit(ENTER_EVENT, self)

    def __exit__(self, *exception: object) -> None:
        sys.audit(EXIT_EVENT, self)


YIELD_INSIDE = (
    "this yields inside `with unguarded():`, which covers only code that runs without a pause; "
    "end the block before the `yield`"
)
