"""429 and Retry-After."""

import math
import time
from email.utils import formatdate

import pytest

from tests.support.behaviours import failing, status
from tests.support.settings import short_waits
from tests.support.traffic import rests


@pytest.mark.parametrize("code", [429, 503])
def test_retry_after_in_seconds(web, crawl, code):
    site = web.site(default=failing(1, status(code, retry_after=1)))
    result = crawl(site.urls(3), VISITSTATE_FAILURES=short_waits())
    assert rests(site.visits)[0] >= 1
    assert result.fetched == site.urls(3)


def test_retry_after_as_a_date(web, crawl):
    def come_back_later(exchange):
        return status(503, retry_after=formatdate(math.ceil(time.time() + 1.5), usegmt=True))

    site = web.site(default=failing(1, come_back_later))
    result = crawl([site.url()], VISITSTATE_FAILURES=short_waits())
    assert rests(site.visits)[0] >= 1.4
    assert result.fetched == [site.url()]
