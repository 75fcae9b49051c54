"""Shows each page to the trap detector, and defers or refuses what it advises against."""

import re
import time
from collections import OrderedDict
from contextlib import suppress
from typing import NamedTuple

from scrapy import Request
from scrapy.http import HtmlResponse, Response, TextResponse

from ...common.containers import RecentCache
from ...common.domains import registered_domain
from ...common.logs import get_logger
from ...engine.download.download import Download, Owner, Verdict
from ...engine.download.processors import Processor
from ...engine.meta import DEFERRED, TASK
from ...engine.runtime import Runtime
from ...frontier.outcomes import Ending, Outcome
from ...frontier.records import seen_key
from ...frontier.store import RowKey
from ...frontier.tables import Table
from .rules import CONFIRMED, HAS_TRAPS, JUDGEMENTS, TRAPS, Rule
from .settings import Settings
from .site import Lineage, SiteTraps
from .text import PageText

logger = get_logger(__name__)

LINEAGE = "_visitstate_lineage"
#: A suspect's priority is lowered by this, and by one more for each barren page that led to it.
BEHIND = 2**32
#: While the detector only warns, it has this share of the time, in spells of so many seconds.
WARNING_SHARE = 0.01
SPELL = 0.25
#: About the seconds that it takes to store a page's lineage with its links.
LINEAGE_COST = 0.0004
#: The share of VISITSTATE_MEMORY_MB that the detector may take.
MEMORY_SHARE = 0.15
#: A larger page is compared as a whole, and not by its text.
MOST_BYTES = 2**20
#: The operator's judgements are read again after so many seconds.
JUDGEMENTS_TTL = 1.0
_VARIANTS = b"variants"
_CANONICAL = re.compile(rb"""<link(?=[^<>]*rel=.?canonical)[^<>]*href=["']([^"'<>]+)""")


class _Variant(NamedTuple):
    """The key of a download's page, without the parameters that do not matter."""

    key: bytes


class Traps(Processor):
    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        self._stats = runtime.crawler.stats
        self._store = store = runtime.store
        self._internals = runtime.internals
        self._skips = settings.traps == "skip"
        self._allowed = settings.traps_allow
        self._learned = Table(store, TRAPS)
        self._judgements = Table(store, JUDGEMENTS)
        #: Least recently used first, each with its weight.
        self._sites: OrderedDict[str, tuple[SiteTraps, int]] = OrderedDict()
        self._room = runtime.config.memory_mb * 2**20 * MEMORY_SHARE
        self._unsaved: set[SiteTraps] = set()
        #: For the latest barren pages, by URL, the lineage of their links.
        self._lineages = RecentCache[str, Lineage](2000)
        #: When the time spent on reading so far will be down to WARNING_SHARE.
        self._paid_at = 0.0
        self._rests_until = 0.0
        self._internals.watch_callbacks()

    def queuing(self, request: Request, predecessor: Download | None) -> None:
        """Give the request its lineage. A redirect or a retry keeps the one that it has."""
        if predecessor is None:
            page = self._internals.yielding_page
            lineage = self._lineages.get(page) if page else None
            if lineage is None or not lineage.length:
                request.meta.pop(LINEAGE, None)
            else:
                request.meta[LINEAGE] = list(lineage)

    def rows(self, download: Download) -> list[RowKey]:
        if not (download.is_from_queue and self._store.counters[HAS_TRAPS]):
            return []
        domain = registered_domain(download.record.queue.host)
        if domain not in self._sites:
            return [self._learned.row(domain), self._judgements.row(domain)]
        return [self._judgements.row(domain)] if _needs_judgements(self._sites[domain][0]) else []

    def screen(self, download: Download) -> Request | Ending | None:
        """Return the request to queue in its place, or the ending of one that is refused."""
        request, record = download.request, download.record
        has_waited = DEFERRED in request.meta
        if has_waited:
            request.priority = request.meta.pop(DEFERRED)
            request.dont_filter = False
        if not (self._skips or self._store.counters[HAS_TRAPS]) or not record.queue.host:
            return None
        site = self._site(record.queue.host)
        if _needs_judgements(site) and self._judgements.is_at_hand(site.domain):
            site.judgements = self._judgements.get(site.domain, {})
            site.judgements_expire = time.monotonic() + JUDGEMENTS_TTL
        if not (self._skips or CONFIRMED in site.judgements.values()) or self._is_exempt(download):
            return None
        lineage = _lineage_of(request)
        variant = site.variant(request.url)
        is_known = variant is not None and self._store.has_seen(_key(request, variant[0]))
        rule, is_suspect, is_sample = site.advise(request.url, lineage, is_known_variant=is_known)
        if rule is not None:
            self._unsaved.add(site)
            if is_sample or not (self._skips or site.judgements.get(rule.id) == CONFIRMED):
                rule.let_through += 1
                return None
            rule.skipped += 1
            return Ending(Outcome.TRAP, str(rule))
        if is_suspect and self._skips and not has_waited:
            later = request.replace(
                dont_filter=True, priority=request.priority - BEHIND - lineage.length
            )
            later.meta[DEFERRED] = request.priority
            return later
        return None

    def left_middlewares(self, download: Download) -> None:
        host, response = download.record.queue.host, download.response
        if response is None or not (host and _is_readable(download, response)):
            return
        if self._skips or self._has_confirmed(host):
            self._observe(self._site(host), download, response)
        elif (now := time.monotonic()) >= self._rests_until:
            began = time.thread_time()  # A busy machine must not shorten the spell.
            self._observe(self._site(host), download, response)
            cost = time.thread_time() - began + LINEAGE_COST
            self._paid_at = max(self._paid_at, now) + cost / WARNING_SHARE
            if self._paid_at - now > SPELL / WARNING_SHARE:
                self._rests_until = self._paid_at

    def done(self, download: Download) -> None:
        """Mark the page's variants as seen. Any sooner, a crash could lose the page."""
        if (variant := download.state(_Variant)) is not None:
            self._store.mark_seen(variant.key, Ending(Outcome.SUCCEEDED))

    def save(self) -> None:
        """Store what has been learned. Call before each commit."""
        for site in self._unsaved:
            self._learned.put(site.domain, site.to_json())
        self._unsaved.clear()

    def _is_exempt(self, download: Download) -> bool:
        request, record = download.request, download.record
        return bool(
            request.dont_filter
            or request.meta.get("is_start_request")
            or request.method != "GET"
            or record.is_afresh
            or download.owner is not Owner.SPIDER
            or download.is_vouched_for
            or (self._allowed and self._allowed.fullmatch(request.url))
        )

    def _has_confirmed(self, host: str) -> bool:
        known = (
            self._sites.get(registered_domain(host)) if self._store.counters[HAS_TRAPS] else None
        )
        return known is not None and CONFIRMED in known[0].judgements.values()

    def _observe(self, site: SiteTraps, download: Download, response: Response) -> None:
        request = download.request
        body = response.body
        is_html = isinstance(response, HtmlResponse)
        canonical = None
        is_text = isinstance(response, TextResponse) and len(body) <= MOST_BYTES
        text = PageText.of(body, is_html=is_html and is_text, is_text=is_text)
        if not text.blocks:
            return  # Its text may come from scripts.
        has_parameters = "?" in response.url or ";" in response.url
        if is_html and has_parameters and (found := _CANONICAL.search(body, 0, 2**16)):
            with suppress(ValueError):
                canonical = response.urljoin(found[1].decode("latin-1").replace("&amp;", "&"))
        lineage = _lineage_of(request)
        task = _task_of(request)
        lineage, proved = site.observe(request.url, text, lineage, canonical, task)
        if lineage.length or self._lineages.get(response.url):
            self._lineages.put(response.url, lineage)
        for rule in proved:
            self._announce(rule)
        if (variant := site.variant(request.url)) is not None:
            download.keep(_Variant(_key(request, variant[0])))
        if proved or (lineage.length and site.is_worth_saving):
            self._unsaved.add(site)
            if not self._store.counters[HAS_TRAPS]:
                self._store.counters[HAS_TRAPS] = 1
        self._keep(site)

    def _site(self, host: str) -> SiteTraps:
        if (domain := registered_domain(host)) not in self._sites:
            is_readable = self._store.counters[HAS_TRAPS] and self._learned.is_at_hand(domain)
            state = self._learned.get(domain) if is_readable else None
            self._keep(SiteTraps.from_json(domain, state) if state else SiteTraps(domain))
        return self._sites[domain][0]

    def _keep(self, site: SiteTraps) -> None:
        self._room += self._sites.pop(site.domain, (site, 0))[1] - site.weight
        self._sites[site.domain] = site, site.weight
        while self._room < 0 and len(self._sites) > 1:
            _, (old, weight) = self._sites.popitem(last=False)
            self._room += weight
            if old in self._unsaved:
                self._unsaved.remove(old)
                self._learned.put(old.domain, old.to_json())

    def _announce(self, rule: Rule) -> None:
        self._stats.inc_value("visitstate/traps")
        what = "It is skipped" if self._skips else 'To skip it, set VISITSTATE_TRAPS = "skip"'
        logger.warning(
            "Found a crawler trap, %s: %s. For example: %s. %s.",
            rule,
            rule.evidence,
            ", ".join(rule.examples),
            what,
        )


def _needs_judgements(site: SiteTraps) -> bool:
    return bool(site.rules) and time.monotonic() >= site.judgements_expire


def _is_readable(download: Download, response: Response) -> bool:
    if download.owner is not Owner.SPIDER or download.verdict is not Verdict.PAGE:
        return False
    is_whole = bool(response.body) and "truncated" not in response.flags
    is_page = download.request.method == "GET" and response.status == 200
    return is_page and is_whole and not download.is_vouched_for


def _lineage_of(request: Request) -> Lineage:
    return Lineage(*request.meta.get(LINEAGE, ()))


def _task_of(request: Request) -> str:
    return str(request.meta[TASK][0]) if TASK in request.meta else ""


def _key(request: Request, variant: str) -> bytes:
    """The key that all variants of a page share. Each task has its own."""
    return seen_key(f"{_task_of(request)} {variant}".encode(errors="replace"), _VARIANTS)
