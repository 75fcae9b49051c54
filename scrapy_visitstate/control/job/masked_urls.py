"""Finds the requests that a masked URL stands for."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

from ...common.origins import target_of_url
from ...frontier.outcomes import Outcome
from ...frontier.status.history import alike, attempts_at, chain_to, is_shown_as
from ...frontier.status.queries import BATCH, Explanation
from .editor import at_once, complete
from .job import Job

_ENDINGS = {
    Outcome.SUCCEEDED: Outcome.SUCCEEDED,
    Outcome.HTTP_ERROR: Outcome.SUCCEEDED,
    Outcome.CALLBACK_ERROR: Outcome.SUCCEEDED,
    Outcome.PIPELINE_ERROR: Outcome.SUCCEEDED,
    Outcome.REDIRECTED: Outcome.REPLACED,
}


def urls_behind(job: Job, shown: str, entry_id: str | None = None) -> Iterator[str]:
    """The failed requests, beginning with that of the log entry, and then the queued ones."""
    failed = sorted(_failed(job, shown), key=lambda found: str(found[0]) != entry_id)
    queued = (record.url for batch in job.batches(target_of_url(shown)) for record in batch)
    seen = set()
    for url in chain((url for _, url in failed), queued):
        if url not in seen and is_shown_as(url, shown):
            seen.add(url)
            yield url


def explain_from_log(job: Job, shown: str) -> Explanation:
    """Of a request that has ended well, the job keeps no URL but the masked one in its log."""
    queue = next(iter(job.queues(target_of_url(shown))), None)
    attempts = complete(attempts_at(job.archive, at_once, shown))
    if not attempts:
        return Explanation(shown, "never_seen", "it is masked, so try the whole URL", queue=queue)
    last = attempts[-1]
    # Downloads that were never queued, such as those of sitemaps, have no final entry.
    ending = _ENDINGS.get(last.outcome, last.outcome) if last.final else Outcome.SUCCEEDED
    found_via = complete(chain_to(job.archive, at_once, last))
    return Explanation(
        shown, ending.value, last.detail or "", queue=queue, attempts=attempts, found_via=found_via
    )


def _failed(job: Job, shown: str) -> Iterator[tuple[int, str]]:
    """The id of each final entry, and the URL of its request."""
    after = 0
    while batch := complete(at_once(partial(job.archive.list_failed, alike(shown), BATCH, after))):
        after = batch[-1][1].id
        yield from ((entry.id, record.url) for entry, record in batch)
