"""Whose code a file is: the user's, or a library's."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

_STANDARD = os.path.join(os.path.dirname(os.__file__), "")
_INSTALLED = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")


def module_of(namespace: Mapping[str, Any]) -> str:
    """The name of the module with these globals."""
    return str(namespace.get("__name__", ""))


def is_users(module: str, file: str, home: str = "") -> bool:
    """Whether this is the user's code. `home`, the workflow's module, may itself be installed."""
    package = module.partition(".")[0]
    if package == "yieldwork" or file.startswith("<frozen "):
        return False
    if any(folder in file for folder in _INSTALLED):
        return package == home.partition(".")[0]
    return not file.startswith(_STANDARD)
