"""The sentences about a job that the command and the dashboard both show."""

from ...common.text import duration, plural
from ...frontier.states import Wait
from ...frontier.status.explanation import Explanation
from ...frontier.status.summary import Constraint
from .bottleneck import Bound
from .job import Job
from .status import Status


def state_of(status: Status) -> str:
    if status.condition == "unresponsive":
        return f"unresponsive for {duration(status.silence)}"
    if status.state == "running":
        return "running"
    reason = f": {status.finish_reason}" if status.finish_reason else ""
    return f"{status.state} {duration(status.age)} ago{reason}"


def finish_remark(status: Status) -> str:
    """Return the words that go after the time left, or in its place if that is not known."""
    if status.finish_in is None:
        return "not known yet" if status.queued > status.frozen + status.to_be_refused else ""
    when = "" if status.condition == "running" else "after it resumes, "
    return f"{when}for what is queued now"


def without_bottleneck(status: Status) -> str:
    if status.queued > status.frozen + status.to_be_refused:
        return "Not known yet."
    frozen = (
        f"{plural(status.frozen, 'request')} in frozen queues, until scrapy visitstate unfreeze"
    )
    refused = f"{plural(status.to_be_refused, 'request')} to be refused, for a budget or a purge"
    left = [
        text for text, count in ((frozen, status.frozen), (refused, status.to_be_refused)) if count
    ]
    return f"Left are {', and '.join(left)}." if left else "Nothing waits to be fetched."


def cause_of_bound(bound: Bound) -> str:
    if bound.cause == Wait.LEARNED.value and bound.learned:
        return f"{bound.cause}: {bound.learned}"
    return str(Constraint(bound.cause, bound.setting))


def remark_on(job: Job, explanation: Explanation) -> str:
    """Return what else there is to know about a URL's explanation, or an empty text."""
    status, queue = explanation.status, explanation.queue
    sentences = []
    pages_left = queue.pages_left if queue else None
    if status == "queued" and pages_left is not None and (explanation.position or 0) > pages_left:
        sentences.append("It is beyond its host's budget.")
    if status in ("queued", "under_way") and job.condition != "running":
        is_silent = job.condition == "unresponsive"
        sentences.append(
            "The crawl does not respond." if is_silent else "The crawl is not running."
        )
    elif status == "never_seen" and (added := job.archive.inbox_size("urls")):
        sentences.append(f"The crawl has yet to take {plural(added, 'added URL')}.")
    elif status == "fetched" and not explanation.attempts and job.log_gap:
        sentences.append(job.log_gap)
    return " ".join(sentences)
