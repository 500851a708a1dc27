import pytest

from tests.maps.work import SEEN


@pytest.fixture(autouse=True)
def _nothing_seen():
    SEEN.clear()


@pytest.fixture(params=["in the coordinator", "in child runs"])
def both_kinds_of_part(request, monkeypatch):
    """A small map would otherwise never start a part's own run."""
    if request.param == "in child runs":
        monkeypatch.setattr("yieldwork.interpreters.maps.sizes._FEW_BATCHES", 0)
    else:
        monkeypatch.setattr("yieldwork.interpreters.maps.sizes.needs_own_run", lambda part: False)
