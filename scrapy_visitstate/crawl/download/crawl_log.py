"""Makes the crawl log's entry for each download, and sums up the run at its end."""

import logging
import shlex
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.settings import SETTINGS_PRIORITIES
from twisted.python.failure import Failure

from ...core.cluster.store import SharedStore
from ...core.crawl_log import (
    FAILED,
    KEPT,
    LONGEST_TEXT,
    RETRYABLE,
    LogEntry,
    Outcome,
    PageChange,
    masked,
    masked_error,
    outcome_of,
)
from ...core.lease import Purpose
from ...core.log_commands import TrimLog, WriteLog
from ...core.origins import target_of_url
from ...core.records import REPORTS, Ending, Fate, Place
from ...core.store import Store
from ...core.text import plural
from ...stores.backend import Backend
from ..compat.internals import Internals
from ..compat.stats import stat_counter
from ..records import IS_LOGIN, SITEMAP, TASK, is_seed
from .observers import DownloadReport
from .state import Download

logger = logging.getLogger(__name__)

#: The page that a request was found on, where its Referer does not give that.
FOUND_ON = "_visitstate_found_on"
#: The most entries that one commit drops for their age, which is more than it can add.
TRIM_BATCH = 3000
#: The hosts whose losses are counted for the summary, and those that it names.
COUNTED_HOSTS, NAMED_HOSTS = 10_000, 5
_NOTED = {*KEPT, *FAILED}
_COUNTERS = {each: (f"outcomes/{each}", f"visitstate/outcomes/{each}") for each in Outcome}
_OF_PURPOSE = {
    Purpose.PAGE: Outcome.DIRECT,
    Purpose.ROBOTS: Outcome.ROBOTS_TXT,
    Purpose.ROBOTS_REDIRECT: Outcome.ROBOTS_TXT,
    Purpose.NETWORK_PROBE: Outcome.CHECK,
    Purpose.BAN_CHECK: Outcome.CHECK,
}


class CrawlLog:
    def __init__(
        self, crawler: Crawler, store: Store, internals: Internals, setting: bool | float
    ) -> None:
        """``setting`` is VISITSTATE_LOG."""
        self._crawler = crawler
        self._store = store
        self._internals = internals
        self._count_stats = stat_counter(crawler)
        #: A crawl in memory has only the entries of failures made, for its retries.
        self.is_written = store.durable and store.keeps_log
        self._max_age = None if isinstance(setting, bool) else setting
        self._worker = store.worker_name if isinstance(store, SharedStore) else None
        self._offset = 0.0 if self._worker else store.date() - store.clock()
        self._errors: WeakKeyDictionary[Response, tuple[Outcome, str]] = WeakKeyDictionary()
        self._outcomes: Counter[Outcome] = Counter()
        self._causes: Counter[str] = Counter()
        self._losses: Counter[str] = Counter()
        #: What the visits to recurring pages have found, until their requests are settled.
        self.changes: dict[Request, PageChange] = {}
        self._change_counts: Counter[PageChange] = Counter()
        crawler.signals.connect(self._callback_failed, signals.spider_error)
        crawler.signals.connect(self._pipeline_failed, signals.item_error)

    def note_source(self, request: Request, parent: DownloadReport | None) -> None:
        """Call before the request is stored."""
        source = self._internals.yielding_page
        if parent is not None:
            source = parent.request.url
        elif source is None and is_seed(request):
            source = ""
        if source is None or source == request.url:
            return
        if source == _referer(request):
            request.meta.pop(FOUND_ON, None)
        else:
            request.meta[FOUND_ON] = source

    def settle(self, download: Download, *, is_taken_over: bool) -> tuple[Fate, LogEntry | None]:
        """For a queued request: the fate to store, and its entry if it gets one."""
        fate = download.fate._replace(kept_in=None) if is_taken_over else download.fate
        if download.lease.record.queue.group == REPORTS:
            return fate, None
        if download.is_withdrawn and download.fetch is None:
            return fate, None
        outcome, detail = self._outcome(download)
        if SITEMAP in download.request.meta:
            entry = replace(self._entry(download, Outcome.SITEMAP, detail), final=False)
            return fate, entry if self.is_written else None
        self._count(outcome)
        if (change := self.changes.pop(download.request, None)) is not None:
            self._change_counts[change] += 1
        if outcome not in _NOTED and not self.is_written:
            return fate, None
        entry = self._entry(download, outcome, detail)
        entry.final, entry.change = outcome is not Outcome.RETRIED, change and change.value
        self._note_if_failed(entry)
        if not self._store.keeps_log:
            return fate, None
        if entry.outcome in KEPT and not (is_taken_over or fate.kept_in):
            fate = fate._replace(kept_in=Place.FAILED)
        return fate, entry

    def note_unqueued(self, download: Download) -> None:
        if self.is_written:
            detail = download.fetch.error if download.fetch else download.fate.detail
            entry = self._entry(download, _OF_PURPOSE[download.lease.purpose], detail)
            entry.final, entry.depth, entry.found_on = False, None, None
            if IS_LOGIN in download.request.meta:
                entry.url = entry.url.partition("?")[0]
                entry.redirect = entry.redirect and entry.redirect.partition("?")[0]
            self._store.submit(WriteLog([entry]))

    def note_unstorable(self, request: Request, cause: str) -> None:
        host, detail = target_of_url(request.url).host, masked_error(cause)
        entry = LogEntry(masked(request.url), host, Outcome.LOST, self._store.date(), detail=detail)
        self._count(entry.outcome)
        self._note_if_failed(entry)
        if self._store.keeps_log:
            self._store.submit(WriteLog([entry]))

    def trim(self) -> None:
        if self._max_age is not None:
            self._store.submit(TrimLog(self._store.date() - self._max_age, TRIM_BATCH))

    def sum_up(self, backend: Backend | None) -> None:
        log = partial(logger.info, extra={"spider": self._crawler.spider})
        outcomes, failed = self._outcomes, self._causes.total()
        log(
            "In this run, %s succeeded, %s were redirected, and %s failed",
            plural(outcomes[Outcome.SUCCEEDED], "page"),
            *(f"{outcomes[Outcome.REDIRECTED]:,}", f"{failed:,}"),
        )
        if counts := self._change_counts:
            log("Recurring pages: %s", ", ".join(f"{counts[each]:,} {each}" for each in PageChange))
        if skipped := outcomes[Outcome.TRAP]:
            log("Skipped as crawler traps: %s", plural(skipped, "request"))
        if not failed:
            return
        log("Failed by cause: %s", _listed(self._causes.most_common()))
        log("Hosts that lost most: %s", _listed(self._losses.most_common(NAMED_HOSTS)))
        if backend is None or not self._store.keeps_log:
            need = (
                "set JOBDIR" if self._store.keeps_log else "keep VISITSTATE_LOG on, with a JOBDIR"
            )
            log("To list the failed pages and retry them after a crawl, %s", need)
            return
        place = shlex.join(backend.options)
        if self._crawler.settings.getpriority("VISITSTATE_STORE") == SETTINGS_PRIORITIES["cmdline"]:
            place += " -s VISITSTATE_STORE=..."
        log("To list them: scrapy visitstate log --outcome failed %s", place)
        if any(outcomes[each] for each in RETRYABLE):
            log("To queue them for the next run: scrapy visitstate retry %s", place)
        elif any(outcomes[each] for each in KEPT if each in FAILED):
            log("To queue them anyway: scrapy visitstate retry --outcome failed %s", place)

    def _outcome(self, download: Download) -> tuple[Outcome, str]:
        fate, response, successor = download.fate, download.response, download.successor
        if successor is not None and successor.url == download.request.url:
            # A redirect to the same URL, as for a cookie, is one more attempt at it too.
            if download.successor_queued or download.is_withdrawn:
                return Outcome.RETRIED, download.fetch.error if download.fetch else ""
            return Outcome.IGNORED, "it led to the same URL, and a filter dropped that request"
        if successor is not None:
            status = download.fetch.status if download.fetch else None
            is_redirect = 300 <= (status or 0) < 400 or "redirect_urls" in successor.meta
            return Outcome.REDIRECTED if is_redirect else Outcome.REPLACED, ""
        if fate.ending is not Ending.FETCHED or response is None:
            return outcome_of(fate), fate.detail
        if self._errors and response in self._errors:
            return self._errors[response]
        if response.status >= 500 and "cached" in response.flags:  # Its retries were cache hits.
            return Outcome.GIVEN_UP, f"HTTP {response.status}, from the HTTP cache"
        return Outcome.HTTP_ERROR if response.status >= 400 else Outcome.SUCCEEDED, ""

    def _entry(self, download: Download, outcome: Outcome, detail: str) -> LogEntry:
        request, lease, fetch = download.request, download.lease, download.fetch
        record, meta, now = lease.record, request.meta, self._store.clock()
        # The crawl's own clock gives true gaps, so the date is followed only when it jumps.
        if abs((offset := self._store.date() - now) - self._offset) > 1:
            self._offset = offset
        entry = LogEntry(
            masked(record.url if lease.is_queued else request.url),
            record.queue.host,
            outcome,
            (lease.started if fetch else now) + self._offset,
            method=masked(request.method, LONGEST_TEXT),
            failure=lease.decision.kind if lease.decision else None,
            detail=masked_error(detail) if detail else None,
            attempt=max(len(record.failures) * lease.is_queued, _count(meta, "retry_times")) + 1,
            depth=_count(meta, "depth"),
            worker=self._worker,
        )
        if fetch is not None:
            entry.duration, entry.address = fetch.ended - lease.started, fetch.address
            entry.bytes = fetch.size
        if (answer := download.response or fetch) is not None and answer.headers is not None:
            entry.status = answer.status
            kind = (answer.headers.get(b"Content-Type") or b"").decode("latin-1")
            entry.content_type = masked(kind.partition(";")[0].strip().lower(), 100) or None
        if source := meta[FOUND_ON] if FOUND_ON in meta else _referer(request):
            entry.found_on = masked(source)
        if download.successor is not None and download.successor.url != request.url:
            entry.redirect = masked(download.successor.url)
        if lease.is_queued and record.queue.group.startswith("task "):
            with suppress(KeyError):
                entry.task = masked(meta[TASK][0], LONGEST_TEXT)
        return entry

    def _count(self, outcome: Outcome) -> None:
        self._outcomes[outcome] += 1
        counter, stat = _COUNTERS[outcome]
        self._store.counters[counter] += 1
        self._count_stats([stat])

    def _note_if_failed(self, entry: LogEntry) -> None:
        if entry.outcome in FAILED:
            self._causes[entry.cause] += 1
            self._losses[entry.host or "no host"] += 1
            if len(self._losses) > COUNTED_HOSTS:
                self._losses = Counter(dict(self._losses.most_common(COUNTED_HOSTS // 2)))

    def _callback_failed(self, response: object, failure: Failure) -> None:
        self._output_failed(Outcome.CALLBACK_ERROR, response, failure)

    def _pipeline_failed(self, response: object, failure: Failure) -> None:
        self._output_failed(Outcome.PIPELINE_ERROR, response, failure)

    def _output_failed(self, outcome: Outcome, response: object, failure: Failure) -> None:
        if isinstance(response, Response):
            text = f"{type(failure.value).__name__}: {failure.getErrorMessage()}"
            self._errors.setdefault(response, (outcome, text))


def _referer(request: Request) -> str:
    value = (dict.get(request.headers, b"Referer") or [b""])[-1]  # Its own get is much slower.
    return value.decode("latin-1") if value.startswith(b"http") else ""


def _count(meta: dict[str, object], key: str) -> int:
    value = meta.get(key)
    return value if type(value) is int and 0 <= value < 2**30 else 0


def _listed(counts: list[tuple[str, int]]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts)
