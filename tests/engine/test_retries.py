"""How often one request is sent, and how it is given up."""

import pytest
from scrapy import exceptions
from scrapy.downloadermiddlewares.retry import RetryMiddleware
from scrapy.utils.python import global_object_name
from twisted.internet import error

from tests.support.behaviours import cut_off, failing, page, sequence, status
from tests.support.settings import short_waits
from tests.support.spiders import seed
from tests.support.traffic import assert_at_least, gaps, paths, rests

BOUNDS = pytest.mark.parametrize(
    ("settings", "meta", "attempts"),
    [
        pytest.param({"RETRY_ENABLED": False}, {}, 1, id="RETRY_ENABLED"),
        pytest.param({}, {"dont_retry": True}, 1, id="dont_retry"),
        pytest.param({"RETRY_TIMES": 1}, {}, 2, id="RETRY_TIMES"),
        pytest.param({"RETRY_TIMES": 5}, {"max_retry_times": 1}, 2, id="max_retry_times"),
    ],
)


class ProjectRetryMiddleware(RetryMiddleware):
    def _retry(self, *args):
        self.crawler.stats.inc_value("project/retries")
        return super()._retry(*args)


class FailureCountingMiddleware:
    def __init__(self, stats):
        self.stats = stats

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler.stats)

    def process_response(self, request, response):
        self.stats.inc_value(f"project/{response.status}")
        return response

    def process_exception(self, request, exception):
        self.stats.inc_value("project/exceptions")


@BOUNDS
@pytest.mark.parametrize("failure", [status(429), cut_off()], ids=["throttled", "dropped"])
def test_bounds_of_the_user_hold(web, crawl, failure, settings, meta, attempts):
    site = web.site(default=failure)
    result = crawl([seed(site.url(), meta=meta)], VISITSTATE_FAILURES=short_waits(), **settings)
    assert len(site.visits) == attempts
    assert list(result.failed) == [site.url()]


@BOUNDS
def test_bounds_of_the_user_hold_for_serious_kinds(web, crawl, settings, meta, attempts):
    site = web.site(up=False)
    result = crawl([seed(site.url(), meta=meta)], VISITSTATE_FAILURES=short_waits(), **settings)
    assert len(result.dials(site)) == attempts
    assert "ConnectionRefused" in result.failed[site.url()]


def test_retry_times_can_raise_the_retries_of_a_kind(web, crawl):
    site = web.site(default=status(500))
    crawl([site.url()], RETRY_TIMES=4, VISITSTATE_FAILURES=short_waits(0.02))
    assert len(site.visits) == 5


def test_visit_state_backs_off_even_with_retries_off(web, crawl):
    site = web.site(default=failing(6, status(429)))
    settings = {"RETRY_ENABLED": False, "CONCURRENT_REQUESTS_PER_DOMAIN": 1}
    result = crawl(site.urls(9), VISITSTATE_FAILURES=short_waits(0.4), **settings)
    pages = [visit for visit in site.visits if visit.path != "/"]
    assert sorted(site.url(visit.path) for visit in pages) == site.urls(9)
    assert min(rests(pages)[:3]) >= 0.4
    assert len(result.fetched) == sum(visit.status == 200 for visit in pages) > 2


def test_alternating_kinds_cannot_loop(web, crawl):
    site = web.site(default=sequence(*[status(500), cut_off(), status(503)] * 10))
    result = crawl([site.url()], VISITSTATE_FAILURES=short_waits())
    assert len(site.visits) == 3
    assert result.errbacks[0].status == 503


def test_serious_failures_spend_no_attempts(web, crawl):
    site = web.site(default=failing(2, status(500)), up=False)
    failures = short_waits(connect={"retries": 50})
    running = crawl.start([site.url()], VISITSTATE_FAILURES=failures, VISITSTATE_MAX_RETRY_WAIT=0.2)
    running.wait_until(lambda: len(running.dials(site)) > 3)
    site.up()
    assert running.wait().fetched == [site.url()]
    assert len(site.visits) == 3


def test_each_failing_request_of_a_working_site_is_given_up_alone(web, crawl):
    site = web.site(routes={"/": page()}, default=status(503))
    result = crawl(site.urls(3), VISITSTATE_FAILURES=short_waits(), VISITSTATE_MAX_RETRY_WAIT=0.2)
    tried = sorted(path for path in paths(site.visits) if path != "/")
    assert tried == ["/0"] * 3 + ["/1"] * 3 + ["/2"] * 3
    assert result.failed == dict.fromkeys(site.urls(3), "HttpError")
    assert result.stats["retry/count"] == 6
    assert result.stats["retry/max_reached"] == 3


def test_request_that_is_given_up_brings_its_last_response(web, crawl):
    site = web.site(default=sequence(status(500), status(502), status(504)))
    result = crawl([site.url()], HTTPERROR_ALLOW_ALL=True, VISITSTATE_FAILURES=short_waits())
    assert [item["status"] for item in result.items] == [504]


def test_attempts_do_not_multiply_with_a_subclass_of_the_retry_middleware(web, crawl):
    site = web.site(default=status(500))
    middlewares = {
        "scrapy.downloadermiddlewares.retry.RetryMiddleware": None,
        ProjectRetryMiddleware: 550,
    }
    result = crawl(
        [site.url()], DOWNLOADER_MIDDLEWARES=middlewares, VISITSTATE_FAILURES=short_waits(0.2)
    )
    assert len(site.visits) == 3
    assert min(rests(site.visits)) >= 0.2
    assert result.stats["project/retries"] >= 2


def test_middlewares_of_the_project_see_every_failure(web, crawl):
    site = web.site(default=failing(1, status(500), failing(1, cut_off())))
    result = crawl(
        [site.url()],
        DOWNLOADER_MIDDLEWARES={FailureCountingMiddleware: 560},
        VISITSTATE_FAILURES=short_waits(),
    )
    assert result.stats_under("project/") == {"500": 1, "exceptions": 1, "200": 1}


def test_rule_for_an_exception_comes_before_that_of_its_kind(web, crawl):
    site = web.site(up=False)
    refused = getattr(exceptions, "DownloadConnectionRefusedError", error.ConnectionRefusedError)
    rule = {global_object_name(refused): {"wait": 0.3, "retries": 1}}
    result = crawl([site.url()], VISITSTATE_FAILURES=short_waits() | rule)
    assert_at_least(gaps(result.dials(site)), [0.3])
