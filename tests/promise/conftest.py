import uuid

import pytest


@pytest.fixture
def id():
    return f"run-{uuid.uuid4()}"
