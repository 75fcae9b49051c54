"""Fetches each site's sitemaps as recurring requests, and queues the pages that they list."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.downloadermiddlewares.offsite import OffsiteMiddleware
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.spidermiddlewares.httperror import HttpError
from twisted.python.failure import Failure

from ...common.containers import RecentCache
from ...common.domains import registered_domain
from ...common.logs import get_logger
from ...common.origins import Target, target_of_url
from ...common.text import printable
from ...engine.download.classify import describe
from ...engine.download.download import Download, Owner
from ...engine.download.processors import Admission, Processor
from ...engine.meta import HOME, SITEMAP
from ...engine.runtime import Runtime
from ...exceptions import ForbiddenByRobots, RequestRefused
from ...frontier.outcomes import Ending, Outcome
from ...frontier.records import FILES, INTERNAL, REVISITS, UNFILTERED, URGENT, Record, seen_key
from ..revisits.choice import WANTS_UNCHANGED
from ..revisits.lastmod import TRUST_TABLE
from .listings import Listings, SitemapFile
from .markup import Kind
from .pace import Interrupted, Pace, Reading
from .pages import PageRequests
from .parser import Sitemap
from .unpacking import MAX_BYTES

logger = get_logger(__name__)

#: A robots.txt, and below it indexes of indexes, may lead to a sitemap in so many steps.
MAX_DEPTH = 4
_RECALL = "_visitstate_recall"
_UNWANTED = Ending(Outcome.BLOCKED, "this sitemap is no longer read")


class _Proxy(NamedTuple):
    """A download's proxy, from before the middlewares took its password out."""

    url: str | None


class SitemapReader(Processor):
    """Reads a site's robots.txt as the first of its indexes. Each file then recurs by itself."""

    def __init__(self, runtime: Runtime, listings: Listings, pages: PageRequests | None) -> None:
        """``pages`` is None if sitemaps are off."""
        self._crawler = runtime.crawler
        self._store = runtime.store
        self._storage = runtime.storage
        self._run_began = runtime.run.began
        self._pace = Pace(runtime)
        self._listings = listings
        self._pages = pages
        for callback in (self._sitemap_read, self._sitemap_failed, self._sitemap_recall):
            runtime.storage.codec.internal_callbacks[callback.__name__] = callback
        self._known_origins = RecentCache[str, bool](10_000)
        #: By domain, the files that are under way, and the hosts to be judged once they are read.
        self._under_way: Counter[str] = Counter()
        self._doubted: defaultdict[str, set[str]] = defaultdict(set)
        self._judging: set[str] = set()
        #: The keys of the files that the end of the run has cut short.
        self._interrupted: set[bytes] = set()
        self._listings.revisits.lastmods.doubted.add(self._doubt)

    def admit(self, request: Request, predecessor: Download | None, terms: Admission) -> Admission:
        """Give a file's request its key. Retries and redirects are left to the revisits."""
        if _RECALL in request.meta:
            key = seen_key(b"data:,", UNFILTERED)
            return Admission(key, unique=False, group=INTERNAL, spends=False)
        if predecessor is not None or (file := SitemapFile.of(request)) is None:
            return terms
        key = file.key
        begin = partial(self._listings.begin, file)
        return Admission(
            key, group=FILES, revisit_key=key, spends=False, on_queued=(begin,), is_urgent=True
        )

    def postponed(self, record: Record) -> Record | None:
        """Move a file's revisit, retry or redirect to the queue that hands out a few at a time."""
        if record.priority != URGENT or record.queue.group not in ("", REVISITS):
            return None
        if (request := self._storage.peek(record)) is None or SITEMAP not in request.meta:
            return None
        return replace(record, id=self._store.new_id(), queue=record.queue._replace(group=FILES))

    def screen(self, download: Download) -> Ending | None:
        if (file := SitemapFile.of(download.request)) is None:
            return None
        is_abandoned = self._listings.revisits.is_abandoned(file.key, self._listings.clock())
        return _UNWANTED if is_abandoned or self._pages is None else None

    def sending(self, download: Download) -> None:
        request = download.request
        if download.is_from_queue and (file := SitemapFile.of(request)) is not None:
            self._under_way[file.domain] += 1
            request.meta.setdefault(HOME, _home_of(file))  # A stored request may lack it.
        elif download.is_from_queue and "proxy" in request.meta:
            download.keep(_Proxy(request.meta["proxy"]))

    def left_middlewares(self, download: Download) -> None:
        host, origin, _, _, group = download.record.queue
        is_page = download.owner is Owner.SPIDER and group in ("", REVISITS)
        if not (self._pages and is_page and download.response is not None):
            return
        proxy = download.state(_Proxy)
        route = {} if proxy is None else {"proxy": proxy.url}
        if origin.startswith("http") and not self._known_origins.get(origin):
            self._known_origins.put(origin, True)
            root = SitemapFile(f"{origin}/robots.txt", registered_domain(host), route)
            self._queue(root, {WANTS_UNCHANGED: True, "dont_obey_robotstxt": True})

    def done(self, download: Download) -> None:
        self._judging.discard(download.request.meta.get(_RECALL, ""))
        if (file := SitemapFile.of(download.request)) is not None:
            if file.key in self._interrupted:
                self._listings.read_again(file.key, self._run_began)
            self._under_way -= Counter([file.domain])
            if file.domain not in self._under_way:
                for host in self._doubted.pop(file.domain, ()):
                    self._doubt(host)

    async def _sitemap_read(self, response: Response) -> None:
        file = SitemapFile.of(response)
        assert file is not None
        if response.status == 429 or response.status >= 500:
            await self._note_failure(file, f"it answers HTTP {response.status}")
            return
        try:
            with self._pace.reading(len(response.body)) as reading:
                await self._read(file, response, reading)
        except Interrupted:
            self._interrupted.add(file.key)

    async def _read(self, file: SitemapFile, response: Response, reading: Reading) -> None:
        body = response.body if response.status < 300 else b""
        sitemap = Sitemap(response.url)
        if response.status >= 300 and file.parents:
            sitemap.complain(f"it answers HTTP {response.status}")
        else:
            for _ in sitemap.parse(body) if file.parents else sitemap.parse_robots(body):
                await reading.give_way()
        reading.size += sitemap.size
        self._crawler.stats.inc_value("visitstate/sitemaps/read", 1 if file.parents and body else 0)
        if sitemap.kind is Kind.INDEX:
            children = _Children(file, sitemap, self._is_offsite)
            is_news = await self._listings.take_index(
                file, sitemap, children.at, self._queue, reading
            )
            used = children.count
        else:
            assert self._pages is not None
            pages = partial(self._pages, response)
            is_news = await self._listings.take_pages(file, sitemap, pages, reading)
            used = sitemap.count
        # Many sites have no sitemap, and answer its usual URL with an error or with a page.
        is_absent = file.is_guess and not (sitemap.count or sitemap.has_known_root)
        if is_news and not is_absent:
            _warn(file, sitemap.problem, used)

    async def _sitemap_failed(self, failure: Failure) -> None:
        request: Request = failure.request  # type: ignore[attr-defined]
        file = SitemapFile.of(request)
        error = failure.value or Exception()
        assert file is not None
        if isinstance(error, RequestRefused) and error.reason == _UNWANTED.detail:
            await self._listings.drop(file.key)
        elif isinstance(error, HttpError):
            await self._sitemap_read(error.response)
        else:
            # Scrapy has warned of a file that is too large, and a refusal is told of elsewhere.
            is_told = (
                isinstance(error, RequestRefused)
                or "size" in repr(error.__cause__ or error).lower()
            )
            problem = "" if is_told else describe(error)
            if isinstance(error, ForbiddenByRobots):
                problem = "robots.txt disallows it"
            elif type(error) is IgnoreRequest and not is_told:
                problem = "a middleware has dropped it"
            await self._note_failure(file, problem)

    async def _sitemap_recall(self, response: Response) -> None:
        host = response.meta[_RECALL]
        listings = self._listings
        async with listings.loaded([(TRUST_TABLE, host)]):
            fault = listings.revisits.lastmods.withdraw_trust(host, listings.clock())
        if fault:
            logger.info("The sitemaps of %s are not trusted, since %s", host, fault)
            self._crawler.stats.inc_value("visitstate/sitemaps/distrusted")
            await listings.recall(Target(host))

    async def _note_failure(self, file: SitemapFile, problem: str) -> None:
        if await self._listings.take_failure(file, problem) and not file.is_guess and file.parents:
            _warn(file, problem, 0)

    def _is_offsite(self, url: str) -> bool:
        offsite = self._crawler.get_downloader_middleware(OffsiteMiddleware)
        spider = self._crawler.spider
        return not (
            offsite is None or spider is None or offsite.should_follow(Request(url), spider)
        )

    def _queue(self, file: SitemapFile, meta: dict[str, Any] | None = None) -> None:
        if not self._listings.has_seen(file.key):
            meta = {
                SITEMAP: list(file),
                HOME: _home_of(file),
                "download_maxsize": MAX_BYTES,
                "download_warnsize": 0,
                **file.route,
                **(meta or {}),
            }
            request = Request(file.url, self._sitemap_read, errback=self._sitemap_failed, meta=meta)
            self._crawler.engine.crawl(request)

    def _doubt(self, host: str) -> None:
        """Have the trust in a host's sitemaps reviewed, once its domain's files have been read.

        A request carries the review, so that the crawl waits for it, and a crash keeps it.
        """
        if (domain := registered_domain(host)) in self._under_way:
            self._doubted[domain].add(host)
        elif host not in self._judging:
            self._judging.add(host)
            meta = {_RECALL: host, "dont_cache": True}
            request = Request("data:,", self._sitemap_recall, dont_filter=True, meta=meta)
            self._crawler.engine.crawl(request)


class _Children:
    """Makes the files that an index lists, and complains once of each sort of fault."""

    def __init__(
        self, index: SitemapFile, sitemap: Sitemap, is_offsite: Callable[[str], bool]
    ) -> None:
        self._sitemap = sitemap
        self._is_offsite = is_offsite
        self._faults: set[str] = set()
        self._model = index._replace(
            parents=[*index.parents, index.url],
            siblings=index.siblings * sitemap.count if index.parents else 1,
            is_guess=sitemap.is_guess,
        )
        self.count = 0

    def at(self, url: str) -> SitemapFile | None:
        if len(self._model.parents) > MAX_DEPTH:
            fault = f"lies more than {MAX_DEPTH} deep"
        elif url in self._model.parents:
            fault = "leads back to it"
        elif self._is_offsite(url):
            fault = "is not in allowed_domains"
        else:
            self.count += 1
            return self._model._replace(url=url)
        if fault not in self._faults:
            self._faults.add(fault)
            self._sitemap.complain(f"it lists {printable(url, 200)}, which {fault}")
        return None


def _home_of(file: SitemapFile) -> list[str | None]:
    """The origin of the robots.txt that has led to it."""
    return [target_of_url(file.parents[0] if file.parents else file.url).origin]


def _warn(file: SitemapFile, problem: str, used: int) -> None:
    if problem:
        message = "The sitemap %s has a fault: %s. Entries that are used: %d"
        logger.warning(message, printable(file.url, 200), problem, used)
