"""Makes requests recur, and keeps pages that have not changed from their callbacks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response

from ...common.logs import get_logger
from ...common.text import digest_of
from ...engine.config import values
from ...engine.config.settings import Config
from ...engine.download.observers import DownloadObserver, DownloadReport
from ...engine.intake.requests import EVERY_RUN, Admission
from ...engine.loop import EventLoopDriver
from ...engine.page_text import Changes, make_conditional, make_unconditional, validators_of
from ...engine.records import SITEMAP, RecordMaker
from ...engine.storage import Storage
from ...exceptions import ConfigurationError
from ...frontier.crawl_log import PageChange
from ...frontier.events import Duplicate
from ...frontier.outcomes import Ending, Outcome
from ...frontier.records import RECURRING, REVISITS, UNFILTERED, URGENT, Record, seen_key
from ...frontier.store import RowKey
from .lastmod import Listing
from .record import RevisitRecord

logger = get_logger(__name__)

REVISIT = "visitstate_revisit"
_METHODS = ("GET", "HEAD")
WANTS_UNCHANGED = "visitstate_revisit_unchanged"
CHANGED = "visitstate_changed"
NEW = "visitstate_new"
#: What a sitemap says of a page that it has led to. It is not stored.
LISTING = "_visitstate_listing"
#: What only held for the first time that the request was sent.
_FIRST_TIME_META = (
    *("is_start_request", EVERY_RUN, CHANGED, NEW),
    *("redirect_times", "redirect_ttl", "redirect_urls", "redirect_reasons"),
)


class RevisitChoice:
    def __init__(self, config: Config, *, durable: bool) -> None:
        self._patterns = config.revisit_patterns
        #: None once the user has been told of them.
        self._bounds: tuple[float, float] | None = config.revisit_min, config.revisit_max
        self._can_recur = durable or config.revisit_forever
        self._is_futile = not self._can_recur

    def of(self, request: Request, *, is_listed: bool) -> bool | float:
        """False, True, or a first interval. The meta key is removed, so no link inherits it."""
        asked = request.meta.pop(REVISIT, None)
        usual = is_listed and self._can_recur
        if asked is None and not self._patterns:
            return usual
        if request.dont_filter and request.meta.get("retry_times"):
            return False
        choice = self._by_pattern(request, usual) if asked is None else _checked(request, asked)
        if choice is not False and self._is_futile:
            self._is_futile = False
            logger.warning(
                "No page will be revisited: that takes JOBDIR and another run, or "
                "VISITSTATE_REVISIT_FOREVER."
            )
        bounds = None if isinstance(choice, bool) else self._bounds
        if bounds and not bounds[0] <= choice <= bounds[1]:
            logger.warning(
                "%s asks for an interval of %g s. Like any other, it is kept between "
                "VISITSTATE_REVISIT_MIN (%g) and VISITSTATE_REVISIT_MAX (%g).",
                *(request, choice, *bounds),
            )
            self._bounds = None
        return choice

    def _by_pattern(self, request: Request, usual: bool) -> bool | float:
        if request.method not in _METHODS:
            return False
        matches = (value for regex, value in self._patterns.items() if regex.search(request.url))
        return next(matches, usual)


def _checked(request: Request, asked: object) -> bool | float:
    try:
        choice = values.switch_or_seconds(f"meta[{REVISIT!r}]", asked)
    except ConfigurationError as error:
        logger.error("%s %s is queued, but will not recur.", error, request)
        return False
    if choice is not False and request.method not in _METHODS:
        logger.error("Only GET and HEAD can recur. %s is queued, but will not.", request)
        return False
    return choice


@dataclass(slots=True)
class _Attempt:
    #: For the recurring request itself, a copy from before the middlewares changed it.
    template: Request | None
    is_conditional: bool = False
    is_gone: bool = False
    #: Whether there is an answer to record. With no digest, it said that nothing has changed.
    is_answered: bool = False
    digest: str | None = None
    validators: tuple[str, ...] = ()
    change: PageChange | None = None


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
        self._has_patterns = bool(config.revisit_patterns)
        self._changes = Changes(config)
        self._visits: dict[Request, _Attempt] = {}
        #: What each visit that is done has found, until the crawl log takes it.
        self.changes: dict[Request, PageChange] = {}
        driver.on(Duplicate, self._found_late)
        crawler.signals.connect(self._output_failed, signals.spider_error)
        crawler.signals.connect(self._output_failed, signals.item_error)

    def admit(self, request: Request, parent: DownloadReport | None, terms: Admission) -> Admission:
        """An intake filter. A request with a key of its own, as a task's has, does not recur."""
        cause = parent.record if parent and parent.record.revisit_key else None
        meta = request.meta
        listing = meta.pop(LISTING, None)
        if terms.key is not None or not (cause or listing or REVISIT in meta or self._has_patterns):
            return terms
        if parent is not None and cause is not None:
            if wanted := self._recurs_by_itself(request, parent):
                cause = None
        elif not (wanted := self._choice.of(request, is_listed=listing is not None)):
            return terms
        fingerprint = self._maker.fingerprint(request)
        replaced = Ending(Outcome.REPLACED, "a recurring request")
        effects: tuple[Callable[[], None], ...] = (
            *terms.on_queued,
            partial(self._frontier.store.mark_seen, seen_key(fingerprint), replaced),
        )
        if cause is not None:
            key, spends = seen_key(fingerprint, UNFILTERED), terms.spends and cause.spends
            return Admission(key, False, terms.group, cause.revisit_key, spends, effects)
        key = seen_key(fingerprint, RECURRING)
        begin = partial(self._begin, key, None if wanted is True else wanted, listing)
        return terms._replace(key=key, revisit_key=key, on_queued=(*effects, begin))

    def rows(self, download: DownloadReport) -> list[RowKey]:
        key = download.record.revisit_key
        return self._revisits.rows(key, _first_url(download)) if key and download.is_queued else []

    def sending(self, download: DownloadReport) -> None:
        request, record = download.request, download.record
        if record.revisit_key is None or not download.is_queued:
            return
        visit = self._visits[request] = _Attempt(_template(request) if record.recurs else None)
        entry = self._revisits.get(record.revisit_key)
        if entry is not None and entry.visits:
            request.meta["dont_cache"] = True  # A cached copy could never show a change.
            if not request.meta.get(WANTS_UNCHANGED):
                visit.is_conditional = make_conditional(request, entry.validators)

    def ended(self, download: DownloadReport, result: Response | Request | None) -> None:
        request, key = download.request, download.record.revisit_key
        if key is None or (visit := self._visits.get(request)) is None:
            return
        if visit.is_conditional:  # Copies must not inherit what only we can make sense of.
            make_unconditional(request, result)
        if isinstance(result, Response) and (entry := self._revisits.get(key)) is not None:
            self._compare(result.request or request, result, visit, entry)

    def done(self, download: DownloadReport) -> bool:
        record, key = download.record, download.record.revisit_key
        if key is None or (visit := self._visits.pop(download.request, None)) is None:
            return False
        entry = self._settle(download, key, visit)
        if entry is None and SITEMAP not in download.request.meta:
            self._stats.inc_value("visitstate/revisits/ended")
        if visit.change is not None and (visit.is_answered or visit.is_gone):
            self.changes[download.request] = visit.change
        if visit.template is None:
            self._frontier.reschedule(key, entry.opens if entry else None)
        elif entry is not None:
            self._frontier.add(self._next_visit(record, visit.template, entry))
        return True

    def _recurs_by_itself(self, request: Request, parent: DownloadReport) -> bool | float:
        """For what replaces a recurring page. If so, the first page only points to it."""
        first, visit = parent.record.revisit_key, self._visits.get(parent.request)
        entry = self._revisits.get(first) if first else None
        if visit is None or entry is None or entry.is_sitemap or request.url == parent.request.url:
            return False
        if (key := seen_key(self._maker.fingerprint(request), RECURRING)) == first:
            return False
        wanted: bool | float = self._frontier.store.has_seen(key)
        if not wanted and parent.status in (301, 308):
            wanted = self._choice.of(request, is_listed=bool(entry.source))
        if wanted:
            visit.is_answered, visit.digest = True, digest_of(request.url)
        return wanted

    def _begin(self, key: bytes, interval: float | None, listing: Listing | None) -> None:
        with self._frontier.store.provided_new(key):
            self._revisits.begin(key, interval, self._frontier.clock(), listing)
        self._stats.inc_value("visitstate/revisits/added")

    def _found_late(self, event: Duplicate) -> None:
        if event.record.recurs and event.record.priority != URGENT:
            self._stats.inc_value("visitstate/revisits/added", -1)

    def _compare(
        self, request: Request, response: Response, visit: _Attempt, entry: RevisitRecord
    ) -> None:
        visit.is_gone = response.status in (404, 410)
        if visit.is_gone and entry.digest and not entry.is_sitemap:
            visit.change = PageChange.GONE
            self._stats.inc_value(f"visitstate/revisits/{visit.change}")
        if 200 <= response.status < 300:
            digest = self._changes.digest
            visit.digest = (
                digest_of(response.body) if entry.is_sitemap else digest(request, response)
            )
            visit.validators = validators_of(response)
        elif not (response.status == 304 and visit.is_conditional):
            return
        visit.is_answered = True
        is_changed = request.meta[CHANGED] = visit.digest not in (None, entry.digest)
        request.meta[NEW] = not entry.visits
        if not entry.is_sitemap:
            known = PageChange.CHANGED if is_changed else PageChange.UNCHANGED
            visit.change = known if entry.visits else PageChange.NEW
            self._stats.inc_value(f"visitstate/revisits/{visit.change}")
        if not is_changed and not request.meta.get(WANTS_UNCHANGED):
            request.callback, request.errback = _ignore, None
            request.meta["handle_httpstatus_all"] = True

    def _settle(
        self, download: DownloadReport, key: bytes, visit: _Attempt
    ) -> RevisitRecord | None:
        now = self._frontier.clock()
        if (
            download.request.meta.get(REVISIT) is False
            or download.ending.outcome is Outcome.OVER_BUDGET
        ):
            self._revisits.end(key)
            return None
        if visit.is_gone:
            return self._revisits.missed(key, now)
        if not visit.is_answered:  # A redirect or retry that follows will set the time again.
            return self._revisits.postpone(key, now)
        url = _first_url(download)
        return self._revisits.visited(key, url, visit.digest, list(visit.validators), now)

    def _next_visit(self, record: Record, template: Request, entry: RevisitRecord) -> Record:
        number = self._frontier.store.new_id()
        following = self._maker.record(template, number, record.key)
        following.queue = following.queue._replace(group=REVISITS)
        following.revisit_key, following.unique = record.key, False
        following.spends, following.from_public = False, record.from_public
        following.priority = URGENT if entry.is_sitemap else 0
        following.sequence, following.not_before = number, entry.opens
        self._storage.pack(following)
        return following

    def _output_failed(self, response: object) -> None:
        """The page must come to its callback again."""
        if isinstance(response, Response) and response.request in self._visits:
            self._visits[response.request].is_answered = False


def _first_url(download: DownloadReport) -> str:
    return str(download.request.meta.get("redirect_urls", [download.request.url])[0])


def _template(request: Request) -> Request:
    # With dont_filter it would pass the offsite filter too.
    template = request.replace(dont_filter=False)
    for name in _FIRST_TIME_META:
        template.meta.pop(name, None)
    return template


def _ignore(response: Response, **_: object) -> None:
    pass
