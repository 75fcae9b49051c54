from collections.abc import AsyncIterator, Iterator
from typing import Any

from scrapy import Request, Spider
from scrapy.http import HtmlResponse, Response
from scrapy.linkextractors import LinkExtractor


class BestFirstSpider(Spider):
    """Follow first the links whose text and URL have most of the words, on whichever site."""

    name = "best"
    link_extractor = LinkExtractor()
    custom_settings = {
        "VISITSTATE_PRIORITY_ACROSS_HOSTS": True,
        "VISITSTATE_RAISE_PRIORITY": True,
        "DEPTH_LIMIT": 0,
        "CLOSESPIDER_PAGECOUNT": 1000,
    }

    def __init__(self, url: str, words: str, **arguments: Any) -> None:
        super().__init__(url=url, words=words.lower().replace(",", " ").split(), **arguments)

    async def start(self) -> AsyncIterator[Request]:
        yield Request(self.url)

    def parse(self, response: Response) -> Iterator[dict[str, Any] | Request]:
        yield {"url": response.url, "priority": response.request.priority}
        if isinstance(response, HtmlResponse):
            for link in self.link_extractor.extract_links(response):
                text = f"{link.text} {link.url}".lower()
                yield Request(link.url, priority=10 * sum(word in text for word in self.words))
