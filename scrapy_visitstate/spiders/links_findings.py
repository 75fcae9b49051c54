"""Decides which links are broken, and which could not be checked."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from .links_folder import Folder, shown
from .plan import Plan
from .sites import Sites

if TYPE_CHECKING:
    from .. import Task

BROKEN = "broken"
UNCHECKED = "unchecked"

#: These ask for a login, another method or another time, and say nothing against the link.
_INCONCLUSIVE = {401, 405, 407, 408, 429, 503}
_GONE = 404, 410
_UNREACHABLE = {
    "dns": "the host's name is unknown",
    "connect": "no connection to the host",
    "tls": "its certificate is not valid, or there is no secure connection",
    "server": "the site answers only with server errors",
}
_TLS_ADVICE = (
    " (to trust an authority of your own, name its file in SSL_CERT_FILE; to accept any"
    " certificate, add -s DOWNLOAD_VERIFY_CERTIFICATES=False)"
)
#: By a result's cause or failure.
_REFUSALS = {
    "throttled": "the site asks for fewer requests",
    "banned": "the site challenges or refuses crawlers",
    "dropped": "the site drops the connection",
    "forbidden": "robots.txt forbids it",
    "robots_unreachable": "robots.txt cannot be fetched",
    "blocked": "its address is private or blocked",
}


@dataclass(frozen=True, order=True)
class Finding:
    """A link that is broken, or that could not be checked."""

    page: str
    #: As the page has it.
    link: str
    #: Where it leads, before any redirect. It is empty for a malformed link.
    url: str
    text: str
    verdict: str
    reason: str
    status: int | None


class Findings:
    """The findings of finished tasks. A link counts once for each page that has it."""

    def __init__(self, plan: Plan, sites: Sites, folders: Mapping[str, Folder]) -> None:
        self._plan = plan
        self._sites = sites
        self._folders = folders
        self.problems: list[Finding] = []
        #: For each seed whose links were not checked, the reason.
        self.failed_seeds: dict[str, str] = {}
        self.pages: set[str] = set()
        self.links = 0
        #: The links that the flags have kept from being tried.
        self.left_out = 0

    def add(self, task: Task, starts: Iterable[str]) -> None:
        for url in starts:
            self._add_start(task, url)
        page, seen = "", set[str]()
        earlier_pages = self.pages.copy()
        for link in task.links:
            if link.page != page:
                page, seen = link.page, set()
            is_for_the_web = link.url is not None or link.result is not None
            if is_for_the_web and link.href not in seen and page not in earlier_pages:
                seen.add(link.href)
                self.pages.add(page)
                self._add_link(link)

    def _add_start(self, task: Task, url: str) -> None:
        if (result := task.results.get(url) or task.urls.get(url)) is None:
            return  # The task had no room for it.
        is_file = task.id in self._folders and url != task.url
        end = (result.redirects or [result.url])[-1]
        if result.outcome in ("failed", "open"):
            verdict, reason = self._judge_failure(result)
            page, target = shown(url, self._folders), shown(end, self._folders)
            if is_file:  # It cannot be read, or it redirects to nothing.
                self.problems.append(
                    Finding(page, target, target, "", verdict, reason, result.status)
                )
            else:
                self.failed_seeds[page] = reason + _TLS_ADVICE * (reason == _UNREACHABLE["tls"])
        elif not (is_file or self._sites.has_page(end)):
            self.failed_seeds[url] = f"it redirects to another site, so give {end} instead"

    def _add_link(self, link: Any) -> None:
        result = link.result
        if result is None or result.outcome in ("redirected", "cancelled"):
            self.left_out += 1
            return
        if (judged := self._judge(link)) is None:
            self.links += 1
            return
        url = shown(link.url, self._folders) if link.url else ""
        fragment = "".join(link.href.partition("#")[1:])
        if self._plan.excludes(url + fragment if url else link.href):
            self.left_out += 1
            return
        self.links += 1
        page = shown(link.page, self._folders)
        self.problems.append(Finding(page, link.href, url, link.text, *judged, result.status))

    def _judge(self, link: Any) -> tuple[str, str] | None:
        """Return the verdict and its reason, or None if the link works."""
        result = link.result
        if link.fragment == "missing":
            return BROKEN, "the page has no such anchor"
        if link.fragment == "unknown":
            return UNCHECKED, "the anchor is not in the HTML that was read, but may be in the page"
        if result.outcome not in ("failed", "open"):
            return None
        # The address of a form need not take a GET with no fields. It only has to be there.
        if link.tag == "form" and result.status not in (None, *_GONE):
            return (UNCHECKED, _REFUSALS[result.cause]) if result.cause in _REFUSALS else None
        return self._judge_failure(result)

    def _judge_failure(self, result: Any) -> tuple[str, str]:
        status, error = result.status, result.error
        if result.outcome == "open":
            return UNCHECKED, "the site asks for a long wait, or its URLs seem to have no end"
        if refusal := _REFUSALS.get(result.cause) or _REFUSALS.get(result.failure):
            return UNCHECKED, f"{refusal} (HTTP {status})" if status else refusal
        if result.failure == "malformed":
            return BROKEN, "the URL is malformed"
        if "max redirections" in error:
            return BROKEN, "its redirects have no end"
        if status is None:
            # A firewall that drops a crawler's packets looks just like a host that is gone.
            if "timeout" in error.lower():
                return UNCHECKED, "no answer in time"
            unreachable = _UNREACHABLE.get(result.cause)
            return (BROKEN, unreachable) if unreachable else (UNCHECKED, error)
        if urlsplit(result.url).netloc in self._folders:
            return BROKEN, "no such file" if status in _GONE else "the file cannot be read"
        # Other sites turn crawlers away with all sorts of statuses.
        is_fault = status in _GONE or 500 <= status < 600 or self._sites.has(result.url)
        is_broken = is_fault and 400 <= status < 600 and status not in _INCONCLUSIVE
        return BROKEN if is_broken else UNCHECKED, error
