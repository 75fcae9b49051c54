import pytest

from tests.shared.cluster import Cluster, SharedCommand
from tests.support import postgres_server


@pytest.fixture
def cluster(crawl, postgres):
    return Cluster(crawl, postgres)


@pytest.fixture
def fragile_cluster(crawl, postgres_programs):
    """Has a server of its own, which the test may stop."""
    with postgres_server.throwaway() as server:
        yield Cluster(crawl, server)


@pytest.fixture
def command(cluster, capsys):
    return SharedCommand(cluster, capsys)
