"""Makes requests recur, and keeps pages that have not changed from their callbacks."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from scrapy import Request
from scrapy.http import Response

from ...common.logs import get_logger
from ...common.text import digest_of
from ...engine.download.download import Download, Owner, Verdict
from ...engine.download.processors import Admission, Processor
from ...engine.intake.requests import EVERY_RUN
from ...engine.runtime import Runtime
from ...frontier.crawl_log import PageChange
from ...frontier.events import Duplicate
from ...frontier.outcomes import Ending, Outcome
from ...frontier.records import RECURRING, REVISITS, UNFILTERED, URGENT, Place, Record, seen_key
from ...frontier.store import RowKey
from .changes import Changes, Comparison
from .choice import REVISIT, WANTS_UNCHANGED, RevisitChoice
from .lastmod import Listing
from .record import RevisitRecord
from .schedule import RevisitSchedule
from .second_looks import SecondLooks
from .settings import Settings
from .validators import make_conditional, make_unconditional, validators_of

logger = get_logger(__name__)

CHANGED = "visitstate_changed"
NEW = "visitstate_new"
GONE = "visitstate_gone"
WAS_GONE = "visitstate_was_gone"
DIFFERENCE = "visitstate_difference"
#: What a sitemap says of a page that it has led to. It is not stored.
LISTING = "_visitstate_listing"
#: What only held for the first time that the request was sent.
_FIRST_TIME_META = (
    "is_start_request",
    EVERY_RUN,
    CHANGED,
    NEW,
    GONE,
    WAS_GONE,
    DIFFERENCE,
    "redirect_times",
    "redirect_ttl",
    "redirect_urls",
    "redirect_reasons",
)


@dataclass(slots=True)
class _Visit:
    """The state of a download of a recurring page."""

    key: bytes
    #: For the recurring request itself, a copy from before the middlewares changed it.
    template: Request | None
    is_conditional: bool = False
    is_gone: bool = False
    #: Whether there is an answer to record. With no digest, it said that nothing has changed.
    is_answered: bool = False
    digest: str | None = None
    validators: tuple[str, ...] = ()
    change: PageChange | None = None
    comparison: Comparison | None = None

    @property
    def is_put_off(self) -> bool:
        return self.is_answered and bool(self.comparison and self.comparison.finding.is_put_off)

    @property
    def is_asked_again(self) -> bool:
        return self.is_put_off and bool(self.comparison and self.comparison.finding.is_asked_again)


class RevisitTracker(Processor):
    """Follows each visit, and updates its page's record in one commit with the page's output."""

    def __init__(self, runtime: Runtime, settings: Settings, schedule: RevisitSchedule) -> None:
        self._stats = runtime.crawler.stats
        self._frontier = runtime.frontier
        self._maker = runtime.maker
        self._storage = runtime.storage
        self._revisits = schedule
        self._choice = RevisitChoice(settings, durable=runtime.store.durable)
        self._has_patterns = bool(settings.revisit_patterns)
        self._changes = Changes(runtime, settings)
        self._second_looks = SecondLooks(runtime.downloads)

        runtime.driver.on(Duplicate, self._found_late)
        runtime.intake.special_meta.add(REVISIT)
        if self._has_patterns:
            runtime.intake.namespace_of = self._choice.namespace_of

    def admit(self, request: Request, predecessor: Download | None, terms: Admission) -> Admission:
        """Give a recurring request its key. One that has a key, as a task's has, does not recur."""
        cause = predecessor.record if predecessor and predecessor.record.revisit_key else None
        meta = request.meta
        listing = meta.pop(LISTING, None)
        if terms.key is not None or not (cause or listing or REVISIT in meta or self._has_patterns):
            return terms
        if predecessor is not None and cause is not None:
            if wanted := self._recurs_by_itself(request, predecessor):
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
            return Admission(
                seen_key(fingerprint, UNFILTERED),
                unique=False,
                group=terms.group,
                revisit_key=cause.revisit_key,
                spends=terms.spends and cause.spends,
                on_queued=effects,
            )
        key = seen_key(fingerprint, RECURRING)
        begin = partial(self._begin, key, None if wanted is True else wanted, listing)
        return terms._replace(key=key, revisit_key=key, on_queued=(*effects, begin))

    def rows(self, download: Download) -> list[RowKey]:
        key = download.record.revisit_key
        if key is None or not download.is_from_queue:
            return []
        rows = self._revisits.rows_for_visit(key, _first_url(download))
        return [*rows, *self._changes.rows(key, download)]

    def sending(self, download: Download) -> None:
        request, record, key = download.request, download.record, download.record.revisit_key
        if key is None or not download.is_from_queue:
            return
        visit = download.keep(_Visit(key, _template(request) if record.recurs else None))
        if (entry := self._revisits.get(key)) is None:
            if record.recurs and record.is_afresh:  # It was set aside as a trap, and is retried.
                wanted = self._choice.of(request, is_listed=False)
                interval = None if isinstance(wanted, bool) else wanted
                self._revisits.begin(key, interval, self._frontier.clock())
            return
        if entry.visits:
            request.meta["dont_cache"] = True  # A cached copy could never show a change.
            if not (
                request.meta.get(WANTS_UNCHANGED)
                or self._changes.needs_body(key, entry, request.url)
            ):
                visit.is_conditional = make_conditional(request, entry.validators)

    def hold(self, download: Download) -> Awaitable[None] | None:
        is_second_look = self._second_looks.has(download.record.key)
        return self._second_looks.wait_for_others(download) if is_second_look else None

    def answer(self, download: Download) -> Response | None:
        return self._second_looks.take(download.record.key) if download.record.recurs else None

    def is_unchanged(self, download: Download, response: Response) -> bool:
        visit = download.state(_Visit)
        if visit is None or not 200 <= response.status < 300:
            return False
        if (entry := self._revisits.get(visit.key)) is None:
            return False
        visit.validators = validators_of(response)
        if entry.is_sitemap:
            visit.digest = digest_of(response.body)
            return visit.digest == entry.digest
        visit.comparison = self._changes.compare(visit.key, entry, download, response)
        visit.digest = visit.comparison.version.digest
        return not visit.comparison.is_changed

    def left_middlewares(self, download: Download) -> None:
        if (visit := download.state(_Visit)) is None:
            return
        if visit.is_conditional:  # Copies must not inherit what only we can make sense of.
            make_unconditional(download.request, download.successor)
        entry = self._revisits.get(visit.key)
        if download.response is not None and entry is not None:
            self._take_answer(download, download.response, visit, entry)

    def done(self, download: Download) -> None:
        if (visit := download.state(_Visit)) is None:
            return
        is_kept = download.ending.kept_in is Place.EXCLUDED and not download.is_taken_over
        if is_kept and download.record.recurs:
            return  # Its visits pause, and its history stays, until the rule is undone.
        if download.output_error is not None or download.verdict is Verdict.DECLARED_REFUSAL:
            visit.is_answered = False  # The page must come to its callback again.
        last = self._revisits.get(visit.key) if visit.is_gone else None
        # A sitemap tells of its pages' return. A first answer would be asked for by every link.
        may_return = last is not None and not last.source and bool(last.visits or last.misses)
        entry = self._settle(download, visit)
        if entry is None and may_return:
            self._let_return(download, visit.key)
        if entry is None and download.owner is Owner.SPIDER:
            self._stats.inc_value("visitstate/revisits/ended")
        if visit.change is not None and (visit.is_answered or visit.is_gone):
            self._report(download, visit.change, visit.comparison)
        if visit.template is None:
            self._frontier.reschedule(visit.key, entry.opens if entry else None)
        elif entry is not None:
            following = self._next_visit(download.record, visit.template, entry)
            if visit.is_asked_again:  # First, as the site's other pages gain by what it shows.
                following.not_before, following.priority = 0.0, 1
            elif visit.is_put_off and download.response is not None:
                self._second_looks.keep(visit.key, download.response)
                following.not_before, following.priority = 0.0, -1
            self._frontier.add(following)
        download.is_taken_over = download.ending.outcome is not Outcome.TRAP

    def _let_return(self, download: Download, key: bytes) -> None:
        """Forget that a page has recurred, so that a link or a seed finds it if it comes back."""
        store, plain_key = self._frontier.store, seen_key(self._maker.fingerprint(download.request))
        store.mark_unseen(key)
        store.mark_unseen(plain_key)
        store.mark_seen(plain_key, download.ending)  # For ``why``.
        store.key_forgotten()

    def _report(self, download: Download, change: PageChange, found: Comparison | None) -> None:
        download.change = change
        self._stats.inc_value(f"visitstate/revisits/{change}")
        if found is None:
            return
        if what := str(found.finding.difference or found.reason):
            download.change_detail = what
            logger.debug("%s has changed: %s", download.request, what)
        if news := found.finding.news:
            self._stats.inc_value("visitstate/revisits/boilerplate")
            logger.info(
                "The site's other pages do not count as changed for what %s shows: %s",
                download.request,
                news,
            )

    def _recurs_by_itself(self, request: Request, predecessor: Download) -> bool | float:
        """Whether a redirect's target recurs as a page of its own, to which the first points."""
        first = predecessor.record.revisit_key
        visit = predecessor.state(_Visit)
        entry = self._revisits.get(first) if first else None
        if (
            visit is None
            or entry is None
            or entry.is_sitemap
            or request.url == predecessor.request.url
        ):
            return False
        if (key := seen_key(self._maker.fingerprint(request), RECURRING)) == first:
            return False
        wanted: bool | float = self._frontier.store.has_seen(key)
        if not wanted and predecessor.status in (301, 308):
            wanted = self._choice.of(request, is_listed=bool(entry.source))
        if wanted:
            visit.is_answered = True
            visit.digest = digest_of(request.url)
        return wanted

    def _begin(self, key: bytes, interval: float | None, listing: Listing | None) -> None:
        with self._frontier.store.provided_new(key):
            self._revisits.begin(key, interval, self._frontier.clock(), listing)
        self._stats.inc_value("visitstate/revisits/added")

    def _found_late(self, event: Duplicate) -> None:
        if event.record.recurs and event.record.priority != URGENT:
            self._stats.inc_value("visitstate/revisits/added", -1)

    def _take_answer(
        self, download: Download, response: Response, visit: _Visit, entry: RevisitRecord
    ) -> None:
        request = response.request or download.request
        visit.is_gone = response.status in (404, 410)
        if visit.is_gone and entry.digest and not entry.is_sitemap:
            visit.change = PageChange.GONE
        request.meta[GONE] = visit.change is PageChange.GONE
        is_not_modified = download.verdict is Verdict.NOT_MODIFIED and visit.is_conditional
        if visit.digest is None and not is_not_modified:
            if response.status < 300:  # A page that is always refused reaches its callback.
                request.meta.update({CHANGED: True, NEW: not entry.visits})
            return

        visit.is_answered = True
        is_changed = request.meta[CHANGED] = download.verdict is Verdict.PAGE
        request.meta[NEW] = not entry.visits
        request.meta[WAS_GONE] = entry.misses > 0
        difference = visit.comparison and visit.comparison.finding.difference
        request.meta[DIFFERENCE] = difference and difference.to_meta()
        if is_not_modified:
            self._changes.note_unmodified(visit.key, entry, download)
        if not (entry.is_sitemap or visit.is_put_off):
            known = PageChange.CHANGED if is_changed else PageChange.UNCHANGED
            visit.change = known if entry.visits else PageChange.NEW
        if not is_changed and not request.meta.get(WANTS_UNCHANGED):
            request.callback = _ignore
            request.errback = None
            request.meta["handle_httpstatus_all"] = True

    def _settle(self, download: Download, visit: _Visit) -> RevisitRecord | None:
        """Note the visit. Return None if the page recurs no more."""
        key = visit.key
        now = self._frontier.clock()
        is_unwanted = download.ending.outcome in (Outcome.OVER_BUDGET, Outcome.TRAP)
        if is_unwanted or download.request.meta.get(REVISIT) is False:
            self._revisits.end(key)
            return None
        if visit.is_gone:
            return self._revisits.missed(key, now)
        if not visit.is_answered:  # A redirect or retry that follows will set the time again.
            return self._revisits.postpone(key, now)
        digest, counts = visit.digest, True
        if (found := visit.comparison) is not None:
            self._changes.keep(key, found.version)
            if found.finding.is_put_off:
                return self._revisits.get(key)
            if found.version.is_undecided or found.version.passed_over:
                digest = None  # With its new validators, it would get a 304.
            difference = found.finding.difference
            counts = found.is_changed and not (
                found.reason or (difference and difference.is_boilerplate)
            )
        url, validators = _first_url(download), list(visit.validators)
        entry = self._revisits.visited(key, url, digest, validators, now, counts=counts)
        return self._revisits.recall(key) if found and found.version.is_undecided else entry

    def _next_visit(self, record: Record, template: Request, entry: RevisitRecord) -> Record:
        number = self._frontier.store.new_id()
        following = self._maker.record(template, number, record.key)
        following.queue = following.queue._replace(group=REVISITS)
        following.revisit_key = record.key
        following.unique = False
        following.spends = False
        following.from_public = record.from_public
        following.priority = URGENT if entry.is_sitemap else 0
        following.sequence = number
        following.not_before = entry.opens
        self._storage.pack(following)
        return following


def _first_url(download: Download) -> str:
    return str(download.request.meta.get("redirect_urls", [download.request.url])[0])


def _template(request: Request) -> Request:
    # With dont_filter it would pass the offsite filter too.
    template = request.replace(dont_filter=False)
    for name in _FIRST_TIME_META:
        template.meta.pop(name, None)
    return template


def _ignore(response: Response, **_: object) -> None:
    pass
