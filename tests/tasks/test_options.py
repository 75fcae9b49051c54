"""What ``Task`` takes and refuses."""

from datetime import datetime, timedelta, timezone
from functools import partial

import pytest
from scrapy import Spider

from scrapy_visitstate import Scope, Task
from scrapy_visitstate.tasks.chains import find, name_of

URL = "https://a.test/"


def test_options_may_be_text():
    task = Task(
        "A.test",
        id=7,
        depth="2",
        scope="ALL",
        use_cache="true",
        expires_after=timedelta(minutes=1),
        refetch_before="2030-01-31T12:00Z",
        skip_extensions=".JPG, zip",
    )
    assert (task.url, task.id, task.depth, task.scope) == (URL, "7", 2, Scope.ALL)
    assert (task.expires_after, task.skip_extensions) == (60, {"jpg", "zip"})
    assert task.refetch_before == datetime(2030, 1, 31, 12, tzinfo=timezone.utc)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("id", "a\nb"),
        ("id", 1.5),
        ("depth", -1),
        ("scope", "site"),
        ("max_pages", 0),
        ("max_pages", "many"),
        ("expires_after", float("nan")),
        ("max_page_size", 1.5),
        ("max_download_time", 0),
        ("head_only", "perhaps"),
        ("skip_extensions", None),
        ("refetch_before", "yesterday"),
        ("refetch_before", "2030-01-31"),
        ("meta", {"when": object()}),
        ("link_filters", len),
        ("page_filters", ["len"]),
    ],
)
def test_wrong_option_is_named(name, value):
    with pytest.raises(ValueError, match=f"^{name} "):
        Task(URL, **{name: value})


@pytest.mark.parametrize("url", ["", "ftp://a.test/", "two words", "https://a.test:0/"])
def test_a_wrong_url_is_kept_for_the_report(url):
    assert Task(url).url == url


def test_task_that_no_spider_has():
    assert Task(URL).downloaded == 0
    with pytest.raises(RuntimeError, match="has not been added"):
        Task(URL).stop()


def plain(link):
    return True


class Named(Spider):
    name = "named"

    def method(self, link):
        return True


def test_only_functions_that_can_be_found_again_have_names():
    spider = Named()
    for step in (plain, spider.method):
        assert find(name_of(step, spider), spider) == step
    for step in (lambda link: True, partial(plain), Named().method):
        with pytest.raises(ValueError, match="cannot be stored with the job"):
            name_of(step, spider)
