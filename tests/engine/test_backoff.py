"""Who waits after a failure, and for how long."""

from tests.support.behaviours import cut_off, doing, failing, hang, page, sequence, status
from tests.support.runner import on_both_http_clients
from tests.support.settings import HOUR, short_waits
from tests.support.traffic import assert_at_least, paths, rests


def test_host_that_drops_connections_waits_ever_longer_and_recovers(web, crawl):
    site = web.site(default=failing(8, cut_off()))
    result = crawl(site.urls(8), VISITSTATE_FAILURES=short_waits(0.3))
    assert paths(site.visits)[:8] == ["/0", "/1", "/2", "/", "/3", "/", "/4", "/"]
    assert_at_least(rests(site.visits)[3:6:2], [0.3, 0.6])
    assert result.fetched == site.urls(8)


def test_default_wait(web, crawl):
    site = web.site(default=failing(1, status(500)))
    crawl([site.url()])
    assert rests(site.visits)[0] >= 2


def test_wait_is_capped(web, crawl):
    site = web.site(default=failing(7, status(500)))
    crawl(
        [site.url()],
        VISITSTATE_FAILURES=short_waits(HOUR, server={"retries": 7}),
        VISITSTATE_MAX_RETRY_WAIT=0.25,
    )
    assert_at_least(rests(site.visits), [0.25] * 7)


def test_any_response_mends_a_visit_state(web, crawl):
    site = web.site(up=False, default=sequence(status(404), page()))
    failures = short_waits(0.3, connect={"retries": 99})
    running = crawl.start(site.urls(3), VISITSTATE_FAILURES=failures, DOWNLOAD_DELAY=0.3)
    running.wait_until(lambda: running.signals("visit_state_broken"))
    site.up()
    (mended,) = running.wait().signals("visit_state_mended")
    assert site.visits[0].end < mended.time < site.visits[1].start


def test_one_failing_url_does_not_hold_up_its_site(web, crawl):
    site = web.site(routes={"/bad": status(503)})
    running = crawl.start(
        [site.url("/bad"), *site.urls(5)],
        CONCURRENT_REQUESTS_PER_DOMAIN=1,
        VISITSTATE_FAILURES=short_waits(HOUR),
        VISITSTATE_MAX_RETRY_WAIT=HOUR,
    )
    running.wait_until(lambda: running.fetched == site.urls(5))
    assert paths(site.visits) == ["/bad", "/0", "/1", "/2", "/3", "/4"]


def test_one_failing_url_is_given_up_after_a_check_of_its_site(web, crawl):
    site = web.site(routes={"/bad": status(503)})
    result = crawl(
        [*site.urls(5), site.url("/bad")],
        CONCURRENT_REQUESTS_PER_DOMAIN=1,
        VISITSTATE_FAILURES=short_waits(),
    )
    assert paths(site.visits)[:8] == ["/0", "/1", "/2", "/3", "/4", "/bad", "/bad", "/bad"]
    assert len(site.visits[8:]) == result.stats["visitstate/ban_checks"] <= 2
    assert list(result.failed) == [site.url("/bad")]
    assert not result.signals("visit_state_broken")


def test_hanging_first_url_holds_its_site_for_a_few_seconds_only(web, crawl):
    site = web.site(routes={"/hang": hang()})
    running = crawl.start([site.url("/hang"), *site.urls(3)])
    running.wait_until(lambda: running.fetched == site.urls(3))
    assert site.visits_to("/hang")[0].end is None


def test_broken_visit_state_leaves_the_others_of_its_host_alone(web, crawl):
    dead, alive = web.site("a.test", up=False), web.site("a.test")
    running = crawl.start([dead.url(), *alive.urls(5)], VISITSTATE_FAILURES=short_waits(100))
    running.wait_until(lambda: running.signals("visit_state_broken") and len(alive.visits) == 5)
    assert len(running.dials(dead)) == 1


@on_both_http_clients
def test_only_site_goes_down_for_longer_than_its_retries_last(web, crawl):
    site = web.site(routes={"/2": doing(lambda: site.down(2))})
    result = crawl(
        site.urls(8),
        CONCURRENT_REQUESTS_PER_DOMAIN=1,
        VISITSTATE_FAILURES=short_waits(0.02, connect={"retries": 1}),
        VISITSTATE_MAX_RETRY_WAIT=0.2,
    )
    assert result.stats["visitstate/failures/connect"] > 2
    assert result.fetched == site.urls(8)
    assert result.reason == "finished"


def test_name_that_starts_to_resolve_is_crawled(web, crawl):
    site = web.site()
    web.dns.set(site.name)
    running = crawl.start(site.urls(3), VISITSTATE_FAILURES=short_waits(0.3, dns={"retries": 9}))
    running.wait_until(lambda: running.signals("visit_state_broken"))
    web.dns.set(site.name, site.address)
    assert running.wait().fetched == site.urls(3)
