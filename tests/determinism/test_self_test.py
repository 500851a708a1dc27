import pkgutil

import pytest

from yieldwork.dsl import Program, Sleep, UsageError, workflow
from yieldwork.interpreters.determinism.guard import hooks
from yieldwork.interpreters.introspection import frames, self_test
from yieldwork.testing import Simulation


@workflow
def naps() -> Program[None]:
    yield Sleep(1)


@pytest.mark.parametrize("misread", [lambda code: {}, lambda code: 1 / 0])
def test_a_python_whose_bytecode_is_misread_is_refused(monkeypatch, misread):
    self_test.require_readable_bytecode.cache_clear()
    monkeypatch.setattr(frames, "yield_sites", misread)
    with pytest.raises(UsageError, match="misreads the bytecode of CPython 3"):
        Simulation().start(naps)


@pytest.mark.parametrize("module", hooks.UNTRACED)
def test_the_functions_that_the_guard_does_not_watch_still_have_their_names(module):
    """A name that matched nothing would cost speed, and fail no other test."""
    for name in hooks.UNTRACED[module]:
        if not name.startswith(("Epoll", "Kqueue")):  # A system has one of the two.
            assert pkgutil.resolve_name(f"{module}:{name}").__qualname__ == name
