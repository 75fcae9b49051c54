"""Counts the terms on each host's first pages, and freezes a host that scores as spam."""

from __future__ import annotations

import logging
from collections import Counter
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response, TextResponse

from ...core.frontier import Frontier
from ...core.hosts.visit_state import Host
from ...core.orders.controls import HostControls
from ...core.tables import JsonTable
from ...core.text import terms_of
from ..config.settings import Config
from ..download.observers import Download, DownloadObserver
from .content import text_of

logger = logging.getLogger(__name__)

#: Only so many of a host's most frequent terms are kept, and only so much of a page is read.
MAX_TERMS = 2000
MAX_CHARACTERS = 200_000


class SpamScorer(DownloadObserver):
    def __init__(self, crawler: Crawler, config: Config, frontier: Frontier, detector: Any) -> None:
        self._stats = crawler.stats
        self._config = config
        self._detector = detector
        self._steering = HostControls(frontier)
        self._book = JsonTable(frontier.store, "terms")

    def ended(self, ticket: Download, result: Response | Request | None) -> None:
        host = ticket.lease.visit.host
        if not (isinstance(result, TextResponse) and result.status == 200):
            return
        if ticket.lease.lane is None or not host.name:
            return
        tally = self._book.get(host.name, {"pages": 0, "total": 0, "terms": {}})
        if "score" in tally:  # A host is judged once, so that unfreezing it holds.
            return
        terms = terms_of(text_of(result)[:MAX_CHARACTERS])
        counts = Counter(tally["terms"])
        counts.update(terms)
        kept = dict(counts.most_common(MAX_TERMS))
        pages, total = tally["pages"] + 1, tally["total"] + len(terms)
        if pages < self._config.spam_pages:
            self._book.put(host.name, {"pages": pages, "total": total, "terms": kept})
        else:
            self._book.put(host.name, {"score": self._judge(host, kept, total)})

    def _judge(self, host: Host, terms: dict[str, int], total: int) -> float | None:
        try:
            score = float(self._detector.score(host.name, terms, total))
        except Exception:
            logger.exception("The spam detector could not score %s, which goes on", host.name)
            return None
        self._stats.inc_value("visitstate/spam/scored")
        if score > self._config.spam_threshold:
            reason = f"its spam score of {score:.3g} is over VISITSTATE_SPAM_THRESHOLD"
            logger.warning("Froze %s: %s", host.name, reason)
            self._stats.inc_value("visitstate/spam/frozen")
            self._steering.order("freeze", host, None, reason)
        else:
            logger.debug("%s has a spam score of %.3g", host.name, score)
        return score
