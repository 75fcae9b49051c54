"""Counts the terms on each host's first pages, and freezes a host that scores as spam."""

from collections import Counter
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response, TextResponse

from ...common.logs import get_logger
from ...common.origins import Target
from ...common.text import terms_of
from ...engine.config.settings import Config
from ...engine.download.observers import DownloadObserver, DownloadReport
from ...engine.page_text import text_of
from ...frontier.orders.catalog import Freeze
from ...frontier.orders.executor import OrderExecutor
from ...frontier.store import RowKey, Store
from ...frontier.tables import Table

logger = get_logger(__name__)

#: Only so many of a host's most frequent terms are kept, and only so much of a page is read.
MAX_TERMS = 2000
MAX_CHARACTERS = 200_000


class SpamScorer(DownloadObserver):
    def __init__(
        self, crawler: Crawler, config: Config, store: Store, executor: OrderExecutor, detector: Any
    ) -> None:
        self._stats = crawler.stats
        self._config = config
        self._detector = detector
        self._executor = executor
        self._table = Table(store, "terms")

    def rows(self, download: DownloadReport) -> list[RowKey]:
        return [(self._table.name, download.record.queue.host)] if download.is_queued else []

    def ended(self, download: DownloadReport, result: Response | Request | None) -> None:
        host = download.record.queue.host
        if not (isinstance(result, TextResponse) and result.status == 200):
            return
        if not (download.is_queued and host):
            return
        tally = self._table.get(host, {"pages": 0, "total": 0, "terms": {}})
        if "score" in tally:  # A host is judged once, so that unfreezing it holds.
            return
        terms = terms_of(text_of(result)[:MAX_CHARACTERS])
        counts = Counter(tally["terms"])
        counts.update(terms)
        kept = dict(counts.most_common(MAX_TERMS))
        pages, total = tally["pages"] + 1, tally["total"] + len(terms)
        if pages < self._config.spam_pages:
            self._table.put(host, {"pages": pages, "total": total, "terms": kept})
        else:
            self._table.put(host, {"score": self._judge(host, kept, total)})

    def _judge(self, host: str, terms: dict[str, int], total: int) -> float | None:
        try:
            score = float(self._detector.score(host, terms, total))
        except Exception:
            logger.exception("The spam detector could not score %s, which goes on", host)
            return None
        self._stats.inc_value("visitstate/spam/scored")
        if score > self._config.spam_threshold:
            reason = f"its spam score of {score:.3g} is over VISITSTATE_SPAM_THRESHOLD"
            logger.warning("Froze %s: %s", host, reason)
            self._stats.inc_value("visitstate/spam/frozen")
            self._executor.apply(Freeze(Target(host), reason))
        else:
            logger.debug("%s has a spam score of %.3g", host, score)
        return score
