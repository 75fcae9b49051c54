"""Settings that many crawls share."""

import scrapy.settings
from scrapy.core.engine import ExecutionEngine

from scrapy_visitstate.engine.config.settings import setting_groups
from tests.support.runner import scrapy_has

#: Far beyond the time that any crawl is given, so a crawl that ends has not waited for it.
HOUR = 3600

_RESOLVER = "TWISTED_DNS_RESOLVER" if scrapy_has("TWISTED_DNS_RESOLVER") else "DNS_RESOLVER"
IPV6_RESOLVER = {_RESOLVER: "scrapy.resolver.CachingHostnameResolver"}

KINDS = (
    "dns",
    "connect",
    "tls",
    "timeout",
    "dropped",
    "unavailable",
    "throttled",
    "banned",
    "login",
    "server",
    "robots",
    "proxy",
)


class _NoHeartbeat:
    def __init__(self):
        assert ExecutionEngine._SLOT_HEARTBEAT_INTERVAL < HOUR
        ExecutionEngine._SLOT_HEARTBEAT_INTERVAL = HOUR


#: Scrapy's engine looks for work every 5 s. Without that, a crawl that fails to wake it hangs.
NO_HEARTBEAT = {"EXTENSIONS": {_NoHeartbeat: 0}}


def short_waits(wait=0.05, **rules):
    """A ``VISITSTATE_FAILURES`` with one *wait* for every kind, and further *rules* by kind."""
    return {kind: {"wait": wait, **rules.get(kind, {})} for kind in KINDS}


def read_settings(chosen):
    """Every group of settings, as a crawl would read them."""
    return [group.read(scrapy.settings.Settings(chosen)) for group in setting_groups()]
