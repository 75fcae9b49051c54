"""Says what an operator can do next about a URL."""

from urllib.parse import urlsplit

from ...common.masking import MASK, masked
from ...common.text import plural
from ...frontier.outcomes import PURGED_BY_ORDER, Outcome
from ...frontier.states import Wait
from ...frontier.status.explanation import Explanation
from .job import Job

#: By how its last attempt ended, what to do before it is retried.
_BEFORE_A_RETRY = {
    Outcome.GIVEN_UP: "To try it again",
    Outcome.HTTP_ERROR: "To try it again",
    Outcome.IGNORED: "To try it again",
    Outcome.CALLBACK_ERROR: "Once the callback is mended",
    Outcome.PIPELINE_ERROR: "Once the pipeline is mended",
    Outcome.FORBIDDEN: "If the site changes its robots.txt",
    Outcome.ROBOTS_UNREACHABLE: "The next run tries it again. To do so now",
    Outcome.PURGED: "The next run tries it again. To do so now",
    Outcome.BLOCKED: "Once the settings allow it",
    Outcome.OVER_BUDGET: "Once the limit is raised",
    Outcome.TRAP: "To fetch it anyway",
}
#: By what its host waits for, the sub-command that ends the wait.
_ENDS_WAIT = {
    Wait.FREEZE.value: "unfreeze",
    Wait.SNOOZE.value: "wake",
    Wait.BACKOFF.value: "wake",
}


def remark_on(job: Job, found: Explanation) -> str:
    """Return what else there is to know about a URL, and what to do next. It may be empty."""
    status, queue = found.status, found.queue
    sentences = []
    pages_left = queue.pages_left if queue else None
    if status == "queued" and pages_left is not None and (found.position or 0) > pages_left:
        sentences.append("It is beyond its host's budget.")
    if status in ("queued", "under_way") and job.condition != "running":
        is_silent = job.condition == "unresponsive"
        sentences.append(
            "The crawl does not respond." if is_silent else "The crawl is not running."
        )
    elif status == "never_seen" and (added := job.archive.inbox_size("urls")):
        sentences.append(f"The crawl has yet to take {plural(added, 'added URL')}.")
    elif status == "fetched" and not found.attempts and job.log_gap:
        sentences.append(job.log_gap)
    return " ".join(filter(None, [*sentences, _next_step(job, found)]))


def _retry_words(found: Explanation) -> list[str]:
    """Return the sub-command that queues the URL again, if it has failed and can be."""
    last = found.last_attempt
    if last is None or not last.final or last.outcome.status != found.status:
        return []
    if last.outcome not in _BEFORE_A_RETRY or found.detail == PURGED_BY_ORDER:
        return []
    return ["retry", "--outcome", last.outcome.value, "--match", last.url]


def _next_step(job: Job, found: Explanation) -> str:
    origin = found.queue.origin if found.queue else ""
    if (words := _retry_words(found)) and found.last_attempt:
        return f"{_BEFORE_A_RETRY[found.last_attempt.outcome]}: {job.command(*words)}"
    if found.status == "queued" and job.is_paused:
        return f"The crawl is paused. To go on: {job.command('resume')}"
    if found.status == "queued" and found.waits_for in _ENDS_WAIT:
        return f"To end the wait: {job.command(_ENDS_WAIT[found.waits_for], origin)}"
    if found.waits_for == Wait.LOGIN.value and found.queue and found.queue.condition == "frozen":
        return (
            f"Once the login is mended, run the crawl again, or: {job.command('unfreeze', origin)}"
        )
    if found.detail == PURGED_BY_ORDER:
        return f"To undo that: {job.command('revive', origin)}"
    if found.status == Outcome.EXCLUDED and found.detail.startswith("by "):
        return f"To list the rules, and then --undo one: {job.command('exclude')}"
    if found.status == Outcome.DELETED and MASK not in masked(found.url):
        return f"To have it accepted again: {job.command('forget', found.url)}"
    if found.status == "never_seen" and not (found.detail or job.archive.inbox_size("urls")):
        return _why_unseen(job, found.url)
    return ""


def _why_unseen(job: Job, url: str) -> str:
    """Scrapy drops a link before the job hears of it, so go by the last run's rules."""
    domains, depth = job.setup.get("allowed_domains"), job.setup.get("depth_limit")
    host = urlsplit(url).hostname
    # As in Scrapy's offsite filter, an entry with a capital letter or a port matches nothing.
    if host and domains and not any(f".{host}".endswith(f".{each}") for each in domains):
        return f"Links to it are dropped, as the spider's allowed_domains do not have {host}."
    causes = ["No page has led to it so far", "the spider has not followed the link"]
    if domains is None:
        causes.append("its host is not in allowed_domains")
    if depth:
        causes.append(f"it is more than {plural(depth, 'link')} from a seed (DEPTH_LIMIT)")
    return f"{', or '.join(causes)}. scrapy visitstate add queues a list of URLs."
