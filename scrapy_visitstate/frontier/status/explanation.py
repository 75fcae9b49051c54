"""The answer to ``why``: what a URL waits for, or what became of it."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from ...common.text import duration
from ..answers import Found
from ..crawl_log import LogEntry
from ..outcomes import FAILED, Outcome
from ..records import Place, Record
from ..states import QueueState, Wait
from .live import TROUBLES
from .sentences import (
    BETTER_REQUESTS,
    OWN_WAIT,
    REVISIT_INTERVAL,
    WAITS,
    cause_in_words,
    ending_in_words,
)
from .snapshots import QueueSnapshot

_FOR_TROUBLE = {wait.value for wait in (Wait.FREEZE, Wait.BACKOFF, Wait.THROTTLED, Wait.LOGIN)}


@dataclass(frozen=True, slots=True)
class Explanation:
    """What a URL waits for, or what became of it. ``str()`` puts it in words."""

    url: str
    #: "never_seen", "queued", "under_way", "fetched", "replaced" (as by a redirect), or the crawl
    #: log's outcome for a request that got no response, such as "given_up" or "forbidden".
    status: str
    #: The HTTP status, the URL that replaced it, or the reason.
    detail: str = ""
    #: 1 for the next request to leave its queue.
    position: int | None = None
    #: The limit that holds it or its queue back, such as "host delay".
    waits_for: str | None = None
    #: An estimate, in seconds.
    due_in: float | None = None
    #: The kinds of failure that the attempts of a queued request have met.
    failures: tuple[str, ...] = ()
    queue: QueueSnapshot | None = None
    #: A ``RevisitSnapshot``, if the page recurs.
    revisit: Any = None
    #: From the crawl log: its latest entries, and the pages that led to it, nearest first.
    attempts: tuple[LogEntry, ...] = ()
    found_via: tuple[str, ...] = ()
    #: A queued request's priority plus its host's.
    priority: int | None = None
    #: The higher priority of the requests that it is waiting behind, if any.
    behind: int | None = None

    @property
    def last_attempt(self) -> LogEntry | None:
        fetches = (each for each in reversed(self.attempts) if each.outcome is not Outcome.CHECK)
        return next(fetches, None)

    def __str__(self) -> str:
        sentences = self._of_wait() if self.status == "queued" else self._of_ending()
        if self.revisit:
            sentences.append(f"It is {self.revisit}")
        return " ".join(f"{each}." for each in sentences)

    def _of_ending(self) -> list[str]:
        last = self.last_attempt
        outcome = last.outcome if last and last.outcome.status == self.status else None
        if last is not None and outcome is Outcome.REDIRECTED:
            status = f" (HTTP {last.status})" if last.status else ""
            return [f"{self.url} redirects to {self.detail}{status}"]
        sentences = [f"{self.url} {ending_in_words(self.status, self.detail)}"]
        if last is not None and outcome in (Outcome.CALLBACK_ERROR, Outcome.PIPELINE_ERROR):
            sentences.append(f"Then its {outcome.value.partition('_')[0]} raised {last.detail}")
        if self.status == "never_seen" and self.attempts:
            sentences.append("The log has it as another kind of request, such as a POST")
        return sentences

    def _of_wait(self) -> list[str]:
        last, queue = self.last_attempt, self.queue
        if self.waits_for == REVISIT_INTERVAL:
            if self.revisit and self.revisit.is_gone:
                status = f" (HTTP {last.status})" if last and last.status else ""
                return [f"{self.url} was gone at its last visit{status}"]
            if last is not None and last.outcome in FAILED:
                cause = last.detail or f"HTTP {last.status}"
                return [f"{self.url} could not be had at its last visit ({cause})"]
            return [f"{self.url} is a recurring page, and its next visit is not due yet"]

        place = "" if self.position is None else f", at about place {self.position:,} on its host"
        sentences = [f"{self.url} is queued{place}"]
        if self.failures:
            error = last and (last.detail or (last.status and f"HTTP {last.status}"))
            times = "once" if len(self.failures) == 1 else f"{len(self.failures)} times"
            sentences.append(f"It has failed {times}" + (f", last with {error}" if error else ""))
        if self.behind is not None:
            own = f"its priority is {self.priority}, and those being fetched have {self.behind}"
            sentences.append(f"It waits behind better requests: {own}")
        elif self.waits_for:
            sentences.append(WAITS[self.waits_for])
        if queue is not None and queue.reason and queue.condition in TROUBLES:
            label = "The reason" if self.waits_for in _FOR_TROUBLE else "Its site is in trouble"
            sentences.append(f"{label}: {cause_in_words(queue.reason)}")
        if queue is not None and queue.learned:
            sentences.append(f"Its host is slowed to {queue.learned}")
        if self.due_in is not None:
            sentences.append(f"It is due in about {duration(self.due_in)}")
        return sentences


def explain_wait(
    url: str, found: Found, record: Record, queue: QueueSnapshot, now: float, level: int | None
) -> Explanation:
    priority = record.priority + queue.priority
    explain = partial(Explanation, url, failures=record.failures, queue=queue, priority=priority)
    if found.place is Place.DELAYED:
        own_wait = REVISIT_INTERVAL if record.recurs else OWN_WAIT
        return explain("queued", waits_for=own_wait, due_in=max(0.0, record.not_before - now))
    if record.url in queue.in_process:
        return explain("under_way")
    if queue.state is QueueState.PURGED and not record.queue.exempt:
        return explain(Outcome.PURGED.value, queue.reason)
    ahead = max(0, found.ahead - len(queue.in_process))
    could_go = queue.state is QueueState.READY or queue.waits_for == Wait.TURN.value
    if could_go and level is not None and priority < level:
        return explain("queued", position=ahead + 1, waits_for=BETTER_REQUESTS, behind=level)
    due_in = None
    if queue.state not in (QueueState.FROZEN, QueueState.INACTIVE) and (queue.rate or not ahead):
        due_in = (queue.due_in or 0.0) + ahead / (queue.rate or 1.0)
    return explain("queued", position=ahead + 1, waits_for=queue.waits_for, due_in=due_in)
