import pytest

from tests.examples import outside


@pytest.fixture(autouse=True)
def untouched_services():
    outside.reset()
