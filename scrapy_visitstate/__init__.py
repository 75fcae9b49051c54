"""A polite, durable crawl frontier for Scrapy.

The names in ``__all__``, and those of its modules, are public. Everything else is internal.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import exceptions, revisits, seeds, signals, spam
    from .engine.scheduler import Addon, DownloaderMiddleware, Scheduler
    from .features.feeds.exporter import SafeCsvItemExporter
    from .features.links.crawl_spider import CrawlSpider
    from .features.links.page_links import page_links
    from .features.logins.forms import FormLogin
    from .features.logins.login import Login
    from .features.warc.storage import WarcCacheStorage
    from .handle import get_frontier
    from .tasks.scope import Scope
    from .tasks.spider import TaskSpider
    from .tasks.task import Task

__all__ = [
    "Addon",
    "CrawlSpider",
    "DownloaderMiddleware",
    "FormLogin",
    "Login",
    "SafeCsvItemExporter",
    "Scheduler",
    "Scope",
    "Task",
    "TaskSpider",
    "WarcCacheStorage",
    "exceptions",
    "get_frontier",
    "page_links",
    "revisits",
    "seeds",
    "signals",
    "spam",
]

_HOMES = {
    "Addon": ".engine.scheduler",
    "CrawlSpider": ".features.links.crawl_spider",
    "DownloaderMiddleware": ".engine.scheduler",
    "FormLogin": ".features.logins.forms",
    "Login": ".features.logins.login",
    "SafeCsvItemExporter": ".features.feeds.exporter",
    "Scheduler": ".engine.scheduler",
    "Scope": ".tasks.scope",
    "Task": ".tasks.task",
    "TaskSpider": ".tasks.spider",
    "WarcCacheStorage": ".features.warc.storage",
    "get_frontier": ".handle",
    "page_links": ".features.links.page_links",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, because every `scrapy` command imports this package.
    if name in _HOMES:
        return getattr(import_module(_HOMES[name], __name__), name)
    if name in __all__:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
