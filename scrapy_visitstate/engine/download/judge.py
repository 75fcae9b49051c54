"""Gives each response its one verdict."""

from collections.abc import Callable

from scrapy import Request
from scrapy.http import HtmlResponse, Response, TextResponse

from ...common.logs import get_logger
from ...frontier.lease import Purpose
from ..config.settings import Config
from .classify import Classifier
from .download import Download, Owner, Verdict
from .processors import Chain, Processor

logger = get_logger(__name__)


class Judge:
    """A response is judged when it arrives, and again once the middlewares have unpacked it."""

    def __init__(self, config: Config, classifier: Classifier, chain: Chain) -> None:
        self._is_refusal = config.is_refusal
        self._classifier = classifier
        self._chain = chain

    def verdict(self, download: Download, response: Response, *, can_read: bool) -> Verdict:
        """The first check that holds decides. Those that read the page wait for ``can_read``."""
        status, result = response.status, download.result
        kind = result.rule.kind if result.rule else None

        if kind == "banned":  # Its headers show a challenge.
            return Verdict.CHALLENGE
        if kind == "throttled":
            return Verdict.THROTTLED
        if status == 304:
            return Verdict.NOT_MODIFIED
        if can_read and self._shows_challenge(download, response):
            return Verdict.CHALLENGE
        if can_read and self._is_refusal and not kind and self._is_declared(download, response):
            return Verdict.DECLARED_REFUSAL
        if can_read and self._chain.first(Processor.is_logged_out, download, response):
            return Verdict.LOGGED_OUT
        if kind or (result.may_be_ban and (can_read or not download.has_login)):
            return Verdict.FAILURE
        if 300 <= status < 400:
            return Verdict.REDIRECT
        if can_read and self._chain.first(Processor.is_unchanged, download, response):
            return Verdict.UNCHANGED
        return Verdict.PAGE

    def _shows_challenge(self, download: Download, response: Response) -> bool:
        """If its page is a challenge, that becomes the download's result."""
        lease = download.lease
        challenge = self._classifier.challenge_in_body(response, lease) if lease.limiters else None
        if challenge is not None:
            download.result = challenge
        return challenge is not None

    def _is_declared(self, download: Download, response: Response) -> bool:
        """Ask VISITSTATE_IS_REFUSAL, which is written for the site's pages."""
        if download.lease.exempt or download.owner is Owner.ROBOTS:
            return False
        if download.lease.purpose is Purpose.NETWORK_PROBE:  # That asks for robots.txt too.
            return False
        is_html_page = response.status == 200 and isinstance(response, HtmlResponse)
        if download.owner is Owner.SITEMAP and not (is_html_page or is_redirect(response)):
            return False
        try:
            response.request = response.request or download.request
            return holds_for(self._is_refusal, download.request, response)
        except Exception:
            logger.exception("VISITSTATE_IS_REFUSAL failed on %s, which goes on", response)
            return False


def is_read_on_arrival(response: Response) -> bool:
    """Only a redirect or an error is, if it can be, since a middleware may take it away."""
    if response.status < 400:
        return response.status >= 300
    return b"Content-Encoding" not in response.headers


def is_redirect(response: Response) -> bool:
    return 300 <= response.status < 400


def has_page(request: Request, response: Response) -> bool:
    """Whether the response's body is where a page of the site would be."""
    if is_redirect(response) or response.status >= 500 or request.method == "HEAD":
        return False
    if response.status == 204:
        return False
    return isinstance(response, TextResponse) or not response.body


def holds_for(test: Callable[[Response], object], request: Request, response: Response) -> bool:
    """Ask a function of the project's about a response.

    A function that looks for what a page lacks, such as a sign-out link, holds for any redirect or
    image. So of a response with no page, it is believed only if it does not hold for a blank page.
    """
    if not test(response):
        return False
    if has_page(request, response):
        return True
    try:
        return not test(HtmlResponse(request.url, body=b"<html></html>", request=request))
    except Exception:  # As from response.json(). So it does not hold for a blank page.
        return True
