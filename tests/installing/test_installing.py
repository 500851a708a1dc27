"""Installed outside the checkout, the library runs, snapshots and type-checks a user's file."""

import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.conftest import ROOT

PACKAGED = ["dsl", "codecs", "interpreters", "testing", "cli"]
PROGRAM = """
from yieldwork.dsl import Activity, Program, workflow

def shout(text: str) -> str:
    return text.upper()

@workflow
def greet(name: str) -> Program[str]:
    return (yield from Activity(shout, f"hello, {name}"))
"""
TEST = """
import yieldwork.dsl
from yieldwork.testing import Simulation
from greeting import greet, shout

def test_greeting(snapshot):
    assert "site-packages" in yieldwork.dsl.__file__
    run = Simulation(activities=[shout]).start(greet, "world")
    assert run.transcript() == snapshot
"""


def run(*words, cwd, check=True):
    done = subprocess.run(list(map(str, words)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done


def from_a_wheel(source):
    run(sys.executable, "-m", "build", "--no-isolation", "--wheel", cwd=source)
    return next((source / "dist").glob("*.whl"))


def from_git(source):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "."], [*author, "commit", "--message", "All"]):
        run("git", *words, cwd=source)
    return f"git+{source.as_uri()}"


def check_a_new_project(home, folder):
    """Its tests pass as written, and its requirements name the copy that wrote it."""
    run(home / "bin" / "yieldwork", "new", "my-shop", cwd=folder)
    project = folder / "my-shop"
    assert "3 passed" in run(home / "bin" / "python", "-m", "pytest", cwd=project).stdout
    required = (project / "requirements.txt").read_text().strip()
    assert required.startswith("./vendor/") and (project / required).is_file()


@pytest.mark.parametrize("requirement", [from_a_wheel, from_git])
def test_a_user_installs_it_and_works_with_it(requirement, tmp_path):
    source, project, home = tmp_path / "source", tmp_path / "project", tmp_path / "venv"
    for folder in PACKAGED:
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE", "pytest_yieldwork.py"):
        shutil.copy(ROOT / name, source)

    # The new environment borrows this one's dependencies, but not its editable install, which
    # only a `.pth` file in a real site folder switches on.
    venv.create(home, symlinks=True)
    python = home / "bin" / "python"
    (site,) = home.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed"]
    run(python, "-m", "pip", "install", *options, requirement(source), cwd=tmp_path)

    if requirement is from_a_wheel:
        check_a_new_project(home, tmp_path)

    project.mkdir()
    (project / "greeting.py").write_text(PROGRAM)
    (project / "test_greeting.py").write_text(TEST)
    run(python, "-m", "pytest", "--snapshot-update", cwd=project)
    assert "warning" not in run(python, "-m", "pytest", cwd=project).stdout
    snapshot = (project / "__snapshots__" / "test_greeting.ambr").read_text()
    assert "0s  main     Activity(shout, 'hello, world')\n" in snapshot
    ran = run(home / "bin" / "yieldwork", "run", "greeting:greet", '"world"', cwd=project)
    assert ran.stdout == '"HELLO, WORLD"\n'

    run(python, "-m", "mypy", "--strict", "greeting.py", cwd=project)
    (project / "greeting.py").write_text(PROGRAM.replace("Program[str]", "Program[int]"))
    assert run(python, "-m", "pytest", cwd=project, check=False).returncode == 1
    checked = run(python, "-m", "mypy", "--strict", "greeting.py", cwd=project, check=False)
    assert 'greeting.py:9: error: Incompatible return value type (got "str"' in checked.stdout
