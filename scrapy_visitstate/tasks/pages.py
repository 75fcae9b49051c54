"""What happens to a task's request on its way down, and to its response on the way up."""

from dataclasses import dataclass, replace
from typing import Any

from scrapy import Request, Spider
from scrapy.exceptions import IgnoreRequest
from scrapy.http import HtmlResponse, Response
from scrapy.spidermiddlewares.httperror import HttpError

from ..common.logs import get_logger
from ..common.origins import target_of_url
from ..common.text import printable
from ..engine.download.download import Download, Verdict
from ..engine.download.lifecycle import Downloads
from ..engine.page_text import is_html, page_digest
from ..exceptions import AskedToWait, HostPurged, LoggedOut
from ..features.links.fragments import anchors_of
from ..features.links.page_links import extract_links
from ..frontier.outcomes import FETCHED, Outcome
from ..frontier.policy import DEFAULT_RULES
from .cache import NO_SOURCE, PageCache, keeps_outline, keeps_source
from .chains import run_chain
from .entry import Anchors, PageOutcome
from .limits import TRUNCATED, cut_to_size, is_own_stylesheet
from .runner import Runner
from .task import PageVisit, Task

logger = get_logger(__name__)


@dataclass(frozen=True, slots=True)
class Page:
    """What page classifiers and page filters are given."""

    task: Task
    url: str
    depth: int
    parent: str | None
    response: Response
    #: At first, those of the link that led here.
    attributes: dict[str, Any]


class Pages:
    """The downloader middleware for tasks. It also prepares each response for ``parse_page``."""

    def __init__(self, spider: Spider, downloads: Downloads, runner: Runner) -> None:
        self._downloads = downloads
        self._stats = spider.crawler.stats
        self._runner = runner
        self._cache = PageCache(spider)

    def process_request(self, request: Request) -> Response | None:
        visit = self._runner.visit_of(request)
        if self._runner.is_unwanted(request):
            raise IgnoreRequest("its task has stopped")
        # A retry asks for something other than what the cache has.
        if (
            visit is None
            or not visit.record.task.use_cache
            or visit.is_check
            or request.meta.get("retry_times")
        ):
            return None
        return self._cache.find(visit)

    def process_response(self, request: Request, response: Response) -> Response:
        if (visit := self._runner.visit_of(request)) is None:
            return response
        if TRUNCATED in response.flags:
            request.meta["dont_cache"] = True
        elif keeps_source(visit.record.task):
            self._cache.keep(request, response)
        elif keeps_outline(visit.record.task) and response.status >= 300:
            self._cache.keep_outline(visit, response)
        return response

    def receive(self, visit: PageVisit, response: Response) -> Response | None:
        """Return the response for the callback, or None if it is only a check or a chain fails."""
        task, entry = visit.record.task, visit.entry
        if entry.is_check:
            visit.status = response.status
            visit.outcome = PageOutcome.REACHABLE
            visit.anchors = _anchors(visit, response)
            if is_own_stylesheet(visit, response.headers):
                visit.links = extract_links(response, with_resources=True)
                visit.follow = True
            return None
        response = cut_to_size(response, task.max_page_size)
        response.meta["depth"] = entry.depth
        if entry.anchor is None and target_of_url(response.url).host:
            visit.record.root = response.url  # A browser follows redirects out of our sight.
        visit.status = entry.status = response.status
        if NO_SOURCE not in response.flags:
            resources = task.check_resources
            visit.links = (
                None if task.head_only else extract_links(response, with_resources=resources)
            )
            visit.anchors = _anchors(visit, response)
            if task.content_seen or keeps_outline(task):
                visit.digest = page_digest(response)
            if keeps_outline(task):
                self._cache.keep_outline(visit, response)
        inherited = entry.link_attributes
        page = Page(task, entry.url, entry.depth, entry.parent or None, response, dict(inherited))
        try:
            visit.follow = run_chain(page, task.page_classifiers, task.page_filters)
        except Exception as error:
            self._stats.inc_value("visitstate/tasks/chain_errors")
            logger.exception("A page classifier or filter of %r failed on %s", task, entry.url)
            self.fail(visit, error)
            visit.failure = "chain_error"
            return None
        entry.page_attributes = {
            name: value
            for name, value in page.attributes.items()
            if name not in inherited or inherited[name] != value
        }
        visit.record.put(entry)  # For the callback to see.
        visit.outcome = (
            PageOutcome.CACHE_HIT if "cached" in response.flags else PageOutcome.DOWNLOADED
        )
        return response

    def fail(self, visit: PageVisit, error: BaseException) -> None:
        visit.outcome = PageOutcome.FAILED
        visit.error = printable(f"{type(error).__name__}: {error}", limit=200)
        download = self._downloads.find(visit.request)
        visit.failure = failure_of(download, error)
        visit.cause = _cause_of(download, error)
        if isinstance(error, HttpError):
            visit.status = error.response.status
            visit.error = f"HTTP {error.response.status}"
        entry = replace(visit.entry, status=visit.status, error=visit.error)
        visit.record.put(replace(entry, failure=visit.failure, cause=visit.cause))


def _anchors(visit: PageVisit, response: Response) -> Anchors | None:
    if not (visit.record.task.check_fragments and isinstance(response, HtmlResponse)):
        return None
    if not is_html(response):
        return None
    root = response.selector.root
    may_gain_more = visit.is_check and root.find(".//script") is not None
    return Anchors(anchors_of(root), not (may_gain_more or TRUNCATED in response.flags))


def _cause_of(download: Download | None, error: BaseException) -> str | None:
    if isinstance(error, HostPurged):  # Unless it was by order, its reason begins with the kind.
        kind = error.reason.partition(":")[0]
        return kind if kind in DEFAULT_RULES else None
    if isinstance(error, AskedToWait):
        return "throttled"
    if download is None:
        return None
    if download.verdict in (Verdict.CHALLENGE, Verdict.DECLARED_REFUSAL):
        return "banned"
    return download.lease.decision.kind if download.lease.decision else None


def failure_of(download: Download | None, error: BaseException) -> str:
    """An outcome of the crawl log, or for one that was given up, the kind of its last failure."""
    if isinstance(error, HttpError | LoggedOut):
        return "http_error" if isinstance(error, HttpError) else "logged_out"
    if download is None or download.ending.outcome.status == FETCHED:
        return Outcome.IGNORED.value
    if download.ending.outcome is Outcome.GIVEN_UP and download.failures:
        return download.failures[-1]
    return download.ending.outcome.status
