"""What the frontier raises."""

from scrapy.exceptions import IgnoreRequest

from .common.masking import masked


class ConfigurationError(ValueError):
    """The crawl cannot start, because of a setting, its job or this version of Scrapy."""

    def __str__(self) -> str:
        return masked(super().__str__())


class FrontierClosed(RuntimeError):
    """The frontier is used before its crawl has opened, or after it has closed."""


class RequestRefused(IgnoreRequest):
    """The frontier will not download this request.

    This is the base of the exceptions below, which reach errbacks. It is an ``IgnoreRequest``, and
    has the attributes ``origin`` and ``reason``.
    """

    _summary = "Refused"

    def __init__(self, origin: str, reason: str = "") -> None:
        super().__init__(origin, reason)
        self.origin = origin
        self.reason = reason

    def __str__(self) -> str:
        summary = self._summary.format(origin=self.origin)
        return masked(f"{summary}: {self.reason}" if self.reason else summary)


class HostPurged(RequestRefused):
    """The site has been given up, for its failures or by an order."""

    _summary = "{origin} was purged"


class HostFrozen(RequestRefused):
    """The host is frozen, and this download, such as a pipeline's, has no queue to wait in."""

    _summary = "{origin} is frozen"


class HostBlocked(RequestRefused):
    """The host is blocked by a setting, or a public page has led to a private address."""

    _summary = "{origin} is blocked"


class BudgetExhausted(RequestRefused):
    """The host or its domain has had all the pages that it may."""

    _summary = "The budget for {origin} is spent"


class URLExcluded(RequestRefused):
    """The URL matches a rule of ``exclude``, or is a link that logs out."""

    _summary = "This URL of {origin} is excluded"


class ForbiddenByRobots(RequestRefused):
    """robots.txt disallows the URL."""

    def __str__(self) -> str:
        return "Forbidden by robots.txt"  # Errbacks written for Scrapy look for these words.


class RobotsUnreachable(RequestRefused):
    """robots.txt could not be fetched, so nothing is known to be allowed."""

    _summary = "The robots.txt of {origin} is unreachable"


class CrawlerTrap(RequestRefused):
    """The URL has been skipped as a part of a crawler trap."""

    _summary = "This URL of {origin} is skipped as a crawler trap"


class LoggedOut(RequestRefused):
    """This page still looks logged out after several new logins, though other pages work."""

    _summary = "{origin} keeps asking for a login"


class AskedToWait(RequestRefused):
    """The site asks for a longer wait than the crawl allows, and there is no job to resume."""

    _summary = "{origin} has asked the crawl to wait"


class Challenged(RequestRefused):
    """A bot filter keeps answering with a challenge page that has a status such as 200."""

    _summary = "{origin} does not serve this page"


class MalformedURL(RequestRefused):
    """The URL names no host and port that could be reached."""

    _summary = "Malformed URL"


class RequestUnstorable(RequestRefused):
    """The request cannot be queued, because some part of it cannot be stored."""

    _summary = "The request cannot be queued"
