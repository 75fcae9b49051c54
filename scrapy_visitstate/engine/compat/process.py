"""Reaches into Scrapy's commands, cookie jars and caches, which have no public way in."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from http.cookiejar import Cookie
from typing import Any

import scrapy.resolver
from scrapy import Request
from scrapy.commands import ScrapyCommand
from scrapy.crawler import Crawler
from scrapy.http.cookies import CookieJar
from scrapy.resolver import dnscache
from scrapy.utils import httpobj
from twisted.logger import globalLogBeginner

from ...common.logs import get_logger
from ...exceptions import ConfigurationError

logger = get_logger(__name__)

_parsed_urls: dict[Request, object] = getattr(httpobj, "_urlparse_cache", {})


@contextmanager
def clean_start_up_errors(crawler: Crawler) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # Closing a spider that never opened would add errors, and empty the job's spider.state.
        if engine := vars(crawler).get("_engine") or vars(crawler).get("engine"):
            engine.spider = None
        if isinstance(error, ConfigurationError):
            refuse_to_start(error)
        raise


def refuse_to_start(error: ConfigurationError) -> None:
    """Log one line. Under ``scrapy crawl`` or ``runspider``, make it the last, and exit with 1."""
    logger.critical("The crawl cannot start. %s", error)
    if type(fail_command()).__module__ in ("scrapy.commands.crawl", "scrapy.commands.runspider"):
        logging.disable()  # All that would follow is the traceback, from both logs.
        globalLogBeginner.beginLoggingTo([], redirectStandardIO=False)


def fail_command() -> ScrapyCommand | None:
    """Have the running Scrapy command, if there is one, exit with 1 when it ends."""
    for frame, _ in traceback.walk_stack(None):  # Scrapy offers no way to it.
        command = frame.f_locals.get("self") if frame.f_code.co_name == "run" else None
        if isinstance(command, ScrapyCommand):
            command.exitcode = 1
            return command
    return None


def is_one_off_command(crawler: Crawler) -> bool:
    """Whether this is ``scrapy shell``, or a command that replaces the spider's ``start()``."""
    start = getattr(crawler.spider, "start", None)
    replaced = getattr(start, "__module__", "").startswith("scrapy.commands.")
    # The shell opens its spider without Crawler.crawl(), and keeps it open when it is idle.
    engine: Any = crawler.engine
    return replaced or not (crawler.crawling or engine._slot.close_if_idle)


def cookies_by_domain(jar: CookieJar) -> dict[str, dict[str, dict[str, Cookie]]]:
    """The jar's own cookies, by domain, path and name."""
    return jar._cookies


def cookie_fields(cookie: Cookie) -> dict[str, Any]:
    """The arguments that make the cookie again."""
    return {name.lstrip("_"): value for name, value in vars(cookie).items()}


def cached_addresses(name: str) -> list[str]:
    """The addresses that a download will connect to, if Scrapy's DNS cache has the name."""
    cached = dnscache.get(name)
    return [cached] if isinstance(cached, str) else [each.host for each in cached or ()]


def forget_cached_address(name: str) -> None:
    """Drop a name from Scrapy's DNS cache, which has no expiry of its own."""
    dnscache.pop(name, None)


def forget_cached_port(name: str) -> None:
    """Drop a cached answer from which older Scrapy would take our look-up's port for downloads."""
    if isinstance(dnscache.get(name), list) and not hasattr(scrapy.resolver, "_address_with_port"):
        forget_cached_address(name)


def forget_parsed_url(request: Request) -> None:
    """Scrapy keeps one for each request, and every full garbage collection goes through them."""
    _parsed_urls.pop(request, None)
