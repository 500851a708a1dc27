"""Running a workflow that was written without `inline=True` as if it had it, and watching it."""

import contextlib
from unittest import mock

import attrs

from yieldwork.dsl.workflows import workflow_definition
from yieldwork.interpreters.local.segment import Segment


@contextlib.contextmanager
def inlined(*workflows, inline=True):
    before = {each: workflow_definition(each) for each in workflows}
    for each, definition in before.items():
        each.__yieldwork_workflow__ = attrs.evolve(definition, inline=inline)
    try:
        yield
    finally:
        for each, definition in before.items():
            each.__yieldwork_workflow__ = definition


@contextlib.contextmanager
def hosted_steps():
    """The names of the steps that have ended in a host, in a worker or in the simulation."""
    names, ended = [], Segment.ended

    def note(self, *args, **options):
        names.append(self.step.name)
        ended(self, *args, **options)

    with mock.patch.object(Segment, "ended", note):
        yield names
