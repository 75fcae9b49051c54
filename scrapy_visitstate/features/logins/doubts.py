"""Decides why a response looks logged out: for the session, for the login, or by its nature."""

from collections.abc import Callable
from dataclasses import dataclass, field

from scrapy.http import HtmlResponse, Response

from ...common.logs import get_logger
from ...common.origins import target_of_url
from ...engine.download.consequences import LOGGED_OUT
from ...engine.download.download import Download, Owner
from ...frontier.crawl_log import for_log
from .session import Session
from .signs import Sign

logger = get_logger(__name__)

#: A page that is logged out so often, though others are not, is given up.
MOST_BOUNCES = 3
#: The same if the session is gone each time, and no other page gets through. It is higher, so
#: that the link which is to blame can be found first.
MOST_LOST_SESSIONS = 12


@dataclass(eq=False)
class Site:
    session: Session
    #: The other hosts of its domain that have a login. They may share its session's cookie.
    neighbours: list["Site"] = field(default_factory=list, repr=False)
    logins: int = 0
    #: How often one of them has logged in, and so may have replaced that cookie.
    renewals: int = 0
    #: The logins in a row that have failed, or that no page has accepted.
    failures: int = 0
    #: The sessions in a row that have served no page.
    fruitless: int = 0
    #: Whether a page has accepted a login: in this job, in this run, and since the last one.
    has_ever_worked: bool = False
    has_worked: bool = False
    is_proven: bool = False
    #: What the witness has said right after the last login, if it was asked.
    was_alive: bool | None = None
    #: Whether the pages are held because the session has ended, and not only for a test.
    has_ended: bool = False
    #: The links to test before the pages go on.
    untested: dict[str, None] = field(default_factory=dict)
    #: Each is called with whether the session lives.
    waiting: list[Callable[[bool | None], None]] = field(default_factory=list)
    is_checking: bool = False
    #: The status of responses that lack the mark of a session even just after a login.
    unmarked: set[int] = field(default_factory=set)


@dataclass(eq=False)
class Visit:
    """What is known of one download from a site that has a login."""

    #: The site's counts when it was sent, and the tick that ``Logouts`` gave it.
    logins: int
    renewals: int
    tick: int = 0
    sign: Sign = Sign.NONE
    #: Why it counts as logged out.
    cause: str = ""
    #: Whether the session has outlived its response, if that is known.
    is_alive: bool | None = None
    #: Whether the response has proved to be the page's own answer to a logged-in user.
    is_cleared: bool = False
    #: Whether it is fetched again only to be sure of that.
    is_second_look: bool = False


def sign_of(site: Site, download: Download, response: Response) -> Sign:
    signs = site.session.signs
    if download.owner is Owner.SPIDER:
        sign = signs.of(download.request, response)
        return Sign.NONE if sign is Sign.DETOUR and download.fetch is None else sign
    # The project's function is for its own pages, and a site may refuse a sitemap to anyone.
    is_the_file = response.status < 300 and not isinstance(response, HtmlResponse)
    if is_the_file or not site.is_proven or LOGGED_OUT in download.record.failures:
        return Sign.PLAIN if signs.leads_to_form(response) else Sign.NONE
    return Sign.PLAIN if signs.of(download.request, response) is Sign.PLAIN else Sign.NONE


def is_own_answer(site: Site, visit: Visit, download: Download, response: Response) -> bool:
    """Whether a response that looks logged out is what a logged-in user gets."""
    signs = site.session.signs
    has_bounced = LOGGED_OUT in download.record.failures
    if visit.is_alive is False:
        return False
    if visit.sign is Sign.DETOUR:
        visit.is_second_look = True
        cannot_be_checked = site.session.witness is None or has_bounced
        return bool(visit.is_alive) or (cannot_be_checked and not site.has_ended)
    if visit.sign is Sign.PLAIN:
        if not signs.has_other_form(response):
            return False
        visit.is_second_look = site.has_ever_worked
        return bool(visit.is_alive) or (visit.is_second_look and has_bounced)
    if response.status == 401 or signs.has_form(response):
        return False
    return _is_unmarked(site, visit, download, response)


def _is_unmarked(site: Site, visit: Visit, download: Download, response: Response) -> bool:
    """Whether it lacks the mark of a session for everyone, as a file or a pop-up does."""
    status, url = response.status, download.record.url
    is_page = status == 403 or (status < 300 and isinstance(response, HtmlResponse))
    if visit.is_alive and not is_page:
        return True
    if is_page:
        # The session of a sign-on service says nothing of the site's own.
        is_near = target_of_url(site.session.witness or "").host == download.record.queue.host
        visit.is_second_look = bool(visit.is_alive) and is_near and _has_shown_mark(site)
    else:
        visit.is_second_look = site.session.has_arrived
    # A part of the site may have a session of its own, so a new login has to make no difference.
    is_settled = visit.is_second_look and LOGGED_OUT in download.record.failures
    if is_settled and status not in site.unmarked:
        site.unmarked.add(status)
        logger.info(
            "%s looks logged out while the session lives: %s. Such responses now go on as they are",
            for_log(url),
            visit.cause,
        )
    return visit.is_second_look and status in site.unmarked


def has_failed(site: Site, visit: Visit, earlier: int) -> bool:
    """Whether a page that is logged out shows that the last login has not worked."""
    if site.is_proven or visit.is_second_look:
        return False
    if visit.is_alive is False:  # A link may have ended it at once. The next login will tell.
        return site.was_alive is False
    if visit.is_alive:
        return _is_of_no_use(site, visit)
    return not (earlier and site.has_worked)


def is_hopeless(site: Site, visit: Visit, bounces: int) -> bool:
    """Whether to give a page up. None is while the login itself may be at fault."""
    if visit.is_second_look or site.was_alive is False:
        return False
    if visit.is_alive is False:
        return min(bounces, site.fruitless) >= MOST_LOST_SESSIONS
    is_login_good = not _is_of_no_use(site, visit) if visit.is_alive else site.has_worked
    return is_login_good and bounces >= MOST_BOUNCES


def _is_of_no_use(site: Site, visit: Visit) -> bool:
    """Whether the login opens a session that no page accepts, and not only the first one."""
    if visit.sign is Sign.LACK and not _has_shown_mark(site):  # As with a misspelt selector.
        return True
    return not site.has_ever_worked and site.fruitless > MOST_BOUNCES


def _has_shown_mark(site: Site) -> bool:
    return site.session.has_arrived or site.has_ever_worked
