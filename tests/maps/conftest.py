import pytest

from tests.maps.work import SEEN


@pytest.fixture(autouse=True)
def _nothing_seen():
    SEEN.clear()
