"""Tells the kind of a failure from a response or an exception."""

import errno
from collections.abc import Iterator, Mapping
from typing import Any

from scrapy import Request
from scrapy.exceptions import StopDownload
from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from ...common.text import printable
from ...frontier.lease import FetchResult, Lease, Purpose
from ...frontier.policy import FailureRule
from ..config import values
from ..config.policy import override_rule
from ..config.settings import Config, is_chosen
from ..meta import IS_LOGIN, SITEMAP
from . import headers
from .challenges import BAN_STATUSES, challenger_by_body, challenger_by_headers

# Not any class named TimeoutError: Playwright's also means that a selector never appeared.
_MODULES = "asyncio.exceptions", "builtins", "twisted.internet.defer", "twisted.internet.error"
_TIMEOUTS = {"DownloadTimeoutError", *(f"{module}.TimeoutError" for module in _MODULES)}
_CUT_SHORT = {"ResponseDataLossError", "_DataLoss", "ClientPayloadError"}
# Class names, because the classes differ by Scrapy version and download handler, and some of
# their packages may not be installed. The first kind that matches anywhere in the causes wins.
_KINDS = (
    ("dropped", _CUT_SHORT),
    ("tls", {"SSLError", "OpenSSL.SSL.Error", "VerificationError", "CertificateError"}),
    ("dns", {"CannotResolveHostError", "DNSLookupError", "gaierror"}),
    ("timeout", _TIMEOUTS),
    ("connect", {"DownloadConnectionRefusedError", "ConnectError", "ClientConnectorError"}),
    ("dropped", {"DownloadFailedError", "ResponseFailed", "ConnectionLost", "TunnelError"}),
)
_OUR_OWN_ERRORS = {errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM}
#: Cloudflare's ways to say that the site behind it has failed. Scrapy knows only two of them.
_GATEWAY_ERRORS = {*range(520, 528), 530}
#: A larger page is not fetched again as a check.
_LARGEST_CHECK = 2**20


class Classifier:
    def __init__(
        self, config: Config, settings: BaseSettings, rules: Mapping[str, FailureRule]
    ) -> None:
        self._rules = rules
        self._by_exception = {
            key: chosen for key, chosen in config.failures.items() if isinstance(key, type)
        }
        self._retry_codes = {
            values.whole(0)("An item of RETRY_HTTP_CODES", code)
            for code in settings.getlist("RETRY_HTTP_CODES")
        }
        self._error_codes = self._retry_codes.copy()
        if not is_chosen(settings, "RETRY_HTTP_CODES"):
            self._error_codes |= _GATEWAY_ERRORS
        self._detects_bans = config.detect_bans
        self._quotas = headers.Quotas()
        self._retry_exceptions = tuple(map(load_object, settings.getlist("RETRY_EXCEPTIONS")))

    def response(
        self, request: Request, response: Response, lease: Lease, now: float
    ) -> FetchResult:
        status = response.status
        proxied = lease.route is not None
        quota = self._quotas.read(response, lease.record.queue.host, lease.started, now)
        may_state_wait = status in (403, 429, 503) or status in self._error_codes
        retry_after = headers.retry_after(response) if may_state_wait else None
        if status in (403, 429, 503) and quota is not None and not quota.remaining:
            retry_after = retry_after or quota.reset_in
        if (
            status == 429
            or (status in (403, 503) and retry_after is not None)
            or (status == 403 and headers.has_no_quota_left(response))
        ):
            kind = "throttled"
        elif status == 503:
            kind = "server" if proxied else "unavailable"  # A proxy with no way out says this too.
        elif status == 407 and proxied:
            kind = "proxy"
        else:
            kind = "server" if status in self._error_codes else ""
        # Through a proxy, it would be the proxy that is banned.
        may_be_ban = status in BAN_STATUSES and kind != "throttled" and not proxied
        result = FetchResult(
            responded=True,
            rule=self._rules.get(kind),
            detail=f"HTTP {status}",
            retry_after=retry_after or 0.0,
            quota=quota,
            is_forbidden=status == 403,
            is_client_error=400 <= status < 500,
            is_good=200 <= status < 300 and _may_be_a_check(request, response),
            is_served=200 <= status < 300 and request.method != "GET",
            may_be_ban=may_be_ban and self._detects_bans,
            is_cached=lease.purpose is Purpose.CHECK and headers.is_from_cache(response),
        )
        if (vendor := challenger_by_headers(response)) and self._heeds_challenge(lease, status):
            challenge = self.refusal(response, f"a challenge from {vendor}")
            return challenge._replace(retry_after=result.retry_after)
        return result

    def challenge_in_body(self, response: Response, lease: Lease) -> FetchResult | None:
        vendor = challenger_by_body(response)
        if vendor and self._heeds_challenge(lease, response.status):
            return self.refusal(response, f"a challenge from {vendor}")
        return None

    def refusal(self, response: Response, how: str = "declared a refusal") -> FetchResult:
        detail = f"HTTP {response.status}, {how}"
        return FetchResult(
            responded=True, rule=self._rules["banned"], detail=detail, may_be_ban=True
        )

    def is_ours_to_retry(self, response: Response, kind: str) -> bool:
        """Whether RetryMiddleware does not know the status, and the user has not ruled it out."""
        status = response.status
        return status not in self._retry_codes and (
            kind == "banned" or status not in (407, 429, 503)
        )

    def exception(self, exception: Exception, *, proxied: bool) -> FetchResult:
        if isinstance(exception, StopDownload):
            return FetchResult(responded=True)
        causes = list(_causes(exception))
        kind = self._kind(causes)
        # Through a proxy, only a failed handshake is known to be the target's doing.
        if proxied and kind not in (None, "tls", "local"):
            return FetchResult(
                responded=False, rule=self._rules["proxy"], detail=describe(exception)
            )
        rule = self._rules[kind] if kind else None
        for cls, chosen in self._by_exception.items():
            if any(isinstance(cause, cls) for cause in causes):
                rule = override_rule(rule or self._rules["dropped"], chosen)
                break
        may_be_ban = kind == "dropped" and _CUT_SHORT.isdisjoint(_class_names(causes))
        may_be_ban = may_be_ban and self._detects_bans
        return FetchResult(
            responded=False, rule=rule, detail=describe(exception), may_be_ban=may_be_ban
        )

    def is_named(self, exception: Exception) -> bool:
        """Whether VISITSTATE_FAILURES has a rule for this very exception."""
        named = tuple(self._by_exception)
        return any(isinstance(cause, named) for cause in _causes(exception))

    def _heeds_challenge(self, lease: Lease, status: int) -> bool:
        """An error status is left to a project's proxy middleware, and to RFC 9309."""
        is_for_a_page = lease.purpose in (Purpose.PAGE, Purpose.CHECK)
        return self._detects_bans and (status < 400 or (is_for_a_page and lease.route is None))

    def _kind(self, causes: list[BaseException]) -> str | None:
        if any(_error_number(cause) in _OUR_OWN_ERRORS for cause in causes):
            return "local"
        names = _class_names(causes)
        for kind, markers in _KINDS:
            if names & markers:
                return "dropped" if kind == "tls" and _is_cut_off(causes) else kind
        return "dropped" if isinstance(causes[0], self._retry_exceptions) else None


def _may_be_a_check(request: Request, response: Response) -> bool:
    is_page = SITEMAP not in request.meta and IS_LOGIN not in request.meta
    return is_page and request.method == "GET" and len(response.body) <= _LARGEST_CHECK


def describe(exception: BaseException) -> str:
    """The innermost cause, which is the one that says what happened."""
    *_, cause = _causes(exception)
    if type(cause).__name__ == "CancelledError":
        cause = exception
    return printable(f"{type(cause).__name__}: {cause}".rstrip(":. "), limit=200)


def _causes(exception: BaseException, depth: int = 0) -> Iterator[BaseException]:
    yield exception
    reasons: Any = getattr(exception, "reasons", None)
    is_listed = isinstance(reasons, list | tuple)
    # Twisted lists failures, and Scrapy's HTTP/2 client bare exceptions too.
    inner = [getattr(each, "value", each) for each in reasons] if is_listed else []
    for cause in (exception.__cause__, *inner):
        if isinstance(cause, BaseException) and depth < 8:
            yield from _causes(cause, depth + 1)


def _class_names(causes: list[BaseException]) -> set[str]:
    classes = (cls for cause in causes for cls in type(cause).__mro__)
    return {name for cls in classes for name in (cls.__name__, f"{cls.__module__}.{cls.__name__}")}


def _error_number(exception: BaseException) -> object:
    # TLS and resolver errors number their own codes.
    if type(exception).__module__ in ("ssl", "socket"):
        return None
    number = getattr(exception, "errno", None) or getattr(exception, "osError", None)
    return number if isinstance(number, int) else None


def _is_cut_off(causes: list[BaseException]) -> bool:
    """Whether a TLS error only says that the peer went away without a goodbye."""
    return any("unexpected eof" in str(cause).lower() for cause in causes)
