"""Makes requests recur, and keeps pages that have not changed from their callbacks."""

from __future__ import annotations

import logging
from dataclasses import dataclass

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response

from ...core.records import RECURRING, REVISITS, UNFILTERED, Ending, Fate, Record, seen_key
from ...core.revisits.schedule import RevisitRecord
from ..config.settings import Config
from ..download.observers import Download, DownloadObserver
from ..intake.requests import DUPLICATE, Admission
from ..loop import EventLoopDriver
from ..persistence.storage import Storage
from ..records import RecordMaker
from .changes import Changes, make_conditional, make_unconditional, validators_of
from .revisit_choice import REVISIT, RevisitChoice

logger = logging.getLogger(__name__)

WANTS_UNCHANGED = "visitstate_revisit_unchanged"
CHANGED = "visitstate_changed"
#: What only held for the first time that the request was sent.
_FIRST_TIME_META = (
    *("is_start_request", "visitstate_every_run", CHANGED),
    *("redirect_times", "redirect_ttl", "redirect_urls", "redirect_reasons"),
)


@dataclass(slots=True)
class _Revisit:
    #: For the recurring request itself, a copy from before the middlewares changed it.
    template: Request | None
    is_conditional: bool = False
    is_gone: bool = False
    #: Whether there is an answer to record. With no digest, it said that nothing has changed.
    is_answered: bool = False
    digest: str | None = None
    validators: tuple[str, ...] = ()


class RevisitTracker(DownloadObserver):
    """An entry is updated only when its request is done: in one commit with the page's output."""

    def __init__(
        self,
        crawler: Crawler,
        config: Config,
        driver: EventLoopDriver,
        maker: RecordMaker,
        storage: Storage,
    ) -> None:
        self._stats = crawler.stats
        self._frontier = driver.frontier
        self._revisits = driver.frontier.revisits
        self._maker = maker
        self._storage = storage
        self._choice = RevisitChoice(config, durable=driver.frontier.store.durable)
        self._changes = Changes(config)
        self._visits: dict[Request, _Revisit] = {}
        crawler.signals.connect(self._output_failed, signals.spider_error)
        crawler.signals.connect(self._output_failed, signals.item_error)

    def admit(self, request: Request, parent: Download | None) -> Admission | None:
        """A rule for the intake."""
        store = self._frontier.store
        if parent is not None and (cause := parent.lease.record).revisit_key is not None:
            fingerprint = self._maker.fingerprint(request)
            store.mark(seen_key(fingerprint), Fate(Ending.REPLACED, "a recurring request"))
            key = seen_key(fingerprint, UNFILTERED)
            return Admission(key, unique=False, revisit_key=cause.revisit_key, spends=cause.spends)
        wanted = self._choice.of(request)
        if wanted is False:
            return None
        fingerprint = self._maker.fingerprint(request)
        key = seen_key(fingerprint, RECURRING)
        # A shared store may not know at once of a key that another worker has seen.
        if store.has_seen(key) or (store.is_shared and self._revisits.get(key)):
            return DUPLICATE
        store.mark(seen_key(fingerprint), Fate(Ending.REPLACED, "a recurring request"))
        with store.provided_new(key):
            self._revisits.begin(key, None if wanted is True else wanted, self._frontier.clock())
        self._stats.inc_value("visitstate/revisits/added")
        return Admission(key, unique=True, revisit_key=key)

    def sending(self, ticket: Download) -> None:
        request, record = ticket.request, ticket.lease.record
        if record.revisit_key is None or ticket.lease.lane is None:
            return
        visit = self._visits[request] = _Revisit(_template(request) if record.recurs else None)
        entry = self._revisits.get(record.revisit_key)
        if entry is not None and entry.visits:
            request.meta["dont_cache"] = True  # A cached copy could never show a change.
            if not request.meta.get(WANTS_UNCHANGED):
                visit.is_conditional = make_conditional(request, entry.validators)

    def ended(self, ticket: Download, result: Response | Request | None) -> None:
        request, key = ticket.request, ticket.lease.record.revisit_key
        if key is None or (visit := self._visits.get(request)) is None:
            return
        if visit.is_conditional:  # PageCache must not inherit what only we can make sense of.
            make_unconditional(request, result)
        if isinstance(result, Response) and (entry := self._revisits.get(key)) is not None:
            self._compare(result.request or request, result, visit, entry)

    def done(self, ticket: Download) -> None:
        record, key = ticket.lease.record, ticket.lease.record.revisit_key
        if key is None or (visit := self._visits.pop(ticket.request, None)) is None:
            return
        entry = self._settle(ticket, key, visit)
        ticket.fate = ticket.fate._replace(shelf=None)  # The calendar keeps it, not a shelf.
        if entry is None:
            self._stats.inc_value("visitstate/revisits/ended")
        if visit.template is None:
            self._frontier.backlog.reschedule(key, entry.due if entry else None)
        elif entry is not None:
            self._frontier.add(self._next_visit(record, visit.template, entry))

    def _compare(
        self, request: Request, response: Response, visit: _Revisit, entry: RevisitRecord
    ) -> None:
        visit.is_gone = response.status in (404, 410)
        if 200 <= response.status < 300:
            visit.digest = self._changes.digest(request, response)
            visit.validators = validators_of(response)
        elif not (response.status == 304 and visit.is_conditional):
            return
        visit.is_answered = True
        is_changed = request.meta[CHANGED] = visit.digest not in (None, entry.digest)
        if entry.visits:
            self._stats.inc_value(f"visitstate/revisits/{'changed' if is_changed else 'unchanged'}")
        if not is_changed and not request.meta.get(WANTS_UNCHANGED):
            request.callback, request.errback = _ignore, None
            request.meta["handle_httpstatus_all"] = True

    def _settle(self, ticket: Download, key: bytes, visit: _Revisit) -> RevisitRecord | None:
        now = self._frontier.clock()
        if ticket.request.meta.get(REVISIT) is False or ticket.fate.ending is Ending.OVER_BUDGET:
            self._revisits.end(key)
            return None
        if visit.is_gone:
            return self._revisits.missed(key, now)
        if not visit.is_answered:  # A redirect or retry that follows will set the time again.
            return self._revisits.postpone(key, now)
        url = ticket.request.meta.get("redirect_urls", [ticket.request.url])[0]
        return self._revisits.visited(key, url, visit.digest, list(visit.validators), now)

    def _next_visit(self, record: Record, template: Request, entry: RevisitRecord) -> Record:
        number = self._frontier.store.new_id()
        following = self._maker.record(template, number, record.key)
        following.queue = following.queue._replace(group=REVISITS)
        following.revisit_key, following.unique = record.key, False
        following.spends = False
        following.priority, following.sequence, following.not_before = 0, number, entry.due
        self._storage.pack(following)
        return following

    def _output_failed(self, response: object) -> None:
        """The page must come to its callback again."""
        if isinstance(response, Response) and response.request in self._visits:
            self._visits[response.request].is_answered = False


def _template(request: Request) -> Request:
    # With dont_filter it would pass the offsite filter too.
    template = request.replace(dont_filter=False)
    for name in _FIRST_TIME_META:
        template.meta.pop(name, None)
    return template


def _ignore(response: Response, **_: object) -> None:
    pass
