"""Telling a failure of our own network from failures of the hosts."""

from time import monotonic

from tests.support.behaviours import doing, drop, page, when
from tests.support.runner import on_both_http_clients
from tests.support.settings import short_waits
from tests.support.spiders import posts
from tests.support.web import urls_of


def take_down(sites, seconds=None):
    for site in sites:
        site.down(seconds)


def last_page_before(action, sites, links):
    """A page that waits until all *sites* have been heard, calls *action* and then has *links*."""
    return when(lambda: all(site.visits for site in sites), doing(action, page(*links)))


@on_both_http_clients
def test_nothing_is_purged_in_an_outage(web, crawl):
    known = web.sites(3, prefix="known")
    # These have never answered, so three failures would be the end of them.
    strangers = web.sites(3, prefix="stranger")
    links = urls_of(known + strangers, 2)
    hub = web.site("hub.test")
    hub.default = last_page_before(lambda: take_down([hub, *known, *strangers], 3), known, links)
    seeds = [site.url() for site in [hub, *known]]
    result = crawl(seeds, VISITSTATE_FAILURES=short_waits(0.2, connect={"retries": 2}))
    assert result.fetched == sorted(seeds + links)
    assert result.stats["visitstate/outages"] == 1
    assert not result.signals("visit_state_purged")
    assert result.reason == "finished"


def test_no_request_is_given_up_in_an_outage(web, crawl):
    outage = []

    def answer(exchange):
        if not outage and all(len(site.visits) >= 2 for site in sites):
            outage.append(monotonic())
        return drop() if outage and monotonic() < outage[0] + 3.5 else page()

    sites = web.sites(3, {"/robots.txt": answer}, default=answer)
    result = crawl(
        posts(urls_of(sites, 5)),
        DOWNLOAD_DELAY=0.2,
        VISITSTATE_FAILURES=short_waits(dropped={"retries": 1}),
    )
    assert result.fetched == urls_of(sites, 5)
    assert not result.errbacks
    assert result.stats["visitstate/outages"] == 1


def test_outage_is_probed_sparingly_and_closes_the_crawl_when_patience_runs_out(web, crawl):
    sites = web.sites(4)
    hub = web.site("hub.test")
    hub.default = last_page_before(lambda: take_down([hub, *sites]), sites, urls_of(sites, 10))
    result = crawl(
        [site.url() for site in [hub, *sites]],
        VISITSTATE_FAILURES=short_waits(0.1),
        VISITSTATE_PATIENCE=5,
    )
    assert result.reason == "network_outage"
    began = hub.visits[0].end
    assert result.signals("spider_closed")[0].time - began >= 5
    assert not result.errbacks
    assert not result.signals("visit_state_purged")
    dials = [dial for site in [hub, *sites] for dial in result.dials(site)]
    assert 1 <= sum(dial.start > began + 2.5 for dial in dials) <= 8


def test_sites_that_really_died_are_purged_when_a_finished_site_still_answers(web, crawl):
    dying = web.sites(2)
    hub = web.site("hub.test")
    hub.default = last_page_before(lambda: take_down(dying), dying, urls_of(dying))
    result = crawl(
        [site.url() for site in [hub, *dying]],
        VISITSTATE_FAILURES=short_waits(0.1),
        VISITSTATE_MAX_RETRY_WAIT=0.5,
        VISITSTATE_PATIENCE=3,
    )
    assert hub.visits_to("/robots.txt")
    assert result.failed == dict.fromkeys(urls_of(dying), "HostPurged")
    assert result.reason == "pages_lost"
