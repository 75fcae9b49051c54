"""Reads and checks the VISITSTATE_* settings."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from ...common.logs import get_logger
from ...exceptions import ConfigurationError
from ...frontier.policy import DEFAULT_RULES
from . import values
from .patterns import Network, host_pattern, network, networks

logger = get_logger(__name__)

PREFIX = "VISITSTATE_"
#: Those of Scrapy's settings that the frontier is the first to load.
_IMPORT_PATHS = (
    *("DUPEFILTER_CLASS", "ROBOTSTXT_PARSER", "SCHEDULER_PRIORITY_QUEUE"),
    *(f"SCHEDULER_{s}{place}_QUEUE" for s in ("", "START_") for place in ("DISK", "MEMORY")),
)
Overrides = Mapping[str, Any]


def _failure_key(name: str, value: Any) -> str | type[Exception]:
    if value in DEFAULT_RULES:
        return str(value)
    try:
        loaded = load_object(value)
    except (ImportError, NameError, TypeError, ValueError):
        loaded = None
    if not (isinstance(loaded, type) and issubclass(loaded, Exception)):
        values.reject(
            name, value, f"an exception's import path, or one of {', '.join(DEFAULT_RULES)}"
        )
    return loaded


def _setting(default: Any, parser: values.Parser) -> Any:
    return field(default_factory=lambda: default, metadata={"parser": parser})


@dataclass(frozen=True, repr=False)  # The store's URL may have a password.
class Config:
    """Each field is the setting of that name, in upper case and with the prefix."""

    host_rest: float = _setting(0.0, values.non_negative)
    rest_factor: float = _setting(0.0, values.non_negative)
    obey_crawl_delay: bool = _setting(True, values.boolean)
    max_rest: float = _setting(60.0, values.non_negative)
    ip_concurrency: int | None = _setting(None, values.whole(1))
    ip_rest: float = _setting(0.0, values.non_negative)
    ip_enabled: bool = _setting(True, values.boolean)
    dns_ttl: float = _setting(3600.0, values.positive)
    hosts: Mapping[str, Overrides] = _setting(
        {},
        values.overrides(
            host_pattern,
            delay=values.non_negative,
            rest=values.non_negative,
            concurrency=values.whole(1),
            priority=values.integer,
            max_pages=values.whole(0),
            max_domain_pages=values.whole(0),
        ),
    )
    ips: Mapping[Network, Overrides] = _setting(
        {}, values.overrides(network, rest=values.non_negative, concurrency=values.whole(1))
    )
    failures: Mapping[str | type[Exception], Overrides] = _setting(
        {},
        values.overrides(
            _failure_key, wait=values.non_negative, retries=values.whole(0), purge=values.boolean
        ),
    )
    max_retry_wait: float = _setting(300.0, values.positive)
    patience: float = _setting(600.0, values.positive)
    learn_pace: bool = _setting(True, values.boolean)
    detect_bans: bool = _setting(True, values.boolean)
    is_refusal: Any = _setting(None, values.plain_function)
    restart_finished: bool = _setting(False, values.boolean)
    traps: str = _setting("warn", values.one_of("warn", "skip", "off"))
    traps_allow: Any = _setting([], values.url_patterns)
    log: bool | float = _setting(True, values.switch_or_age)
    robots_ttl: float = _setting(86400.0, values.positive)
    robots_unreachable: str = _setting("refuse", values.one_of("refuse", "allow"))
    memory_mb: int = _setting(128, values.whole(8))
    tune: bool = _setting(False, values.boolean)
    keepalive_time: float = _setting(0.0, values.non_negative)
    max_idle_connections: int | None = _setting(None, values.whole(0))
    priority_across_hosts: bool | None = _setting(None, values.boolean)
    priority_aging: float = _setting(0.0, values.non_negative)
    raise_priority: bool = _setting(False, values.boolean)
    max_active_hosts: int = _setting(0, values.whole(0))
    active_share: int = _setting(100, values.whole(1))
    max_pages_per_host: int = _setting(0, values.whole(0))
    max_pages_per_domain: int = _setting(0, values.whole(0))
    blocked_hosts: Sequence[str] = _setting(
        [], values.listing(lambda name, value: [host_pattern(name, value)])
    )
    blocked_ips: Sequence[Network] = _setting([], values.listing(networks))
    private_ips: Sequence[Network] | None = _setting(None, values.listing(networks))
    cookies_persist: bool | None = _setting(None, values.boolean)
    cookies_max_bytes: int = _setting(0, values.whole(0))
    spam_detector: Any = _setting(None, values.class_with("score"))
    spam_terms: str | None = _setting(None, values.text)
    spam_pages: int = _setting(20, values.whole(1))
    spam_threshold: float = _setting(0.05, values.non_negative)
    revisit_patterns: Mapping[re.Pattern[str], bool | float] = _setting(
        {}, values.by_regex(values.switch_or_seconds)
    )
    revisit_interval: float = _setting(86400.0, values.positive)
    revisit_min: float = _setting(3600.0, values.positive)
    revisit_max: float = _setting(28 * 86400.0, values.positive)
    revisit_policy: Any = _setting(None, values.class_with("next_interval"))
    revisit_budget: float = _setting(0.0, values.non_negative)
    revisit_forever: bool = _setting(False, values.boolean)
    revisit_selector: str | None = _setting(None, values.css)
    revisit_content: Any = _setting(None, values.function)
    sitemaps: bool | str = _setting(False, values.switch_or_name)
    renamed_from: str | None = _setting(None, values.text)
    store: str | None = _setting(None, values.text)
    crawl: str | None = _setting(None, values.text)
    claim_time: float = _setting(30.0, values.between(1, 3600))
    allow_pickle: bool = _setting(False, values.boolean)

    @classmethod
    def read(cls, settings: BaseSettings) -> Config:
        known = {PREFIX + option.name.upper(): option for option in fields(cls)}
        for name in map(str, settings):
            if name.startswith(PREFIX) and name not in known:
                nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)[0]
                logger.warning(
                    "%s is not a setting, and is ignored. Did you mean %s?", name, nearest
                )
        config = cls(
            **{
                option.name: option.metadata["parser"](name, settings[name])
                for name, option in known.items()
                if settings[name] not in (None, "None")
            }
        )
        for name in _IMPORT_PATHS:
            if settings[name]:
                values.function(name, settings[name])
        config._warn_of_what_has_no_effect()
        return config

    def _warn_of_what_has_no_effect(self) -> None:
        if not self.ip_enabled and (self.ip_rest or self.ip_concurrency or self.ips):
            logger.warning("The limits per address do nothing while VISITSTATE_IP_ENABLED is off.")
        if any(rule.get("wait", 0) > self.max_retry_wait for rule in self.failures.values()):
            logger.warning(
                "A wait in VISITSTATE_FAILURES is cut to VISITSTATE_MAX_RETRY_WAIT, which is %g s.",
                self.max_retry_wait,
            )
        if self.crawl and not self.store:
            logger.warning("VISITSTATE_CRAWL does nothing without VISITSTATE_STORE.")
        if self.spam_terms and not self.spam_detector:
            logger.warning("VISITSTATE_SPAM_TERMS does nothing without VISITSTATE_SPAM_DETECTOR.")


def is_chosen(settings: BaseSettings, name: str) -> bool:
    """Whether anything has set one of Scrapy's settings, even to its default value."""
    return bool(settings.getpriority(name))


def require_our_scheduler(crawler: Crawler, user: str) -> None:
    chosen = crawler.settings["SCHEDULER"]
    is_ours = hasattr(load_object(chosen), "_is_visitstate")
    # Until the settings are frozen, the add-on may have yet to set it.
    if not is_ours and crawler.settings.frozen:
        raise ConfigurationError(
            f'{user} needs SCHEDULER = "scrapy_visitstate.Scheduler", but SCHEDULER is {chosen!r}.'
        )
