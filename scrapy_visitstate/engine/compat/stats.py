"""Counts the stats that every request adds to, without the cost of a call to Scrapy's collector."""

from collections.abc import Callable, Iterable
from typing import Any

from scrapy.crawler import Crawler
from scrapy.statscollectors import MemoryStatsCollector

from .shortcuts import QuickStatsCollector


def stat_counter(crawler: Crawler) -> Callable[[Iterable[str]], None]:
    """Return a function that adds one to each of some stats.

    Scrapy's own collector checks for deprecated use at each access, which takes microseconds.
    """
    stats = crawler.stats
    attributes: dict[str, Any] = vars(stats)
    is_stock = type(stats) in (MemoryStatsCollector, QuickStatsCollector) and "_stats" in attributes

    def count(keys: Iterable[str]) -> None:
        for key in keys:
            if is_stock:
                attributes["_stats"][key] = attributes["_stats"].get(key, 0) + 1
            else:
                stats.inc_value(key)

    return count
