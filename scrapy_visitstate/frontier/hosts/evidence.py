"""What a visit state remembers of its pages, to tell whether a failure is the site's."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from os.path import commonprefix

from ...common.containers import NEVER, PAST
from .learning import FIRST_DELAY, LearnedPace

#: How many URLs are remembered of the pages that have worked, and of those that fail.
GOOD_PAGES = 5
FAILING_PAGES = 8
#: So many failures in a row lead to a check.
FEWEST_FAILURES = 3
#: While checks find nothing wrong, that number doubles, up to this.
MOST_FAILURES = 24
#: The most seconds that an inquiry leaves between its requests.
LONGEST_GAP = 10.0


@dataclass(slots=True, eq=False)
class Evidence:
    """A visit state's recent failures. It is made at the first, and is not saved."""

    #: The latest different URLs that have failed since a page last worked.
    failing: list[str] = field(default_factory=list)
    #: The keys of the latest different requests among them. Many POSTs may share one URL.
    requests: list[bytes] = field(default_factory=list)
    #: By section, since when it has been down while other parts of the site work.
    down_since: dict[str, float] = field(default_factory=dict)
    #: The failures since a page or a check last worked, and how many of them lead to a check.
    count: int = 0
    enough: int = FEWEST_FAILURES
    #: The cause of the latest, and when the first came.
    cause: str = ""
    since: float = PAST
    #: When the host was first slowed for them, and whether a check has followed.
    slowed_at: float | None = None
    is_pace_checked: bool = False
    #: When the first of them came that had a Retry-After.
    stated_at: float = NEVER
    #: The pace to go back to if the pages prove to be at fault for their refusals.
    earlier_pace: LearnedPace | None = None
    #: Set once they have. Until the opposite is shown, refusals then do not slow the host.
    pages_refuse: bool = False
    #: A Retry-After that has proved to be for single pages.
    own_wait: float = 0.0
    #: The least time between the requests of an inquiry. It grows while its checks are refused.
    check_gap: float = 0.0
    #: Whether a check has been refused, or a refused page has worked.
    may_have_limit: bool = False
    #: Whether a 403 has proved to be for its page alone.
    has_forbidden_pages: bool = False

    @property
    def are_several(self) -> bool:
        return len(self.failing) > 1 or len(self.requests) > 1

    def note_failure(self, url: str, key: bytes, cause: str, now: float) -> None:
        if cause != self.cause:
            self.cause = cause
            self.enough = FEWEST_FAILURES
        if not self.failing:
            self.since = now
        self.failing = [*(each for each in self.failing if each != url), url][-FAILING_PAGES:]
        if key not in self.requests:
            self.requests = [*self.requests, key][-FAILING_PAGES:]
        self.count += 1

    def note_success(self) -> None:
        self.failing = []
        self.requests = []
        self.count = 0
        self.stated_at = NEVER
        self.slowed_at = None
        self.is_pace_checked = False
        self.enough = max(FEWEST_FAILURES, self.enough - 1)
        self.check_gap = self.check_gap / 2 if self.check_gap > FIRST_DELAY else 0.0

    def note_refused_check(self, first_wait: float) -> None:
        """Widen the gap between checks. ``first_wait`` is that of the refusal's rule."""
        self.check_gap = min(max(4 * self.check_gap, FIRST_DELAY), LONGEST_GAP, 5 * first_wait)
        self.may_have_limit = True

    def note_good_check(self) -> None:
        self.count = 0
        self.enough = min(2 * self.enough, MOST_FAILURES)


def remember(good: list[str], url: str) -> None:
    """Keep the first and the latest good page of each of a few sections of a site."""
    if url in good:
        return
    section = section_of(url)
    alike = [each for each in good if section_of(each) == section]
    if len(alike) > 1:
        good.remove(alike[-1])
    good.append(url)
    if len(good) > GOOD_PAGES:
        # A URL with a query is more likely to work only once, or to do something.
        queries = [each for each in good[:-1] if "?" in each]
        good.remove(queries[0] if queries else good[0])


def likeness(url: str, others: Iterable[str]) -> int:
    """Return the length of the longest prefix that the URL shares with any of the others."""
    return max((len(commonprefix([url, other])) for other in others), default=0)  # noqa: RUF071


def section_of(url: str) -> str:
    """Return the URL's section: its first folder, if any, and a "?" if it has a query."""
    page, query_mark, _ = url.partition("?")
    folder, slash, _ = page.split("/", 3)[-1].partition("/")
    return (folder if slash else "") + query_mark
