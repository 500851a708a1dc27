"""`yieldwork new`. That the project's tests pass from a built wheel is in `tests/installing`."""

import json
import re
import sys
import tomllib

import pytest

from tests.cli.console import get
from yieldwork.cli.new import new, origin
from yieldwork.cli.outcomes import Misuse


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "package"),
    [("My Store", "my_store"), ("work/pay-outs.v2/", "pay_outs_v2"), ("a$b/orders", "orders")],
)
def test_the_package_is_named_after_the_folder(tmp_path, name, package):
    new(name)
    assert f"from {package}.workflows" in (tmp_path / name / "tests/test_checkout.py").read_text()
    assert (tmp_path / name / package / "workflows.py").is_file()


@pytest.mark.parametrize(
    "name",
    [
        "",
        "x\r",
        " x",
        "x\u200b",
        "2nd",
        "café",
        "a;b",
        "class",
        "json",
        "tests",
        "attrs",
        "a" * 300,
    ],
)
def test_a_name_that_would_not_work_writes_nothing(tmp_path, name):
    with pytest.raises(Misuse):
        new(name)
    assert list(tmp_path.iterdir()) == []


def test_every_file_asks_for_the_python_that_wrote_it(tmp_path):
    new("store")
    python = "{}.{}".format(*sys.version_info)
    project = tomllib.loads((tmp_path / "store/pyproject.toml").read_text())["project"]
    assert project["requires-python"] == f">={python}"
    assert (tmp_path / "store/.python-version").read_text() == f"{python}\n"
    assert (tmp_path / "store/Dockerfile").read_text().startswith(f"FROM python:{python}")


def test_no_file_is_replaced(tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "store/Dockerfile").write_text("mine")
    with pytest.raises(Misuse, match="store already has Dockerfile"):
        new("store")
    assert [each.read_text() for each in (tmp_path / "store").iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("record", "requirement"),
    [
        (None, "yieldwork==1.2"),
        ({"url": "file:///clone", "dir_info": {}}, "./vendor/yieldwork-1.2-py3-none-any.whl"),
        ({"url": "https://example.com/y.whl"}, "yieldwork @ https://example.com/y.whl"),
        (
            {"url": "https://example.com/y.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "yieldwork @ git+https://example.com/y.git@abc",
        ),
    ],
)
def test_the_project_requires_the_copy_that_wrote_it(record, requirement):
    assert origin("1.2", record and json.dumps(record)).requirement == requirement


async def test_the_commands_of_its_image_and_its_ci_work(cli):
    new(str(cli.folder))
    steps = re.findall(r"- run: (.*)", (cli.folder / ".github/workflows/ci.yml").read_text())
    (check,) = [each for each in steps if each.startswith("yieldwork")]
    checking = cli.spawn(*check.split())
    command = re.search(r"^CMD (.*)", (cli.folder / "Dockerfile").read_text(), re.MULTILINE)[1]
    worker = cli.spawn(*json.loads(re.sub(r"0\.0\.0\.0:\d+", "127.0.0.1:0", command)))
    assert (await get(await worker.says(r"readiness at (\S+)")))[0] == 200
    assert (await checking.ended()).status == 0, checking.out


async def test_its_tests_catch_a_lost_undo(cli):
    new(str(cli.folder))
    file = cli.folder / "project/workflows.py"
    step = "Activity(reserve, order)"
    compensated = f"Compensate({step}, undo=Activity(release, order.id))"
    file.write_text(file.read_text().replace(compensated, f"{step}\n    yield Sleep(1)"))
    done = await cli.spawn(sys.executable, "-m", "pytest", "-q", "--tb=no").ended()
    assert "3 failed" in done.out
