"""Logs in to a site before its pages are fetched, and again whenever its session ends."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial

from scrapy import Request
from scrapy.http import Response

from ...common.domains import registered_domain
from ...common.logs import get_logger
from ...engine.download.consequences import LOGGED_OUT
from ...engine.download.download import Download, Owner, Verdict
from ...engine.download.judge import has_page
from ...engine.download.processors import Processor, Withdrawn
from ...engine.loop import answer_of, in_background
from ...engine.meta import IS_LOGIN
from ...engine.runtime import Runtime
from ...frontier.crawl_log import for_log
from ...frontier.lease import Lease
from ...frontier.outcomes import Ending, Outcome
from ...frontier.records import Record
from ...frontier.tables import Table
from .doubts import Site, Visit, has_failed, is_hopeless, is_own_answer, sign_of
from .login import Login, LoginFailed
from .session import Session
from .signs import Sign
from .stops import LoginStops
from .tables import SESSIONS

logger = get_logger(__name__)

_ENDS_SESSION = Ending(Outcome.EXCLUDED, "links like it end the login's session")


class Logins(Processor):
    def __init__(self, runtime: Runtime, logins: dict[str, Login], stops: LoginStops) -> None:
        self._crawler = runtime.crawler
        self._driver = runtime.driver
        self._holds = runtime.frontier.logins
        self._internals = runtime.internals
        self._rule = runtime.policy.rules["login"]
        self._sites = {host: Site(Session(runtime, login)) for host, login in logins.items()}
        domains: dict[str, list[Site]] = {}
        for host, site in self._sites.items():
            domains.setdefault(registered_domain(host), []).append(site)
        for sites in domains.values():
            for site in sites:
                site.neighbours = [each for each in sites if each is not site]
        self._table = Table(runtime.store, SESSIONS)
        self._stops = stops

    # A page's way.

    def refusal(self, record: Record) -> Ending | None:
        site = self._sites.get(record.queue.host)
        if site is None or not site.session.logouts.ends_session(record.url):
            return None
        is_login = isinstance(record.payload, Request) and IS_LOGIN in record.payload.meta
        return None if is_login else _ENDS_SESSION

    def sending(self, download: Download) -> None:
        is_held = download.is_from_queue and not download.lease.exempt
        download.has_login = is_held and download.record.queue.host in self._sites
        if download.has_login:
            site = self._site(download.lease)
            download.keep(Visit(site.logins, site.renewals))

    def hold(self, download: Download) -> Awaitable[None] | None:
        """Send a link that looks like a logout back, until it has been tested alone."""
        if not (download.has_login and _may_be_repeated(download)):
            return None
        site, url = self._site(download.lease), download.record.url
        if not site.session.logouts.needs_test_first(url):
            return None
        site.untested[url] = None
        self._holds.logged_out(download.lease)
        return _send_back()

    def connecting(self, download: Download) -> None:
        if (visit := download.state(Visit)) is not None and _may_be_repeated(download):
            visit.tick = self._site(download.lease).session.logouts.sent(download.record.url)

    def is_logged_out(self, download: Download, response: Response) -> bool:
        visit = download.state(Visit)
        if visit is None or visit.is_cleared:
            return False
        site = self._site(download.lease)
        try:
            visit.sign = sign_of(site, download, response)
        except Exception:
            logger.exception("A Login's is_logged_out failed on %s, which goes on", response)
            visit.is_cleared = True
            return False
        if visit.sign is not Sign.NONE:
            visit.cause = site.session.signs.explain(response)
        return visit.sign is not Sign.NONE

    async def check_session(self, download: Download, response: Response) -> None:
        site, visit = self._site(download.lease), download.state(Visit)
        if visit is None or download.owner is not Owner.SPIDER:
            return
        if site.has_ended or visit.logins != site.logins:
            visit.is_alive = None if site.session.witness is None else False
        else:
            visit.is_alive = await answer_of(partial(self._ask, download.lease))
        if visit.is_alive and visit.renewals != site.renewals:  # That may be another session.
            visit.is_alive = False
        if visit.is_alive is None and self._internals.is_closing:  # The next run will find out.
            visit.is_alive = False
        visit.is_cleared = is_own_answer(site, visit, download, response)

    def logged_out(self, download: Download) -> Ending | None:
        lease, visit = download.lease, download.state(Visit)
        if visit is None:
            return None
        site = self._site(lease)
        earlier = download.record.failures.count(LOGGED_OUT)
        self._crawler.stats.inc_value("visitstate/logged_out")
        self._holds.logged_out(lease)
        is_news, site.has_ended = not site.has_ended, True
        if is_news and not self._internals.is_closing and has_failed(site, visit, earlier):
            page = for_log(download.record.url)
            self._failed(lease, f"{page} is still logged out after it: {visit.cause}")
        if is_hopeless(site, visit, earlier + 1):
            return Ending(Outcome.GIVEN_UP, f"it was logged out {earlier + 1} times: {visit.cause}")
        return None

    def left_middlewares(self, download: Download) -> None:
        """Take a page of the spider's that is not logged out as proof that the login works."""
        response, visit = download.response, download.state(Visit)
        if visit is None or download.owner is not Owner.SPIDER or download.fetch is None:
            return
        site, request = self._site(download.lease), download.request
        site.session.logouts.answered(download.record.url)
        if response is None or download.lease.decision is not None:
            return
        if response.status >= 300 and download.verdict is not Verdict.NOT_MODIFIED:
            return
        if site.was_alive is False:  # So the witness is wrong.
            site.session.witness = site.was_alive = None
        site.failures = site.fruitless = 0
        site.has_worked = True
        site.is_proven = True
        if not (site.has_ever_worked or visit.is_cleared):
            site.has_ever_worked = True
            self._save(download.lease)
        if response.status == 200 and has_page(request, response) and not visit.is_cleared:
            is_marked = site.session.signs.looks_for_a_lack(request)
            has_bounced = LOGGED_OUT in download.record.failures
            site.session.page_passed(request, is_telling=is_marked or has_bounced)
            if is_marked:
                site.session.logouts.was_alive(visit.tick)

    # Asking whether the session lives, while the site's other pages wait.

    def _ask(self, lease: Lease, then: Callable[[bool | None], None]) -> None:
        site = self._site(lease)
        site.waiting.append(then)
        if not site.is_checking:
            site.is_checking = True
            self._holds.pause(lease)
            in_background(self._check(site, lease))

    async def _check(self, site: Site, lease: Lease) -> None:
        """An answer holds only for the responses that had come before the question."""
        answers: list[tuple[Callable[[bool | None], None], bool | None]] = []
        is_alive: bool | None = True
        while site.waiting:
            asking, site.waiting = site.waiting, []
            try:
                is_alive = is_alive and await site.session.is_alive()
            except (Exception, asyncio.CancelledError):
                logger.debug("A check of the session has raised", exc_info=True)
                is_alive = None
            answers += [(then, is_alive) for then in asking]
        site.is_checking = False
        if not self._driver.closed:
            is_over = is_alive is False or site.has_ended or bool(site.untested)
            self._holds.downloaded(lease, is_open=not is_over)
            self._driver.sync_soon()
        for then, answer in answers:
            then(answer)

    # Logging in.

    def start(self, lease: Lease) -> None:
        """Log in to the lease's host, and then finish the lease."""
        in_background(self._log_in(lease))

    async def _log_in(self, lease: Lease) -> None:
        site = self._site(lease)
        site.logins += 1
        failure = ""
        try:
            await self._load(lease)
            # Their pages go on meanwhile, and might end the session that is being tested.
            async with site.session.in_private() if site.neighbours else nullcontext():
                await self._open(site)
            for each in site.neighbours:
                each.renewals += 1
        except LoginFailed as error:
            failure = str(error)
        except (Exception, asyncio.CancelledError) as error:
            logger.debug("The login to %s has raised", lease.record.queue.host, exc_info=True)
            failure = f"{type(error).__name__}: {error}"
        if self._driver.closed or (failure and self._internals.is_closing):
            return
        site.has_ended = bool(failure)
        self._holds.downloaded(lease, is_open=not failure)
        if failure:
            self._failed(lease, failure)
        else:
            self._save(lease)
        self._driver.frontier.finish(lease)
        self._driver.attend()

    async def _open(self, site: Site) -> None:
        """Leave the site with a session, and with no link untested that is in doubt."""
        session = site.session
        links, site.untested = list(site.untested), {}
        # If the pages are held only for a test, the present session will do.
        may_do = links and not (site.has_ended or site.neighbours)
        is_alive = await session.is_alive() if may_do else False
        if is_new := is_alive is False:
            links = list(dict.fromkeys([*links, *session.logouts.session_ended()]))
            is_in_doubt = site.has_ended and not site.is_proven
            site.fruitless += 1
            site.is_proven, site.was_alive = False, None
            await session.log_in()
            if links or (is_in_doubt and session.witness):
                is_alive = site.was_alive = await session.has_logged_in()
        if is_alive:
            await session.test_links(links, is_new=is_new)
        else:
            for url in links:
                session.logouts.let_pass(url)

    def _failed(self, lease: Lease, cause: str) -> None:
        site = self._site(lease)
        host, cause = lease.record.queue.host, for_log(cause, 500)
        self._crawler.stats.inc_value("visitstate/failures/login")
        site.failures += 1
        self._save(lease)
        if site.failures <= self._rule.retries:
            logger.warning("The login to %s has failed, and will be tried again: %s", host, cause)
            self._holds.back_off(lease, cause, site.failures)
            return
        self._stops.stop(host, cause, site.failures)
        site.failures = 0

    async def _load(self, lease: Lease) -> None:
        """Take over what an earlier run or another worker has learned."""
        site, host = self._site(lease), lease.record.queue.host
        async with self._table.loaded([host], answer_of):
            if (row := self._table.get(host)) is not None:
                site.has_ever_worked |= row["has_worked"]
                site.session.logouts.shapes = list(map(tuple, row["logouts"]))

    def _save(self, lease: Lease) -> None:
        site = self._site(lease)
        row = {
            "has_worked": site.has_ever_worked,
            "has_failed": site.failures > 0,
            "logouts": site.session.logouts.shapes,
        }
        if any(row.values()):
            self._table.put(lease.record.queue.host, row)

    def _site(self, lease: Lease) -> Site:
        return self._sites[lease.record.queue.host]


async def _send_back() -> None:
    raise Withdrawn("It may end the session")


def _may_be_repeated(download: Download) -> bool:
    return download.owner is Owner.SPIDER and download.request.method == "GET"
