import pytest

from tests.inline.switch import hosted_steps


@pytest.fixture
def hosted():
    with hosted_steps() as names:
        yield names
