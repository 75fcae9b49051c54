"""The crawl log's entries, one for each attempt and each refusal, and the filter over them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from ..common.masking import masked
from ..common.origins import Target
from ..common.patterns import matches
from ..common.text import printable
from .outcomes import FAILED, LOGGED, Ending, Outcome
from .records import Record

LONGEST_URL = 8000
LONGEST_TEXT = 200


class PageChange(str, Enum):
    """What a visit to a recurring page has found. The values are stored."""

    NEW = "new"
    CHANGED = "changed"
    UNCHANGED = "unchanged"
    GONE = "gone"

    def __str__(self) -> str:
        return self.value


#: The names that a filter takes.
OUTCOME_NAMES = {"failed": FAILED, **{outcome.value: (outcome,) for outcome in LOGGED}}


@dataclass(slots=True)
class LogEntry:
    """One attempt or refusal. A field that does not apply, or is not known, is None."""

    url: str
    host: str
    outcome: Outcome
    #: In seconds since 1970.
    start: float
    #: Whether this is how its request has ended. It turns false if that is queued again.
    final: bool = True
    method: str | None = None
    #: None if nothing was sent.
    duration: float | None = None
    address: str | None = None
    status: int | None = None
    failure: str | None = None
    detail: str | None = None
    bytes: int | None = None
    content_type: str | None = None
    attempt: int | None = None
    depth: int | None = None
    found_on: str | None = None
    redirect: str | None = None
    task: str | None = None
    worker: str | None = None
    change: str | None = None
    #: Given by the store, in the order of writing.
    id: int = 0

    @classmethod
    def of_removal(cls, record: Record, ending: Ending, now: float) -> LogEntry:
        """Return the entry for a request that is removed from its queue, never handed out."""
        outcome = ending.outcome
        detail = for_log(ending.detail, LONGEST_TEXT)
        return cls(for_log(record.url), record.queue.host, outcome, now, detail=detail or None)

    @property
    def cause(self) -> str:
        return cause_of(self.outcome, self.status, self.failure)


def cause_of(outcome: Outcome, status: int | None, failure: str | None) -> str:
    """Return a few words by which to count the requests that failed."""
    particular = failure if status is None else f"HTTP {status}"
    has_more = particular and outcome in (Outcome.HTTP_ERROR, Outcome.GIVEN_UP)
    return f"{outcome} ({particular})" if has_more else outcome.value


def for_log(text: str, limit: int = LONGEST_URL) -> str:
    """Return a URL or another text as the log keeps it: masked, printable and cut short."""
    return printable(masked(text[: 2 * LONGEST_URL]), 40 if text.startswith("data:") else limit)


def parse_status(text: str) -> tuple[int, int]:
    """Return the least and the greatest status that a code or a class stands for."""
    if not re.fullmatch(r"[1-9](?:[0-9]{2}|xx)", text := text.strip().lower()):
        raise ValueError(f"{text!r} is not a status such as 404, or a class such as 4xx")
    return int(text.replace("x", "0")), int(text.replace("x", "9"))


def parse_outcome(text: str) -> tuple[Outcome, ...]:
    if (name := re.sub("[ -]", "_", text.strip().lower())) not in OUTCOME_NAMES:
        raise ValueError(f"{text!r} is none of the outcomes {', '.join(OUTCOME_NAMES)}")
    return OUTCOME_NAMES[name]


def parse_change(text: str) -> PageChange:
    if (name := text.strip().lower()) not in list(PageChange):
        raise ValueError(f"{text!r} is none of {', '.join(PageChange)}")
    return PageChange(name)


class LogFilter(NamedTuple):
    """Chooses the entries that pass each part that is given. Orders store it as a list."""

    host: str | None = None
    origin: str | None = None
    statuses: tuple[tuple[int, int], ...] = ()
    outcomes: tuple[Outcome, ...] = ()
    #: For the whole URL. It has been through ``spell_url_pattern``.
    pattern: str | None = None
    task: str | None = None
    since: float | None = None
    until: float | None = None
    only_final: bool = False
    #: Masked, and with no fragment.
    url: str | None = None
    changes: tuple[PageChange, ...] = ()
    #: A pattern in lower case, for the whole URL in lower case.
    search: str | None = None

    @classmethod
    def from_json(cls, parts: list[Any]) -> LogFilter:
        chosen = cls(*parts)
        return chosen._replace(
            outcomes=tuple(map(Outcome, chosen.outcomes)),
            changes=tuple(map(PageChange, chosen.changes)),
        )

    def within(self, target: Target | None) -> LogFilter:
        return self._replace(host=target.host, origin=target.origin) if target else self

    @property
    def patterns(self) -> list[str]:
        """The patterns that a URL must all match, masked as the log's URLs are."""
        patterns = [masked(self.pattern)] if self.pattern else []
        if self.origin:
            patterns.append(f"{self.origin}/*")
        return patterns

    def matches(self, entry: LogEntry) -> bool:
        status = entry.status or 0
        return (
            self.host in (None, entry.host)
            and self.task in (None, entry.task)
            and self.url in (None, entry.url.partition("#")[0])
            and (not self.statuses or any(low <= status <= high for low, high in self.statuses))
            and (not self.outcomes or entry.outcome in self.outcomes)
            and (not self.changes or entry.change in self.changes)
            and (self.since is None or entry.start >= self.since)
            and (self.until is None or entry.start < self.until)
            and (entry.final or not self.only_final)
            and (self.search is None or matches(self.search, entry.url.lower()))
            and all(matches(pattern, entry.url) for pattern in self.patterns)
        )
