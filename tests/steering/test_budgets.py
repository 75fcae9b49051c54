"""Page budgets for hosts and domains."""

from collections import Counter
from itertools import count

import pytest
from scrapy.settings import Settings

from scrapy_visitstate.common.domains import registered_domain
from scrapy_visitstate.engine.config.policy import Bounds
from scrapy_visitstate.engine.config.settings import Config
from tests.steering.scripts import ONE_AT_A_TIME, note, rows, scripted, until_status
from tests.support.behaviours import failing, hang, page, redirect, robots, status
from tests.support.settings import short_waits
from tests.support.traffic import paths


def calendar():
    """Each page links to three new ones."""
    days = count()
    return lambda exchange: page(*(f"/day/{next(days)}" for _ in range(3)))


def test_endless_calendars_end_on_their_budgets(web, crawl, store):
    plain, favoured = web.site(default=calendar()), web.site("big.test", default=calendar())
    free = web.site("free.test")
    result = crawl(
        [plain.url(), favoured.url(), *free.urls(25)],
        CONCURRENT_REQUESTS_PER_DOMAIN=8,
        VISITSTATE_MAX_PAGES_PER_HOST="20",
        VISITSTATE_HOSTS={"big.*": {"max_pages": 30}, "free.test": {"max_pages": 0}},
        **store,
    )
    assert [len(site.visits) for site in (plain, favoured, free)] == [20, 30, 25]
    assert Counter(result.failed.values()) == {"BudgetExhausted": 41 + 61}
    assert result.reason == "finished"


def test_wildcard_subdomains_end_on_their_domains_budget(web, crawl, store):
    numbers = count()

    def new_subdomains(exchange):
        names = [f"n{next(numbers)}.farm.test" for _ in range(3)]
        for name in names:
            web.dns.set(name, farm.address)
        return page(*(farm.url(name=name) for name in names))

    farm, other = web.site("farm.test", default=new_subdomains), web.site("other.test")
    result = crawl(
        [farm.url(), *other.urls(15)],
        VISITSTATE_MAX_PAGES_PER_DOMAIN=15,
        ROBOTSTXT_OBEY=True,
        CONCURRENT_REQUESTS=1,
        **store,
    )
    assert len(farm.page_visits) == len(other.page_visits) == 15
    assert Counter(result.failed.values()) == {"BudgetExhausted": 31}
    last_page = farm.page_visits[-1]
    assert [visit for visit in farm.visits if visit.start > last_page.start] == []


async def download_after_the_budget(spider, frontier):
    spider.queue(*spider.queued)
    await until_status(frontier, spider.queued[-1], "over_budget")
    note(media=await spider.download(f"{spider.site.origin}/image"))


def test_redirects_spend_but_robots_retries_and_media_do_not(web, crawl, store):
    routes = {
        "/robots.txt": robots("Disallow: /no"),
        "/flaky": failing(2, status(500)),
        "/old": redirect("/new"),
    }
    site = web.site(routes=routes)
    queued = [site.url(path) for path in ("/no", "/flaky", "/old", "/0", "/1")]
    result = crawl(
        **scripted(download_after_the_budget, site=site, queued=queued),
        VISITSTATE_MAX_PAGES_PER_HOST=4,
        ROBOTSTXT_OBEY=True,
        VISITSTATE_FAILURES=short_waits(0.2),
        **ONE_AT_A_TIME,
        **store,
    )
    once = ["/robots.txt", "/old", "/new", "/0", "/image"]
    assert Counter(paths(site.visits)) == {"/flaky": 3, **dict.fromkeys(once, 1)}
    assert result.failed == {queued[0]: "ForbiddenByRobots", queued[-1]: "BudgetExhausted"}
    assert rows(result) == {"media": 200}


async def revive(spider, frontier):
    await frontier.revive(spider.host)


@pytest.mark.parametrize("setting", ["HOST", "DOMAIN"])
def test_budget_survives_a_restart_and_revive_uses_a_larger_one(web, crawl, job, setting):
    site = web.site(default=calendar())
    name = f"VISITSTATE_MAX_PAGES_PER_{setting}"
    crawl([site.url()], CLOSESPIDER_PAGECOUNT=4, **{name: 20}, **ONE_AT_A_TIME, **job)
    assert len(site.visits) < 20
    crawl([site.url()], **{name: 20}, **job)
    assert len(site.visits) == 20
    crawl(**scripted(revive, host=site.name), **{name: 25}, **job)
    assert len(set(paths(site.visits))) == len(site.visits) == 25


def test_budget_holds_after_a_crash(web, crawl, job):
    site = web.site(routes={"/5": failing(1, hang())})
    settings = {"VISITSTATE_MAX_PAGES_PER_HOST": 10, **ONE_AT_A_TIME, **job}
    running = crawl.start(site.urls(20), DOWNLOAD_DELAY=0.4, **settings)
    running.wait_until(lambda: site.visits_to("/5"))
    running.kill()
    crawl(site.urls(20), **settings)
    # A page that was under way at the last commit has been counted, and is counted again.
    assert len(set(paths(site.visits))) in (9, 10)


@pytest.mark.parametrize(
    ("host", "domain"),
    [
        ("a.b.example.org", "example.org"),
        ("a.example.co.uk", "example.co.uk"),
        ("www.name.github.io", "name.github.io"),
        ("a.b.unlisted", "b.unlisted"),
        ("a.b.xn--p1ai", "b.xn--p1ai"),
        ("co.uk", "co.uk"),
        ("localhost", "localhost"),
        ("192.0.2.1", "192.0.2.1"),
        ("::1", "::1"),
    ],
)
def test_registered_domain(host, domain):
    assert registered_domain(host) == domain


@pytest.mark.parametrize(
    ("entries", "pages"),
    [
        ({"example.org": 1}, 1),
        ({"*.example.org": 2}, 2),
        ({"*": 1, "*.example.org": 2}, 2),
        ({"*": 1, "example.org": 3}, 3),
        ({"example.org": 1, "a.example.org": 4}, 4),
        ({"example.com": 1}, 9),
    ],
)
def test_domain_budget_comes_from_the_most_specific_entry(entries, pages):
    hosts = {key: {"max_domain_pages": value} for key, value in entries.items()}
    settings = Settings({"VISITSTATE_HOSTS": hosts, "VISITSTATE_MAX_PAGES_PER_DOMAIN": 9})
    assert Bounds(Config.read(settings)).budget("a.example.org").domain_pages == pages
