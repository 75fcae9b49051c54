"""Makes the crawl log's entry for each download."""

from contextlib import suppress
from functools import partial

from scrapy import Request

from ...common.origins import target_of_url
from ...engine.config.settings import is_chosen
from ...engine.download.download import Download, Owner
from ...engine.download.processors import Processor
from ...engine.meta import FOUND_ON, TASK
from ...engine.records import is_seed
from ...engine.runtime import Runtime
from ...frontier.crawl_log import LONGEST_TEXT, LogEntry, for_log
from ...frontier.outcomes import FAILED, FETCHED, KEPT, REPLACED, SENT_BACK, Outcome
from ...frontier.records import Place
from ...frontier.shared_store import SharedStore

#: The most entries that one commit drops for their age, which is more than it can add.
TRIM_BATCH = 3000
#: The age at which a job with recurring pages drops its entries, unless the user has chosen.
USUAL_AGE = 30 * 86400

_UNSUCCESSFUL = {*KEPT, *FAILED}
#: The outcome that is logged for a download that is not of the spider's queued requests.
_BY_OWNER = {
    Owner.SITEMAP: Outcome.SITEMAP,
    Owner.DIRECT: Outcome.DIRECT,
    Owner.LOGIN: Outcome.DIRECT,
    Owner.ROBOTS: Outcome.ROBOTS_TXT,
    Owner.CHECK: Outcome.CHECK,
}


class CrawlLog(Processor):
    def __init__(self, runtime: Runtime) -> None:
        self._store = store = runtime.store
        self._internals = runtime.internals
        #: A crawl in memory keeps only the entries of failures, for its retries.
        self._keeps_all = store.durable
        self._worker = store.worker_name if isinstance(store, SharedStore) else None
        self._offset = 0.0 if self._worker else store.date() - store.clock()

        runtime.intake.unstorable.add(self._log_unstorable)
        if self._keeps_all:
            runtime.internals.watch_callbacks()
        self._until_trim = 0
        if not isinstance(max_age := runtime.config.log, bool):
            runtime.committer.before_commit.add(partial(self._trim, max_age))
        elif not is_chosen(runtime.crawler.settings, "VISITSTATE_LOG"):
            runtime.committer.before_commit.add(self._trim_if_recurring)

    def queuing(self, request: Request, predecessor: Download | None) -> None:
        """Put the page that the request was found on in its meta, unless its Referer has that."""
        if not self._keeps_all:
            return
        source = self._internals.yielding_page
        if predecessor is not None:
            source = predecessor.request.url
        elif source is None and is_seed(request):
            source = ""
        if source is None or source == request.url:
            return
        if source == _referer(request):
            request.meta.pop(FOUND_ON, None)
        else:
            request.meta[FOUND_ON] = source

    def finishing(self, download: Download) -> None:
        if not download.is_from_queue:
            self._log_unqueued(download)
        elif download.ending is SENT_BACK:
            return
        elif download.owner is Owner.SPIDER:
            self._log_page(download)
        elif download.owner is Owner.SITEMAP and self._keeps_all:
            download.entry = self._entry(download, Outcome.SITEMAP, _detail(download))
            download.entry.final = False

    def _log_page(self, download: Download) -> None:
        """Leave the entry on the download. The store takes it together with the request's end."""
        ending = download.ending
        if not (self._keeps_all or ending.outcome in _UNSUCCESSFUL):
            return
        entry = download.entry = self._entry(download, ending.outcome, _detail(download))
        entry.final = ending.outcome is not Outcome.RETRIED
        entry.change = download.change.value if download.change else None
        if ending.outcome in KEPT and not (download.is_taken_over or ending.kept_in):
            download.ending = ending._replace(kept_in=Place.FAILED)

    def _log_unqueued(self, download: Download) -> None:
        if not self._keeps_all:
            return
        detail = download.fetch.error if download.fetch else download.ending.detail
        entry = self._entry(download, _BY_OWNER[download.owner], detail)
        entry.final = False
        entry.depth = None
        entry.found_on = None
        if download.owner is Owner.LOGIN:  # Its query may have a password.
            entry.url = entry.url.partition("?")[0]
            entry.redirect = entry.redirect and entry.redirect.partition("?")[0]
        self._store.write_log([entry])

    def _log_unstorable(self, request: Request, cause: str) -> None:
        url = for_log(request.url)
        host = target_of_url(request.url).host
        detail = for_log(cause, LONGEST_TEXT)
        self._store.write_log(
            [LogEntry(url, host, Outcome.LOST, self._store.date(), detail=detail)]
        )

    def _trim(self, max_age: float) -> None:
        self._store.trim_log(self._store.date() - max_age, TRIM_BATCH, True)

    def _trim_if_recurring(self) -> None:
        """The failed requests stay. A trim has to pass over them, so it is not in each commit."""
        if self._until_trim <= 0 and self._store.counters["dormant"]:
            self._until_trim = TRIM_BATCH // 3
            self._store.trim_log(self._store.date() - USUAL_AGE, TRIM_BATCH, False)

    def _entry(self, download: Download, outcome: Outcome, detail: str) -> LogEntry:
        request, lease, fetch = download.request, download.lease, download.fetch
        record = lease.record
        meta = request.meta
        now = self._store.clock()
        self._until_trim -= 1
        # The crawl's own clock gives true gaps, so the date is followed only when it jumps.
        if abs((offset := self._store.date() - now) - self._offset) > 1:
            self._offset = offset
        failures = len(record.failures) if download.is_from_queue else 0
        entry = LogEntry(
            for_log(record.url if download.is_from_queue else request.url),
            record.queue.host,
            outcome,
            (lease.started if fetch else now) + self._offset,
            method=for_log(request.method, LONGEST_TEXT),
            failure=lease.decision.kind if lease.decision else None,
            detail=for_log(detail, LONGEST_TEXT) if detail else None,
            attempt=max(failures, _count(meta, "retry_times")) + 1,
            depth=_count(meta, "depth"),
            worker=self._worker,
        )
        if fetch is not None:
            entry.duration = fetch.downloaded - lease.started
            entry.address = fetch.address
            entry.bytes = fetch.size
        if (answer := download.response or fetch) is not None and answer.headers is not None:
            entry.status = answer.status
            kind = (answer.headers.get(b"Content-Type") or b"").decode("latin-1")
            entry.content_type = for_log(kind.partition(";")[0].strip().lower(), 100) or None
        source = meta[FOUND_ON] if FOUND_ON in meta else _referer(request)
        if source:
            entry.found_on = for_log(source)
        if download.successor is not None and download.successor.url != request.url:
            entry.redirect = for_log(download.successor.url)
        if download.is_from_queue and record.queue.is_of_task:
            with suppress(KeyError):
                entry.task = for_log(meta[TASK][0], LONGEST_TEXT)
        return entry


def _detail(download: Download) -> str:
    """What the entry says beyond its outcome, its status and its redirect."""
    outcome = download.ending.outcome
    if outcome is Outcome.RETRIED:
        return download.fetch.error if download.fetch else ""
    if outcome.status == FETCHED:
        return download.output_error[1] if download.output_error else download.change_detail
    return "" if outcome.status == REPLACED else download.ending.detail


def _referer(request: Request) -> str:
    value = (dict.get(request.headers, b"Referer") or [b""])[-1]  # Its own get is much slower.
    return value.decode("latin-1") if value.startswith(b"http") else ""


def _count(meta: dict[str, object], key: str) -> int:
    value = meta.get(key)
    return value if type(value) is int and 0 <= value < 2**30 else 0
