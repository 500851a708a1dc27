"""The user's modules and objects, from the names given on the command line."""

import ast
import contextlib
import difflib
import importlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from ..dsl import UsageError
from ..interpreters.introspection.formatting import printable
from ..interpreters.introspection.functions import last_user_line
from .outcomes import Misuse
from .terminal import relative

# Importing these would run a program, or need a test runner and serve the tests' workflows.
_NOT_WALKED = re.compile(r"__main__|conftest|tests?|test_.*|.*_test")


def explain(error: BaseException) -> str:
    """An exception from the user's code in one line, with the place that it came from."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{relative(error.filename)}:{error.lineno}: {type(error).__name__}: {error.msg}"
    place = last_user_line(error)
    text = str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"
    return relative(f"{place}: {text}" if place and place not in text else text)


@contextlib.contextmanager
def as_misuse(doing: str) -> Iterator[None]:
    """Run the user's code, and turn whatever it raises into a `Misuse`."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise Misuse(f"cannot {doing}: {explain(error)}") from None


def suggestion(name: str, names: Iterable[str]) -> str:
    """The nearest of `names`, as the end of a message."""
    return "".join(f"; did you mean {each}?" for each in difflib.get_close_matches(name, names, 1))


def module(spelled: str) -> ModuleType:
    """Import `package.module` or `path/to/file.py`, looking in the current folder first."""
    _search(Path.cwd())
    name, file = spelled, None
    if spelled.endswith(".py") or "/" in spelled or os.sep in spelled:
        file = Path(spelled).absolute()
        file = file / "__init__.py" if file.is_dir() else file
        if not file.is_file():
            raise Misuse(f"there is no file {relative(file)}")
        root = next(each for each in file.parents if not (each / "__init__.py").exists())
        _search(root)
        name = ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    if not all(name.split(".")):
        raise Misuse(f"{spelled!r} is not a module; write it as shop, shop.orders or shop.py")
    found = None
    with as_misuse(f"import {spelled}"):
        try:
            found = importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
    if found is None:
        near = suggestion(name, [each.stem for each in Path().glob("*.py")])
        raise Misuse(f"there is no module {name} in {Path.cwd()} or installed{near}")
    if file and not file.samefile(getattr(found, "__file__", None) or os.devnull):
        raise Misuse(f"another module is already named {name}; rename {spelled}")
    return found


def modules(spelled: str) -> list[ModuleType]:
    """The module, and for a package every module under it. `package/__init__.py` is only itself."""
    top = module(spelled)
    folders = () if spelled.endswith(".py") else getattr(top, "__path__", ())
    # Not `pkgutil.walk_packages`, which hides import errors and skips folders with no __init__.py.
    names = {
        ".".join((top.__name__, *parts)).removesuffix(".__init__")
        for folder in folders
        for file in Path(folder).rglob("*.py")
        for parts in [file.relative_to(folder).with_suffix("").parts]
        if all(each.isidentifier() and not _NOT_WALKED.fullmatch(each) for each in parts)
    }
    return [top, *map(module, sorted(names - {top.__name__}))]


def _search(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def split(reference: str, example: str) -> tuple[ModuleType, str]:
    """The module and the name in `module:name`."""
    home, _, name = reference.rpartition(":")
    if not home or not name:
        raise Misuse(f"expected module:name, such as {example}, not {reference!r}")
    return module(home), name


def member(reference: str, example: str) -> Any:
    """The object at `module:name`."""
    home, name = split(reference, example)
    if not hasattr(home, name):
        raise Misuse(f"{home.__name__} has no {name}{suggestion(name, vars(home))}")
    return getattr(home, name)


def module_declaring(workflow: str, advice: str = "name its module after the id") -> str:
    """The one file under the current folder that declares this workflow. Nothing is imported."""
    found = []
    for folder, folders, files in os.walk("."):
        if "pyvenv.cfg" in files:
            folders.clear()
        folders[:] = [e for e in folders if e[0] != "." and e not in ("build", "node_modules")]
        paths = (Path(folder, each) for each in files if each.endswith(".py"))
        found += [str(each) for each in paths if workflow in _declared(each, workflow)]
    if len(found) == 1:
        return found[0]
    where = f"each of {', '.join(sorted(found))}" if found else "no file under this folder"
    raise Misuse(f"workflow {printable(workflow)} is declared in {where}; {advice}")


def _declared(file: Path, word: str) -> Iterator[object]:
    try:
        source = file.read_bytes()
        statements = ast.parse(source).body if word.encode() in source else []
    except OSError, SyntaxError, ValueError:
        return
    for node in statements:
        for decorator in node.decorator_list if isinstance(node, ast.FunctionDef) else ():
            if ast.unparse(getattr(decorator, "func", decorator)).endswith("workflow"):
                given = [k.value for k in getattr(decorator, "keywords", ()) if k.arg == "name"]
                yield getattr(given[0], "value", None) if given else getattr(node, "name", None)
