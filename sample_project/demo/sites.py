"""The sites of the demo web, and how each behaves."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Site:
    name: str
    address: str | None  # None: the name does not resolve
    about: str
    pages: int = 5
    robots: str | None = None
    trouble: Literal["flaky", "throttling", "limited", "copies", "dead"] | None = None

    @property
    def paths(self) -> list[str]:
        return ["/", *(f"/page/{number}" for number in range(2, self.pages + 1))]


GOOD_PAGES_BEFORE_TROUBLE = 2
DROPPED_CONNECTIONS = 3
RETRY_AFTER = 3
#: The limited site refuses a request that comes sooner after the last one that it accepted.
LEAST_GAP = 0.6
PRIVATE_PATHS = ["/private/orders", "/private/account"]

SEEDED_SITES = [
    Site("news.test", "127.0.0.2", "healthy", pages=20),
    Site("blog-a.test", "127.0.0.3", "shared hosting"),
    Site("blog-b.test", "127.0.0.3", "shared hosting"),
    Site("blog-c.test", "127.0.0.3", "shared hosting"),
    Site("shop.test", "127.0.0.4", "Disallow rule", robots="Disallow: /private/"),
    Site("library.test", "127.0.0.4", "Crawl-delay: 1", robots="Crawl-delay: 1"),
    Site("flaky.test", "127.0.0.5", "drops connections", pages=6, trouble="flaky"),
    Site("busy.test", "127.0.0.6", f"Retry-After: {RETRY_AFTER}", pages=6, trouble="throttling"),
    Site("strict.test", "127.0.0.8", "unstated rate limit", pages=16, trouble="limited"),
    Site("forum.test", "127.0.0.9", "a copy of each page", pages=5, trouble="copies"),
    Site("dead.test", "127.0.0.7", "port closed", pages=25, trouble="dead"),
    Site("gone.test", None, "not in DNS", pages=1),
]
# Every page links here, and the spider should never follow.
OFFSITE = Site("elsewhere.test", "127.0.0.2", "no seed")
SITES = {site.name: site for site in [*SEEDED_SITES, OFFSITE]}
