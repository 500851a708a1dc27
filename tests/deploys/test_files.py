"""Files as people save them, and files that are not what they should be."""

import json

import pytest

from tests.corpus.basics import chain
from tests.deploys.live import refusal
from tests.histories import RECORDING, STORE, histories_of
from yieldwork.dsl import UsageError
from yieldwork.testing.replay import check_replay, load, verdicts

FILES = {"history": STORE / "chain" / "1-chain.json", "recording": STORE / "chain" / RECORDING}


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_again_on_windows_gives_the_same_result(tmp_path, kind, encoding):
    text = json.dumps(json.loads(FILES[kind].read_text()), indent=4, sort_keys=True)
    (tmp_path / "RUN.JSON").write_text(text, encoding=encoding, newline="\r\n")
    assert [each.id for each in check_replay([chain], tmp_path)] == ["chain"]


def test_a_history_may_be_wrapped_as_in_a_response_of_the_api(tmp_path):
    history = json.loads(FILES["history"].read_text())
    (tmp_path / "run.json").write_text(json.dumps({"history": history, "nextPageToken": ""}))
    assert [each.id for each in check_replay([chain], tmp_path)] == ["chain"]


def with_unknown_event(history, kept, **fields):
    """The first events of a history, and then one of a type that no SDK knows."""
    events = history["events"][:kept]
    event = {"eventId": kept + 1, "eventTime": events[-1]["eventTime"], "futureAttributes": {}}
    history["events"] = [*events, event | {"eventType": "EVENT_TYPE_OF_THE_FUTURE"} | fields]


@pytest.mark.parametrize("kind", ["EVENT_TYPE_OF_THE_FUTURE", 9_999])
@pytest.mark.parametrize("terminated", [False, True])
def test_an_unknown_event_that_a_worker_may_ignore_is_passed_over(tmp_path, kind, terminated):
    history = json.loads(FILES["history"].read_text())
    with_unknown_event(history, 5, eventType=kind, workerMayIgnore=True)
    if terminated:
        closed = {"eventId": 7, "eventTime": history["events"][-1]["eventTime"]}
        closed["eventType"] = "EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED"
        history["events"].append(closed | {"workflowExecutionTerminatedEventAttributes": {}})
    (tmp_path / "run.json").write_text(json.dumps(history))
    (verdict,) = check_replay([chain], tmp_path)
    assert "Activity(" in verdict.transcript


def edited(kind, edit):
    document = json.loads(FILES[kind].read_text())
    edit(document)
    return json.dumps(document)


def decoded(history):
    started = history["events"][0]["workflowExecutionStartedEventAttributes"]
    started["input"]["payloads"][0]["data"] = {"as": "the UI shows it"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lambda: "", "it is not JSON"),
        (lambda: FILES["history"].read_text()[:900], "it is not JSON"),
        (lambda: '{"name": "x"}', "neither a recording nor a history"),
        (lambda: '{"events": []}', "neither a recording nor a history"),
        (lambda: '{"events": [1]}', "not a dictionary"),
        (lambda: edited("history", lambda d: d["events"].pop(0)), "event 1 is missing"),
        (lambda: edited("history", lambda d: d["events"].pop(5)), "event 6 is missing"),
        (lambda: edited("history", lambda d: d["events"][4].pop("eventType")), "event 5 lacks"),
        (lambda: edited("history", lambda d: d["events"][4].update(eventType=20)), "event 5 lacks"),
        (lambda: edited("history", lambda d: with_unknown_event(d, 5)), "event 6 lacks"),
        (lambda: '{"history": {"events": [{}]}, "nextPageToken": "AA=="}', "only one page"),
        (lambda: edited("history", decoded), "from the UI as encoded"),
        (lambda: edited("recording", lambda d: d.update(yieldwork_recording=2)), "has format 2"),
        (lambda: edited("recording", lambda d: d.update(runs=[])), "$.runs"),
        (lambda: edited("recording", lambda d: d["runs"][0].pop("seed")), "`seed`"),
    ],
)
def test_a_bad_file_fails_with_its_cause_and_the_others_are_still_checked(tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text())
    said = refusal([chain], tmp_path, *FILES.values())
    assert said.startswith("1 of 3 runs failed")
    assert "bad.json" in said
    assert cause in said


def test_finding_no_run_is_an_error(tmp_path):
    (tmp_path / "notes.txt").touch()
    for paths in [], [tmp_path], [tmp_path / "absent"], [FILES["history"], tmp_path]:
        with pytest.raises(UsageError):
            check_replay([chain], *paths)


def test_a_recording_in_place_of_its_path_is_refused():
    with pytest.raises(UsageError, match=r"save\(\) it"):
        check_replay([chain], load(FILES["recording"])[0].content)


def test_a_misspelled_option_is_refused():
    with pytest.raises(UsageError, match="no option converter"):
        check_replay([chain], FILES["history"], converter=None)


async def test_verdicts_come_one_at_a_time_and_can_be_left():
    sources = iter(load(*histories_of("chain")) * 3)
    results = verdicts([chain], sources)
    first = await anext(results)
    await results.aclose()
    assert first.passed
    assert "Activity(" in first.transcript
    assert len(list(sources)) == 2
