"""Settings that many crawls share."""

from tests.support.runner import scrapy_has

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


def short_waits(wait=0.05, **rules):
    """A ``VISITSTATE_FAILURES`` with one *wait* for every kind, and further *rules* by kind."""
    return {kind: {"wait": wait, **rules.get(kind, {})} for kind in KINDS}
