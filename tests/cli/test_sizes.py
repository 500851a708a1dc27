"""Large values and maps: `--storage` and its defaults, `prune`, and the progress bar."""

import json
import os
import re

from tests.cli import desk
from tests.drivers import eventually
from yieldwork.cli import local_state
from yieldwork.cli.map_progress import Meter
from yieldwork.cli.options import Server
from yieldwork.dsl import Progress
from yieldwork.interpreters.client import Client
from yieldwork.testing import start_server

LARGE = """
from yieldwork.dsl import Activity, Failure, Map, Program, workflow

def scan(size: int) -> str:
    return "x" * size

def check(number: int) -> int:
    if number % 50 == 0:
        raise Failure()
    return number

@workflow
def measure(size: int) -> Program[int]:
    return len((yield from Activity(scan, size)))

@workflow
def check_all(count: int) -> Program[int]:
    return len((yield from Map(check, range(count), tolerate=count, rate=100)).results)
"""


async def test_run_passes_a_large_value_with_no_set_up(cli, id):
    cli.write("large.py", LARGE)
    embedded = await cli("run", "large:measure", "3000000", TEMPORAL_ADDRESS=None)
    assert embedded.out == "3000000\n" and not (cli.folder / ".yieldwork").exists()
    assert (await cli("run", "large:measure", "3000000", "--id", id)).out == "3000000\n"
    assert (cli.folder / ".yieldwork/.gitignore").exists()
    traced = await cli("trace", id, YIELDWORK_STORAGE=".yieldwork/storage")
    assert traced.status == 0 and "return 3000000" in traced.out


def test_only_the_server_of_this_folder_gets_its_storage(tmp_path, monkeypatch):
    def storage(address, **options):
        return Server(address=address, **options).connection().options.get("storage")

    monkeypatch.chdir(tmp_path)
    with local_state.serving_on(1234):
        assert storage("localhost:1234") == local_state.STORAGE
        assert storage("localhost:1234", storage="mine") == "mine"
        assert storage("localhost:1235") is storage("example.com:1234") is None
    assert storage("localhost:1234") is None


async def test_prune_asks_and_deletes_only_what_no_run_refers_to(alone, tmp_path):
    op = alone
    folder, address = str(tmp_path / "values"), os.environ["TEMPORAL_ADDRESS"]
    (tmp_path / "owner.json").write_text(json.dumps("a" * 3_000_000))
    start = "start", "tests.cli.desk:account", f"@{tmp_path}/owner.json", "--task-queue", "nobody"
    kept = (await op(*start, "--storage", folder)).out.strip()
    client = await Client.connect(address, storage=folder)
    await client.sdk.data_converter.encode(["b" * 3_000_000])  # As a start that never arrived.

    prune = "prune", "--storage", folder, "--json"
    assert "--storage" in (await op("prune")).complaint
    assert "such as 30m" in (await op(*prune, "--older-than", "7")).complaint
    assert (await op(*prune)).records[0]["deleted"] == []
    prune += "--older-than", "0s"
    assert (await op(*prune, stdin=b"n\n"))[:2] == (1, "")
    unused = (await op(*prune, "--dry-run")).records[0]["deleted"]
    assert len(unused) == 1
    assert (await op(*prune, stdin=b"y\n")).records[0]["deleted"] == unused
    assert (await op(*prune, "--yes")).records[0]["deleted"] == []
    assert (await client.start(desk.account, "a" * 3_000_000, id=kept)).attached


async def test_prune_searches_another_server_or_is_told_to_forget_it(alone, tmp_path):
    op, folder = alone, str(tmp_path / "values")
    prune = "prune", "--storage", folder, "--older-than", "0s", "--json"

    async def store(name, address, namespace):
        client = await Client.connect(address, storage=folder, namespace=namespace)
        await client.start(desk.account, name * 3_000_000, id=name, task_queue="nobody")

        async def listed():
            return await client.count()

        await eventually(listed)

    await store("a", os.environ["TEMPORAL_ADDRESS"], "default")
    async with await start_server(namespace="far") as server:
        address = server.client.service_client.config.target_host
        await store("b", address, "far")
        profile = f'[profile.other]\naddress = "{address}"\nnamespace = "far"\n'
        (tmp_path / "temporal.toml").write_text(profile)
        refusal = (await op(*prune, "--yes")).complaint
        assert "'far'" in refusal and "--also" in refusal and "with --forget" in refusal
        (both,) = (await op(*prune, "--also", "other", "--yes")).records
        assert (both["deleted"], both["kept"], both["namespaces"]) == ([], 2, ["default", "far"])
        assert "missing" in (await op(*prune, "--also", "missing", "--yes")).complaint
    assert "'far'" in (await op(*prune, "--forget", "near", "--yes")).complaint
    assert (await op(*prune, "--forget", "far", stdin=b"n\n"))[:2] == (1, "")
    (forgotten,) = (await op(*prune, "--forget", "far", "--yes")).records
    assert (len(forgotten["deleted"]), forgotten["kept"]) == (1, 1)
    assert (await op(*prune, "--yes")).records[0]["namespaces"] == ["default"]


def test_another_server_gets_none_of_the_first_ones_credentials(tmp_path, monkeypatch):
    (file := tmp_path / "temporal.toml").write_text('[profile.other]\naddress = "127.0.0.1:2"\n')
    given = {"CONFIG_FILE": file, "ADDRESS": "127.0.0.1:1", "NAMESPACE": "near", "API_KEY": "k-123"}
    for name, value in given.items():
        monkeypatch.setenv(f"TEMPORAL_{name}", str(value))
    other = Server().connection().other("other")
    assert other.address == "127.0.0.1:2"
    assert (other.options["namespace"], other.options["api_key"]) == ("default", None)


async def test_run_shows_a_bar_for_a_map_at_a_terminal(cli):
    cli.write("large.py", LARGE)
    status, shown = await cli.at_a_terminal("run", "large:check_all", "200")
    assert status == 0 and "━" in shown and "196" in shown.splitlines()[-1], shown
    assert re.search(r"200 of 200 items, 4 failed, [\d.]+ a second", shown)
    assert "[map-" not in shown  # The mark of a line from one of its own runs.


def test_the_rate_is_of_the_last_few_seconds_and_of_the_present_map():
    meter = Meter()
    assert meter.describe(Progress(0, 0), 0) == "0 items, 0 failed"
    meter.describe(Progress(9_000, 0), 20)
    assert meter.describe(Progress(9_049, 1, 10_000), 30) == (
        "9,050 of 10,000 items, 1 failed, 5.0 a second"
    )
    assert meter.describe(Progress(3, 0), 31) == "3 items, 0 failed"
