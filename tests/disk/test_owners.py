"""A job belongs to one spider."""

import pytest

from tests.shared.cluster import Cluster
from tests.support.spiders import LinkSpider


class Renamed(LinkSpider):
    name = "renamed"


@pytest.fixture(params=["folder", "database"])
def place(request, crawl, tmp_path):
    if request.param == "folder":
        return {"JOBDIR": str(tmp_path / "job")}
    return Cluster(crawl, request.getfixturevalue("postgres")).settings


def test_another_spider_is_refused_unless_it_has_been_renamed(web, crawl, place):
    first, second, third = web.site().urls(3)
    crawl([first], **place)
    error = crawl([second], spider=Renamed, check=False, **place).error
    assert error.name == "ConfigurationError"
    assert all(part in error.message for part in ("'links'", "'renamed'", "RENAMED_FROM = 'links'"))
    told = {"VISITSTATE_RENAMED_FROM": "links"}
    assert crawl([first, second], spider=Renamed, **place, **told).fetched == [second]
    assert crawl([third], spider=Renamed, **place).fetched == [third]
