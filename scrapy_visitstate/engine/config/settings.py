"""Reads and checks the VISITSTATE_* settings."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import Field, dataclass, field, fields
from typing import TYPE_CHECKING, Any

from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from ...common.logs import get_logger
from ...exceptions import ConfigurationError
from ...feature_list import feature_packages
from ...frontier.policy import DEFAULT_RULES
from . import values
from .patterns import Network, host_pattern, network, networks

if TYPE_CHECKING:
    from typing_extensions import Self

logger = get_logger(__name__)

PREFIX = "VISITSTATE_"
#: Those of Scrapy's settings that the frontier is the first to load.
_IMPORT_PATHS = (
    "DUPEFILTER_CLASS",
    "ROBOTSTXT_PARSER",
    "SCHEDULER_PRIORITY_QUEUE",
    "SCHEDULER_DISK_QUEUE",
    "SCHEDULER_MEMORY_QUEUE",
    "SCHEDULER_START_DISK_QUEUE",
    "SCHEDULER_START_MEMORY_QUEUE",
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


def setting(default: Any, parser: values.Parser) -> Any:
    return field(default_factory=lambda: default, metadata={"parser": parser})


@dataclass(frozen=True, repr=False)  # The store's URL may have a password.
class SettingGroup:
    """Reads settings into its fields. A field's setting is its name in capitals, with PREFIX."""

    @classmethod
    def options(cls) -> dict[str, Field[Any]]:
        return {PREFIX + option.name.upper(): option for option in fields(cls)}

    @classmethod
    def read(cls, settings: BaseSettings) -> Self:
        chosen = {
            option.name: option.metadata["parser"](name, settings[name])
            for name, option in cls.options().items()
            if settings[name] not in (None, "None")
        }
        return cls(**chosen)


@dataclass(frozen=True, repr=False)
class Config(SettingGroup):
    """The settings of the engine and the frontier. Each feature has a group of its own."""

    host_rest: float = setting(0.0, values.non_negative)
    rest_factor: float = setting(0.0, values.non_negative)
    obey_crawl_delay: bool = setting(True, values.boolean)
    max_rest: float = setting(60.0, values.non_negative)
    ip_concurrency: int | None = setting(None, values.whole(1))
    ip_rest: float = setting(0.0, values.non_negative)
    ip_enabled: bool = setting(True, values.boolean)
    dns_ttl: float = setting(3600.0, values.positive)
    hosts: Mapping[str, Overrides] = setting(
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
    ips: Mapping[Network, Overrides] = setting(
        {}, values.overrides(network, rest=values.non_negative, concurrency=values.whole(1))
    )
    failures: Mapping[str | type[Exception], Overrides] = setting(
        {},
        values.overrides(
            _failure_key, wait=values.non_negative, retries=values.whole(0), purge=values.boolean
        ),
    )
    max_retry_wait: float = setting(300.0, values.positive)
    patience: float = setting(600.0, values.positive)
    learn_pace: bool = setting(True, values.boolean)
    detect_bans: bool = setting(True, values.boolean)
    is_refusal: Any = setting(None, values.plain_function)
    restart_finished: bool = setting(False, values.boolean)
    log: bool | float = setting(True, values.switch_or_age)
    robots_ttl: float = setting(86400.0, values.positive)
    robots_unreachable: str = setting("refuse", values.one_of("refuse", "allow"))
    memory_mb: int = setting(128, values.whole(8))
    tune: bool = setting(True, values.boolean)
    keepalive_time: float = setting(0.0, values.non_negative)
    max_idle_connections: int | None = setting(None, values.whole(0))
    priority_across_hosts: bool | None = setting(None, values.boolean)
    priority_aging: float = setting(0.0, values.non_negative)
    raise_priority: bool = setting(False, values.boolean)
    max_active_hosts: int = setting(0, values.whole(0))
    active_share: int = setting(100, values.whole(1))
    max_pages_per_host: int = setting(0, values.whole(0))
    max_pages_per_domain: int = setting(0, values.whole(0))
    blocked_hosts: Sequence[str] = setting(
        [], values.listing(lambda name, value: [host_pattern(name, value)])
    )
    blocked_ips: Sequence[Network] = setting([], values.listing(networks))
    renamed_from: str | None = setting(None, values.text)
    store: str | None = setting(None, values.text)
    crawl: str | None = setting(None, values.text)
    claim_time: float = setting(30.0, values.between(1, 3600))
    allow_pickle: bool = setting(False, values.boolean)

    def warn_of_what_has_no_effect(self) -> None:
        if not self.ip_enabled and (self.ip_rest or self.ip_concurrency or self.ips):
            logger.warning("The limits per address do nothing while VISITSTATE_IP_ENABLED is off.")
        if any(rule.get("wait", 0) > self.max_retry_wait for rule in self.failures.values()):
            logger.warning(
                "A wait in VISITSTATE_FAILURES is cut to VISITSTATE_MAX_RETRY_WAIT, which is %g s.",
                self.max_retry_wait,
            )
        if self.crawl and not self.store:
            logger.warning("VISITSTATE_CRAWL does nothing without VISITSTATE_STORE.")


def setting_groups() -> list[type[SettingGroup]]:
    of_features = [getattr(feature, "Settings", None) for feature in feature_packages()]
    return [Config, *filter(None, of_features)]


def read_config(settings: BaseSettings) -> Config:
    """Read the engine's own settings, and warn of names that no group has."""
    known = [name for group in setting_groups() for name in group.options()]
    for name in map(str, settings):
        if name.startswith(PREFIX) and name not in known:
            nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)[0]
            logger.warning("%s is not a setting, and is ignored. Did you mean %s?", name, nearest)
    config = Config.read(settings)
    for name in _IMPORT_PATHS:
        if settings[name]:
            values.function(name, settings[name])
    config.warn_of_what_has_no_effect()
    return config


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
