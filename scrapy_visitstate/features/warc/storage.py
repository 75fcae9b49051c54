"""The storage through which Scrapy's HTTP cache reads an archive."""

from __future__ import annotations

from typing import TYPE_CHECKING

from scrapy import Request, Spider
from scrapy.http import Response
from scrapy.settings import BaseSettings

from ...exceptions import ConfigurationError
from .settings import Settings, require_extra

if TYPE_CHECKING:
    from .replay import Replay


class WarcCacheStorage:
    """A value for ``HTTPCACHE_STORAGE`` that answers from the folder ``VISITSTATE_WARC``."""

    replay: Replay

    def __init__(self, settings: BaseSettings) -> None:
        self._settings = settings

    def open_spider(self, spider: Spider) -> None:
        """Index the archive, unless that has been done."""
        if hasattr(self, "replay"):
            return
        if (folder := Settings.read(self._settings).warc) is None:
            raise ConfigurationError("WarcCacheStorage needs VISITSTATE_WARC to name its folder.")
        require_extra()
        from .replay import Replay

        self.replay = Replay(spider.crawler, folder)

    def close_spider(self, spider: Spider) -> None:
        pass

    def retrieve_response(self, spider: Spider, request: Request) -> Response | None:
        return self.replay.response_to(request)

    def store_response(self, spider: Spider, request: Request, response: Response) -> None:
        """Store nothing: a replay leaves the archive as it is."""
