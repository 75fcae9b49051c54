"""Remembers which start requests have opened a session, and the way from each to its login form."""

import re
from typing import NamedTuple
from weakref import WeakSet

from scrapy import Request
from scrapy.utils.httpobj import urlparse_cached

from ...common.domains import registered_domain
from ...engine.download.download import Download
from ...engine.meta import TRAIL
from ...frontier.store import RowKey, Store
from ...frontier.tables import CachedTable

#: The most steps of a login from ``start()``.
MOST_STEPS = 5
#: The most start requests that are kept for one cookie jar of a domain.
MOST_FOR_A_JAR = 3
#: Stands for every domain. A login that sets no cookie may give a token for any of them.
_EVERYWHERE = "*"
_LOGIN_PATH = re.compile(
    r"[/_-](log[_-]?[io]n|sign[_-]?in|o?auth|authenticate|token)($|[/.;])", re.IGNORECASE
)
_PASSWORD = re.compile(rb"pass(w|\b)|pwd|secret", re.IGNORECASE)


class Trail(NamedTuple):
    """The way from a start request to a later one. The order of the fields is stored."""

    #: The start request's fingerprint with its jar, its place in ``start()``, and its domain.
    seed: str
    place: int
    domain: str
    jar: str
    #: The job's round in which the steps were last taken with all that came of them.
    round: int
    #: The method and the page of each.
    steps: list[str]
    #: Whether a step presents credentials. If none does, the seed has only been given a cookie.
    is_login: bool = False


class Trails:
    def __init__(self, store: Store) -> None:
        self._table = CachedTable(store, "start logins")
        self._has_a_child: WeakSet[Request] = WeakSet()

    def rows(self, download: Download) -> list[RowKey]:
        domains = {_EVERYWHERE, registered_domain(download.record.queue.host)}
        if TRAIL in download.request.meta:
            domains.add(Trail(*download.request.meta[TRAIL]).domain)
        return [self._table.row(domain) for domain in domains]

    def for_domain(self, domain: str) -> list[Trail]:
        """Return the trails that a domain's pages need."""
        found = [*self._table.get(_EVERYWHERE, ()), *self._table.get(domain, ())]
        if not found:
            return []
        by_seed = {trail.seed: trail for trail in map(Trail._make, found)}
        return list(by_seed.values())

    def extend(self, source: Request, request: Request) -> None:
        """Pass the trail on to a form, a login page, or a callback's first request."""
        trail = Trail(*source.meta[TRAIL])
        is_first = source not in self._has_a_child
        self._has_a_child.add(source)
        may_be_next = is_first or request.method != "GET" or _is_login_page(request)
        if may_be_next and len(trail.steps) < MOST_STEPS:
            is_login = trail.is_login or presents_credentials(source)
            longer = trail._replace(steps=[*trail.steps, step_of(request)], is_login=is_login)
            request.meta[TRAIL] = list(longer)

    def learn(self, download: Download) -> Trail | None:
        """Take a step's answer. Note and return its trail, if that has opened a session."""
        request = download.request
        trail = Trail(*download.request.meta[TRAIL])
        headers = download.fetch.headers if download.fetch else None
        if headers is None or (download.status or 0) >= 400:
            return None
        is_seed = len(trail.steps) == 1
        sets_cookie = b"Set-Cookie" in headers
        if trail.is_login:  # What follows a login may do things that must not be repeated.
            is_login = _is_login_page(request) and trail.steps[-1] == step_of(request)
        elif is_seed and download.record.revisit_key is None:
            is_login = presents_credentials(request) or _is_login_page(request)
        else:
            is_login = presents_credentials(request)
        if not (is_login or (is_seed and sets_cookie)):
            return None
        trail = trail._replace(is_login=is_login)
        domains = {trail.domain, registered_domain(download.record.queue.host)}
        everywhere = self._under(_EVERYWHERE)
        if is_login and not sets_cookie and b"Cookie" not in request.headers:
            domains.add(_EVERYWHERE)
        elif any(each.seed == trail.seed for each in everywhere):  # An earlier step had no cookie.
            self._table.put(_EVERYWHERE, [each for each in everywhere if each.seed != trail.seed])
        for domain in domains:
            self._put(domain, trail)
        return trail

    def renew(self, trail: Trail) -> None:
        for domain in (trail.domain, _EVERYWHERE):
            if any(each.seed == trail.seed for each in self._under(domain)):
                self._put(domain, trail)

    def _under(self, domain: str) -> list[Trail]:
        return [Trail(*each) for each in self._table.get(domain, ())]

    def _put(self, domain: str, trail: Trail) -> None:
        trails = {each.seed: each for each in self._under(domain)}
        known = trails.get(trail.seed, trail)
        if (known.is_login, len(known.steps)) > (trail.is_login, len(trail.steps)):
            return
        trails[trail.seed] = trail
        # A site may set a cookie with every page, so logins and the first seeds are preferred.
        in_jar = [each for each in trails.values() if each.jar == trail.jar]
        in_jar.sort(key=lambda each: (not each.is_login, each.place))
        for surplus in in_jar[MOST_FOR_A_JAR:]:
            del trails[surplus.seed]
        self._table.put(domain, sorted(trails.values(), key=lambda each: each.place))


def step_of(request: Request) -> str:
    """Name a step by its method and page. The query is left out, as it may have a token."""
    return f"{request.method} {request.url.partition('?')[0].partition(';')[0]}"


def presents_credentials(request: Request) -> bool:
    if request.method == "GET":
        return False
    return bool(_PASSWORD.search(request.body, 0, 10_000)) or _is_login_page(request)


def _is_login_page(request: Request) -> bool:
    return bool(_LOGIN_PATH.search(urlparse_cached(request).path))
