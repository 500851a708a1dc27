import pytest

from tests.corpus import steps


@pytest.fixture(autouse=True)
def empty_ledger():
    steps.reset()
