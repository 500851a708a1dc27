import uuid
from datetime import UTC, datetime

import attrs
import pytest
from temporalio.api.enums.v1 import IndexedValueType as Kind
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest

from tests.drivers import eventually
from yieldwork.dsl import (
    Channel,
    ContinueAsNew,
    Program,
    SearchAttribute,
    ServerRefused,
    Signal,
    Upsert,
    UsageError,
    workflow,
)
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import Simulation

finish = Channel("finish", None)
owner = SearchAttribute("ListOwner", str)
VALUES = {
    SearchAttribute("ListCount", int): (3, Kind.INDEXED_VALUE_TYPE_INT),
    SearchAttribute("ListRate", float): (1.5, Kind.INDEXED_VALUE_TYPE_DOUBLE),
    SearchAttribute("ListLate", bool): (True, Kind.INDEXED_VALUE_TYPE_BOOL),
    SearchAttribute("ListNote", str, text=True): ("overdue", Kind.INDEXED_VALUE_TYPE_TEXT),
    SearchAttribute("ListTags", list[str]): (["a", "b"], Kind.INDEXED_VALUE_TYPE_KEYWORD_LIST),
    SearchAttribute("ListDue", datetime): (
        datetime(2031, 2, 3, 4, 5, tzinfo=UTC),
        Kind.INDEXED_VALUE_TYPE_DATETIME,
    ),
}


@attrs.frozen
class Customer:
    name: str


@pytest.fixture
async def client(temporal_client):
    kinds = {each.name: kind for each, (_, kind) in VALUES.items()}
    kinds[owner.name] = Kind.INDEXED_VALUE_TYPE_KEYWORD
    sdk = temporal_client.sdk
    request = AddSearchAttributesRequest(namespace=sdk.namespace, search_attributes=kinds)
    await sdk.operator_service.add_search_attributes(request)
    async with Worker(temporal_client, workflows=[ticket, labelled]):
        yield temporal_client


@workflow
def ticket(hops: int) -> Program[None]:
    if hops:
        yield ContinueAsNew(hops - 1)
    yield Signal(finish)


async def counts(client, expected, *workflow, **where):
    async def agrees():
        return await client.count(*workflow, **where) == expected

    await eventually(agrees)


async def test_runs_are_counted_and_paged_once_each(client):
    mine = [owner.set(f"o'brien {uuid.uuid4()}")]
    runs = [await client.start(ticket, 2, search_attributes=mine) for _ in range(5)]
    for run in runs[:4]:
        await run.send(finish)
        await run.result()
    await counts(client, 4, ticket, state="completed", search_attributes=mine)
    await counts(client, 5, search_attributes=mine)
    await counts(client, 0, labelled, search_attributes=mine)
    listing = client.list("ticket", state="completed", search_attributes=mine)
    first = await listing.page(3)
    second = await listing.page(3, after=first.next)
    assert (len(first.runs), len(second.runs), second.next) == (3, 1, None)
    assert [*first.runs, *second.runs] == [each async for each in listing]
    assert {each.id for each in (*first.runs, *second.runs)} == {run.id for run in runs[:4]}
    await counts(client, 1, query=f"WorkflowId = '{runs[4].id}' OR WorkflowId = 'none'")


@workflow
def labelled() -> Program[None]:
    values = [each.set(value) for each, (value, _) in VALUES.items()]
    yield Upsert(*values, memo={"customer": Customer("Ada")})
    yield Upsert(owner.set(None), memo={"draft": None})


async def test_upserted_attributes_and_memo_come_back_typed(client):
    memo = {"draft": True, "kept": 7}
    run = await client.start(labelled, search_attributes=[owner.set("x")], memo=memo)
    await run.result()
    where = {
        "state": "completed",
        "search_attributes": [owner.set(None), *(k.set(v) for k, (v, _) in VALUES.items())],
        "query": f"WorkflowId = '{run.id}'",
    }
    await counts(client, 1, **where)
    (found,) = (await client.list(**where).page()).runs
    assert {k: found.attribute(k) for k in VALUES} == {k: v for k, (v, _) in VALUES.items()}
    assert found.attribute(owner) is None
    assert found.memo("customer", Customer) == Customer("Ada")
    assert (found.memo("kept", int), found.memo("draft", bool)) == (7, None)


async def test_upsert_is_accepted_where_there_is_no_index(client):
    assert Simulation().execute(labelled) is None
    assert await (await client.interpret(labelled)).result() is None


async def test_a_bad_filter_is_refused(temporal_client):
    with pytest.raises(ServerRefused, match="Nonsense"):
        await temporal_client.count(query="Nonsense = 1")
    with pytest.raises(ServerRefused):
        await temporal_client.list(query="=").page()
    with pytest.raises(UsageError, match="running, completed"):
        temporal_client.list(state="stuck")
    with pytest.raises(UsageError, match="no filter status="):
        temporal_client.list(status="running")
    with pytest.raises(UsageError, match="after="):
        await temporal_client.list().page(after="x")
