import pytest

from tests.corpus import steps
from tests.sagas import gates


@pytest.fixture(autouse=True)
def closed_gates():
    steps.reset()


@pytest.fixture
def driver(driver):
    """Each of the three drivers, with the held steps as well."""

    def enter(*workflows, activities=(), fakes=None, **options):
        served, faked = [*gates.ACTIVITIES, *activities], {**gates.FAKES, **(fakes or {})}
        return driver(*workflows, activities=served, fakes=faked, **gates.PROMPT, **options)

    return enter


@pytest.fixture(params=[False, True], ids=["two phases", "single batch"])
def single_batch(request):
    """Each of the SDK's two orders of activation."""
    return request.param
