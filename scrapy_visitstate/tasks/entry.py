"""What is stored of one URL of a task, and what the user is shown of that."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple
from urllib.parse import urljoin

from ..common.origins import split_origin
from ..common.text import digest_of


class PageOutcome(str, Enum):
    """What has become of one URL of a task. The values are stored."""

    OPEN = "open"
    DOWNLOADED = "downloaded"
    CACHE_HIT = "cache_hit"
    FAILED = "failed"
    CANCELLED = "cancelled"
    #: It was only checked, and has answered well.
    REACHABLE = "reachable"
    #: Not a page: it only stands for the URL that it led to.
    REDIRECTED = "redirected"


#: Of the links to one page, the one that ranks lowest is its way in: depth, then parent.
Rank = tuple[int, str]


@dataclass
class TaskPage:
    """One URL of a task."""

    #: The key of its request in the seen set, in hexadecimal.
    key: str
    url: str = ""
    depth: int = 0
    parent: str = ""
    #: The text, tag and nofollow flag of the link that is its way in.
    anchor: tuple[str, str, bool] | None = None
    link_attributes: dict[str, Any] = field(default_factory=dict)
    page_attributes: dict[str, Any] = field(default_factory=dict)
    outcome: PageOutcome = PageOutcome.OPEN
    status: int | None = None
    error: str | None = None
    #: The key that it redirected to, unless that was filtered.
    target: str | None = None
    #: Whether its links are stored, and whether they have been counted.
    has_links: bool = False
    is_expanded: bool = False
    failure: str | None = None
    #: Where it redirected to, if that was filtered.
    location: str | None = None
    #: Whether it is only to be checked, with no body and no callback.
    is_check: bool = False
    priority: int = 0
    #: The fragment of the URL that it redirected to, which replaces that of a link.
    fragment: str = ""
    cause: str | None = None

    @property
    def rank(self) -> Rank:
        return self.depth, self.parent


class Anchors(NamedTuple):
    """The places in a page that a fragment can name."""

    names: list[str]
    #: False if the page was cut short, or if it is another site's and its scripts may add more.
    are_all: bool


@dataclass(frozen=True, slots=True)
class Result:
    #: After any redirects.
    url: str
    depth: int
    parent: str | None
    #: The HTTP status, if there was a response.
    status: int | None
    attributes: dict[str, Any]
    #: "open", "downloaded", "cache_hit", "reachable", "redirected", "failed" or "cancelled".
    outcome: str
    #: Why it failed, or None.
    error: str | None
    #: The same as one word, for code to test.
    failure: str | None = None
    #: The URLs that it led to, in order.
    redirects: tuple[str, ...] = ()
    #: The kind of failure behind an HTTP error or a purge too, such as "throttled" or "dns".
    cause: str | None = None


def is_malformed(base: str, href: str) -> bool:
    """Whether a link is meant for the web, but cannot be requested."""
    try:
        url = urljoin(base, href)
        return url[:6].lower().startswith(("http:", "https:")) and not split_origin(url)[0]
    except ValueError:
        return True


def malformed_key(text: str) -> str:
    return f"bad {digest_of(text)}"
