import pytest

from yieldwork.interpreters.local.segment import Segment


@pytest.fixture
def hosted(monkeypatch):
    """The names of the steps that have ended in a host, in a worker or in the simulation."""
    names, ended = [], Segment.ended

    def note(self, *args, **options):
        names.append(self.step.name)
        ended(self, *args, **options)

    monkeypatch.setattr(Segment, "ended", note)
    return names
