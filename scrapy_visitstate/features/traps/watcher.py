"""Shows each page to its site's shapes, and orders the links by what those have brought."""

from dataclasses import dataclass, field, replace
from typing import Any

from scrapy import Request
from scrapy.http import HtmlResponse, Response, TextResponse

from ...common.logs import get_logger
from ...engine.download.download import Download, Owner, Verdict
from ...engine.download.processors import Processor
from ...engine.runtime import Runtime
from ...frontier.crawl_log import for_log
from ...frontier.events import Duplicate, Removed
from ...frontier.outcomes import Ending, Outcome
from ...frontier.records import REVISITS, Record
from ...frontier.store import RowKey
from .hints import Hints
from .items import item_key
from .news import News
from .settings import Settings
from .shapes import Parts
from .site import LAST, SURE, VARIANTS, Shape, Trail, lineage, trail_for
from .sites import Sites, Watched, site_key
from .stored import CLEARED, CONFIRMED, rule_name
from .text import ENOUGH_FOR_ANY

logger = get_logger(__name__)

TRAIL = "_visitstate_shape"
#: Each level lowers a record's priority by this. The request keeps its own.
STEP = 2**32
#: After so many new pages in a row, on a site that wastes little, only one in SAMPLE is read. The
#: others are taken to be new. Filters need a longer run, as they show a site's items bit by bit.
TRUSTED, TRUSTED_FILTERS, SAMPLE = 8, 256, 16


@dataclass(slots=True)
class _Page:
    """The state of a download whose page goes to its callback."""

    watched: Watched
    shape: Shape
    trail: Trail | None
    response: Response
    parts: Parts
    hints: Hints
    is_read: bool = False
    is_new: bool = True
    #: Whether an item of its differs from the earlier ones only in the page's title.
    has_new_title: bool = False
    #: How many of its links have been queued, by shape.
    links: dict[str, int] = field(default_factory=dict)

    @property
    def is_entry(self) -> bool:
        """Whether it names one item and leads nowhere, like "Product 7" in a catalogue."""
        is_variant = self.trail is not None and self.trail.lane == VARIANTS
        is_leaf = not self.links and self.response.status == 200
        return is_leaf and self.parts.names_an_item and not (is_variant or self.hints.is_disowned)


class Traps(Processor):
    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        self._store = runtime.store
        self._storage = runtime.storage
        self._internals = runtime.internals
        self._acts = settings.traps == "skip"
        # Where priorities count across hosts, a large site would give way to all the others.
        self._gives_way = not runtime.frontier.is_ranked
        self._allowed = settings.traps_allow
        self._depth_priority = runtime.crawler.settings.getint("DEPTH_PRIORITY")
        self._redirect_priority = runtime.crawler.settings.getint("REDIRECT_PRIORITY_ADJUST")
        self._sites = Sites(runtime.store, runtime.config.memory_mb)
        self._news = News(runtime, acts=self._acts)
        #: The pages whose callbacks have not ended, by their sites and URLs.
        self._pages: dict[tuple[str, str], _Page] = {}

        self._internals.watch_callbacks()
        self._internals.item_yielded.add(self._item_yielded)
        self._downloads = runtime.downloads
        runtime.committer.before_commit.add(self._sites.save_if_due)
        runtime.closing.add(self._sites.save)
        runtime.driver.on(Duplicate, lambda event: self._forget([event.record]))
        runtime.driver.on(Removed, lambda event: self._forget(event.records))

    # A request is queued.

    def recorded(self, record: Record, request: Request, predecessor: Download | None) -> None:
        """Give a request from one of its site's pages a trail, and put it at its level."""
        meta, page = request.meta, None
        meta.pop(TRAIL, None)
        if predecessor is not None:
            key = site_key(record)
            trail = predecessor.state(Trail) if key == site_key(predecessor.record) else None
            watched = self._sites.get(key) if trail else None
        elif (source := self._internals.yielding_page) and (
            page := self._pages.get((site_key(record), source))
        ):
            watched, trail = page.watched, None
            try:
                trail = self._trail(page, request)
            except Exception as error:
                _pass_over(request.url, error)
        else:
            return
        if watched is None or trail is None or not self._may_wait(record.priority, meta):
            return
        site, pattern = watched.site, trail.pattern
        shape = site.shape(pattern, record.url)
        siblings = page.links.get(pattern, 0) if page else 0
        site.note_queued(shape, trail, siblings)
        meta[TRAIL] = trail.to_json()
        if self._acts and site.is_ordered:
            _put_back(record, trail, site.place(shape, trail, gives_way=self._gives_way))
        if page is None:
            self._sites.changed(watched)
        else:  # The change is noted once, when the page is done.
            page.links[pattern] = siblings + 1

    def _trail(self, page: _Page, request: Request) -> Trail | None:
        url, watched = request.url, page.watched
        if (
            request.dont_filter
            or request.method != "GET"
            or (self._allowed and self._allowed.fullmatch(url))
        ):
            return None
        try:
            parts = Parts.of(url)
        except ValueError:
            return None
        ancestors = () if page.is_new or page.trail is None else lineage(page.shape, page.trail)
        shape, is_nofollow = watched.site.shape_of(url, parts), page.hints.discourages(url)
        trail = trail_for(shape, parts, ancestors, watched.text.is_new, is_nofollow=is_nofollow)
        if trail.lane != SURE and not page.hints.links_to(url):
            return Trail(shape.pattern)  # The spider has made it up, and knows why.
        return trail

    def _may_wait(self, priority: int, meta: dict[str, Any]) -> bool:
        """Whether it may be put behind others. One that has been given a priority may not."""
        depth, redirects = meta.get("depth", 0), meta.get("redirect_times", 0)
        if not (isinstance(depth, int) and isinstance(redirects, int)):
            return False
        usual = self._redirect_priority * redirects - self._depth_priority * depth
        return bool(-STEP // 2 < priority <= usual)

    # Its turn comes.

    def postponed(self, record: Record) -> Record | None:
        if not self._acts or (level := _level(record)) >= LAST:
            return None
        watched = self._sites.get(site_key(record))
        if watched is None or not watched.site.is_ordered:
            return None
        if (trail := self._movable(record)) is None:
            return None
        shape = watched.site.shape(trail.pattern, record.url)
        if (due := watched.site.place(shape, trail, level, gives_way=self._gives_way)) == level:
            return None
        if (request := self._storage.peek(record)) is None:
            return None
        later = replace(record, id=self._store.new_id(), payload=request)
        _put_back(later, trail, due - level)
        self._storage.pack(later)
        return later

    def refusal(self, record: Record) -> Ending | None:
        watched = self._sites.get(site_key(record))
        if watched is None or not (watched.verdicts or _level(record) == LAST):
            return None
        if (trail := self._movable(record)) is None or trail.lane == SURE:
            return None
        pattern, verdict = watched.verdict_on(trail.pattern, record.url) or (trail.pattern, None)
        is_due = self._acts and _level(record) == LAST
        is_trap = is_due and watched.site.shape(trail.pattern, record.url).sets_aside(trail)
        if verdict == CONFIRMED or (is_trap and verdict != CLEARED):
            return Ending(Outcome.TRAP, rule_name(pattern))
        return None

    def _movable(self, record: Record) -> Trail | None:
        """Return the request's trail, unless it is to be fetched in its turn."""
        if record.is_afresh or record.queue.group == REVISITS:
            return None
        if TRAIL not in (meta := self._storage.meta_of(record)):
            return None
        is_allowed = self._allowed and self._allowed.fullmatch(record.url)
        if is_allowed or not self._may_wait(record.priority + STEP * _level(record), meta):
            return None
        return Trail.from_json(meta[TRAIL])

    # It is downloaded.

    def rows(self, download: Download) -> list[RowKey]:
        return self._sites.rows(site_key(download.record)) if _is_watched(download) else []

    def sending(self, download: Download) -> None:
        if TRAIL in download.request.meta and _is_watched(download):
            download.keep(Trail.from_json(download.request.meta[TRAIL]))

    def left_middlewares(self, download: Download) -> None:
        response, url = download.response, download.record.url
        if response is None or download.verdict is not Verdict.PAGE or response.status >= 500:
            return
        if not _is_watched(download) or download.request.method != "GET":
            return
        if (watched := self._sites.get(key := site_key(download.record))) is None:
            return
        site, parts, trail = watched.site, Parts.of(url), download.state(Trail)
        shape = site.shape(trail.pattern, url) if trail else site.shape_of(url, parts)
        if not site.fetched:
            site.directives = sorted(Hints(response).directives)
        page = _Page(watched, shape, trail, response, parts, Hints(response, site.directives))
        self._pages[key, response.url] = download.keep(page)
        if response.status >= 400:
            page.is_read, page.is_new = True, False
        elif _is_worth_reading(page):
            page.is_read, page.is_new = True, _has_new(page)
        site.run = site.run + 1 if page.is_new else 0

    def _item_yielded(self, item: Any, response: Response) -> None:
        download = self._downloads.find(response.request)
        if download is None or (page := download.state(_Page)) is None or not page.is_read:
            return
        referer = (download.request.headers.get(b"Referer") or b"").decode("latin-1")
        echoes = {response.url, download.request.url, page.parts.path, referer}
        echoes.update(download.request.meta.get("redirect_urls", ()))
        is_new, text = True, page.watched.text
        try:
            is_new = text.is_new(item_key(item, echoes | {page.hints.title}))
            # A title has been judged as text. That of some filters only spells out their URL.
            is_filtered = page.parts.parameters and not page.parts.may_name_an_item
            if not (is_filtered or page.hints.is_disowned):
                page.has_new_title |= text.is_new(item_key(item, echoes))
        except Exception as error:
            _pass_over(response.url, error)
        page.is_new |= is_new

    def finishing(self, download: Download) -> None:
        """Count the page. Only now has a task queued its links."""
        page, trail, record = download.state(_Page), download.state(Trail), download.record
        if page is not None:
            self._pages.pop((page.watched.site.key, page.response.url), None)
            watched, shape = page.watched, page.shape
        elif trail is not None and (found := self._sites.get(site_key(record))) is not None:
            watched, shape = found, found.site.shape(trail.pattern, record.url)
        else:
            return
        site, found_out = watched.site, []
        if trail is not None:
            site.note_dequeued(shape, trail, _level(record))
        if download.ending.outcome is Outcome.TRAP:
            shape.skipped += 1
        elif page is not None and page.is_new:
            found_out = site.note_new(shape, trail)
            self._news.cleared(site, found_out)
        elif page is not None or (download.is_redirected and not download.is_successor_queued):
            is_disowned = page is not None and page.hints.is_disowned
            is_spared = page is not None and (page.has_new_title or page.is_entry)
            found_out = site.note_barren(shape, trail, is_disowned=is_disowned, is_spared=is_spared)
            self._news.trapped(found_out)
            self._news.watch(shape)
        self._sites.changed(watched)
        if found_out:  # What the log has said, the command must say too.
            self._sites.save_now(watched)

    def _forget(self, records: list[Record]) -> None:
        """Take requests that will not be handed out from the counts."""
        for record in records:
            if (trail := self._movable(record)) and (watched := self._sites.get(site_key(record))):
                shape = watched.site.shape(trail.pattern, record.url)
                watched.site.note_dequeued(shape, trail, _level(record))
                self._sites.changed(watched)


def _pass_over(url: str, error: Exception) -> None:
    """An odd page or item must not cost the spider its request or its item."""
    logger.debug("%s has no part in the order of its site", for_log(url), exc_info=error)


def _level(record: Record) -> int:
    return max(0, (STEP // 2 - record.priority) // STEP)


def _put_back(record: Record, trail: Trail, levels: int) -> None:
    record.priority -= STEP * levels
    if levels and trail.ancestors:  # The oldest go first, or a calendar is followed one way alone.
        record.sequence = record.id


def _is_watched(download: Download) -> bool:
    """A page that recurs is no copy of itself, so only its first visit counts."""
    queue = download.record.queue
    return download.owner is Owner.SPIDER and bool(queue.host) and queue.group != REVISITS


def _is_worth_reading(page: _Page) -> bool:
    site = page.watched.site
    is_plain = not page.parts.parameters or page.parts.names_an_item
    is_trusted = site.run >= (TRUSTED if is_plain else TRUSTED_FILTERS) and not site.is_wasteful
    return not (is_trusted and site.run % SAMPLE)


def _has_new(page: _Page) -> bool:
    response, text = page.response, page.watched.text
    if not response.body or "truncated" in response.flags:
        return True
    if not isinstance(response, TextResponse):
        return text.is_new(response.body)
    count = text.measure(response.body, page.parts, is_html=isinstance(response, HtmlResponse))
    return count >= ENOUGH_FOR_ANY or (count > 0 and not page.hints.is_disowned)
