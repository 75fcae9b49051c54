"""Makes the crawl log's entry for each download, and has its outcome counted."""

from contextlib import suppress
from dataclasses import replace
from weakref import WeakKeyDictionary

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from twisted.python.failure import Failure

from ...common.origins import target_of_url
from ...engine.compat.internals import Internals
from ...engine.download.download import Download
from ...engine.download.observers import DownloadReport
from ...engine.records import IS_LOGIN, SITEMAP, TASK, is_seed
from ...engine.reporting.totals import RunTotals
from ...frontier import shortfall
from ...frontier.crawl_log import LONGEST_TEXT, LogEntry, PageChange, for_log
from ...frontier.lease import Purpose
from ...frontier.outcomes import FAILED, KEPT, Ending, Outcome
from ...frontier.records import REPORTS, Place, Record
from ...frontier.shared_store import SharedStore
from ...frontier.store import Store

#: The page that a request was found on, where its Referer does not give that.
FOUND_ON = "_visitstate_found_on"
#: The most entries that one commit drops for their age, which is more than it can add.
TRIM_BATCH = 3000
_NOTED = {*KEPT, *FAILED}
#: The failures that say nothing against a crawl that has other sites, or has worked before.
_UNREACHED = (
    Outcome.PURGED,
    Outcome.ROBOTS_UNREACHABLE,
    Outcome.BLOCKED,
    Outcome.OVER_BUDGET,
    Outcome.IGNORED,
)
_OF_PURPOSE = {
    Purpose.PAGE: Outcome.DIRECT,
    Purpose.ROBOTS: Outcome.ROBOTS_TXT,
    Purpose.ROBOTS_REDIRECT: Outcome.ROBOTS_TXT,
    Purpose.NETWORK_PROBE: Outcome.CHECK,
    Purpose.CHECK: Outcome.CHECK,
}


class CrawlLog:
    def __init__(
        self,
        crawler: Crawler,
        store: Store,
        internals: Internals,
        totals: RunTotals,
        setting: bool | float,
    ) -> None:
        """``setting`` is VISITSTATE_LOG."""
        self._crawler = crawler
        self._store = store
        self._internals = internals
        self._totals = totals
        #: A crawl in memory has only the entries of failures made, for its retries.
        self.is_written = store.durable and store.keeps_log
        self._max_age = None if isinstance(setting, bool) else setting
        self._worker = store.worker_name if isinstance(store, SharedStore) else None
        self._offset = 0.0 if self._worker else store.date() - store.clock()
        self._errors: WeakKeyDictionary[Response, tuple[Outcome, str]] = WeakKeyDictionary()
        #: What the visits to recurring pages have found, until their requests are settled.
        self.changes: dict[Request, PageChange] = {}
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

    def settle(self, download: Download) -> tuple[Ending, LogEntry | None]:
        """For a queued request: the fate to store, and its entry if it gets one."""
        is_taken_over = download.is_taken_over
        ending = download.ending._replace(kept_in=None) if is_taken_over else download.ending
        if download.lease.record.queue.group == REPORTS:
            return ending, None
        if download.is_withdrawn and download.fetch is None:
            return ending, None
        outcome, detail = self._outcome(download)
        if SITEMAP in download.request.meta:
            entry = replace(self._entry(download, Outcome.SITEMAP, detail), final=False)
            return ending, entry if self.is_written else None
        self._totals.count(outcome)
        if (change := self.changes.pop(download.request, None)) is not None:
            self._totals.changes[change] += 1
        if outcome not in _NOTED and not self.is_written:
            return ending, None
        entry = self._entry(download, outcome, detail)
        entry.final, entry.change = outcome is not Outcome.RETRIED, change and change.value
        if outcome in FAILED:
            if _is_due_again(download) and self._store.durable and not is_taken_over:
                ending = ending._replace(kept_in=Place.NEXT_RUN)
            counter = self._counter_of(download, entry)
            self._totals.note_failure(entry, counter, is_kept=ending.kept_in is Place.NEXT_RUN)
        if not self._store.keeps_log:
            return ending, None
        if entry.outcome in KEPT and not (is_taken_over or ending.kept_in):
            ending = ending._replace(kept_in=Place.FAILED)
        return ending, entry

    def note_unqueued(self, download: Download) -> None:
        if self.is_written:
            detail = download.fetch.error if download.fetch else download.ending.detail
            entry = self._entry(download, _OF_PURPOSE[download.lease.purpose], detail)
            entry.final, entry.depth, entry.found_on = False, None, None
            if IS_LOGIN in download.request.meta:
                entry.url = entry.url.partition("?")[0]
                entry.redirect = entry.redirect and entry.redirect.partition("?")[0]
            self._store.write_log([entry])

    def note_unstorable(self, request: Request, cause: str) -> None:
        host, detail = target_of_url(request.url).host, for_log(cause, LONGEST_TEXT)
        entry = LogEntry(
            for_log(request.url), host, Outcome.LOST, self._store.date(), detail=detail
        )
        self._totals.count(entry.outcome)
        self._totals.note_failure(entry, shortfall.SET_ASIDE)
        if self._store.keeps_log:
            self._store.write_log([entry])

    def set_aside(self, record: Record, ending: Ending) -> LogEntry | None:
        """For a request that cannot be made again. Return its entry, if it gets one."""
        entry = LogEntry.of_removal(record, ending, self._store.date())
        self._totals.count(entry.outcome)
        self._totals.note_failure(entry, shortfall.SET_ASIDE, is_kept=True)
        return entry if self._store.keeps_log else None

    def trim(self) -> None:
        if self._max_age is not None:
            self._store.trim_log(self._store.date() - self._max_age, TRIM_BATCH)

    def _outcome(self, download: Download) -> tuple[Outcome, str]:
        ending, response, successor = download.ending, download.response, download.successor
        if successor is not None and successor.url == download.request.url:
            # A redirect to the same URL, as for a cookie, is one more attempt at it too.
            if download.successor_queued or download.is_withdrawn:
                return Outcome.RETRIED, download.fetch.error if download.fetch else ""
            return Outcome.IGNORED, "it led to the same URL, and a filter dropped that request"
        if successor is not None:
            status = download.fetch.status if download.fetch else None
            is_redirect = 300 <= (status or 0) < 400 or "redirect_urls" in successor.meta
            return Outcome.REDIRECTED if is_redirect else Outcome.REPLACED, ""
        if ending.outcome is not Outcome.SUCCEEDED or response is None:
            return ending.outcome, ending.detail
        if self._errors and response in self._errors:
            return self._errors[response]
        if response.status >= 500 and "cached" in response.flags:  # Its retries were cache hits.
            return Outcome.GIVEN_UP, f"HTTP {response.status}, from the HTTP cache"
        return Outcome.HTTP_ERROR if response.status >= 400 else Outcome.SUCCEEDED, ""

    def _counter_of(self, download: Download, entry: LogEntry) -> str:
        """What a failure says of the crawl as a whole."""
        lease, visit = download.lease, download.lease.visit
        if entry.outcome is Outcome.HTTP_ERROR:
            is_handled = entry.change or self._is_handled(download.response)
            return shortfall.HANDLED if is_handled else shortfall.FAILED
        if entry.outcome is Outcome.CALLBACK_ERROR:  # It may have yielded its items first.
            has_items = self._crawler.stats.get_value("item_scraped_count")
            return shortfall.HANDLED if has_items else shortfall.FAILED
        # A challenge is refused only after it has been fetched.
        if lease.refusal and lease.refusal.outcome is Outcome.GIVEN_UP and download.fetch is None:
            return shortfall.NOT_WAITED_FOR
        is_purged = entry.outcome is Outcome.PURGED and not visit.health.purged_by_order
        if is_purged or _is_site_at_fault(download):
            return shortfall.LOST if visit.health.answers else shortfall.UNREACHED
        if entry.outcome is Outcome.ROBOTS_UNREACHABLE and visit.good_pages:
            return shortfall.LOST
        return shortfall.UNREACHED if entry.outcome in _UNREACHED else shortfall.FAILED

    def _is_handled(self, response: Response | None) -> bool:
        """Whether the spider has asked for responses of that status."""
        if response is None or response.request is None:
            return False
        meta, settings = response.meta, self._crawler.settings
        usual = settings.getlist("HTTPERROR_ALLOWED_CODES")
        own = getattr(self._crawler.spider, "handle_httpstatus_list", usual)
        takes_all = meta.get("handle_httpstatus_all") or settings.getbool("HTTPERROR_ALLOW_ALL")
        return bool(takes_all) or response.status in meta.get("handle_httpstatus_list", own)

    def _entry(self, download: Download, outcome: Outcome, detail: str) -> LogEntry:
        request, lease, fetch = download.request, download.lease, download.fetch
        record, meta, now = lease.record, request.meta, self._store.clock()
        # The crawl's own clock gives true gaps, so the date is followed only when it jumps.
        if abs((offset := self._store.date() - now) - self._offset) > 1:
            self._offset = offset
        entry = LogEntry(
            for_log(record.url if lease.is_queued else request.url),
            record.queue.host,
            outcome,
            (lease.started if fetch else now) + self._offset,
            method=for_log(request.method, LONGEST_TEXT),
            failure=lease.decision.kind if lease.decision else None,
            detail=for_log(detail, LONGEST_TEXT) if detail else None,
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
            entry.content_type = for_log(kind.partition(";")[0].strip().lower(), 100) or None
        if source := meta[FOUND_ON] if FOUND_ON in meta else _referer(request):
            entry.found_on = for_log(source)
        if download.successor is not None and download.successor.url != request.url:
            entry.redirect = for_log(download.successor.url)
        if lease.is_queued and record.queue.group.startswith("task "):
            with suppress(KeyError):
                entry.task = for_log(meta[TASK][0], LONGEST_TEXT)
        return entry

    def _callback_failed(self, response: object, failure: Failure) -> None:
        self._output_failed(Outcome.CALLBACK_ERROR, response, failure)

    def _pipeline_failed(self, response: object, failure: Failure) -> None:
        self._output_failed(Outcome.PIPELINE_ERROR, response, failure)

    def _output_failed(self, outcome: Outcome, response: object, failure: Failure) -> None:
        if isinstance(response, Response):
            text = f"{type(failure.value).__name__}: {failure.getErrorMessage()}"
            self._errors.setdefault(response, (outcome, text))


def _is_site_at_fault(download: Download) -> bool:
    """Whether the request has run out of retries in an outage or a ban."""
    decision = download.lease.decision
    if decision is None or download.ending.outcome is not Outcome.GIVEN_UP:
        return False
    return decision.serious or decision.kind == "banned"


def _is_due_again(download: Download) -> bool:
    request = download.request
    may_repeat = request.method in ("GET", "HEAD") and not request.meta.get("dont_retry")
    return may_repeat and _is_site_at_fault(download)


def _referer(request: Request) -> str:
    value = (dict.get(request.headers, b"Referer") or [b""])[-1]  # Its own get is much slower.
    return value.decode("latin-1") if value.startswith(b"http") else ""


def _count(meta: dict[str, object], key: str) -> int:
    value = meta.get(key)
    return value if type(value) is int and 0 <= value < 2**30 else 0
