"""OpenTelemetry through the SDK's own interceptor."""

import warnings

import pytest
import temporalio.client
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.cli.shop import Declined
from yieldwork.dsl import Activity, Child, Compensate, Program, workflow
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Worker

# The SDK imports a module that recent releases of OpenTelemetry deprecate.
with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    from temporalio.contrib.opentelemetry import TracingInterceptor

EXPORTER, PROVIDER = InMemorySpanExporter(), TracerProvider()
PROVIDER.add_span_processor(SimpleSpanProcessor(EXPORTER))
TRACER = PROVIDER.get_tracer(__name__)


def reserve() -> None:
    TRACER.start_span("database").end()


async def release() -> None: ...


async def charge() -> None:
    raise Declined("no")


@workflow
def payment() -> Program[None]:
    yield Activity(charge)


@workflow
def order() -> Program[None]:
    yield Compensate(Activity(reserve), undo=Activity(release))
    yield Child(payment)


async def paths(plain, method, **options):
    """Each span of one traced request, as the names from the root down to it."""
    EXPORTER.clear()
    config = plain.sdk.config() | {"interceptors": [TracingInterceptor(TRACER)]}
    client = Client(temporalio.client.Client(**config), task_queue=plain.task_queue)
    served = {"workflows": [order, payment], "activities": [reserve, release, charge]}
    async with Worker(client, **served, **options):
        with TRACER.start_as_current_span("request"), pytest.raises(Declined):
            await (await getattr(client, method)(order)).result()
    spans = {each.context.span_id: each for each in EXPORTER.get_finished_spans()}

    def path(span):
        return f"{path(spans[span.parent.span_id])} > {span.name}" if span.parent else span.name

    return sorted(map(path, spans.values()))


def leaves(found):
    return [each for each in found if not any(other.startswith(f"{each} >") for other in found)]


# Without a cache, the worker replays the run for each task.
@pytest.mark.parametrize("cached", [1000, 0])
async def test_a_durable_runs_spans_descend_from_the_callers_once_each(temporal_client, cached):
    run = "request > StartWorkflow:order"
    child = f"{run} > StartChildWorkflow:payment"
    assert leaves(await paths(temporal_client, "start", max_cached_workflows=cached)) == [
        f"{run} > CompleteWorkflow:order",
        f"{run} > RunWorkflow:order",
        f"{run} > StartActivity:release > RunActivity:release",
        f"{run} > StartActivity:reserve > RunActivity:reserve > database",
        f"{child} > CompleteWorkflow:payment",
        f"{child} > RunWorkflow:payment",
        f"{child} > StartActivity:charge > RunActivity:charge",
    ]


async def test_an_interpreted_runs_spans_descend_from_the_callers(temporal_client):
    child = "request > StartWorkflow:payment"
    found = leaves(await paths(temporal_client, "interpret"))
    of_the_holder = [each for each in found if each.startswith("request > StartWorkflow:order")]
    assert "request > StartWorkflow:order > CompleteWorkflow:order" in of_the_holder
    assert [each for each in found if each not in of_the_holder] == [
        "request > StartActivity:release > RunActivity:release",
        "request > StartActivity:reserve > RunActivity:reserve > database",
        f"{child} > CompleteWorkflow:payment",
        f"{child} > RunWorkflow:payment",
        f"{child} > StartActivity:charge > RunActivity:charge",
    ]
