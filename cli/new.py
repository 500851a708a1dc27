"""`yieldwork new`: a small project to start from, written from the files in `template/`."""

import importlib.metadata
import importlib.resources
import importlib.util
import json
import keyword
import re
import shlex
import sys
from pathlib import Path
from string import Template
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

from .outcomes import Misuse, Status
from .terminal import output

#: Each file of a project, and its template.
_FILES = {
    "README.md": "README.md",
    "{package}/__init__.py": "__init__.py",
    "{package}/workflows.py": "workflows.py",
    "{package}/activities.py": "activities.py",
    "tests/test_checkout.py": "test_checkout.py",
    "tests/__snapshots__/test_checkout.ambr": "test_checkout.ambr",
    "tests/recordings/shipped.json": "shipped.json",
    "pyproject.toml": "pyproject.toml",
    ".python-version": "python-version",
    "requirements.txt": "requirements.txt",
    "requirements-dev.txt": "requirements-dev.txt",
    "Dockerfile": "Dockerfile",
    ".dockerignore": "dockerignore",
    ".gitignore": "gitignore",
    ".github/workflows/ci.yml": "ci.yml",
}
_TAKEN = {"yieldwork", "tests", "test_checkout", "conftest", "vendor", *sys.stdlib_module_names}


class Origin(NamedTuple):
    """How an image or a CI job can install the yieldwork that is running here."""

    requirement: str
    #: The wheel or the source folder that it came from, if only this machine has that.
    local: Path | None = None


def new(name: str) -> Status:
    """Write the project into the folder `name`. No file that exists is replaced."""
    if not name or name != name.strip() or not name.isprintable():
        raise Misuse(f"{name!r} is empty, or has a space at one end or an invisible character")
    folder = Path(name)
    package = package_name(folder.resolve().name)
    installed = importlib.metadata.distribution("yieldwork")
    source = origin(installed.version, installed.read_text("direct_url.json"))
    files = _render(package, source.requirement)
    wheel = source.local if source.local and source.local.suffix == ".whl" else None
    try:
        if vendored := wheel is not None and wheel.is_file():
            files[source.requirement] = wheel.read_bytes()
        if taken := [each for each in files if (folder / each).exists()]:
            raise Misuse(f"{name} already has {', '.join(taken)}; choose another name")
        for path in files:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
        for path, content in files.items():
            (folder / path).write_bytes(content)
    except OSError as error:
        raise Misuse(f"cannot write {error.filename}: {error.strerror}") from None
    output(f"Wrote a project with the package {package}. Next:\n")
    output(f"  cd {shlex.quote(name)}\n  pytest\n  yieldwork worker {package} --dev")
    if source.local and not vendored:
        clone = "PATH/TO/yieldwork" if wheel else shlex.quote(str(source.local))
        output("\nIts Dockerfile and CI install yieldwork from a wheel. Build it, and commit it:\n")
        output(f"  pip wheel --no-deps --wheel-dir vendor {clone}")
    return Status.OK


def package_name(folder: str) -> str:
    """The Python package of a project in a folder of this name."""
    package = re.sub(r"[-. ]+", "_", folder.lower())
    if not re.fullmatch("[a-z][a-z0-9_]*", package):
        raise Misuse(
            f"{folder!r} cannot name a package; begin with a letter, and use only a to z, digits, "
            "hyphens and underscores"
        )
    # A folder with no __init__.py has no origin, and gives way to a real package.
    found = None if package in _TAKEN else importlib.util.find_spec(package)
    if package in _TAKEN or keyword.iskeyword(package) or (found and found.origin):
        raise Misuse(f"the name {package} is taken in Python or in the project; try {package}-app")
    return package


def origin(version: str, direct_url: str | None) -> Origin:
    """Read pip's record of where it installed from, which it keeps unless that was an index.

    A copy from anywhere else is never asked for by name, since an index may have another's.
    """
    if direct_url is None:
        return Origin(f"yieldwork=={version}")
    record = json.loads(direct_url)
    url = urlsplit(record["url"])
    if url.scheme == "file":
        wheel = f"./vendor/yieldwork-{version}-py3-none-any.whl"
        return Origin(wheel, Path(url2pathname(url.path)))
    if vcs := record.get("vcs_info"):
        return Origin(f"yieldwork @ {vcs['vcs']}+{record['url']}@{vcs['commit_id']}")
    return Origin(f"yieldwork @ {record['url']}")


def _render(package: str, requirement: str) -> dict[str, bytes]:
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    # The slim image has no git.
    image = f"python:{python}" + "-slim" * ("@ git+" not in requirement)
    values = {"package": package, "requirement": requirement, "python": python, "image": image}
    values["name"] = package.rstrip("_")  # A distribution's name cannot end in one.
    templates = importlib.resources.files(__package__) / "template"
    return {
        path.format(package=package): Template((templates / f"{name}.tmpl").read_text("utf-8"))
        .substitute(values)
        .encode()
        for path, name in _FILES.items()
    }
