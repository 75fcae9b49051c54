"""Chooses the failed requests that a retry takes, from the crawl log."""

from collections.abc import AsyncIterator
from functools import partial

from ...common.masking import MASK, masked
from ...common.patterns import matches
from ..crawl_log import LogEntry, LogFilter
from ..outcomes import KEPT, PURGED_BY_ORDER, RETRYABLE
from ..records import Record
from ..store import Archive, Await

BATCH = 256


def retry_filter(chosen: LogFilter, now: float) -> LogFilter:
    """What fails after ``now`` is left out, or a retry of requests that fail would never end."""
    outcomes = chosen.outcomes or (KEPT if chosen.statuses else RETRYABLE)
    until = now + 0.001 if chosen.until is None else min(chosen.until, now + 0.001)
    return chosen._replace(outcomes=outcomes, until=until)


async def failed_requests(
    archive: Archive, wait: Await, chosen: LogFilter
) -> AsyncIterator[list[tuple[LogEntry, Record]]]:
    """A purge by order is undone only by another order."""
    after = 0
    while batch := await wait(partial(archive.list_failed, chosen, BATCH, after)):
        after = batch[-1][1].id
        yield [
            (entry, record)
            for entry, record in batch
            if entry.detail != PURGED_BY_ORDER and _is_meant(chosen.pattern, entry, record)
        ]


def _is_meant(pattern: str | None, entry: LogEntry, record: Record) -> bool:
    """The log cannot tell apart the URLs that differ only in a secret, but their records can."""
    if pattern is None or MASK not in masked(pattern):
        return True
    return any(matches(pattern, url, has_masks=True) for url in (record.url, entry.url))
