"""Counts the stats that every request adds to, without the cost of a call to Scrapy's collector."""

from collections.abc import Callable
from typing import Any

from scrapy.crawler import Crawler
from scrapy.statscollectors import MemoryStatsCollector

from .shortcuts import QuickStatsCollector


def stat_counter(crawler: Crawler) -> Callable[[str], None]:
    """Scrapy's own collector checks for deprecated use at each access, which takes microseconds."""
    stats = crawler.stats
    attributes: dict[str, Any] = vars(stats)
    if type(stats) not in (MemoryStatsCollector, QuickStatsCollector) or "_stats" not in attributes:
        return stats.inc_value

    def count(key: str) -> None:
        values = attributes["_stats"]
        values[key] = values.get(key, 0) + 1

    return count
