"""The webs that are crawled, and the politeness that each asks for."""

from __future__ import annotations

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Workload:
    """Each page links to five new pages on its host."""

    hosts: int
    addresses: int
    latency: float = 0.0
    delay: float = 0.0
    concurrency: int = 100
    #: The first hosts have a delay of ``FAST_DELAY``.
    fast_hosts: int = 0
    #: So many hosts in ten never answer.
    dead_in_ten: int = 0
    seeds_per_host: int = 1
    #: Further links on each page, the same on all pages of a host.
    navigation: int = 0
    #: The bytes of text on each page.
    text: int = 0
    timeout: float = 180
    #: The seconds for which each look-up holds a thread.
    lookup_time: float = 0.0
    #: The seconds from the first request until counting begins.
    warm_up: float = 3
    #: The seconds of counting. A crawl that moves in waves needs many of them.
    seconds: float = 10
    #: If set, the links form a tree of so many pages on each host.
    pages_per_host: int = 0

    def delay_of(self, host: int) -> float:
        return FAST_DELAY if host < self.fast_hosts else self.delay

    def is_dead(self, host: int) -> bool:
        return host % 10 < self.dead_in_ten

    @property
    def limit(self) -> float | None:
        """The most pages a second that politeness allows."""
        if not self.delay:
            return None
        return sum(1 / self.delay_of(host) for host in range(self.hosts) if not self.is_dead(host))


FAST_DELAY = 0.1
WORKLOADS = {
    "flat": Workload(20, 20),
    "wide": Workload(30_000, 1000, latency=0.05, delay=1, concurrency=1, seconds=30),
    "mixed": Workload(420, 420, latency=0.02, delay=10, concurrency=1, fast_hosts=20),
    "hostile": Workload(
        300, 300, latency=0.05, delay=1, concurrency=1, dead_in_ten=3, seeds_per_host=5, timeout=3
    ),
    "dense": Workload(20, 20, navigation=95, warm_up=8),
    "heavy": Workload(20, 20, text=10**6),
    "finite": Workload(10, 10, latency=0.02, pages_per_host=100),
    "latent": Workload(400, 100, latency=0.5, delay=1, concurrency=1, warm_up=10, seconds=30),
    "brisk": Workload(400, 100, latency=0.05, delay=1, concurrency=1, warm_up=5, seconds=30),
    "waiting": Workload(40, 10, delay=3600, concurrency=1, warm_up=10),
}
WORKLOADS |= {
    # On a slow core the full sizes measure Scrapy's engine. These leave it time to spare.
    "mixed-half": replace(WORKLOADS["mixed"], hosts=210, addresses=210, fast_hosts=10),
    "hostile-half": replace(WORKLOADS["hostile"], hosts=150, addresses=150),
    "wider": replace(WORKLOADS["wide"], hosts=300_000),
    "slow-dns": replace(WORKLOADS["wide"], hosts=10_000, lookup_time=0.2, seconds=10),
}
