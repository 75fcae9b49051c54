"""The settings and spiders of a project that knows nothing of the frontier."""

import os
import signal

from scrapy import Request, Spider
from scrapy.exceptions import CloseSpider

from tests.support.isolation import use_bundled_suffixes

SPIDER_MODULES = [__name__]
DELAY = DOWNLOAD_DELAY = 0.05
DOWNLOAD_DELAY_JITTER = RANDOMIZE_DOWNLOAD_DELAY = 0
CONCURRENT_REQUESTS_PER_DOMAIN = 1
CONCURRENT_ITEMS = 2
HTTPPROXY_ENABLED = REMOTE_CONTROL_ENABLED = TELNETCONSOLE_ENABLED = False


class BrokenPipeline:
    def open_spider(self):
        raise ValueError("There is nowhere to put items")


class Walk(Spider):
    name = "walk"
    custom_settings = {"FEEDS": {"own/%(name)s.json": {"format": "json"}}}

    def __init__(self, urls="", **arguments):
        use_bundled_suffixes()
        super().__init__(start_urls=urls.split(), **arguments)

    def parse(self, response, origin=None):
        if response.url.endswith("/crash"):
            os.kill(os.getpid(), signal.SIGKILL)
        if response.url.endswith("/close"):
            raise CloseSpider("enough")
        self.state["pages"] = self.state.get("pages", 0) + 1
        yield {"url": response.url, "count": self.state["pages"]}
        for link in response.css("a::attr(href)").getall():
            # Only a pickle can hold a range.
            extra = {"origin": range(2)} if self.settings.getbool("PICKLES") else {}
            yield Request(response.urljoin(link), cb_kwargs=extra)
