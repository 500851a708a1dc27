import gc
import uuid
from pathlib import Path

import pytest
from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode

from tests.drivers import DRIVERS

ROOT = Path(__file__).parent.parent


class Readable(SingleFileSnapshotExtension):
    """One text file for each snapshot, under `snapshots/`."""

    _write_mode = WriteMode.TEXT
    file_extension = _file_extension = "txt"

    @classmethod
    def dirname(cls, *, test_location):
        return str(ROOT / "snapshots" / test_location.basename)

    def serialize(self, data, **_):
        return f"{data}\n"


@pytest.fixture(scope="module", autouse=True)
def small_heap():
    """Keep what earlier modules left from the cycle collector.

    A full collection can begin on a workflow's thread. Over a whole session's objects it takes
    seconds on a busy machine, which the SDK reports as a deadlock.
    """
    gc.collect()
    gc.freeze()


@pytest.fixture
def snapshot(snapshot):
    return snapshot.use_extension(Readable)


@pytest.fixture(params=list(DRIVERS))
def driver(request, temporal_client):
    """Each of the three drivers in turn: `async with driver(workflow, ...) as stage`."""
    return lambda *workflows, **options: DRIVERS[request.param](
        temporal_client, workflows, **options
    )


@pytest.fixture
def id():
    """A run id that no other test uses."""
    return f"run-{uuid.uuid4()}"
