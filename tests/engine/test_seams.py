"""The steps at which features take part."""

from scrapy import signals

from scrapy_visitstate.engine.download.processors import Drop, Processor
from scrapy_visitstate.engine.runtime import runtime_of
from tests.support.spiders import LinkSpider

STEPS = (
    "sending",
    "hold",
    "screen",
    "connecting",
    "is_logged_out",
    "left_middlewares",
    "done",
    "finishing",
)


class Faulty(Processor):
    def admit(self, request, parent, terms):
        return Drop("it is unwanted") if "unwanted" in request.url else terms

    def fail(self, download, *_):
        raise KeyError

    sending = hold = screen = connecting = is_logged_out = left_middlewares = done = finishing = (
        fail
    )


class Hooked(LinkSpider):
    @classmethod
    def from_crawler(cls, crawler, **arguments):
        spider = super().from_crawler(crawler, **arguments)
        crawler.signals.connect(spider.hook_in, signals.spider_opened)
        return spider

    def hook_in(self):
        runtime = runtime_of(self.crawler)
        runtime.add(Faulty())
        for methods in runtime.chain.steps.values():  # So that it fails before the others run.
            methods.sort(key=lambda method: method.__qualname__ != "Faulty.fail")


def test_a_failing_processor_stops_nothing_and_filters_combine(web, crawl):
    site = web.site()
    result = crawl(
        [*site.urls(3), site.url("/unwanted")],
        spider=Hooked,
        check=False,
        CONCURRENT_REQUESTS_PER_DOMAIN=1,
        VISITSTATE_REVISIT_PATTERNS={".": True},
    )
    assert (result.reason, result.fetched) == ("finished", sorted(site.urls(3)))
    assert len(result.logged("Faulty.fail failed on", level="ERROR")) == 3 * len(STEPS)
    assert result.logged("/unwanted", "it is unwanted")
    assert result.stats["visitstate/revisits/added"] == 3
