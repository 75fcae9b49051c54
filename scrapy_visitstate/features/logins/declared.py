"""Logs in to a site before its pages are fetched, and again whenever its session ends."""

import asyncio
import inspect
from collections import deque
from collections.abc import AsyncIterable, Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from scrapy import Request, Spider
from scrapy.http import HtmlResponse, Response, TextResponse
from scrapy.utils.asyncgen import as_async_generator
from scrapy.utils.misc import arg_to_iter

from ...common.logs import get_logger
from ...common.origins import parse_target, target_of_url
from ...engine.download.consequences import LOGGED_OUT
from ...engine.download.download import Download, Owner, Verdict
from ...engine.download.judge import holds_for, is_redirect
from ...engine.download.processors import Processor
from ...engine.loop import in_background
from ...engine.meta import GIVEN_HEADERS, HOME, IS_LOGIN
from ...engine.runtime import Runtime
from ...exceptions import ConfigurationError
from ...frontier.crawl_log import LONGEST_TEXT, for_log
from ...frontier.lease import Lease
from ...frontier.outcomes import Ending, Outcome
from ..cookies.jars import new_session
from .stops import LoginStops

logger = get_logger(__name__)

#: The spider's method that yields its logins.
METHOD = "visitstate_logins"
#: The most requests of a declared login.
MOST_STEPS = 20
#: A page that is logged out so often, though others are not, is given up.
MOST_BOUNCES = 3


@dataclass(frozen=True)
class Login:
    """How to log in to a host. The request's callback may yield the next request, and so on."""

    host: str
    request: Request
    #: A redirect to the login's form shows it too, with no function.
    is_logged_out: Callable[[Response], object] | None = None


class _LoginFailed(Exception):
    pass


@dataclass(eq=False)
class _Site:
    login: Login
    #: The pages that ask for the password, with no query.
    forms: set[str] = field(default_factory=set)
    #: The logins in a row that have failed, or that no page has accepted.
    failures: int = 0
    has_worked: bool = False
    is_proven: bool = False

    @property
    def jar(self) -> Hashable:
        jar: Hashable = self.login.request.meta.get("cookiejar")
        return jar


def declared_logins(spider: Spider) -> dict[str, Login]:
    logins = {}
    for login in getattr(spider, METHOD, tuple)() or ():
        if not (isinstance(login, Login) and isinstance(login.request, Request)):
            raise ConfigurationError(f"{METHOD}() must yield Login(host, request) objects.")
        if inspect.iscoroutinefunction(login.is_logged_out):
            raise ConfigurationError("A Login's is_logged_out must be a plain function.")
        try:
            logins[parse_target(login.host).host] = login
        except ValueError as error:
            raise ConfigurationError(f"A Login's host is wrong: {error}") from None
    return logins


class Logins(Processor):
    """Makes the declared logins. Their requests bypass the queues, so none of them is stored."""

    def __init__(self, runtime: Runtime, logins: dict[str, Login], stops: LoginStops) -> None:
        self._runtime = runtime
        self._crawler = runtime.crawler
        self._driver = runtime.driver
        self._internals = runtime.internals
        self._rule = runtime.policy.rules["login"]
        self._sites = {host: _Site(login) for host, login in logins.items()}
        self._stops = stops

    def start(self, lease: Lease) -> None:
        """Log in to the lease's host, and then finish the lease."""
        in_background(self._log_in(lease))

    def sending(self, download: Download) -> None:
        is_held = download.is_from_queue and not download.lease.exempt
        download.has_login = is_held and download.record.queue.host in self._sites

    def is_logged_out(self, download: Download, response: Response) -> bool:
        if not download.has_login:
            return False
        site = self._site(download.lease)
        try:
            if download.owner is not Owner.SPIDER:
                return _is_sitemap_logged_out(site, download, response)
            return _is_logged_out(site, download.request, response)
        except Exception:
            logger.exception("A Login's is_logged_out failed on %s, which goes on", response)
            return False

    def logged_out(self, download: Download) -> Ending | None:
        lease = download.lease
        site = self._site(download.lease)
        earlier = download.record.failures.count(LOGGED_OUT)
        self._crawler.stats.inc_value("visitstate/logged_out")
        is_news = self._driver.frontier.logins.logged_out(lease)
        if is_news and not site.is_proven and not (earlier and site.has_worked):
            self._failed(lease, "the pages are still logged out after it")
        if site.has_worked and earlier + 1 >= MOST_BOUNCES:
            return Ending(Outcome.GIVEN_UP, f"it was logged out {earlier + 1} times")
        return None

    def left_middlewares(self, download: Download) -> None:
        """Take a page of the spider's that is not logged out as proof that the login works."""
        response = download.response
        if not (download.has_login and download.owner is Owner.SPIDER):
            return
        if download.fetch is None or response is None or download.lease.decision is not None:
            return
        if response.status < 300 or download.verdict is Verdict.NOT_MODIFIED:
            site = self._site(download.lease)
            site.failures = 0
            site.has_worked = True
            site.is_proven = True

    def _site(self, lease: Lease) -> _Site:
        return self._sites[lease.record.queue.host]

    async def _log_in(self, lease: Lease) -> None:
        site = self._site(lease)
        frontier = self._driver.frontier
        failure = ""
        self._crawler.stats.inc_value("visitstate/logins")
        try:
            async with new_session(self._runtime, site.jar) as jar:
                await self._run_steps(site, jar)
        except _LoginFailed as error:
            failure = str(error)
        except (Exception, asyncio.CancelledError) as error:
            logger.debug("The login to %s has raised", site.login.host, exc_info=True)
            failure = f"{type(error).__name__}: {error}"
        if self._driver.closed or (failure and self._internals.is_closing):
            return
        site.is_proven = False
        frontier.logins.downloaded(lease, is_open=not failure)
        if failure:
            self._failed(lease, for_log(failure, LONGEST_TEXT))
        frontier.finish(lease)
        self._driver.attend()

    async def _run_steps(self, site: _Site, jar: Hashable) -> None:
        waiting = deque([site.login.request])
        host_before = ""
        home = [target_of_url(site.login.request.url).origin, parse_target(site.login.host).host]
        for step in range(MOST_STEPS):
            request = waiting.popleft()
            own: dict[str, Any] = {
                IS_LOGIN: host_before or True,
                HOME: home,
                GIVEN_HEADERS: list(request.headers),
                "dont_cache": True,
                "allow_offsite": True,
            }
            if request.meta.get("cookiejar") == site.jar != jar:
                own["cookiejar"] = jar
            sent = request.replace(meta=request.meta | own, dont_filter=True)
            response = await self._crawler.engine.download_async(sent)
            if response.status >= 400:
                raise _LoginFailed(f"HTTP {response.status} from {_page(response.url)}")
            host_before = target_of_url(response.url).host
            waiting += await _next_steps(request, response)
            if not step:
                hops = response.meta.get("redirect_urls", [])[1:]
                site.forms = set(map(_page, [*hops, response.url] if waiting else [request.url]))
            if not waiting:
                if _is_logged_out(site, sent, response):
                    raise _LoginFailed(f"{_page(response.url)} is still logged out")
                return
        raise _LoginFailed(
            f"it has over {MOST_STEPS} requests; yield the site's pages from start()"
        )

    def _failed(self, lease: Lease, cause: str) -> None:
        site = self._site(lease)
        host = lease.record.queue.host
        self._crawler.stats.inc_value("visitstate/failures/login")
        site.failures += 1
        if site.failures <= self._rule.retries:
            logger.warning("The login to %s has failed, and will be tried again: %s", host, cause)
            self._driver.frontier.logins.back_off(lease, cause, site.failures)
            return
        self._stops.stop(host, cause, site.failures)
        site.failures = 0


async def _next_steps(request: Request, response: Response) -> list[Request]:
    result: Any = request.callback(response, **request.cb_kwargs) if request.callback else None
    result = await result if inspect.isawaitable(result) else result
    outputs: Any = result if isinstance(result, AsyncIterable) else arg_to_iter(result)
    steps = [output async for output in as_async_generator(outputs)]
    if not all(isinstance(step, Request) for step in steps):
        raise _LoginFailed("its callbacks may yield only its further requests")
    return steps


def _is_sitemap_logged_out(site: _Site, download: Download, response: Response) -> bool:
    """The project's function is for its own pages, and a site may refuse this file to anyone."""
    is_the_file = response.status < 300 and not isinstance(response, HtmlResponse)
    if is_the_file or not site.is_proven or LOGGED_OUT in download.record.failures:
        return _leads_to_form(site, response)
    return _is_logged_out(site, download.request, response, is_for_page=False)


def _is_logged_out(
    site: _Site, request: Request, response: Response, *, is_for_page: bool = True
) -> bool:
    """Whether a response shows no session. A redirect is tested as itself and as its target."""
    if _leads_to_form(site, response):
        return True
    if (function := site.login.is_logged_out) is None:
        return False

    def test(view: Response) -> object:
        if not isinstance(view, TextResponse):  # So that selectors work on any response.
            view = view.replace(cls=HtmlResponse, body=b"")
        view.request = view.request or request
        return function(view)

    target = _target_of(response)
    views = [response] if target is None else [response, response.replace(url=target)]
    return any(holds_for(test, request, view, is_for_page=is_for_page) for view in views)


def _leads_to_form(site: _Site, response: Response) -> bool:
    target = _target_of(response)
    return target is not None and _page(target) in site.forms


def _target_of(response: Response) -> str | None:
    location = response.headers.get(b"Location")
    if not (location and is_redirect(response)):
        return None
    return response.urljoin(location.decode("latin-1"))


def _page(url: str) -> str:
    return url.partition("#")[0].partition("?")[0]
