"""Recordings as files, and the check that a simulated run repeats itself."""

import functools
import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT
from tests.corpus import cases
from tests.deploys import shop
from tests.deploys.live import line, refusal
from tests.deploys.shop import go, reserve
from tests.drivers import DRIVERS
from tests.histories import RECORDING, STORES
from yieldwork.dsl import (
    Activity,
    ActivityFailed,
    All,
    Ask,
    Channel,
    ContinueAsNew,
    Info,
    Join,
    Program,
    Receive,
    Reply,
    Retry,
    Send,
    Signal,
    Sleep,
    Spawn,
    Update,
    workflow,
)
from yieldwork.interpreters.client import Client
from yieldwork.testing import Simulation
from yieldwork.testing.replay import check_replay
from yieldwork.testing.replay.recording_replay import differences


def simulated(workflow, *args, **options):
    sim = Simulation(activities=shop.ACTIVITIES, **options)
    run = sim.start(workflow, *args)
    sim.advance(60)
    return sim, run


def test_saving_again_is_harmless_but_a_different_recording_is_refused(tmp_path):
    file = tmp_path / "recordings" / "order.json"
    sim, run = simulated(shop.v1)
    sim.record(run).save(file)
    # Git on Windows may check it out like this.
    saved = file.read_bytes().replace(b"\n", b"\r\n")
    file.write_bytes(saved)
    sim, run = simulated(shop.v1)
    sim.record(run).save(file)
    sim, run = simulated(shop.v2)
    with pytest.raises(FileExistsError, match="holds a different recording"):
        sim.record(run).save(file)
    assert file.read_bytes() == saved


SAVES = """
from tests.deploys import shop
from yieldwork.testing import Simulation

def test_saves(snapshot):
    sim = Simulation(activities=shop.ACTIVITIES)
    run = sim.start(shop.v2)
    assert run.transcript() == snapshot
    sim.record(run).save("order.json")
"""


def test_updating_snapshots_leaves_a_recording_alone(tmp_path):
    sim, run = simulated(shop.v1)
    sim.record(run).save(file := tmp_path / "order.json")
    saved = file.read_bytes()
    (tmp_path / "test_saves.py").write_text(SAVES)
    command = [sys.executable, "-m", "pytest", "--snapshot-update", "-o", f"pythonpath={ROOT}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "FileExistsError" in done.stdout
    assert file.read_bytes() == saved


def test_recordings_are_checked_without_loading_temporalio(tmp_path):
    sim, run = simulated(shop.v1)
    sim.record(run).save(tmp_path / "order.json")
    code = (
        "import sys; from tests.deploys import shop; from yieldwork.testing import check_replay\n"
        "assert check_replay([shop.v2], sys.argv[1]) and 'temporalio' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], cwd=ROOT, check=True)


def counting(step):
    @workflow(name="counts")
    def counts(number: int) -> Program[None]:
        yield Activity(reserve, str(number * step))
        if number < 2:
            yield ContinueAsNew(number + 1)

    return counts


def test_a_recording_holds_each_run_through_continue_as_new(tmp_path):
    sim, run = simulated(counting(1), 0)
    sim.record(run).save(tmp_path / "counts.json")
    assert check_replay([counting(1)], tmp_path)
    said = refusal([counting(2)], tmp_path)
    assert [f"run {number} of 3" in said for number in (1, 2, 3)] == [False, True, True]


@workflow
def outlives_a_failure() -> Program[None]:
    try:
        yield Activity(reserve, "pen", retry=Retry(attempts=1))
    except ActivityFailed as failed:
        yield Activity(shop.screen, failed.stack)
        yield Signal(go)


def test_a_recording_holds_no_path_of_the_machine_that_made_it(tmp_path):
    sim, run = simulated(outlives_a_failure, fakes={reserve: lambda item: 1 / 0})
    sim.record(run).save(file := tmp_path / "run.json")
    assert "ZeroDivisionError" in file.read_text()
    assert ".py" not in file.read_text()
    assert check_replay([outlives_a_failure], file)


stacks = Channel("stacks", str)


@workflow
def passes_stacks_on(last: str) -> Program[None]:
    if last:
        yield Signal(go)
    try:
        yield All(*(Activity(reserve, each, retry=Retry(attempts=1)) for each in "ab"), batch=2)
    except ActivityFailed as failed:
        yield Activity(shop.screen, failed.stack)
        yield Send(stacks, failed.stack, to=(yield from Info()).id)
        yield Sleep(1)
        yield ContinueAsNew(failed.stack)


def test_a_recording_is_the_same_whatever_its_stack_traces_were(tmp_path):
    def fails(item, depth):
        return fails(item, depth - 1) if depth else 1 / 0

    for depth in 0, 2:
        fakes = {reserve: functools.partial(fails, depth=depth)}
        sim, run = simulated(passes_stacks_on, "", fakes=fakes)
        sim.record(run).save(tmp_path / f"{depth}.json")
    assert (tmp_path / "0.json").read_text() == (tmp_path / "2.json").read_text()
    assert len(check_replay([passes_stacks_on], tmp_path)) == 2


@pytest.mark.parametrize("name", ["batched", "retries", "chain"])
async def test_an_unchanged_run_can_be_saved_over_an_earlier_release(
    name, temporal_client, tmp_path
):
    case, file = cases()[name], tmp_path / RECORDING
    shutil.copy(STORES[0] / name / RECORDING, file)
    client = Client(temporal_client.sdk, task_queue=name)
    async with DRIVERS["simulation"](client, case.workflows) as stage:
        run = await case.play(stage, id=name)
        stage.sim.record(stage.sim.handle(case.workflow, run.id)).save(file)
    assert file.read_bytes() == (STORES[0] / name / RECORDING).read_bytes()


def test_the_recording_of_a_stuck_run_passes_once_the_bug_is_fixed(tmp_path):
    sim = Simulation(activities=shop.ACTIVITIES)
    with pytest.raises(KeyError):
        sim.execute(shop.buggy, id="stuck")
    sim.record(sim.handle(shop.buggy, "stuck")).save(tmp_path / "stuck.json")
    assert line("buggy") in refusal([shop.buggy], tmp_path)
    assert check_replay([shop.v3], tmp_path)


@pytest.mark.parametrize("name", cases())
async def test_the_same_events_give_the_same_commands(name, temporal_client):
    case = cases()[name]
    async with DRIVERS["simulation"](temporal_client, case.workflows) as stage:
        run = await case.play(stage)
        assert differences(stage.sim._find(run.id)) == []


ping = Update("ping", None, int)


@workflow(updates=[ping])
def asks_itself() -> Program[int]:
    asking = yield from Spawn(Ask(ping, None, to=(yield from Info()).id))
    yield Reply((yield from Receive(ping)), 7)
    return (yield from Join(asking))


def test_an_event_that_a_run_causes_during_its_own_task_is_replayed_in_its_place():
    sim, run = simulated(asks_itself)
    assert run.result() == 7
    assert differences(sim._find(run.id)) == []


def test_code_that_does_not_repeat_itself_is_found_with_its_line():
    items = iter("abc")

    @workflow
    def drifts() -> Program[None]:
        yield Activity(reserve, getattr(items, "__ne" + "xt__")())  # drifts

    sim, run = simulated(drifts)
    (difference,) = differences(sim._find(run.id))
    assert 'recorded: Activity(reserve, "a")' in str(difference)
    assert line("drifts", __file__) in str(difference)
