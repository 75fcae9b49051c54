from collections.abc import AsyncIterator, Iterator
from typing import Any
from urllib.parse import urlsplit

from scrapy import Request, Spider
from scrapy.http import HtmlResponse, Response
from scrapy.linkextractors import LinkExtractor


class ChangesSpider(Spider):
    """Run it every night: it yields the pages of a site that are new or have changed."""

    name = "changes"
    link_extractor = LinkExtractor()
    custom_settings = {
        "VISITSTATE_REVISIT_PATTERNS": {".": True},
        "VISITSTATE_SITEMAPS": True,
    }

    def __init__(self, url: str, **arguments: Any) -> None:
        super().__init__(url=url, allowed_domains=[urlsplit(url).hostname], **arguments)

    async def start(self) -> AsyncIterator[Request]:
        yield Request(self.url)

    def parse(self, response: Response) -> Iterator[dict[str, Any] | Request]:
        yield {
            "url": response.url,
            "is_new": response.meta.get("visitstate_new", True),
            "difference": response.meta.get("visitstate_difference"),
        }
        if isinstance(response, HtmlResponse):
            yield from response.follow_all(self.link_extractor.extract_links(response))
