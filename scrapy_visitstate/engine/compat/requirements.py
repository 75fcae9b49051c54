"""Checks at start-up that Scrapy's private parts exist and behave as the scheduler needs."""

import inspect
from functools import reduce
from typing import Any

import scrapy
from scrapy import Request

from ...exceptions import ConfigurationError

#: Paths from the engine. Of those joined by "|", one must exist.
_REQUIRED = (
    "_start",
    "scraper.enqueue_scrape",
    "scraper._process_spidermw_output_async",
    "_slot.nextcall.schedule",
    "_slot.inprogress",
    "_slot.add_request",
    "_slot.remove_request",
    "_slot.close",
    "_slot.close_if_idle",
    "downloader.active",
    "downloader.slots",
    "downloader._get_slot",
    "downloader.handlers.download_request_async",
    "downloader.total_concurrency",
    "downloader.domain_concurrency",
    "downloader.ip_concurrency",
    "downloader._jitter|downloader.randomize_delay",
    "downloader.middleware.download_async",
    "downloader.middleware.methods",
    "downloader.middleware.middlewares",
    "downloader.middleware._add_middleware",
)
_REQUIRED_OF_SLOT = ("active", "close", "concurrency", "delay", "lastseen")


def require_privates(engine: Any) -> None:
    for paths in _REQUIRED:
        require(engine, paths, "ExecutionEngine")
    key, slot = engine.downloader._get_slot(Request("data:,", meta={"download_slot": __name__}))
    del engine.downloader.slots[key]
    for name in _REQUIRED_OF_SLOT:
        require(slot, name, "Slot")


def require(root: object, paths: str, owner: str) -> None:
    """Raise ConfigurationError unless one of the attribute paths, joined by "|", exists."""
    for path in paths.split("|"):
        try:
            reduce(getattr, path.split("."), root)
        except AttributeError:
            continue
        return
    raise unsupported(f"{owner}.{path}")


def unsupported(need: str) -> ConfigurationError:
    return ConfigurationError(
        f"scrapy-visitstate does not work with Scrapy {scrapy.__version__} as it is set up here: "
        f"it needs {need}. Upgrade scrapy-visitstate, or pin an older Scrapy."
    )


def require_use(owner: object, name: str) -> None:
    """A wrapper round a method does nothing unless the owner's other methods still call that."""
    require(owner, name, type(owner).__name__)
    methods = (each for cls in type(owner).__mro__ for each in vars(cls).values())
    codes = (getattr(inspect.unwrap(each), "__code__", None) for each in filter(callable, methods))
    if not any(code and name in code.co_names for code in codes):
        raise unsupported(f"{type(owner).__name__} to call its {name}")


def probe_in_progress(slot: Any) -> None:
    """Unless the engine's way of ending a request reaches us, none would ever finish."""
    request, done = Request("data:,"), list[Request]()
    slot.inprogress.on_done = done.append
    slot.add_request(request)
    is_early = bool(done)
    slot.remove_request(request)
    if is_early or done != [request]:
        raise unsupported("the engine to remove each finished request from its inprogress")
