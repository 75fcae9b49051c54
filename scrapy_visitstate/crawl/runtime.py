"""Finds the parts of a crawler's frontier."""

from __future__ import annotations

from typing import TYPE_CHECKING

from scrapy.crawler import Crawler
from scrapy.utils.misc import load_object

from ..exceptions import ConfigurationError, FrontierClosed

if TYPE_CHECKING:
    from .builder import Assembly

#: Has a crawler from its scheduler's ``open()`` to its ``close()``.
OPEN: dict[Crawler, Assembly] = {}


def parts_of(crawler: Crawler) -> Assembly:
    if crawler not in OPEN:
        raise FrontierClosed("The frontier is open from spider_opened until the crawl closes.")
    return OPEN[crawler]


def require_our_scheduler(crawler: Crawler, user: str) -> None:
    from .scheduler import Scheduler

    chosen = crawler.settings["SCHEDULER"]
    # Not issubclass(), which Scrapy makes true of anything that looks like a scheduler.
    is_ours = Scheduler in load_object(chosen).__mro__
    # Until the settings are frozen, the add-on may have yet to set it.
    if not is_ours and crawler.settings.frozen:
        raise ConfigurationError(
            f'{user} needs SCHEDULER = "scrapy_visitstate.Scheduler", but SCHEDULER is {chosen!r}.'
        )
