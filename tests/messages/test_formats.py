"""These are stored in histories, and every later release must read them. Add rows; change none."""

import msgspec
import pytest

from yieldwork.codecs.failures import FailureData
from yieldwork.dsl.workflows import workflow_definition
from yieldwork.interpreters.protocol import effects
from yieldwork.interpreters.protocol.batches import BatchOutcome
from yieldwork.interpreters.protocol.carryover import (
    CarriedSignal,
    CarriedUndo,
    Carryover,
    MessageKey,
)
from yieldwork.interpreters.protocol.status import RunDescription
from yieldwork.interpreters.sdk import wire
from yieldwork.interpreters.workflow import builtin

FAILURE = FailureData("Declined", "code=1", '{"code":1}', "shop")
SETTINGS = effects.Settings(retry=effects.Retries(None, 1.0, 2.0, 9.0, ("E",)), timeout=5.0)
STORED_FAILURE = {"type": "Declined", "message": "code=1", "fields": '{"code":1}', "module": "shop"}
STORED_SETTINGS = {
    "retry": {"attempts": None, "first": 1.0, "factor": 2.0, "cap": 9.0, "never": ["E"]},
    "timeout": 5.0,
}


def test_what_a_run_hands_to_the_next():
    carried = Carryover(
        [CarriedSignal("note", (b"1",))],
        {"total": b"2"},
        [
            (MessageKey(False, "note", "a"), None),
            (MessageKey(True, "add", "b"), b"3"),
            (MessageKey(True, "add", "c"), FAILURE),
        ],
        [CarriedUndo("refund", (b"4",), SETTINGS)],
    )
    stored = {
        "messages": [{"name": "note", "args": [b"1"]}],
        "states": {"total": b"2"},
        "keys": [
            [[False, "note", "a"], None],
            [[True, "add", "b"], b"3"],
            [[True, "add", "c"], STORED_FAILURE],
        ],
        "undos": [{"name": "refund", "args": [b"4"], "settings": STORED_SETTINGS}],
    }
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(carried)) == stored
    later = msgspec.msgpack.encode({**stored, "added by a later release": 1})
    assert msgspec.msgpack.decode(later, type=Carryover) == carried


@pytest.mark.parametrize(
    ("effect", "fields"),
    [
        (effects.GetStatus("r"), {"type": "GetStatus"}),
        (effects.TerminateRun("r"), {"type": "TerminateRun"}),
        (effects.WatchRun("r"), {"type": "WatchRun"}),
        (effects.ReadValue("r", "q", ()), {"type": "ReadValue", "name": "q", "args": []}),
        (
            effects.AskUpdate("r", "u", (b"1",), "k"),
            {"type": "AskUpdate", "name": "u", "args": [b"1"], "key": "k"},
        ),
        (
            effects.StartRun(
                "r",
                "w",
                (b"1",),
                SETTINGS,
                effects.Properties((("Owner", "keyword", b'"o"'),), (("note", b"2"),)),
                "if_failed",
                message=effects.SendMessage("r", "s", ()),
                token="t",
            ),
            {
                "type": "StartRun",
                "name": "w",
                "args": [b"1"],
                "settings": STORED_SETTINGS,
                "properties": {
                    "attributes": [["Owner", "keyword", b'"o"']],
                    "memo": [["note", b"2"]],
                },
                "rerun": "if_failed",
                "message": {"type": "SendMessage", "id": "r", "name": "s", "args": []},
                "token": "t",
            },
        ),
    ],
)
def test_a_request_to_the_built_in_activity(effect, fields):
    assert (
        builtin.decode_effect(wire.internal(msgspec.msgpack.encode({"id": "r", **fields})))
        == effect
    )


@pytest.mark.parametrize(("stored", "outcome"), [(b"[1]", b"[1]"), (STORED_FAILURE, FAILURE)])
def test_its_answer(stored, outcome):
    assert builtin.decode_outcome(wire.internal(msgspec.msgpack.encode(stored))) == outcome


def test_a_status():
    stored = b'{"workflow":"w","state":"stuck","error":"e"}'
    assert msgspec.json.decode(stored, type=RunDescription) == RunDescription("w", "stuck", "e")


def test_keys():
    payload = wire.signal_args(effects.SendMessage("r", "s", (b"1",), "k"))[-1].payload
    assert dict(payload.metadata) == {"encoding": b"binary/plain", "yieldwork": b"1"}
    assert payload.data == b"k"
    id = wire.update_id(effects.AskUpdate("r", "add", (), "k"))
    assert id == "key:add:8254c329a92850f6d539dd376f4816ee"


def test_names():
    assert (builtin.ACTIVITY, builtin.task_queue_for("q")) == ("yieldwork.remote", "q.yieldwork")
    names = [workflow_definition(each).name for each in builtin.WORKFLOWS]
    assert names == ["yieldwork.nexus", "yieldwork.attach"]


def test_the_outcomes_of_a_batch():
    stored = b'[{"result":7},{"fault":{"type":"E"}},{"again":true},{"crowded_out":true},{}]'
    assert msgspec.json.decode(stored, type=list[BatchOutcome]) == [
        BatchOutcome(result=msgspec.Raw(b"7")),
        BatchOutcome(failure=FailureData("E")),
        BatchOutcome(again=True),
        BatchOutcome(crowded_out=True),
        BatchOutcome(),
    ]
