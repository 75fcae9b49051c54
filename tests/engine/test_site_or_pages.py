"""Whether it is the site or its pages that fail."""

from collections import Counter
from time import monotonic

import pytest

from tests.support.behaviours import failing, page, sequence, status
from tests.support.runner import slow_after
from tests.support.settings import HOUR, short_waits
from tests.support.spiders import seed
from tests.support.traffic import paths

# The five that a refused page has by default take 155 s.
FEW_RETRIES = {"VISITSTATE_FAILURES": {"throttled": {"retries": 1}}}


def section(name, count):
    return [f"/{name}/{number}" for number in range(count)]


def urls(site, *links):
    return sorted(site.url(link) for link in links)


@pytest.mark.parametrize("code", slow_after(503, 429, 500))
def test_a_bad_section_does_not_hold_up_the_good_one(web, crawl, code):
    good, bad = section("good", 30), section("bad", 60)
    site = web.site(routes={"/": page(*good, *bad)} | dict.fromkeys(bad, status(code)))
    result = crawl([site.url()], **FEW_RETRIES)
    assert result.fetched == urls(site, "/", *good)
    assert result.failed == dict.fromkeys(urls(site, *bad), "HttpError")
    assert result.reason == "finished"
    assert not result.signals("visit_state_broken")
    last_good = max(paths(site.visits).index(path) for path in good)
    tries = Counter(path for path in paths(site.visits[:last_good]) if path in bad)
    assert sum(count > 1 for count in tries.values()) <= 2  # Those that tested the pace.


@pytest.mark.parametrize("code", slow_after(503, 429))
def test_a_long_wait_for_one_page_is_that_pages_alone(web, crawl, code):
    links = section("page", 100)
    index = page(*links[:90], "/bad", *links[90:])
    site = web.site(routes={"/": index, "/bad": status(code, retry_after=HOUR)})
    result = crawl([site.url()])
    assert result.fetched == urls(site, "/", *links)
    assert (result.failed, result.reason) == ({site.url("/bad"): "AskedToWait"}, "pages_waiting")
    assert len(site.visits_to("/bad")) == 1


@pytest.mark.slow
def test_two_pages_that_are_always_refused_leave_the_pace_as_it_was(web, crawl):
    links, bad = section("page", 38), section("bad", 2)
    index = page(*links[:20], bad[0], *links[20:], bad[1])
    site = web.site(routes={"/": index} | dict.fromkeys(bad, status(429)))
    result = crawl([site.url()], **FEW_RETRIES)
    assert result.fetched == urls(site, "/", *links)
    assert result.failed == dict.fromkeys(urls(site, *bad), "HttpError")
    assert result.reason == "finished"
    assert not result.stats_under("visitstate/learned_pace/")


def with_an_outage(crawl, code, seconds):
    """From its tenth request on, and at least until the crawl has noticed."""
    count, until, is_over = 0, 0.0, False

    def is_noticed(origin):
        return any(each.origin == origin for each in crawl.crawls[0].signals("visit_state_broken"))

    def behaviour(exchange):
        nonlocal count, until, is_over
        count += 1
        until = monotonic() + seconds if count == 10 else until
        if until and not is_over:
            is_over = monotonic() >= until and is_noticed(exchange.visit.origin)
            if not is_over:
                return status(code)
        return page(*section("page", 300)) if exchange.visit.path == "/" else page()

    return behaviour


@pytest.mark.parametrize(
    ("seconds", "settings"), slow_after((1.5, {"VISITSTATE_FAILURES": short_waits(0.2)}), (15, {}))
)
def test_an_outage_behind_a_proxy_costs_no_page(web, crawl, seconds, settings):
    codes = (502, 500, 504, 521, 522) if seconds > 10 else (502, 521)
    sites = [web.site(f"s{n}.test", default=with_an_outage(crawl, n, seconds)) for n in codes]
    result = crawl([site.url() for site in sites], LOG_LEVEL="INFO", **settings)
    assert (len(set(result.fetched)), result.failed) == (301 * len(sites), {})
    assert len(result.signals("visit_state_broken")) == len(sites)
    for site in sites:
        assert sum(visit.status != 200 for visit in site.visits) < 40


def test_pages_that_are_withdrawn_are_no_ban(web, job):
    site = web.site()
    watched = [site.url(path) for path in section("page", 40)]

    job(watched, CONCURRENT_REQUESTS_PER_DOMAIN=1)
    site.routes |= dict.fromkeys(section("page", 40)[2:38], status(403))
    site.routes |= {"/page/0": status(403), "/page/39": status(403)}
    site.routes |= {"/page/20": page(), "/page/21": page()}
    again = job([seed(url, dont_filter=True) for url in watched], HTTPERROR_ALLOW_ALL=True)
    assert Counter(item["status"] for item in again.items) == {200: 4, 403: 36}
    assert "visitstate/bans" not in again.stats


def test_urls_that_work_once_and_a_forbidden_one_are_no_ban(web, crawl):
    once = [f"/download/{number}?token=x" for number in range(10)]
    routes = {path: failing(1, page(), then=status(403)) for path in once}
    site = web.site(routes=routes | {"/secret": status(403)})
    seeds = [site.url(path) for path in (*once, "/secret")]
    result = crawl(seeds, CONCURRENT_REQUESTS_PER_DOMAIN=1)
    assert (result.fetched, result.failed) == (sorted(seeds[:-1]), {seeds[-1]: "HttpError"})
    assert "visitstate/bans" not in result.stats


@pytest.mark.parametrize(
    ("code", "home"), slow_after((502, 200), (502, 502), (403, 403), (503, 404))
)
def test_an_outage_costs_no_post_to_one_url(web, crawl, code, home):
    def endpoint(exchange):
        served = [visit for visit in site.visits_to("/graphql") if visit.status == 200]
        is_down = len(served) >= 10 and monotonic() < served[9].end + 1.5
        return status(code) if is_down else page()

    site = web.site(routes={"/graphql": endpoint, "/": status(home)})
    queries = [seed(site.url("/graphql"), method="POST", body=str(n)) for n in range(60)]
    result = crawl(queries, VISITSTATE_FAILURES=short_waits(0.2))
    assert (len(result.items), result.errbacks) == (60, [])


def test_a_wait_for_one_url_binds_all_the_posts_to_it(web, crawl):
    answers = [page()] * 3 + [status(429, retry_after=24 * HOUR)]
    site = web.site(routes={"/graphql": sequence(*answers)})
    queries = [seed(site.url("/graphql"), method="POST", body=str(n)) for n in range(20)]
    result = crawl(queries, CONCURRENT_REQUESTS_PER_DOMAIN=1)
    assert (len(site.visits), result.reason) == (4, "pages_waiting")
