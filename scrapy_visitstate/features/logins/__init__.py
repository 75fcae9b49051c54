"""Logs in before a site's pages are fetched: by a declared ``Login``, or as ``start()`` did."""

from scrapy.crawler import Crawler

from ...engine.runtime import Runtime
from ...frontier.lease import Purpose
from .declared import Logins
from .login import Login, declared_logins
from .start_logins import StartLogins
from .stops import LoginStops


def prepare(crawler: Crawler) -> dict[str, Login]:
    assert crawler.spider is not None
    return declared_logins(crawler.spider)


def install(runtime: Runtime, logins: dict[str, Login]) -> None:
    hosts = frozenset(logins)
    stops = LoginStops(runtime.crawler, runtime.store, runtime.executor, hosts)
    if logins:
        runtime.frontier.logins.require(hosts)
        declared = runtime.add(Logins(runtime, logins, stops))
        runtime.starters[Purpose.LOGIN] = declared.start
    if runtime.store.durable:
        from_start = runtime.add(StartLogins(runtime, hosts, stops))
        runtime.other_work.append(from_start.has_work)
