"""Activity interceptors, which the simulation runs as a worker does."""

from contextvars import ContextVar

import pytest
from temporalio import activity, worker

from tests.corpus.steps import Declined, decline
from yieldwork.dsl import Activity, Attempt, Context, Program, UsageError, workflow
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import Simulation

tenant = Context("tenant", str)
SESSION = ContextVar("session")


class Watch(worker.Interceptor):
    def __init__(self, name, seen):
        self.name, self.seen = name, seen

    def intercept_activity(self, next):
        name, seen = self.name, self.seen

        class Outbound(worker.ActivityOutboundInterceptor):
            def heartbeat(self, *details):
                seen.add((name, "heartbeat", *details))
                super().heartbeat(*details)

        class Inbound(worker.ActivityInboundInterceptor):
            def init(self, outbound):
                super().init(Outbound(outbound))

            async def execute_activity(self, input):
                SESSION.set(f"{SESSION.get(tenant.get())}/{name}")
                try:
                    return await super().execute_activity(input)
                except Declined as error:
                    seen.add((name, activity.info().activity_type, *input.args, error.code))
                    raise

        return Inbound(next)


def session() -> str:
    activity.heartbeat(1)
    return SESSION.get()


@workflow
def program() -> Program[str]:
    with tenant.bind("acme"):
        yield Attempt(Activity(decline, 51))
        return (yield from Activity(session))


@pytest.mark.parametrize("where", ["worker", "simulation", "fakes"])
async def test_they_wrap_each_activity_in_order(temporal_client, where):
    seen, activities = set(), [decline, session]
    given = {"interceptors": [Watch("outer", seen), Watch("inner", seen)]}
    if where == "worker":
        async with Worker(temporal_client, workflows=[program], activities=activities, **given):
            result = await temporal_client.execute(program)
    elif where == "simulation":
        result = Simulation(activities=activities, **given).execute(program)
    else:
        result = Simulation(fakes={fn: fn for fn in activities}, **given).execute(program)
    assert result == "acme/outer/inner"
    events = ("decline", 51, 51), ("heartbeat", 1)
    assert seen == {(name, *event) for name in ("outer", "inner") for event in events}


def test_one_that_would_do_nothing_in_a_simulation_is_refused():
    with pytest.raises(UsageError, match="does not intercept activities"):
        Simulation(interceptors=[worker.Interceptor()])
