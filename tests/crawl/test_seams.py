"""The seams that features hook into."""

from scrapy import signals

from scrapy_visitstate.engine.download.observers import DownloadObserver
from scrapy_visitstate.engine.intake.requests import Drop
from scrapy_visitstate.engine.runtime import runtime_of
from tests.support.spiders import LinkSpider


class Faulty(DownloadObserver):
    def sending(self, download, *_):
        download.ending = None  # A report cannot be changed.

    ended = done = sending


class Hooked(LinkSpider):
    @classmethod
    def from_crawler(cls, crawler, **arguments):
        spider = super().from_crawler(crawler, **arguments)
        crawler.signals.connect(spider.hook_in, signals.spider_opened)
        return spider

    def hook_in(self):
        def drop(request, parent, terms):
            return Drop("it is unwanted") if "unwanted" in request.url else terms

        runtime = runtime_of(self.crawler)
        runtime.downloads.observers.insert(0, Faulty())
        runtime.intake.filters.append(drop)
        runtime.downloads.screens.append(lambda download: 1 / 0)
        runtime.log.settle = lambda download: {}["entry"]


def test_a_failing_observer_stops_nothing_and_filters_combine(web, crawl):
    site = web.site()
    result = crawl(
        [*site.urls(3), site.url("/unwanted")],
        spider=Hooked,
        check=False,
        CONCURRENT_REQUESTS_PER_DOMAIN=1,
        VISITSTATE_REVISIT_PATTERNS={".": True},
    )
    assert (result.reason, result.fetched) == ("finished", sorted(site.urls(3)))
    assert len(result.logged("Faulty.sending failed on", level="ERROR")) == 9
    assert len(result.logged("<lambda> failed on", level="ERROR")) == 3
    assert len(result.logged("could not be logged", level="ERROR")) == 3
    assert result.logged("/unwanted", "it is unwanted")
    assert result.stats["visitstate/revisits/added"] == 3
