"""The request types of generated API clients: wide unions of TypedDicts, with `object` inside."""

import io

import pytest
from anthropic.types import MessageParam, ToolParam
from anthropic.types.message_create_params import MessageCreateParams
from openai.types.chat import ChatCompletionMessageParam, ChatCompletionToolParam
from openai.types.chat.completion_create_params import CompletionCreateParams
from openai.types.responses import ResponseInputParam
from openai.types.responses.response_create_params import ResponseCreateParams

from yieldwork.codecs import Codec
from yieldwork.dsl.failures import CodecError

HELLO = {"role": "user", "content": "hi"}
CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}, "additionalProperties": False}


def picture(data):
    source = {"type": "base64", "media_type": "image/png", "data": data}
    return {"role": "user", "content": [{"type": "image", "source": source}]}


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (list[ChatCompletionMessageParam], [HELLO, {"role": "assistant", "tool_calls": [CALL]}]),
        (
            ChatCompletionToolParam,
            {"type": "function", "function": {"name": "f", "parameters": SCHEMA}},
        ),
        (CompletionCreateParams, {"model": "m", "messages": [HELLO]}),
        (
            ResponseInputParam,
            [HELLO, {"type": "function_call_output", "call_id": "1", "output": ""}],
        ),
        (ResponseCreateParams, {"model": "m", "input": [HELLO]}),
        (list[MessageParam], [HELLO, picture("AAAA")]),
        (ToolParam, {"name": "f", "input_schema": SCHEMA}),
        (MessageCreateParams, {"model": "m", "max_tokens": 1, "messages": [HELLO]}),
    ],
)
def test_a_request_comes_back_equal(hint, value):
    assert Codec().decode(Codec().encode(value, hint), hint) == value


@pytest.mark.parametrize(
    ("hint", "value", "path"),
    [
        (dict[str, object], {"a": [1j]}, "$['a'][0]"),
        (MessageParam, picture(io.BytesIO()), "$.content[0].source.data"),
        (ChatCompletionMessageParam, {"role": "tool", "content": "1"}, "$.tool_call_id"),
        (ChatCompletionMessageParam, {**HELLO, "nmae": "me"}, "$.nmae"),
    ],
)
def test_a_refusal_names_the_key(hint, value, path):
    with pytest.raises(CodecError) as caught:
        Codec().encode(value, hint)
    assert caught.value.path == path


def test_untagged_data_that_lacks_a_key_is_refused_with_that_key():
    with pytest.raises(CodecError, match=r"^a required field is missing at \$\.tool_call_id"):
        Codec().decode(b'{"role":"tool","content":"1"}', ChatCompletionMessageParam)
