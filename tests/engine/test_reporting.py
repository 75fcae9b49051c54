"""Signals, stats and the progress line."""

from tests.support.behaviours import cut_off, failing
from tests.support.runner import on_every_reactor
from tests.support.settings import HOUR, short_waits


@on_every_reactor
def test_signals_and_stats_follow_each_visit_state(web, crawl):
    healthy = web.site("healthy.test")
    flaky = web.site("flaky.test", default=failing(5, cut_off()))
    dead = web.site("dead.test", up=False)
    result = crawl(
        [healthy.url(), *flaky.urls(4), *dead.urls(2)], VISITSTATE_FAILURES=short_waits()
    )

    def sent(name):
        return sorted((each.origin, each.reason.split(":")[0]) for each in result.signals(name))

    assert sent("visit_state_broken") == [(dead.origin, "connect"), (flaky.origin, "dropped")]
    assert sent("visit_state_mended") == [(flaky.origin, "dropped")]
    assert sent("visit_state_purged") == [(dead.origin, "connect")]
    expected = {
        "failures/connect": 4,
        "failures/dropped": 4,
        "broken": 2,
        "mended": 1,
        "purged": 1,
        "refused/HostPurged": 2,
        "lookups": 3,
    }
    stats = result.stats_under("visitstate/")
    assert {key: stats.get(key) for key in expected} == expected


@on_every_reactor
def test_progress_line_says_what_is_queued_and_what_it_waits_for(web, crawl):
    site = web.site()
    running = crawl.start(site.urls(8), DOWNLOAD_DELAY=HOUR, LOGSTATS_INTERVAL=0.2)
    running.wait_until(lambda: running.items)
    earlier = len(running.logged("Frontier: "))
    # At the default interval of a minute, so many lines would not come in time.
    running.wait_until(lambda: len(running.logged("Frontier: ")) >= earlier + 5)
    line = running.logged("Frontier: ", level="INFO")[-1]
    assert "7 queued" in line
    assert "1 snoozed" in line


def test_progress_line_is_off_with_the_log_stats(web, crawl):
    site = web.site()
    result = crawl(site.urls(3), DOWNLOAD_DELAY=0.2, LOGSTATS_INTERVAL=0)
    assert result.fetched == site.urls(3)
    assert not result.logged("Frontier: ")
