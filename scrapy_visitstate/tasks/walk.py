"""Follows a task's links, and keeps each page at its shortest distance from the start."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import repeat
from operator import itemgetter
from typing import Any

from scrapy.crawler import Crawler

from ..common.containers import RecentCache
from ..common.logs import get_logger
from ..features.links.known import Spelling
from ..features.links.page_links import PageLinks, absolute
from .chains import run_chain
from .entry import PageOutcome, Rank, TaskPage, is_malformed, malformed_key
from .scope import has_extension
from .sender import Sender
from .task import Task, TaskRecord

logger = get_logger(__name__)

#: The links in each of two generations. One takes about 500 bytes.
GENERATION = 20_000
_MAX_LENGTH = 300
#: The tags whose links may lead to a page. What any other loads is only checked.
_MAY_BE_PAGES = frozenset(["a", "area", "embed", "form", "frame", "iframe", "link", "object"])


@dataclass(frozen=True, slots=True)
class Link:
    """What link classifiers and link filters are given."""

    task: Task
    url: str
    #: The depth of the page that it leads to.
    depth: int
    #: The URL of the page that it is on.
    parent: str
    text: str
    tag: str
    nofollow: bool
    attributes: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class Destination:
    url: str
    key: str
    #: The rank that the task had it at, which can only have fallen since. None if it had not.
    rank: Rank | None = None
    #: Whether it is outside the scope, or has an extension that is skipped.
    is_outside: bool = False
    is_skipped: bool = False

    def is_check(self, tag: str) -> bool:
        return self.is_outside or self.is_skipped or tag not in _MAY_BE_PAGES


#: For a link that the task never follows, whatever its chains say.
NOWHERE = Destination("", "")


class Walk:
    """Queues the links of a task's pages. A redirect's target takes the place of its source."""

    def __init__(self, crawler: Crawler, sender: Sender) -> None:
        self._stats = crawler.stats
        self._sender = sender
        #: By a task's serial number and a link's spelling. Most links then need no parsing.
        self._known = RecentCache[tuple[int, str], Destination](GENERATION)
        self._depth_limit = crawler.settings.getint("DEPTH_LIMIT") or None
        self._length_limit = crawler.settings.getint("URLLENGTH_LIMIT")

    def expand(self, record: TaskRecord, entry: TaskPage, links: PageLinks) -> None:
        """Follow the links of a page that has just arrived."""
        nearer: deque[str] = deque()
        is_cut = self._follow(record, entry, links, nearer)
        # A page at depth 1 is as near as it can be.
        if links.found and (is_cut or entry.depth > 1 or record.task.keep_links):
            record.table.put(f"links {entry.key}", links)
            entry.has_links = record.has_links = True
        if is_cut:
            self._note_cut(record, entry.key)
        record.put(entry)
        self._expand_again(record, nearer)

    def add_url(self, record: TaskRecord, url: str) -> None:
        """Follow a URL as the one link of a page that has no URL, and lies above the start."""
        source = TaskPage("", depth=-1)
        nearer: deque[str] = deque()
        self._follow(record, source, PageLinks(url, "utf-8", "", [(url, "", "a", False)]), nearer)
        self._expand_again(record, nearer)

    def refill(self, record: TaskRecord) -> None:
        """Give free places to links that ``max_pages`` has left out. At the end, see if any are."""
        while record.first_cut < record.next_cut and (record.has_room or not record.open):
            nearer: deque[str] = deque()
            is_cut = self._follow_stored(
                record, record.table.get(f"cut {record.first_cut}"), nearer
            )
            self._expand_again(record, nearer)
            if is_cut:
                return
            record.first_cut += 1

    def redirect_target(
        self, record: TaskRecord, entry: TaskPage, url: str
    ) -> tuple[TaskPage | None, bool]:
        """Where a redirect leads, or None if that is filtered, and whether to fetch it."""
        is_check = entry.is_check
        if entry.anchor is not None:
            destination = self._destination(record, url, "utf-8", is_check=is_check)
            link = Link(record.task, destination.url, entry.depth, entry.parent, *entry.anchor)
            if destination is NOWHERE or not self._is_wanted(link):
                return None, False
            is_check = destination.is_check(entry.anchor[1])
        key = record.key_of(url)
        known = record.resolve(key)
        # A way back to itself is followed, since a cookie may have been set on the way.
        if known is None or known.key == entry.key:
            return replace(entry, key=key, url=url.partition("#")[0], is_check=is_check), True
        return (None if known.outcome is PageOutcome.REDIRECTED else known), False

    def redirected(
        self,
        record: TaskRecord,
        entry: TaskPage,
        target: TaskPage | None,
        location: str,
        *,
        sent: bool,
    ) -> None:
        """Record a redirect. ``sent`` says whether a request for its target has been queued."""
        if target is None or target.key != entry.key:
            key = None if target is None else target.key
            passed = TaskPage(entry.key, entry.url, *entry.rank, status=entry.status, target=key)
            passed.outcome = PageOutcome.REDIRECTED
            passed.location = None if key else location
            passed.fragment = location.partition("#")[2]
            record.put(passed)
            record.count("redirected")
        if target is None:
            record.recount("queued", "filtered")
        elif sent:
            if record.get(target.key):
                record.put(target)
            else:
                record.add(target)
            if entry.anchor is None:
                record.root = target.url
        else:
            record.recount("queued", "met_before")
            nearer: deque[str] = deque()
            self._reroute(record, target, entry, nearer)
            self._expand_again(record, nearer)

    def forget_links(self) -> None:
        self._known.clear()

    def _expand_again(self, record: TaskRecord, nearer: deque[str]) -> None:
        while nearer:
            key = nearer.popleft()
            if self._follow_stored(record, key, nearer):
                self._note_cut(record, key)

    def _follow_stored(self, record: TaskRecord, key: str, nearer: deque[str]) -> bool:
        entry = record.get(key)
        assert entry is not None
        if (links := record.table.get(f"links {key}")) is None:
            return False  # Another worker has finished the task, and this one will soon learn so.
        was_expanded = entry.is_expanded
        is_cut = self._follow(record, entry, PageLinks(*links), nearer)
        if entry.is_expanded != was_expanded:
            record.put(entry)
        return is_cut

    def _follow(
        self, record: TaskRecord, page: TaskPage, links: PageLinks, nearer: deque[str]
    ) -> bool:
        """Queue a page's new links. Return whether one was left out for want of room."""
        task = record.task
        depth = page.depth + 1
        if any(limit is not None and depth > limit for limit in (task.depth, self._depth_limit)):
            return False
        rank = (depth, page.url)
        serial = record.serial
        base = links.base
        spelling = Spelling(base, links.encoding)
        queued = met = 0
        is_cut = False
        for priority, (address, text, tag, nofollow) in self._by_priority(record, page, links):
            spelled = serial, spelling.key(address)
            to = self._known.get(spelled)
            if is_cut and (to is None or to.rank is None):
                continue  # There is no room for it, so it is not worth parsing.
            if to is None:
                to = self._destination(record, absolute(base, address), links.encoding)
                if len(address) <= _MAX_LENGTH:
                    self._known.put(spelled, to)
            if to is NOWHERE:
                if task.keep_links and is_malformed(base, address):
                    if self._add_malformed(record, address, rank):
                        queued += 1
                    else:
                        met += 1
                continue
            if to.rank is not None and to.rank <= rank:
                met += 1
                continue
            known = record.resolve(to.key)
            if known is not None and known.rank <= rank:
                to.rank = known.rank
                met += 1
                continue
            if known is not None:
                met += 1
            elif record.stop_reason is not None:
                continue
            link = Link(task, to.url, *rank, text, tag, nofollow)
            if not self._is_wanted(link):
                continue
            entry = TaskPage(to.key, to.url, *rank, (text, tag, nofollow), link.attributes)
            entry.is_check = to.is_check(tag)
            entry.priority = priority
            if known is not None:
                self._reroute(record, known, entry, nearer)
            elif not record.has_room:
                is_cut = True
            elif self._sender.send(record, entry, links.referrer_policy):
                record.add(entry)
                record.counters["queued"] += 1
                to.rank = rank
                queued += 1
        # A page's links are counted once. One that is queued later had been counted as filtered.
        record.counters["filtered"] -= queued
        if not page.is_expanded:
            page.is_expanded = True
            record.counters["checked"] += len(links.found)
            record.counters["met_before"] += met
            record.counters["filtered"] += len(links.found) - met
        return is_cut

    def _by_priority(
        self, record: TaskRecord, page: TaskPage, links: PageLinks
    ) -> Iterable[tuple[int, tuple[str, str, str, bool]]]:
        """Rate the links, and put the best first, so that they get what ``max_pages`` leaves."""
        task = record.task

        def priority(address: str, *anchor: Any) -> int:
            if (url := absolute(links.base, address)) is None:
                return 0
            link = Link(task, url, page.depth + 1, page.url, *anchor)
            try:
                return sum(int(rate(link) or 0) for rate in task.link_priorities)
            except Exception:
                self._stats.inc_value("visitstate/tasks/chain_errors")
                logger.exception("A link priority of %r failed on %s", task, url)
                return 0

        if not task.link_priorities:
            return zip(repeat(0), links.found)
        rated = [(priority(*found), found) for found in links.found]
        return sorted(rated, key=itemgetter(0), reverse=True)

    def _add_malformed(self, record: TaskRecord, href: str, rank: Rank) -> bool:
        if is_new := record.get(malformed_key(href)) is None:
            entry = TaskPage(malformed_key(href), href, *rank)
            record.add(entry)
            record.count("queued")
            record.end(entry, PageOutcome.FAILED, "the URL is malformed", "malformed")
        return is_new

    def _destination(
        self, record: TaskRecord, url: str | None, encoding: str, *, is_check: bool = False
    ) -> Destination:
        """Say where a link leads, or NOWHERE. A check's redirects may lead anywhere."""
        task = record.task
        try:
            if url is None:
                return NOWHERE
            is_outside = not record.covers(url)
            is_skipped = not is_outside and has_extension(url, task.skip_extensions)
            is_unwanted = (is_outside and not task.check_external) or (
                is_skipped and not task.check_resources
            )
            if is_unwanted and not is_check:
                return NOWHERE
            url, key = self._sender.identify(task, url, encoding)
        except ValueError:
            return NOWHERE
        except Exception:  # A project's own fingerprinter may raise anything.
            logger.exception("%r cannot follow the link to %s", task, url)
            return NOWHERE
        is_long = 0 < self._length_limit < len(url)
        if is_long:
            return NOWHERE
        return Destination(url, key, is_outside=is_outside, is_skipped=is_skipped)

    def _is_wanted(self, link: Link) -> bool:
        task = link.task
        if not (task.link_classifiers or task.link_filters):
            return True
        try:
            return run_chain(link, task.link_classifiers, task.link_filters)
        except Exception:
            self._stats.inc_value("visitstate/tasks/chain_errors")
            logger.exception("A link classifier or filter of %r failed on %s", task, link.url)
            return False

    def _reroute(
        self, record: TaskRecord, known: TaskPage, way: TaskPage, nearer: deque[str]
    ) -> None:
        """Give a known page this way in, if it is better than the one that it has."""
        if way.rank < known.rank:
            if way.depth < known.depth and known.has_links:
                nearer.append(known.key)
            known.depth, known.parent = way.rank
            known.anchor = way.anchor
            known.link_attributes = way.link_attributes
            record.put(known)

    def _note_cut(self, record: TaskRecord, key: str) -> None:
        record.table.put(f"cut {record.next_cut}", key)
        record.next_cut += 1
