"""Payloads and failures on a real server, with plain SDK code at the other end."""

import dataclasses
import uuid
from fractions import Fraction

import attrs
import pytest
import temporalio.client
import temporalio.worker
from temporalio import activity as sdk_activity
from temporalio import converter, exceptions
from temporalio.api.common.v1 import Payload, WorkflowExecution
from temporalio.common import RawValue

from yieldwork.codecs import Codec
from yieldwork.codecs.failures import decode_failure, encode_failure
from yieldwork.codecs.payloads import codec_for, from_payload, to_payload
from yieldwork.dsl import Activity, Failure, Program, Retry, workflow
from yieldwork.dsl.failures import CodecError
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.sdk.errors import failure_of, to_error
from yieldwork.interpreters.workflow import Worker

MESSAGE = WorkflowExecution(workflow_id="w")
STOCK = converter.DataConverter.default.payload_converter


def start(sdk, client, name, *args, **options):
    id = str(uuid.uuid4())
    return sdk.execute_workflow(name, args=args, id=id, task_queue=client.task_queue, **options)


@pytest.mark.parametrize("value", [None, b"", b"\xff", MESSAGE], ids=repr)
@pytest.mark.parametrize("optional", [False, True])
def test_a_value_has_the_payload_that_the_sdk_gives_it(value, optional):
    hint = type(value) | None if optional else type(value)
    assert to_payload(Codec().encoder(hint)(value)) == STOCK.to_payload(value)


@pytest.mark.parametrize("hint", [bytes | str, WorkflowExecution | dict[str, str] | bytes])
def test_bytes_are_not_taken_for_another_member_of_a_union(hint):
    assert Codec().decode(from_payload(STOCK.to_payload(b"ab")), hint) == b"ab"
    assert Codec().decode(from_payload(to_payload(Codec().encoder(hint)(b"ab"))), hint) == b"ab"


@pytest.mark.parametrize("hint", [WorkflowExecution, WorkflowExecution | dict[str, str]])
def test_a_message_is_read_from_either_of_its_encodings(hint):
    for each in (converter.JSONProtoPayloadConverter(), converter.BinaryProtoPayloadConverter()):
        assert Codec().decode(from_payload(each.to_payload(MESSAGE)), hint) == MESSAGE


def test_data_cannot_pass_for_a_payload_of_another_encoding():
    wrapped = from_payload(Payload(metadata={"encoding": b"text/fraction"}, data=b"1/3"))
    with pytest.raises(CodecError, match="reserved"):
        Codec().encode({"__temporal_payload__": "AAAA"}, dict[str, str])
    disguised = Payload(metadata={"encoding": b"json/plain"}, data=wrapped)
    assert to_payload(from_payload(disguised)) == disguised


async def describe(blob: bytes, nothing: None, message: WorkflowExecution) -> bytes: ...


@sdk_activity.defn(name="describe")
async def describe_untyped(blob, nothing, message):
    return repr((blob, nothing, message.workflow_id)).encode()


@workflow
def relays(blob: bytes, message: WorkflowExecution, queue: str) -> Program[bytes]:
    return (yield from Activity(describe, blob, None, message, task_queue=queue))


async def test_code_without_annotations_gets_bytes_none_and_messages(temporal_client):
    sdk, queue = temporal_client.sdk, str(uuid.uuid4())
    async with (
        Worker(temporal_client, workflows=[relays]),
        temporalio.worker.Worker(sdk, task_queue=queue, activities=[describe_untyped]),
    ):
        result = await start(sdk, temporal_client, "relays", b"\xff", MESSAGE, queue)
    assert result == b"(b'\\xff', None, 'w')"


@attrs.frozen
class Sku:
    code: str


class Text(converter.EncodingPayloadConverter):
    """An encoding for a class that the codec knows, and for one that it does not."""

    encoding = "text/plain"

    def to_payload(self, value):
        if isinstance(value, Sku | Fraction):
            text = value.code if isinstance(value, Sku) else str(value)
            return Payload(metadata={"encoding": b"text/plain"}, data=text.encode())

    def from_payload(self, payload, type_hint=None):
        return type_hint(payload.data.decode())


class WithText(converter.CompositePayloadConverter):
    def __init__(self):
        usual = converter.DefaultPayloadConverter.default_encoding_payload_converters
        super().__init__(Text(), *usual)


CUSTOM = converter.DataConverter(payload_converter_class=WithText)


async def label(sku: Sku, share: Fraction) -> Sku:
    return Sku(f"{sku.code}:{share * 2}")


@workflow
def labels(sku: Sku, share: Fraction) -> Program[Sku]:
    return (yield from Activity(label, sku, share))


async def test_a_custom_payload_converter_is_honoured(temporal_client):
    sdk = temporalio.client.Client(**temporal_client.sdk.config() | {"data_converter": CUSTOM})
    client = Client(sdk, task_queue=temporal_client.task_queue)
    async with Worker(client, workflows=[labels], activities=[label]):
        run = await client.start(labels, Sku("tea"), Fraction(1))
        assert await run.result() == Sku("tea:2")
        args = Sku("tea"), Fraction(1, 3)
        result = await start(sdk, temporal_client, "labels", *args, result_type=RawValue)
    assert result.payload == Payload(metadata={"encoding": b"text/plain"}, data=b"tea:2/3")


def test_beside_a_custom_converter_the_codec_stays_strict_and_reads_its_own_json():
    codec = codec_for(Codec(), CUSTOM)
    assert codec.decode(b'{"code":"tea"}', Sku) == Sku("tea")
    assert codec.encode([Sku("tea")], list[Sku]) == b'[{"code":"tea"}]'
    with pytest.raises(CodecError, match="expected str"):
        codec.encode(Sku(1), Sku)
    with pytest.raises(CodecError, match="ZeroDivisionError"):
        codec.decode(from_payload(Text().to_payload(Sku("1/0"))), Fraction)
    assert codec_for(plain := Codec(), converter.DataConverter.default) is plain


@dataclasses.dataclass
class Declined(Failure):
    code: int


async def charge() -> None:
    try:
        try:
            raise OSError("reset by peer")
        except OSError as error:
            raise ValueError("no answer") from error
    except ValueError as error:
        raise Declined(51) from error


@workflow
def pays() -> Program[None]:
    yield Activity(charge)


def causes(error):
    return [error.__cause__, *causes(error.__cause__)] if error.__cause__ else []


async def test_a_plain_client_sees_the_chain_of_causes(temporal_client):
    async with Worker(temporal_client, workflows=[pays], activities=[charge]):
        with pytest.raises(temporalio.client.WorkflowFailureError) as caught:
            await start(temporal_client.sdk, temporal_client, "pays")
    chain = causes(caught.value)
    assert [(each.type, each.message) for each in chain] == [
        ("Declined", "code=51"),
        ("ValueError", "no answer"),
        ("OSError", "reset by peer"),
    ]
    assert "in charge" in chain[2].failure.stack_trace


async def crash() -> None:
    raise ValueError("no answer") from OSError("reset by peer")


@workflow
def crashes() -> Program[None]:
    yield Activity(crash, retry=Retry(attempts=1))


async def test_an_activitys_last_error_is_the_cause_of_its_failure(temporal_client):
    async with Worker(temporal_client, workflows=[crashes], activities=[crash]):
        with pytest.raises(temporalio.client.WorkflowFailureError) as caught:
            await start(temporal_client.sdk, temporal_client, "crashes")
    chain = causes(caught.value)
    assert [each.type for each in chain] == ["ActivityFailed", "ValueError", "OSError"]
    assert "in crash" in chain[1].failure.stack_trace


def as_read_by_the_sdk(error):
    message, failures = temporalio.api.failure.v1.Failure(), converter.DefaultFailureConverter()
    failures.to_failure(error, STOCK, message)
    return failures.from_failure(message, STOCK)


def test_a_private_failures_causes_hold_no_more_than_their_types():
    try:
        raise Declined(51) from ValueError("card 4242")
    except Declined as error:
        [cause] = causes(as_read_by_the_sdk(to_error(encode_failure(Codec(), error), private=True)))
    assert (cause.message, cause.failure.stack_trace) == ("ValueError", "")


def test_the_causes_that_another_sdk_wrote_are_kept():
    error = exceptions.ApplicationError("declined", type="GoError")
    error.__cause__ = OSError("reset by peer")
    found = decode_failure(Codec(), failure_of(as_read_by_the_sdk(error)))
    assert [str(each) for each in causes(found)] == ["OSError: reset by peer"]
