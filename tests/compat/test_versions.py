"""A Scrapy that lacks or has changed something private that the scheduler relies on."""

import logging
from functools import partial

import pytest
import scrapy
from scrapy.core import engine
from scrapy.core.downloader import Downloader
from scrapy.core.scraper import Scraper
from scrapy.downloadermiddlewares.offsite import OffsiteMiddleware
from scrapy.signalmanager import SignalManager
from scrapy.spidermiddlewares.referer import DefaultReferrerPolicy

from tests.support.behaviours import page
from tests.support.traffic import paths


class WithoutAttribute(Downloader):
    def __init__(self, crawler):
        super().__init__(crawler)
        del self.total_concurrency


class WithoutSlotAttribute(Downloader):
    def _get_slot(self, request):
        key, slot = super()._get_slot(request)
        del slot.lastseen
        return key, slot


@pytest.mark.parametrize(
    ("downloader", "missing", "reactor"),
    [
        (WithoutAttribute, "downloader.total_concurrency", "asyncio"),
        (WithoutAttribute, "downloader.total_concurrency", "twisted"),
        (WithoutAttribute, "downloader.total_concurrency", "none"),
        (WithoutSlotAttribute, "Slot.lastseen", "asyncio"),
    ],
)
def test_start_up_fails_and_names_the_version(web, crawl, downloader, missing):
    site = web.site()
    result = crawl([site.url()], check=False, DOWNLOADER=downloader)
    assert result.error.name == "ConfigurationError"
    assert f"Scrapy {scrapy.__version__}" in result.error.message
    assert missing in result.error.message
    assert not result.logged("AttributeError")
    assert not site.connections


class Changing:
    """An extension that changes Scrapy in the crawl's process."""

    @classmethod
    def from_crawler(cls, crawler):
        getattr(cls, crawler.settings["CHANGE"])()
        return cls()

    @staticmethod
    def ending_with(method):
        def remove_request(slot, request):
            method(slot.inprogress, request)
            slot._maybe_fire_closing()

        engine._Slot.remove_request = remove_request

    @classmethod
    def discards(cls):
        cls.ending_with(lambda requests, request: requests.discard(request))

    @classmethod
    def subtracts(cls):
        cls.ending_with(lambda requests, request: requests.difference_update([request]))

    @staticmethod
    def does_more():
        """Each function that a short cut stands in for now also counts its calls."""
        calls = set()

        def counting(name, function):
            def count(*arguments, **named):
                if name not in calls:
                    calls.add(name)
                    logging.getLogger(__name__).warning("Called %s", name)
                return function(*arguments, **named)

            return count

        for owner, name in STOOD_IN_FOR:
            setattr(owner, name, counting(name, getattr(owner, name)))


STOOD_IN_FOR = [
    (Scraper, "handle_spider_output_async"),
    (OffsiteMiddleware, "should_follow"),
    (SignalManager, "send_catch_log"),
    (DefaultReferrerPolicy, "referrer"),
]


def test_requests_finish_if_the_engine_discards_them_and_else_the_crawl_does_not_start(web, crawl):
    site = web.site(routes={"/": page("/1")})
    assert crawl([site.url()], EXTENSIONS={Changing: 0}, CHANGE="discards").reason == "finished"
    result = crawl([site.url()], check=False, EXTENSIONS={Changing: 0}, CHANGE="subtracts")
    assert "inprogress" in result.error.message
    assert paths(site.visits) == ["/", "/1"]


def test_short_cut_is_not_taken_past_code_that_has_changed(web, crawl):
    site = web.site(routes={"/": page("/1")})
    result = crawl([site.url()], EXTENSIONS={Changing: 0}, CHANGE="does_more")
    assert paths(site.visits) == ["/", "/1"]
    assert all(result.logged(f"Called {name}") for _, name in STOOD_IN_FOR)
    assert result.logged("short cuts: stats, wake_ups, middlewares")


class Unpatchable:
    """Keeps a method of the downloader's parts as it was, whatever is put in its place."""

    def __init__(self, part, name):
        vars(self).update({"part": part, "name": name, name: getattr(part, name)})

    def __getattr__(self, name):
        return getattr(self.part, name)

    def __setattr__(self, name, value):
        if name != self.name:
            setattr(self.part, name, value)


class PastTheMiddlewares(Downloader):
    def __init__(self, crawler):
        super().__init__(crawler)
        self.middleware = Unpatchable(self.middleware, "download_async")


class PastTheHandlers(Downloader):
    def __init__(self, crawler):
        super().__init__(crawler)
        self.handlers = Unpatchable(self.handlers, "download_request_async")


class PastOurMiddleware(Downloader):
    def __init__(self, crawler):
        super().__init__(crawler)
        self.middleware._add_middleware = partial(print, end="")


@pytest.mark.parametrize(
    ("downloader", "need"),
    [
        (PastTheMiddlewares, "download_async"),
        (PastOurMiddleware, "process_request"),
        (PastTheHandlers, "download_request_async"),
    ],
)
def test_crawl_stops_and_loses_nothing_if_downloads_pass_the_frontier_by(
    web, job, downloader, need
):
    site = web.site()
    result = job(site.urls(30), check=False, DOWNLOADER=downloader, CONCURRENT_REQUESTS=2)
    assert result.reason == "unsupported_scrapy"
    assert len(result.logged(need, "pin an older Scrapy", level="ERROR")) == 1
    assert len(site.visits) <= (2 if downloader is PastTheHandlers else 0)
    job(site.urls(30))
    assert job.delivered == sorted(site.urls(30))
