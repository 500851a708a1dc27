"""docs/from-the-sdk.md has a row for each of the SDK's public names, and its spellings exist."""

import fnmatch
import inspect
import re
from annotationlib import Format

import attrs
import pytest
from temporalio import activity, client
from temporalio import workflow as sdk

import pytest_yieldwork
from tests.conftest import ROOT
from yieldwork import codecs, dsl, testing
from yieldwork.dsl import Activity, Program, options, unguarded, workflow
from yieldwork.interpreters import client as our_client
from yieldwork.interpreters import workflow as our_worker

GUIDE = (ROOT / "docs" / "from-the-sdk.md").read_text()
CODE = re.compile(r"`([^`]+)`")


def rows(text):
    """Each row of each table, as its table's first heading and its first and last cells."""
    for table in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
        heading, _, *body = (line[1:-1].split("|") for line in table.splitlines())
        yield from ((heading[0], cells[0], cells[-1]) for cells in body)


def public(owner):
    names = getattr(owner, "__all__", None) or dir(owner)
    found = {name: getattr(owner, name) for name in names if not name.startswith("_")}
    if owner in (sdk, activity, client):  # What they import belongs to other modules.
        return {
            n for n, v in found.items() if getattr(v, "__module__", "").startswith(owner.__name__)
        }
    return set(found)


def keywords(*functions):
    parameters = (
        each
        for fn in functions
        for each in inspect.signature(fn, annotation_format=Format.STRING).parameters.values()
    )
    return {each.name for each in parameters if each.kind is each.KEYWORD_ONLY} - {"args"}


SDK_NAMES = {
    "workflow": public(sdk)
    | keywords(sdk.start_activity, sdk.start_local_activity, sdk.start_child_workflow)
    | keywords(sdk.continue_as_new, sdk.NexusClient.start_operation),
    "activity": public(activity),
    "client": public(client).union(
        *map(public, (client.Client, client.WorkflowHandle, client.ScheduleHandle)),
        keywords(client.Client.start_workflow),
    ),
}


def without_a_row(text, module):
    cells = (first for heading, first, _ in rows(text) if f"temporalio.{module}`" in heading)
    listed = [
        word for cell in cells for word in re.findall(r"[\w*]+", " ".join(CODE.findall(cell)))
    ]
    return sorted(
        name
        for name in SDK_NAMES[module]
        if not any(fnmatch.fnmatchcase(name, each) for each in listed)
    )


@pytest.mark.parametrize("module", SDK_NAMES)
def test_every_public_name_has_a_row(module):
    assert without_a_row(GUIDE, module) == []


@pytest.mark.parametrize(
    ("module", "name"),
    [("workflow", "uuid7"), ("activity", "in_activity"), ("client", "list_schedules")],
)
def test_a_name_with_no_row_is_seen(module, name):
    assert without_a_row(GUIDE.replace(f"`{name}`", ""), module) == [name]


MODULES = dsl, codecs, testing, our_client, our_worker, pytest_yieldwork
EXPORTED = {name: getattr(module, name) for module in MODULES for name in public(module)}
#: What the guide calls each kind of object, with the attributes that only an instance has.
OBJECTS = {
    "client": {*dir(our_client.Client), "sdk"},
    "run": {*dir(our_client.Handle), "id", "reply"},
    "schedule": set(dir(our_client.Schedule)),
    "Info()": {*dir(dsl.RunInfo), *attrs.fields_dict(dsl.RunInfo)},
    "status()": set(dir(dsl.RunStatus)),
    **{name: set(dir(EXPORTED[name])) for name in ("Activity", "Child", "Client")},
}


def our_keywords():
    schemas = (each for each in vars(options).values() if hasattr(each, "__optional_keys__"))
    commands = (
        each
        for each in EXPORTED.values()
        if inspect.isclass(each) and not issubclass(each, BaseException | dict)
    )
    functions = [*(each.__init__ for each in commands), workflow, Activity.named]
    return keywords(*functions).union(*(each.__optional_keys__ for each in schemas))


def unknown_spellings(text):
    code = " ".join(each for *_, last in rows(text) for each in CODE.findall(last))
    classes = set(re.findall(r"(?<![\w.])[A-Z][a-z]\w+", code)) - {"True", "Class"}
    used = re.findall(r"(\w+(?:\(\))?)\.(\w+)", code)
    return sorted(
        (classes - EXPORTED.keys())
        | (set(re.findall(r"(\w+)=", code)) - our_keywords())
        | {name for owner, name in used if owner in OBJECTS and name not in OBJECTS[owner]}
    )


def test_every_spelling_exists():
    assert unknown_spellings(GUIDE) == []


def test_a_spelling_that_does_not_exist_is_seen():
    table = "| a | b |\n|---|---|\n| `x` | `Snooze(hours=1)`, `run.poke`, `Sleep(until=)` |\n"
    assert unknown_spellings(table) == ["Snooze", "hours", "poke"]


async def uses_the_sdk() -> list[bool]:
    activity.heartbeat(1)
    activity.metric_meter().create_counter("calls").add(1)
    with activity.shield_thread_cancel_exception():
        described = (
            await activity.client().get_workflow_handle(activity.info().workflow_id).describe()
        )
    return [
        activity.in_activity(),
        described.workflow_type == "asks_the_sdk",
        activity.payload_converter().to_payload(1).data == b"1",
        not (activity.is_cancelled() or activity.is_worker_shutdown()),
        activity.cancellation_details() is None,
    ]


@workflow
def asks_the_sdk() -> Program[list[bool]]:
    with unguarded():
        own = [sdk.in_workflow(), sdk.info().namespace == "default", sdk.info().root is None]
    return own + (yield from Activity(uses_the_sdk))


async def test_the_sdks_own_calls_work_on_a_worker(temporal_client):
    async with our_worker.Worker(
        temporal_client, workflows=[asks_the_sdk], activities=[uses_the_sdk]
    ):
        assert await temporal_client.execute(asks_the_sdk) == [True] * 8
