"""The answer to ``why``: what a URL waits for, or what became of it."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from ...common.text import duration
from ..answers import Found
from ..crawl_log import LogEntry
from ..outcomes import Outcome
from ..records import Place, Record
from ..states import LOGIN_FAILURE, QueueState, Wait
from .snapshots import QueueSnapshot


@dataclass(frozen=True, slots=True)
class Explanation:
    """What a URL waits for, or what became of it. ``str()`` puts it in words."""

    url: str
    status: str
    detail: str = ""
    #: 1 for the next request to leave its queue.
    position: int | None = None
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
    #: That of a queued request, its host's included, and that of the better ones that it waits for.
    priority: int | None = None
    behind: int | None = None

    def __str__(self) -> str:
        status = "skipped as a trap" if self.status == "trap" else self.status.replace("_", " ")
        parts = [status + (f": {self.detail}" if self.detail else "")]
        if self.position is not None:
            parts.append(f"at about position {self.position}")
        if self.failures:
            parts.append(f"after these failures: {', '.join(self.failures)}")
        if self.behind is not None:
            own = f"{self.priority}, and those that are being fetched have {self.behind}"
            parts.append(f"behind better requests: its priority is {own}")
        elif self.waits_for:
            parts.append(f"held back by {self.waits_for}")
        if self.due_in is not None:
            parts.append(f"due in about {duration(self.due_in)}")
        notes = [str(self.revisit)] if self.revisit else []
        fetches = [each for each in self.attempts if each.outcome is not Outcome.CHECK]
        last = fetches[-1] if fetches and self.status == "fetched" else None
        if last is not None and last.outcome in (Outcome.CALLBACK_ERROR, Outcome.PIPELINE_ERROR):
            notes.append(f"its {last.outcome.value.partition('_')[0]} raised {last.detail}")
        if self.status == "never_seen" and self.attempts:
            notes.append("the log has it as another kind of request, such as a POST")
        if self.status == "queued" and self.queue is not None and self.queue.learned:
            notes.append(f"its host is slowed to {self.queue.learned}")
        if self.status == "queued" and self.queue and self.queue.reason.startswith(LOGIN_FAILURE):
            cause = self.queue.reason.removeprefix(LOGIN_FAILURE)
            notes.append(f"its site's login has failed: {cause}")
        return "; ".join([f"{self.url} is {', '.join(parts)}", *notes])


def explain_wait(
    url: str, found: Found, record: Record, queue: QueueSnapshot, now: float, level: int | None
) -> Explanation:
    priority = record.priority + queue.priority
    explain = partial(Explanation, url, failures=record.failures, queue=queue, priority=priority)
    if found.place is Place.DELAYED:
        own_wait = "its revisit interval" if record.recurs else "a wait of its own"
        return explain("queued", waits_for=own_wait, due_in=max(0.0, record.not_before - now))
    if record.url in queue.in_process:
        return explain("under_way")
    if queue.state is QueueState.PURGED and not record.queue.exempt:
        return explain(Outcome.PURGED.value, queue.reason)
    ahead = max(0, found.ahead - len(queue.in_process))
    could_go = queue.state is QueueState.READY or queue.waits_for == Wait.TURN.value
    if could_go and level is not None and priority < level:
        return explain("queued", position=ahead + 1, waits_for="better requests", behind=level)
    due_in = None
    if queue.state not in (QueueState.FROZEN, QueueState.INACTIVE) and (queue.rate or not ahead):
        due_in = (queue.due_in or 0.0) + ahead / (queue.rate or 1.0)
    return explain("queued", position=ahead + 1, waits_for=queue.waits_for, due_in=due_in)
