from functools import partial

import pytest

from tests.spiders.running import Running


@pytest.fixture
def start(web, tmp_path):
    return partial(Running, web, tmp_path)
