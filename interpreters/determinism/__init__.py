"""Keeps workflow code replayable: `guard` watches it as it runs, and `lint` reads its source first.

`hazards` and `defaults` say which calls would not replay, for both. The package may import `dsl`,
`codecs` and `introspection`.
"""

from .guard.steps import guarded, watched
lazy from .lint.calls import is_declared_activity
lazy from .lint.dependencies import Dependency, find_dependencies
lazy from .lint.findings import Finding, check

__all__ = [
    "Dependency",
    "Finding",
    "check",
    "find_dependencies",
    "guarded",
    "is_declared_activity",
    "watched",
]
