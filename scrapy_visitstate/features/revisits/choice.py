"""Says which requests recur, by their meta and by VISITSTATE_REVISIT_PATTERNS."""

from scrapy import Request

from ...common.logs import get_logger
from ...engine.config import values
from ...exceptions import ConfigurationError
from ...frontier.records import FILTERED, RECURRING
from .settings import Settings

logger = get_logger(__name__)

REVISIT = "visitstate_revisit"
WANTS_UNCHANGED = "visitstate_revisit_unchanged"
_METHODS = ("GET", "HEAD")


class RevisitChoice:
    def __init__(self, settings: Settings, *, durable: bool) -> None:
        self._patterns = settings.revisit_patterns
        #: The least and the most interval. It is None once the user has been warned of them.
        self._bounds: tuple[float, float] | None = settings.revisit_min, settings.revisit_max
        self._can_recur = durable or settings.revisit_forever
        self._is_futile = not self._can_recur

    def of(self, request: Request, *, is_listed: bool) -> bool | float:
        """Say whether a request recurs: False, True, or its first interval.

        The meta key is removed, so that no link inherits it.
        """
        asked = request.meta.pop(REVISIT, None)
        usual = is_listed and self._can_recur
        if asked is None and not self._patterns:
            return usual
        if request.dont_filter and request.meta.get("retry_times"):
            return False
        choice = self._by_pattern(request, usual) if asked is None else _checked(request, asked)
        if choice is not False and self._is_futile:
            self._is_futile = False
            logger.warning(
                "No page will be revisited: that takes JOBDIR and another run, or "
                "VISITSTATE_REVISIT_FOREVER."
            )
        bounds = None if isinstance(choice, bool) else self._bounds
        if bounds and not bounds[0] <= choice <= bounds[1]:
            logger.warning(
                "%s asks for an interval of %g s. Like any other, it is kept between "
                "VISITSTATE_REVISIT_MIN (%g) and VISITSTATE_REVISIT_MAX (%g).",
                request,
                choice,
                *bounds,
            )
            self._bounds = None
        return choice

    def namespace_of(self, url: str) -> bytes:
        """Return the namespace that the key of a plain GET request for this URL is in."""
        matches = (value for regex, value in self._patterns.items() if regex.search(url))
        return FILTERED if next(matches, False) is False else RECURRING

    def _by_pattern(self, request: Request, usual: bool) -> bool | float:
        if request.method not in _METHODS:
            return False
        matches = (value for regex, value in self._patterns.items() if regex.search(request.url))
        return next(matches, usual)


def _checked(request: Request, asked: object) -> bool | float:
    try:
        choice = values.switch_or_seconds(f"meta[{REVISIT!r}]", asked)
    except ConfigurationError as error:
        logger.error("%s %s is queued, but will not recur.", error, request)
        return False
    if choice is not False and request.method not in _METHODS:
        logger.error("Only GET and HEAD can recur. %s is queued, but will not.", request)
        return False
    return choice
