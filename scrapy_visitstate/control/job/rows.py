"""A visit state as a row of a list, with its trouble and its next try in words."""

from dataclasses import dataclass, fields

from ...common.origins import Target
from ...common.text import duration
from ...frontier.outcomes import PURGED_BY_ORDER
from ...frontier.records import Place
from ...frontier.states import LOGIN_FAILURE, Wait
from ...frontier.status.live import TROUBLES
from ...frontier.status.sentences import cause_in_words
from ...frontier.status.snapshots import QueueSnapshot
from .editor import each
from .job import Job

_WAITS = {Wait.TURN.value: "its turn", Wait.PROBE.value: "a first answer"}


@dataclass(frozen=True, slots=True)
class HostRow(QueueSnapshot):
    #: Its reason, as part of a sentence.
    cause: str = ""
    #: When it is next asked for a page, or what that waits for.
    next_try: str = ""


def host_rows(job: Job, queues: list[QueueSnapshot]) -> list[HostRow]:
    rows = []
    for queue in queues:
        facts = {field.name: getattr(queue, field.name) for field in fields(QueueSnapshot)}
        if queue.broken or not (queue.queued or queue.in_process):
            facts["rate"] = None
        cause = cause_in_words(queue.reason)
        rows.append(HostRow(**facts, cause=cause, next_try=_next_try(job, queue)))
    return rows


def _next_try(job: Job, queue: QueueSnapshot) -> str:
    is_troubled = queue.condition in TROUBLES
    if queue.condition == "frozen":
        is_login = queue.reason.startswith(LOGIN_FAILURE)
        return "after unfreeze" + (", or in the next run" if is_login else "")
    if queue.condition == "purged" and queue.reason == PURGED_BY_ORDER:
        return "after revive"
    if queue.condition == "purged":
        return "no more tries in this run"
    if not (queue.queued or queue.in_process):
        if not is_troubled:
            return ""
        return "at its next revisit" if queue.revisits else "no more tries"
    if not job.archive.is_running:
        return "in the next run"
    if job.is_paused:
        return "after resume"
    due_in = queue.due_in
    if is_troubled and queue.waits_for is None and not queue.in_process:
        due_in = _first_retry(job, queue)
    wait = _WAITS.get(queue.waits_for or "", queue.waits_for)
    if due_in is None:
        return f"waits for {wait}" if wait else "now"
    return f"in {duration(due_in)}" + (f" ({wait})" if wait else "")


def _first_retry(job: Job, queue: QueueSnapshot) -> float | None:
    """Return the seconds until the first of its retries, if it has nothing else."""
    if queue.state.value == "ready":
        return None
    target = Target(queue.host, queue.origin)
    batch = next(each(job.queries.batches(target, [Place.DELAYED], dormant=False)), [])
    first = min((record.not_before for record in batch), default=0.0) - job.archive.clock()
    return first if first > 0 else None
