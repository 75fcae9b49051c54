"""The ways to turn the frontier on."""

import pytest

from tests.support.behaviours import failing, page, robots, status
from tests.support.runner import REACTORS, on_every_reactor
from tests.support.settings import NO_HEARTBEAT, short_waits
from tests.support.traffic import paths, rests

SCHEDULER = {"SCHEDULER": "scrapy_visitstate.Scheduler"}
ADDON = {"ADDONS": {"scrapy_visitstate.Addon": 100}}
MIDDLEWARE = {"DOWNLOADER_MIDDLEWARES": {"scrapy_visitstate.DownloaderMiddleware": 950}}


@pytest.mark.parametrize(
    ("settings", "reactor"),
    [
        pytest.param(SCHEDULER, "asyncio", id="scheduler-asyncio"),
        *(
            pytest.param(SCHEDULER, name, id=f"scheduler-{name}", marks=pytest.mark.slow)
            for name in REACTORS
            if name != "asyncio"
        ),
        pytest.param(ADDON, "asyncio", id="addon"),
        pytest.param(SCHEDULER | MIDDLEWARE, "asyncio", id="scheduler and middleware"),
        pytest.param(SCHEDULER | ADDON, "asyncio", id="scheduler and addon"),
    ],
)
def test_every_way_in_gives_the_same_crawl(web, crawl, settings):
    routes = {
        "/robots.txt": robots("Disallow: /private"),
        "/": page("/flaky", "/private"),
        "/flaky": failing(1, status(500)),
    }
    site = web.site(routes=routes)
    result = crawl(
        [site.url()],
        stock=True,
        ROBOTSTXT_OBEY=True,
        CONCURRENT_REQUESTS_PER_DOMAIN=1,
        VISITSTATE_HOST_REST=0.1,
        VISITSTATE_FAILURES=short_waits(0.4),
        **settings,
    )
    assert paths(site.visits) == ["/robots.txt", "/", "/flaky", "/flaky"]
    assert min(rests(site.visits)) >= 0.1
    assert rests(site.visits)[-1] >= 0.4
    assert result.fetched == [site.url(), site.url("/flaky")]
    assert result.failed == {site.url("/private"): "ForbiddenByRobots"}
    assert result.stats_under("visitstate/failures/") == {"server": 1}
    assert result.reason == "finished"


def test_middleware_without_the_scheduler_stops_the_crawl(web, crawl):
    site = web.site()
    result = crawl([site.url()], stock=True, check=False, **MIDDLEWARE)
    assert result.error.name == "ConfigurationError"
    assert "SCHEDULER" in result.error.message
    assert not site.connections


@on_every_reactor
def test_crawl_with_no_requests_finishes(crawl):
    result = crawl([], **NO_HEARTBEAT)
    assert result.reason == "finished"


def test_ordinary_crawl_logs_no_warning(web, crawl):
    site = web.site(routes={"/": page("/next")})
    result = crawl([site.url()], ROBOTSTXT_OBEY=True)
    assert len(result.fetched) == 2
    assert not result.logged(level="WARNING")
    assert not result.logged(level="ERROR")
