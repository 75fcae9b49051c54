"""What can become of a request. Every part of the package uses these words for it."""

from enum import Enum
from typing import NamedTuple

from .records import Place

FETCHED = "fetched"
REPLACED = "replaced"
PURGED_BY_ORDER = "purged by order"


class Outcome(str, Enum):
    """How an attempt ended. The values are stored."""

    SUCCEEDED = "succeeded"
    REDIRECTED = "redirected"
    #: A middleware has put another request in its place.
    REPLACED = "replaced"
    RETRIED = "retried"
    HTTP_ERROR = "http_error"
    GIVEN_UP = "given_up"
    CALLBACK_ERROR = "callback_error"
    PIPELINE_ERROR = "pipeline_error"
    IGNORED = "ignored"
    FORBIDDEN = "forbidden"
    ROBOTS_UNREACHABLE = "robots_unreachable"
    PURGED = "purged"
    BLOCKED = "blocked"
    OVER_BUDGET = "over_budget"
    EXCLUDED = "excluded"
    MALFORMED = "malformed"
    DELETED = "deleted"
    SET_ASIDE = "set_aside"
    LOST = "lost"
    TRAP = "trap"
    #: Only a download that bypasses the queues is refused for this. A queued request waits.
    FROZEN = "frozen"
    # The crawl log gives these for downloads that are not of the spider's queued requests.
    ROBOTS_TXT = "robots_txt"
    CHECK = "check"
    DIRECT = "direct"
    SITEMAP = "sitemap"

    def __str__(self) -> str:
        return self.value

    @property
    def status(self) -> str:
        """The broader word that the seen set keeps, and that ``why`` gives."""
        return _BROADER.get(self, self.value)


_BROADER = {
    Outcome.SUCCEEDED: FETCHED,
    Outcome.HTTP_ERROR: FETCHED,
    Outcome.CALLBACK_ERROR: FETCHED,
    Outcome.PIPELINE_ERROR: FETCHED,
    Outcome.REDIRECTED: REPLACED,
    Outcome.RETRIED: REPLACED,
}

#: What ``retry`` takes unless it is told otherwise: asking again may well go differently.
RETRYABLE = (
    Outcome.GIVEN_UP,
    Outcome.CALLBACK_ERROR,
    Outcome.PIPELINE_ERROR,
    Outcome.FORBIDDEN,
    Outcome.ROBOTS_UNREACHABLE,
    Outcome.PURGED,
    Outcome.BLOCKED,
    Outcome.OVER_BUDGET,
)
#: A request that ends in one of these is kept, so that it can be retried.
KEPT = (*RETRYABLE, Outcome.HTTP_ERROR, Outcome.IGNORED, Outcome.TRAP)
FAILED = (
    *RETRYABLE,
    Outcome.HTTP_ERROR,
    Outcome.IGNORED,
    Outcome.MALFORMED,
    Outcome.SET_ASIDE,
    Outcome.LOST,
)
#: The failures that show the crawl keeping to its rules. They are no sign of trouble.
RULED_OUT = (Outcome.FORBIDDEN, Outcome.BLOCKED, Outcome.OVER_BUDGET, Outcome.IGNORED)
#: Those that an entry of the crawl log can have.
LOGGED = tuple(each for each in Outcome if each is not Outcome.FROZEN)
#: The store counts the requests that have ended under these names.
STATUSES = tuple(dict.fromkeys(each.status for each in Outcome))


class Ending(NamedTuple):
    """An outcome with its detail."""

    outcome: Outcome
    #: The status of a response, the URL of a request's successor, or the reason for a failure.
    detail: str = ""
    #: Where the record is kept, if it may be queued again.
    kept_in: Place | None = None


#: The request goes back to its queue unfetched, and nothing is counted of it.
SENT_BACK = Ending(Outcome.RETRIED)
