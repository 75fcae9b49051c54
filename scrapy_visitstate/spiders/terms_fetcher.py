"""Fetches the files in which a site states its terms, once in a run."""

import asyncio
from urllib.parse import urljoin

from scrapy import Request, Spider, signals
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK

from ..exceptions import ForbiddenByRobots
from .sites import Sites
from .terms import SiteTerms

_MOST_REDIRECTS = 5
_LARGEST = 2**20


class TermsFetcher:
    def __init__(self, spider: Spider, sites: Sites) -> None:
        self._spider = spider
        self._sites = sites
        self._terms: dict[str, asyncio.Future[SiteTerms]] = {}
        #: By URL, each robots.txt that the frontier has fetched, until its site's first page.
        self._robots: dict[str, bytes] = {}
        spider.crawler.signals.connect(self._overhear, signals.response_received)

    async def of_site(self, url: str) -> SiteTerms:
        root = urljoin(url, "/")
        if root not in self._terms:
            self._terms[root] = asyncio.ensure_future(self._read(root))
        return await self._terms[root]

    def _overhear(self, response: Response, request: Request) -> None:
        root, _, name = request.meta.get("redirect_urls", [request.url])[0].rpartition("/")
        is_wanted = name == "robots.txt" and f"{root}/" not in self._terms
        if is_wanted and (body := _content(response)) is not None:
            self._robots[f"{root}/"] = body

    async def _read(self, root: str) -> SiteTerms:
        if (robots_txt := self._robots.pop(root, None)) is None:
            robots_txt = await self._fetch(f"{root}robots.txt", dont_obey_robotstxt=True)
        return SiteTerms.read(robots_txt, await self._fetch(f"{root}.well-known/tdmrep.json"))

    async def _fetch(self, url: str, **meta: object) -> bytes | None:
        try:
            return await self._follow_redirects(url, meta)
        except ForbiddenByRobots:
            return None
        except Exception as error:
            self._spider.logger.warning("The site's terms in %s cannot be read: %s", url, error)
            return None

    async def _follow_redirects(self, url: str, meta: dict[str, object]) -> bytes:
        # Scrapy would follow them to any site.
        meta |= {"dont_redirect": True, "download_maxsize": _LARGEST}
        for _ in range(1 + _MOST_REDIRECTS):
            request = Request(url, NO_CALLBACK, meta=meta)
            response = await self._spider.crawler.engine.download_async(request)
            if (body := _content(response)) is not None:
                return body
            location = response.headers.get("Location")
            if not (location and self._sites.has(url := urljoin(url, location.decode("latin-1")))):
                break
        raise ValueError(f"HTTP {response.status}")


def _content(response: Response) -> bytes | None:
    """The file, which is empty if the site has none. None if the response does not say."""
    if 400 <= response.status < 500 and response.status != 429:
        return b""
    return response.body if response.status < 300 else None
