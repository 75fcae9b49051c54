"""Combines Scrapy's politeness settings with ours into the frontier's policy."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from scrapy.crawler import Crawler
from scrapy.pqueues import DownloaderAwarePriorityQueue, ScrapyPriorityQueue
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from ...common.domains import registered_domain
from ...common.logs import get_logger
from ...common.origins import slot_key
from ...exceptions import ConfigurationError
from ...frontier.policy import (
    DEFAULT_RULES,
    NO_BUDGET,
    Blame,
    Budget,
    FailureRule,
    Footprint,
    Limits,
    Policy,
    Ranking,
)
from ..compat.internals import Internals
from . import values
from .patterns import AddressTable, HostTable
from .settings import Config

logger = get_logger(__name__)

# A million hosts mostly have the same limits, and share one object.
_limits = lru_cache(maxsize=256)(Limits)


def build_policy(
    crawler: Crawler, config: Config, internals: Internals, footprint: Footprint
) -> Policy:
    settings = crawler.settings
    limits = _LimitsSource(config, settings, internals)
    bounds = Bounds(config)
    return Policy(
        host_limits=limits.for_host,
        slot_limits=limits.for_slot,
        address_limits=limits.for_address,
        adaptive_delay=settings.getbool("AUTOTHROTTLE_ENABLED"),
        group_by_address=config.ip_enabled,
        dns_ttl=config.dns_ttl,
        rest_factor=config.rest_factor,
        max_rest=config.max_rest,
        rules={
            kind: override_rule(rule, config.failures.get(kind, {}))
            for kind, rule in DEFAULT_RULES.items()
        },
        max_retry_wait=config.max_retry_wait,
        patience=config.patience,
        robots_ttl=config.robots_ttl,
        allow_unreachable_robots=config.robots_unreachable == "allow",
        keepalive_time=config.keepalive_time,
        learns_pace=config.learn_pace,
        ranking=_ranking(config, settings),
        max_active_hosts=config.max_active_hosts,
        active_share=config.active_share,
        budget=bounds.budget,
        host_block=bounds.host_block,
        address_block=bounds.address_block,
        footprint=footprint,
    )


def override_rule(rule: FailureRule, chosen: Mapping[str, Any]) -> FailureRule:
    rule = replace(rule, **chosen, retries_chosen=rule.retries_chosen or "retries" in chosen)
    if rule.purge and rule.blame is not Blame.SUSPECT_HOST:
        return replace(rule, blame=Blame.VISIT_STATE)
    return rule


class _LimitsSource:
    def __init__(self, config: Config, settings: BaseSettings, internals: Internals) -> None:
        self._config = config
        self._internals = internals
        self._hosts = HostTable(config.hosts)
        self._addresses = AddressTable(config.ips)
        self._slots = {
            slot_key(key): _slot_overrides(f"DOWNLOAD_SLOTS[{key!r}]", slot)
            for key, slot in values.mapping(
                "DOWNLOAD_SLOTS", settings["DOWNLOAD_SLOTS"] or {}
            ).items()
        }
        self._per_ip = settings.getint("CONCURRENT_REQUESTS_PER_IP")
        name = "CONCURRENT_REQUESTS_PER_IP" if self._per_ip else "CONCURRENT_REQUESTS_PER_DOMAIN"
        values.whole(1)(name, settings[name])
        self._download_delay = values.non_negative(
            "DOWNLOAD_DELAY", settings["DOWNLOAD_DELAY"] or 0
        )

    def for_host(self, name: str) -> Limits:
        return self._pace(name, self._hosts.merged(name))

    def for_slot(self, slot: str) -> Limits:
        return self._pace(slot, {})

    def for_address(self, address: str) -> Limits:
        chosen = self._addresses.merged(address)
        return _limits(
            concurrency=chosen.get(
                "concurrency", self._config.ip_concurrency or self._per_ip or None
            ),
            # With CONCURRENT_REQUESTS_PER_IP, Scrapy keeps the delay per address too.
            delay=self._download_delay if self._per_ip else 0.0,
            jitter=self._internals.default_jitter(),
            rest=chosen.get("rest", self._config.ip_rest),
        )

    def _pace(self, key: str, ours: Mapping[str, Any]) -> Limits:
        # The defaults are read late: AutoThrottle sets its start delay when the spider opens.
        chosen = {**self._slots.get(key, {}), **ours}
        return _limits(
            concurrency=chosen.get("concurrency", self._internals.default_concurrency()),
            delay=chosen.get("delay", self._internals.default_delay()),
            jitter=chosen.get("jitter", self._internals.default_jitter()),
            rest=chosen.get("rest", self._config.host_rest),
            least_delay=ours.get("delay", 0.0),
            most_concurrency=ours.get("concurrency"),
        )


def _slot_overrides(name: str, value: Any) -> dict[str, Any]:
    slot = values.mapping(name, value)
    parsers = {
        "concurrency": values.whole(1),
        "delay": values.non_negative,
        "jitter": values.non_negative,
    }
    chosen = {key: parsers[key](f"{name}[{key!r}]", slot[key]) for key in parsers if key in slot}
    if "randomize_delay" in slot:
        chosen.setdefault("jitter", 0.5 if slot["randomize_delay"] else 0.0)
    return chosen


class Bounds:
    """Tells each host's page budget, and whether the user has blocked it or its address."""

    def __init__(self, config: Config) -> None:
        if config.blocked_ips and not config.ip_enabled:
            raise ConfigurationError(
                "VISITSTATE_BLOCKED_IPS needs look-ups, but VISITSTATE_IP_ENABLED is False."
            )
        self._config = config
        self._hosts = HostTable(config.hosts)
        self._counts_domains = bool(config.max_pages_per_domain) or any(
            "max_domain_pages" in chosen for chosen in config.hosts.values()
        )
        self._blocked_hosts = HostTable({pattern: pattern for pattern in config.blocked_hosts})
        self._blocked_addresses = AddressTable({each: each for each in config.blocked_ips})
        self.address_block: Callable[[str], str] | None = (
            self._address_block if config.blocked_ips else None
        )

    def budget(self, host: str) -> Budget:
        pages = self._hosts.merged(host).get("max_pages", self._config.max_pages_per_host)
        if not self._counts_domains:
            return Budget(pages) if pages else NO_BUDGET
        domain = registered_domain(host)
        chosen = self._hosts.merged(domain, host)
        return Budget(
            pages, domain, chosen.get("max_domain_pages", self._config.max_pages_per_domain)
        )

    def host_block(self, host: str) -> str:
        patterns = self._blocked_hosts.matches(host)
        return f"{host} matches {patterns[-1]} in VISITSTATE_BLOCKED_HOSTS" if patterns else ""

    def _address_block(self, address: str) -> str:
        ranges = self._blocked_addresses.matches(address)
        return (
            f"its address {address} is in {ranges[-1]} of VISITSTATE_BLOCKED_IPS" if ranges else ""
        )


def _ranking(config: Config, settings: BaseSettings) -> Ranking | None:
    queue = load_object(settings["SCHEDULER_PRIORITY_QUEUE"])
    is_on = config.priority_across_hosts
    if is_on is None:
        is_on = isinstance(queue, type) and issubclass(queue, ScrapyPriorityQueue)
    if queue not in (DownloaderAwarePriorityQueue, ScrapyPriorityQueue):
        logger.warning(
            "SCHEDULER_PRIORITY_QUEUE is %s, which this scheduler does not use: %s.",
            queue.__name__,
            "the highest priority goes first, of whichever host"
            if is_on
            else "priority orders the requests of each host, and hosts take turns",
        )
    hosts = HostTable(config.hosts)
    if is_on:
        return Ranking(lambda name: hosts.merged(name).get("priority", 0), config.priority_aging)
    if config.priority_aging or any("priority" in chosen for chosen in config.hosts.values()):
        logger.warning(
            "The priorities of hosts, and VISITSTATE_PRIORITY_AGING, do nothing without "
            "VISITSTATE_PRIORITY_ACROSS_HOSTS."
        )
    return None
