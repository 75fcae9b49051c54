"""Remembers what links have led to, so that most need no parsing and no look-up."""

from __future__ import annotations

import logging
from collections import deque
from dataclasses import dataclass, replace

from scrapy.crawler import Crawler

from ..crawl.features.links import PageLinks, absolute, contexts
from .chains import Link, run_chain
from .record import PageOutcome, Rank, TaskPage, TaskRecord
from .scope import has_extension, is_in_scope
from .sender import Sender

#: The links in each of two generations. One takes about 500 bytes.
GENERATION = 20_000
_MAX_LENGTH = 300
#: A task's serial number, the part of the page's URL that the address depends on, the address.
Spelling = tuple[int, str, str]


@dataclass(slots=True)
class Destination:
    url: str
    key: str
    #: The rank that the task had it at, which can only have fallen since. None if it had not.
    rank: Rank | None = None


#: For a link that the task never follows, whatever its chains say.
NOWHERE = Destination("", "")


class KnownDestinations:
    """Drops those that a whole generation has not asked for."""

    def __init__(self) -> None:
        self._young: dict[Spelling, Destination] = {}
        self._old: dict[Spelling, Destination] = {}

    def get(self, spelling: Spelling) -> Destination | None:
        found = self._young.get(spelling)
        if found is None and (found := self._old.get(spelling)) is not None:
            self.put(spelling, found)
        return found

    def put(self, spelling: Spelling, destination: Destination) -> None:
        if len(self._young) >= GENERATION:
            self._old, self._young = self._young, {}
        if len(spelling[2]) <= _MAX_LENGTH:
            self._young[spelling] = destination


logger = logging.getLogger(__name__)


class Walk:
    """A redirect is a step of no length: its target takes the place of the URL that was queued."""

    def __init__(self, crawler: Crawler, sender: Sender) -> None:
        self._stats = crawler.stats
        self._sender = sender
        self._known = KnownDestinations()
        self._depth_limit = crawler.settings.getint("DEPTH_LIMIT") or None
        self._length_limit = crawler.settings.getint("URLLENGTH_LIMIT")

    def expand(self, ledger: TaskRecord, entry: TaskPage, links: PageLinks) -> None:
        """Follow the links of a page that has just arrived."""
        nearer: deque[str] = deque()
        is_cut = self._follow(ledger, entry, links, nearer)
        # A page at depth 1 is as near as it can be.
        if links.found and (is_cut or entry.depth > 1):
            ledger.book.put(f"links {entry.key}", links)
            entry.has_links = ledger.has_links = True
        if is_cut:
            self._note_cut(ledger, entry.key)
        ledger.put(entry)
        self._expand_again(ledger, nearer)

    def refill(self, ledger: TaskRecord) -> None:
        """Give free places to links that ``max_pages`` has left out. At the end, see if any are."""
        while ledger.first_cut < ledger.next_cut and (ledger.has_room or not ledger.open):
            nearer: deque[str] = deque()
            is_cut = self._follow_stored(ledger, ledger.book.get(f"cut {ledger.first_cut}"), nearer)
            self._expand_again(ledger, nearer)
            if is_cut:
                return
            ledger.first_cut += 1

    def redirect_target(
        self, ledger: TaskRecord, entry: TaskPage, url: str
    ) -> tuple[TaskPage | None, bool]:
        """Where a redirect leads, or None if that is filtered, and whether to fetch it."""
        if entry.anchor is not None:
            destination = self._destination(ledger, url, "utf-8")
            link = Link(ledger.task, destination.url, entry.depth, entry.parent, *entry.anchor)
            if destination is NOWHERE or not self._is_wanted(link):
                return None, False
        key = ledger.key_of(url)
        known = ledger.resolve(key)
        # A way back to itself is followed, since a cookie may have been set on the way.
        if known is None or known.key == entry.key:
            return replace(entry, key=key, url=url.partition("#")[0]), True
        return (None if known.outcome is PageOutcome.REDIRECTED else known), False

    def redirected(
        self, ledger: TaskRecord, entry: TaskPage, target: TaskPage | None, *, sent: bool
    ) -> None:
        """``sent`` says whether a request for the target has been queued."""
        if target is None or target.key != entry.key:
            key = None if target is None else target.key
            ledger.put(TaskPage(entry.key, entry.url, outcome=PageOutcome.REDIRECTED, target=key))
        if target is None:
            ledger.recount("queued", "filtered")
        elif sent:
            (ledger.put if ledger.get(target.key) else ledger.add)(target)
            if entry.anchor is None:
                ledger.root = target.url
        else:
            ledger.recount("queued", "met_before")
            nearer: deque[str] = deque()
            self._reroute(ledger, target, entry, nearer)
            self._expand_again(ledger, nearer)

    def forget_links(self) -> None:
        self._known = KnownDestinations()

    def _expand_again(self, ledger: TaskRecord, nearer: deque[str]) -> None:
        while nearer:
            key = nearer.popleft()
            if self._follow_stored(ledger, key, nearer):
                self._note_cut(ledger, key)

    def _follow_stored(self, ledger: TaskRecord, key: str, nearer: deque[str]) -> bool:
        entry = ledger.get(key)
        assert entry is not None
        if (links := ledger.book.get(f"links {key}")) is None:
            return False  # Another worker has finished the task, and this one will soon learn so.
        was_expanded = entry.is_expanded
        is_cut = self._follow(ledger, entry, PageLinks(*links), nearer)
        if entry.is_expanded != was_expanded:
            ledger.put(entry)
        return is_cut

    def _follow(
        self, ledger: TaskRecord, page: TaskPage, links: PageLinks, nearer: deque[str]
    ) -> bool:
        """Return whether a link was left out for want of room."""
        task, depth = ledger.task, page.depth + 1
        if any(limit is not None and depth > limit for limit in (task.depth, self._depth_limit)):
            return False
        rank, serial, base = (depth, page.url), ledger.serial, links.base
        origin, directory = contexts(base)
        queued = met = 0
        is_cut = False
        for address, text, tag, nofollow in links.found:
            if not address.isascii():
                context = f"{links.encoding} {base}"
            elif address[:1] == "/" or address.startswith(("http://", "https://")):
                context = origin
            else:
                context = base if address[:1] in "?#;" or ":" in address else directory
            to = self._known.get((serial, context, address))
            if is_cut and (to is None or to.rank is None):
                continue  # There is no room for it, so it is not worth parsing.
            if to is None:
                to = self._destination(ledger, absolute(base, address), links.encoding)
                self._known.put((serial, context, address), to)
            if to is NOWHERE:
                continue
            if to.rank is not None and to.rank <= rank:
                met += 1
                continue
            known = ledger.resolve(to.key)
            if known is not None and known.rank <= rank:
                to.rank = known.rank
                met += 1
                continue
            met += known is not None
            if known is None and ledger.stop_reason is not None:
                continue
            link = Link(task, to.url, *rank, text, tag, nofollow)
            if not self._is_wanted(link):
                continue
            entry = TaskPage(to.key, to.url, *rank, (text, tag, nofollow), link.attributes)
            if known is not None:
                self._reroute(ledger, known, entry, nearer)
            elif not ledger.has_room:
                is_cut = True
            elif self._sender.send(ledger, entry, links.referrer_policy):
                ledger.add(entry)
                ledger.counters["queued"] += 1
                to.rank = rank
                queued += 1
        # A page's links are counted once. One that is queued later had been counted as filtered.
        ledger.counters["filtered"] -= queued
        if not page.is_expanded:
            page.is_expanded = True
            ledger.counters["checked"] += len(links.found)
            ledger.counters["met_before"] += met
            ledger.counters["filtered"] += len(links.found) - met
        return is_cut

    def _destination(self, ledger: TaskRecord, url: str | None, encoding: str) -> Destination:
        task = ledger.task
        try:
            if (
                url is None
                or not is_in_scope(url, task.scope, ledger.root)
                or has_extension(url, task.skip_extensions)
            ):
                return NOWHERE
            url, key = self._sender.identify(task, url, encoding)
        except ValueError:
            return NOWHERE
        except Exception:  # A project's own fingerprinter may raise anything.
            logger.exception("%r cannot follow the link to %s", task, url)
            return NOWHERE
        return NOWHERE if 0 < self._length_limit < len(url) else Destination(url, key)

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
        self, ledger: TaskRecord, known: TaskPage, way: TaskPage, nearer: deque[str]
    ) -> None:
        """Give a known page this way in, if it is better than the one that it has."""
        if way.rank < known.rank:
            if way.depth < known.depth and known.has_links:
                nearer.append(known.key)
            known.depth, known.parent = way.rank
            known.anchor, known.link_attributes = way.anchor, way.link_attributes
            ledger.put(known)

    def _note_cut(self, ledger: TaskRecord, key: str) -> None:
        ledger.book.put(f"cut {ledger.next_cut}", key)
        ledger.next_cut += 1
