"""Counts the terms on each host's first pages, and freezes a host that scores as spam."""

from collections import Counter
from typing import Any

from scrapy.http import TextResponse

from ...common.logs import get_logger
from ...common.origins import Target
from ...common.text import terms_of
from ...engine.download.download import Download, Owner, Verdict
from ...engine.download.processors import Processor
from ...engine.page_text import text_of
from ...engine.runtime import Runtime
from ...frontier.orders.catalog import Freeze
from ...frontier.store import RowKey
from ...frontier.tables import Table
from .settings import Settings

logger = get_logger(__name__)

#: Only so many of a host's most frequent terms are kept, and only so much of a page is read.
MAX_TERMS = 2000
MAX_CHARACTERS = 200_000
_PAGES = Verdict.PAGE, Verdict.UNCHANGED


class SpamScorer(Processor):
    def __init__(self, runtime: Runtime, settings: Settings, detector: Any) -> None:
        self._stats = runtime.crawler.stats
        self._executor = runtime.executor
        self._table = Table(runtime.store, "terms")
        self._settings = settings
        self._detector = detector

    def rows(self, download: Download) -> list[RowKey]:
        return [self._table.row(download.record.queue.host)] if download.is_from_queue else []

    def left_middlewares(self, download: Download) -> None:
        host, response = download.record.queue.host, download.response
        if not (download.owner is Owner.SPIDER and download.verdict in _PAGES and host):
            return
        if not (isinstance(response, TextResponse) and response.status == 200):
            return
        tally = self._table.get(host, {"pages": 0, "total": 0, "terms": {}})
        if "score" in tally:  # A host is judged once, so that unfreezing it holds.
            return
        terms = terms_of(text_of(response)[:MAX_CHARACTERS])
        counts = Counter(tally["terms"])
        counts.update(terms)
        kept = dict(counts.most_common(MAX_TERMS))
        pages = tally["pages"] + 1
        total = tally["total"] + len(terms)
        if pages < self._settings.spam_pages:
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
        if score > self._settings.spam_threshold:
            reason = f"its spam score of {score:.3g} is over VISITSTATE_SPAM_THRESHOLD"
            logger.warning("Froze %s: %s", host, reason)
            self._stats.inc_value("visitstate/spam/frozen")
            self._executor.apply(Freeze(Target(host), reason))
        else:
            logger.debug("%s has a spam score of %.3g", host, score)
        return score
