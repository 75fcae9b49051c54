"""Hooks a TaskSpider into the frontier."""

from __future__ import annotations

import logging
from functools import cached_property
from typing import TYPE_CHECKING

from scrapy import signals

from ..crawl.runtime import parts_of, require_our_scheduler
from ..exceptions import ConfigurationError
from .pages import Pages
from .runner import Runner

if TYPE_CHECKING:
    from .spider import TaskSpider

logger = logging.getLogger(__name__)


class Wiring:
    """Kept apart from the spider, since Scrapy reads every property of that."""

    pages: Pages

    def __init__(self, spider: TaskSpider) -> None:
        self._spider = spider
        self._crawler = spider.crawler
        self.has_opened = False
        self._crawler.signals.connect(self._opened, signals.spider_opened)
        self._crawler.signals.connect(self._closed, signals.spider_closed)

    @cached_property
    def runner(self) -> Runner:
        """Made on first use, since another handler of ``spider_opened`` may add a task."""
        require_our_scheduler(self._crawler, "TaskSpider")
        return Runner(self._spider, parts_of(self._crawler))

    def _opened(self) -> None:
        try:
            runner = self.runner
        except ConfigurationError as error:
            logger.critical("The crawl cannot start. %s", error)
            self._crawler.engine.pause()
            return
        self.pages = Pages(self._spider, parts_of(self._crawler), runner)
        self.has_opened = True

    def _closed(self) -> None:
        if self.has_opened and (left := self.runner.roll.pending):
            outlook = "They resume with the job." if self.runner.is_durable else ""
            logger.warning(
                "Unfinished tasks: %d. %s", left, outlook or "With no JOBDIR, they get no report."
            )
