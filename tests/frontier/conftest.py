import pytest

from tests.frontier.simulation import Simulation
from tests.frontier.stores import SETUPS


@pytest.fixture(params=SETUPS)
def simulate(request):
    """Makes a simulation. Each test runs once on each store."""
    return lambda **options: Simulation(*SETUPS[request.param](), **options)
