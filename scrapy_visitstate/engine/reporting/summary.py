"""Publishes a summary with the commits, so that a look from outside need not read every host."""

import time
from collections.abc import Collection
from dataclasses import asdict
from typing import Any

from scrapy.crawler import Crawler
from scrapy.utils.misc import load_object
from scrapy.utils.python import global_object_name

from ...frontier.frontier import Frontier
from ...frontier.outcomes import FAILED, FETCHED
from ...frontier.shared_store import SharedStore, table_of
from ...frontier.shortfall import SUCCEEDED
from ...frontier.status.summary import Point, ProgressHistory
from ...frontier.tables import SUMMARY_TABLE, Table
from ..commits import Committer
from ..compat.internals import Internals
from .limits import LimitFinder

SAMPLE = 500
#: The most of the crawl's time that may go to summaries.
SHARE = 0.005
#: Each worker of a shared crawl has its own summary, and commits far more often than this.
WORKER_INTERVAL = 1.0
_MOST_DOMAINS = 1000


class SummaryPublisher:
    def __init__(
        self,
        crawler: Crawler,
        frontier: Frontier,
        internals: Internals,
        limits: LimitFinder,
        committer: Committer,
    ) -> None:
        self._frontier = frontier
        self._limits = limits
        self._committer = committer
        assert crawler.spider is not None
        store = frontier.store
        self._table = self._summaries = Table(store, SUMMARY_TABLE)
        self._least_interval = 0.0
        if isinstance(store, SharedStore):
            self._summaries = Table(store, table_of(store.worker_name))
            self._least_interval = WORKER_INTERVAL
        self._history = ProgressHistory(self._point())
        self._summary: dict[str, Any] = {}
        self._due = 0.0
        self._is_closing = False
        fingerprinter = load_object(crawler.settings["REQUEST_FINGERPRINTER_CLASS"])
        self._table.put(
            "setup",
            {
                "spider": crawler.spider.name,
                "fingerprinter": global_object_name(fingerprinter),
                "log": store.keeps_log,
                "allowed_domains": _allowed_domains(crawler),
                "depth_limit": crawler.settings.getint("DEPTH_LIMIT"),
                "is_ranked": frontier.is_ranked,
                "levers": asdict(limits.hints),
            },
        )
        self._table.delete("summary")
        internals.closing.add(self._on_closing)
        committer.before_commit.add(self._publish)
        committer.commit_again()

    def close(self, last_words: dict[str, object]) -> None:
        """Add how the run has ended to the summary. Call before the last commit."""
        self._is_closing = True
        self._summary |= last_words
        self._summaries = self._table
        self._due = 0.0

    def _on_closing(self) -> None:
        self._summary = self._sum_up()  # A short crawl may have had none since it began.
        self._is_closing = True

    def _publish(self) -> None:
        if self._frontier.clock() < self._due:
            self._committer.commit_again()  # Or a crawl that now waits would keep an old one.
            return
        began = time.thread_time()
        # What limits a crawl that is winding down says nothing of its next run.
        if not self._is_closing:
            self._summary = self._sum_up()
        pause = max(self._least_interval, (time.thread_time() - began) / SHARE)
        self._due = self._frontier.clock() + pause
        self._history.add(self._point())
        self._summaries.put("summary", {**self._summary, "history": self._history.points()})

    def _sum_up(self) -> dict[str, Any]:
        summary = self._frontier.summary(SAMPLE)
        return {
            "states": {state.value: count for state, count in summary.states.items()},
            "conditions": summary.conditions,
            "is_estimate": summary.is_estimate,
            "under_way": len(self._frontier.leases),
            "level": summary.level,
            "limit": self._limits.lately(summary),
            "slow_hosts": summary.slow_hosts(),
            "addresses": summary.crowded_addresses(),
        }

    def _point(self) -> Point:
        frontier = self._frontier
        counters = frontier.store.counters
        failed = sum(counters[f"outcomes/{each}"] for each in FAILED)
        now = round(frontier.clock(), 2)
        return Point(now, counters[FETCHED], frontier.queued, counters[SUCCEEDED], failed)


def _allowed_domains(crawler: Crawler) -> list[str] | None:
    """Return None if they are too many to keep, or can be read only once."""
    domains = getattr(crawler.spider, "allowed_domains", None) or ()
    if not isinstance(domains, Collection) or len(domains) > _MOST_DOMAINS:
        return None
    return [each for each in domains if isinstance(each, str)]
