import dataclasses
import hashlib
import uuid
from base64 import b64encode
from collections import Counter
from datetime import UTC, datetime

import attrs
import pytest
import temporalio.client
from temporalio.api.common.v1 import Payload
from temporalio.converter import DataConverter, PayloadCodec

from tests.drivers import ENDPOINT, eventually, open_endpoint
from yieldwork.dsl import (
    Activity,
    ActivityFailed,
    All,
    Ask,
    Channel,
    Child,
    CodecError,
    Compensate,
    ContinueAsNew,
    Failure,
    Join,
    Nexus,
    Operation,
    Poll,
    Program,
    Publish,
    Read,
    Retry,
    Send,
    Serve,
    Signal,
    Spawn,
    Start,
    State,
    UndoFailed,
    Update,
    Upsert,
    workflow,
)
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Worker

words = Channel("words", str)
go = Channel("go", None)
say = Update("say", str, str)
last = State("last", str)
tell = Operation("private", "tell", str, str)


class Scrambling(PayloadCodec):
    async def encode(self, payloads):
        sealed = (_flip(each.SerializeToString()) for each in payloads)
        return [Payload(metadata={"encoding": b"binary/scrambled"}, data=each) for each in sealed]

    async def decode(self, payloads):
        return [Payload.FromString(_flip(each.data)) for each in payloads]


def _flip(data):
    return bytes(byte ^ 0x5A for byte in data)


@attrs.define
class Refused(Failure):
    text: str


async def echo(text: str) -> str:
    return text


def refuse(text: str) -> None:
    raise Refused(text) from KeyError(text)


async def crash(text: str) -> None:
    raise ConnectionError(text)


def answer(text):
    if text.startswith("!"):
        raise Refused(text)
    return text


@workflow(id=lambda text: f"told-{hashlib.sha256(text.encode()).hexdigest()}")
def told(text: str) -> Program[str]:
    yield Publish(last, text)
    return answer(text)


@workflow(updates=[say])
def listens(text: str, first: bool) -> Program[list[str]]:
    if not first:
        return (yield from Poll(words))
    yield Publish(last, text)
    yield Compensate(undo=Activity(echo, text))
    yield Spawn(Serve(say, answer))
    yield Signal(go)
    yield ContinueAsNew(text, False, undos="carry")


@workflow
def does_everything(text: str) -> Program[None]:
    once = Retry(attempts=1)
    yield Upsert(memo={"note": text})
    yield Activity(echo, text, summary=text)
    yield Activity(echo, text, local=True)
    yield All(Activity(echo, text), Activity(echo, text), batch=2)
    run = yield from Start(listens, text, True, update=(say, text), memo={"m": text}, details=text)
    yield Send(words, text, to=run, key=text)
    assert (yield from Ask(say, text, to=run, key=text)) == (yield from Read(last, of=run)) == text
    for _ in range(2):  # The second time, each attaches.
        assert (yield from Nexus(tell, text, endpoint=ENDPOINT, summary=text)) == text
        assert (
            yield from Child(told, text + "child", summary=text, if_closed="same")
        ) == text + "child"
    for command, kind in (
        (Activity(refuse, text), Refused),
        (Activity(refuse, text, local=True), Refused),
        (Activity(crash, text, retry=Retry(attempts=2, first=0.01)), ActivityFailed),
        (Ask(say, f"!{text}", to=run), Refused),
        (Child(told, f"!{text}child"), Refused),
        *[(Nexus(tell, f"!{text}", endpoint=ENDPOINT), Refused)] * 2,
        (
            Nexus(Operation("private", "tell", list[str], str), [text], endpoint=ENDPOINT),
            CodecError,
        ),
    ):
        try:
            yield command
        except kind as failure:
            assert kind is CodecError or text in str(failure)
        else:
            raise AssertionError(command)
    yield Send(go, to=run)
    assert (yield from Join(run)) == [text]
    yield Compensate(undo=Activity(crash, text, retry=once))
    raise Refused(text)


@workflow
def sticks(text: str) -> Program[int]:
    yield Activity(echo, text)
    return int(text)


async def everything_stored(sdk, ids):
    """The bytes of every history and description of these runs."""
    stored = []
    for id, run_id in ids:
        handle = sdk.get_workflow_handle(id, run_id=run_id)
        stored += (await handle.fetch_history()).events
        stored.append((await handle.describe()).raw_description)
    return stored


@pytest.mark.parametrize("how", ["start", "interpret"])
async def test_no_value_is_stored_in_clear(temporal_client, how):
    secret, queue = f"secret{uuid.uuid4().hex}", temporal_client.task_queue
    converter = dataclasses.replace(DataConverter.default, payload_codec=Scrambling())
    sdk = temporalio.client.Client(**temporal_client.sdk.config() | {"data_converter": converter})
    client = Client(sdk, task_queue=queue)
    await open_endpoint(sdk)
    begun = datetime.now(UTC)
    workflows = [does_everything, listens, told, sticks]
    async with (
        Worker(client, workflows=workflows, activities=[echo, refuse, crash]),
        Worker(client, operations={tell: told}, task_queue=ENDPOINT),
    ):
        stuck = await client.start(sticks, secret)
        schedule = await client.schedule(
            queue, told, f"{secret}due", cron="0 0 1 1 *", memo={"m": secret}, summary=secret
        )
        await schedule.trigger()
        run = await getattr(client, how)(does_everything, secret)
        with pytest.raises(UndoFailed) as raised:
            await run.result()
        assert raised.value.original.text == secret
        assert secret in await run.transcript()

        async def diagnosis():
            return (await stuck.status()).error

        async def scheduled():
            return (await schedule.status()).recent

        assert secret in await eventually(diagnosis)
        assert (
            await client.handle(told, (await eventually(scheduled))[0]).result() == f"{secret}due"
        )

    async def all_listed():
        found = [each async for each in sdk.list_workflows(f"StartTime >= '{begun.isoformat()}'")]
        kinds = Counter(each.workflow_type for each in found)
        return (
            kinds >= Counter({"told": 5, "listens": 2, "sticks": 1, "yieldwork.attach": 2})
            and found
        )

    ids = {(each.id, each.run_id) for each in await eventually(all_listed)}
    stored = await everything_stored(temporal_client.sdk, ids)
    stored.append((await temporal_client.sdk.get_schedule_handle(queue).describe()).raw_description)
    await stuck.terminate()
    await schedule.delete()
    assert any(_flip(secret.encode()) in each.SerializeToString() for each in stored)
    # Nexus puts payloads inside JSON, as base64 at any of three alignments.
    # An update's key could be guessed from a plain hash, and a stack trace holds source lines.
    hashed = hashlib.sha256(secret.encode()).hexdigest()[:32].encode()
    forms = [
        b"key:say:" + hashed,
        b"raise Refused",
        b"return int(text)",
        secret.encode(),
        *(b64encode(secret.encode()[n : n + 30]) for n in range(3)),
    ]
    assert [each for each in stored if any(f in each.SerializeToString() for f in forms)] == []
