"""Bad arguments and settings."""

import pytest
from scrapy import signals

from scrapy_visitstate import get_frontier
from scrapy_visitstate.exceptions import ConfigurationError
from tests.steering.scripts import note, rows, scripted
from tests.support.settings import read_settings
from tests.support.spiders import LinkSpider

CALLS = [
    ("freeze", ["a.test:8080"], "ValueError", "no port"),
    ("freeze", ["*.a.test"], "ValueError", "'*.a.test' is neither"),
    ("freeze", ["a.test/path"], "ValueError", "http://"),
    ("purge", [""], "ValueError", "no host name"),
    ("purge", [None], "ValueError", "not text"),
    ("purge", ["http://"], "ValueError", "no host name"),
    ("purge", ["file:///page"], "ValueError", "no host name"),
    ("queues", ["http://a.test:port"], "ValueError", "Port"),
    ("snooze", ["a.test", -1], "ValueError", "seconds is -1"),
    ("snooze", ["a.test", float("inf")], "ValueError", "seconds is inf"),
    ("set_delay", ["a.test", "soon"], "ValueError", "seconds is 'soon'"),
    ("set_concurrency", ["a.test", 0], "ValueError", "concurrency is 0"),
    ("set_total_concurrency", [1.5], "ValueError", "whole number"),
    ("wait_for_room", [0], "ValueError", "queued is 0"),
    ("delete", ["a.test"], "TypeError", "predicate"),
    ("restore", ["a.test"], "TypeError", "predicate"),
    ("why", ["a.test"], "ValueError", "scheme"),
    ("forget", [None], "TypeError", "url"),
]


async def outcome(awaitable):
    try:
        await awaitable
    except Exception as error:
        return type(error).__name__, str(error)
    return "accepted", ""


async def make_mistakes(spider, frontier):
    note(errors=[await outcome(getattr(frontier, name)(*values)) for name, values, *_ in CALLS])


def test_bad_argument_is_named_and_changes_nothing(web, crawl):
    site = web.site()
    result = crawl(site.urls(2), **scripted(make_mistakes))
    for (*call, kind, words), (raised, message) in zip(CALLS, rows(result)["errors"], strict=True):
        assert raised == kind, call
        assert words in message, call
    assert result.fetched == site.urls(2)


class SignalledSpider(LinkSpider):
    @classmethod
    def from_crawler(cls, crawler, **arguments):
        spider = super().from_crawler(crawler, **arguments)
        spider.frontier = get_frontier(crawler)
        crawler.signals.connect(spider.opened, signals.spider_opened)
        crawler.signals.connect(spider.downloaded, signals.spider_closed)
        return spider

    async def opened(self):
        note(opened=await outcome(self.frontier.freeze("a.test")))

    async def downloaded(self):
        note(closed=await outcome(self.frontier.count()))


def test_frontier_is_open_from_spider_opened_until_the_close(web, crawl, store):
    site = web.site()
    noted = rows(crawl([site.url()], spider=SignalledSpider, **store))
    assert (noted["opened"][0], noted["closed"][0]) == ("accepted", "FrontierClosed")
    assert not site.visits


def test_get_frontier_needs_our_scheduler(crawl):
    result = crawl(**scripted(make_mistakes), stock=True, check=False)
    assert result.logged('get_frontier() needs SCHEDULER = "scrapy_visitstate.Scheduler"')


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("KEEPALIVE_TIME", -1),
        ("MAX_ACTIVE_HOSTS", "many"),
        ("ACTIVE_SHARE", 0),
        ("MAX_PAGES_PER_HOST", 1.5),
        ("MAX_PAGES_PER_DOMAIN", -1),
        ("HOSTS", {"a.test": {"max_pages": "all"}}),
        ("BLOCKED_HOSTS", ["http://a.test"]),
        ("BLOCKED_HOSTS", ["a.test:80"]),
        ("BLOCKED_HOSTS", [".a.test"]),
        ("BLOCKED_HOSTS", ["a.test,b.test"]),
        ("BLOCKED_HOSTS", "['a.test', 'b.test']"),
        ("BLOCKED_HOSTS", "a.test;b.test"),
        ("BLOCKED_HOSTS", [r"^ads\..*"]),
        ("BLOCKED_HOSTS", {"a.test": True}),
        ("BLOCKED_IPS", "a.test"),
        ("BLOCKED_IPS", ["192.0.2.0/33"]),
        ("BLOCKED_IPS", ["192.0.2.*"]),
        ("COOKIES_PERSIST", "maybe"),
        ("COOKIES_MAX_BYTES", "4k"),
        ("SPAM_DETECTOR", "no.such.Class"),
        ("SPAM_DETECTOR", "collections.Counter"),
        ("SPAM_PAGES", 0),
        ("SPAM_THRESHOLD", "high"),
    ],
)
def test_bad_setting_is_named(name, value):
    with pytest.raises(ConfigurationError, match=f"VISITSTATE_{name}.* but must be"):
        read_settings({f"VISITSTATE_{name}": value})


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"VISITSTATE_BLOCKED_IPS": "private", "VISITSTATE_IP_ENABLED": False}, "needs look-ups"),
        ({"VISITSTATE_SPAM_DETECTOR": "scrapy_visitstate.spam.WeightedTerms"}, "SPAM_TERMS"),
    ],
)
def test_settings_that_cannot_work_together_stop_the_crawl(web, crawl, settings, words):
    site = web.site()
    result = crawl([site.url()], check=False, **settings)
    assert result.logged("The crawl cannot start", words, level="CRITICAL")
    assert not site.visits
