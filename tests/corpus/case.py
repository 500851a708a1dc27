"""What a member of the corpus is."""

import attrs

from tests.drivers import operations_of
from yieldwork.dsl import Failure

CASES = {}


@attrs.frozen
class Case:
    workflow: object
    args: tuple
    outcome: object
    ledger: list | None
    script: object
    needs: tuple

    @property
    def workflows(self):
        return self.workflow, *self.needs

    @property
    def operations(self):
        return operations_of(self.workflows)

    async def play(self, stage, **options):
        """Run the case, check its outcome and effects, and return its handle."""
        run = await stage.start(self.workflow, *self.args, **options)
        if self.script:
            await self.script(stage, run)
        try:
            outcome = await run.result()
        except Failure as failure:
            outcome = type(failure)
        assert outcome == self.outcome, await run.transcript()
        assert self.ledger is None or stage.ledger == self.ledger, await run.transcript()
        return run


def case(*args, outcome=None, ledger=None, script=None, needs=()):
    """Add a workflow to the corpus. `outcome` is its result or the class of its failure."""

    def add(workflow):
        CASES[workflow.__name__] = Case(workflow, args, outcome, ledger, script, needs)
        return workflow

    return add
