import pytest

from tests.link_checking.support import Links


@pytest.fixture
def links(web, tmp_path):
    runner = Links(web, tmp_path)
    yield runner
    runner.kill()
