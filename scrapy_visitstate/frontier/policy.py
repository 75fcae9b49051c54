"""The limits and rules that a frontier is built with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto

DEFAULT_ADDRESS_CONCURRENCY = 8

#: About what a host takes in memory with its visit state, queue and limiters, as measured.
HOST_BYTES = 5000


@dataclass(frozen=True, slots=True)
class Limits:
    """Politeness for one host, download slot or address."""

    #: None leaves an address to the default, which adapts to its hosts.
    concurrency: int | None = None
    #: From one start to the next.
    delay: float = 0.0
    #: The delay varies at random by this share of itself, either way.
    jitter: float = 0.0
    #: From the end of a fetch until its slot is free.
    rest: float = 0.0
    #: The delay below which an adaptive throttle may not go.
    least_delay: float = 0.0
    #: The concurrency above which it may not go.
    most_concurrency: int | None = None


@dataclass(frozen=True, slots=True)
class Budget:
    """The most pages for one host, and for its domain. 0 is no limit."""

    pages: int = 0
    domain: str = ""
    domain_pages: int = 0


NO_BUDGET = Budget()


class Blame(Enum):
    """Who waits after a failure."""

    REQUEST = auto()
    #: The request or its visit state, as an inquiry finds.
    SUSPECT = auto()
    #: The same, but if it is the site, its whole host waits.
    SUSPECT_HOST = auto()
    VISIT_STATE = auto()


@dataclass(frozen=True, slots=True)
class FailureRule:
    kind: str
    blame: Blame
    wait: float
    retries: int
    #: A serious failure is no request's fault, and ends in a purge.
    purge: bool = False
    #: Whether the user chose ``retries``, so that a request's own bound cannot raise it.
    retries_chosen: bool = False


DEFAULT_RULES: Mapping[str, FailureRule] = {
    rule.kind: rule
    for rule in (
        FailureRule("dns", Blame.VISIT_STATE, wait=5, retries=2, purge=True),
        FailureRule("connect", Blame.VISIT_STATE, wait=5, retries=3, purge=True),
        FailureRule("tls", Blame.VISIT_STATE, wait=5, retries=1, purge=True),
        FailureRule("timeout", Blame.SUSPECT, wait=5, retries=2),
        FailureRule("dropped", Blame.SUSPECT, wait=2, retries=2),
        FailureRule("unavailable", Blame.SUSPECT, wait=2, retries=2),
        FailureRule("throttled", Blame.SUSPECT_HOST, wait=5, retries=5),
        FailureRule("banned", Blame.SUSPECT_HOST, wait=10, retries=2),
        FailureRule("login", Blame.SUSPECT_HOST, wait=10, retries=3),
        FailureRule("server", Blame.SUSPECT, wait=2, retries=2),
        FailureRule("proxy", Blame.REQUEST, wait=2, retries=2),
        FailureRule("local", Blame.REQUEST, wait=5, retries=5),
        FailureRule("robots", Blame.VISIT_STATE, wait=5, retries=4),
    )
}


@dataclass(frozen=True, slots=True)
class Ranking:
    """How hosts are compared when priorities count across them."""

    #: The priority that the settings give a host.
    configured: Callable[[str], int] = lambda name: 0
    #: A host gains one point for so many seconds of being due. 0 is never.
    aging: float = 0.0
    #: When the run began. Time before that does not count.
    epoch: float = 0.0

    def priority_of(self, host: str, ordered: int | None) -> int:
        return self.configured(host) if ordered is None else ordered

    def score(self, priority: int, since: float) -> float:
        """Return the score of a host that has been due since then. The highest goes first.

        All hosts age alike, so a score is as of the epoch, and need never be worked out anew.
        """
        return priority - max(0.0, since - self.epoch) / self.aging if self.aging else priority


@dataclass(frozen=True, slots=True)
class Footprint:
    """How much of the frontier stays in memory. None is no limit."""

    host_bytes: int | None = None
    records: int | None = None
    records_per_queue: int | None = None
    idle_hosts: int = 10_000


@dataclass(frozen=True, slots=True)
class Policy:
    """All that the frontier takes from the settings."""

    host_limits: Callable[[str], Limits] = lambda name: Limits(concurrency=8)
    slot_limits: Callable[[str], Limits] = lambda slot: Limits(concurrency=8)
    address_limits: Callable[[str], Limits] = lambda address: Limits()
    #: Whether something like AutoThrottle changes delays, so that they are worth remembering.
    adaptive_delay: bool = False
    group_by_address: bool = True
    dns_ttl: float = 3600.0
    rest_factor: float = 0.0
    max_rest: float = 60.0
    rules: Mapping[str, FailureRule] = field(default_factory=lambda: DEFAULT_RULES)
    max_retry_wait: float = 300.0
    patience: float = 600.0
    robots_ttl: float = 86400.0
    allow_unreachable_robots: bool = False
    keepalive_time: float = 0.0
    learns_pace: bool = False
    #: With none, hosts take turns.
    ranking: Ranking | None = None
    #: 0 is no limit.
    max_active_hosts: int = 0
    #: How many fetches an active host gets before it gives way to one that waits.
    active_share: int = 100
    budget: Callable[[str], Budget] = lambda name: NO_BUDGET
    #: Each returns why the host or address is blocked, or nothing if it is not.
    host_block: Callable[[str], str] = lambda name: ""
    address_block: Callable[[str], str] | None = None
    footprint: Footprint = Footprint()
    #: An editor only carries out orders. It lacks the crawl's settings, so hosts keep their pace.
    is_editor: bool = False

    def for_run(self, began: float) -> "Policy":
        """Return the policy for a run that began at this time."""
        ranking = self.ranking and replace(self.ranking, epoch=began)
        return replace(self, ranking=ranking)

    def retry_wait(self, rule: FailureRule, earlier_failures: int) -> float:
        return min(rule.wait * 2.0 ** min(earlier_failures, 64), self.max_retry_wait)
