"""What the crawl log knows of one URL: its attempts, and the pages that led to it."""

from functools import partial

from ...common.origins import target_of_url
from ..crawl_log import LogEntry, LogFilter, for_log
from ..outcomes import Outcome
from ..store import Archive, Await

MOST_ATTEMPTS = 50
LONGEST_CHAIN = 30
#: A check of a page has not been found on any other.
_NO_CHECKS = tuple(each for each in Outcome if each is not Outcome.CHECK)


async def attempts_at(archive: Archive, wait: Await, url: str) -> tuple[LogEntry, ...]:
    """Return the URL's latest entries, oldest first."""
    logged = for_log(url).partition("#")[0]
    newest = await wait(partial(archive.read_log, _only(logged), MOST_ATTEMPTS, None, True))
    return tuple(reversed(newest))


async def chain_to(archive: Archive, wait: Await, entry: LogEntry) -> tuple[str, ...]:
    """Return the pages that led to the entry, nearest first."""
    chain: list[str] = []
    while entry.found_on and entry.found_on not in chain and len(chain) < LONGEST_CHAIN:
        chain.append(entry.found_on)
        if (source := await _source_of(archive, wait, entry)) is None:
            break
        entry = source
    return tuple(chain)


async def linking_page(archive: Archive, wait: Await, entry: LogEntry) -> str | None:
    """The page that the entry was found on, from before any redirects."""
    for _ in range(LONGEST_CHAIN):
        source = await _source_of(archive, wait, entry)
        if source is None or source.outcome is not Outcome.REDIRECTED:
            break
        entry = source
    return entry.found_on


async def _source_of(archive: Archive, wait: Await, entry: LogEntry) -> LogEntry | None:
    if entry.found_on is None:
        return None
    # A page's entry can be written after those of its links, but it began before them.
    earlier = _only(entry.found_on)._replace(until=entry.start + 0.001, outcomes=_NO_CHECKS)
    found = await wait(partial(archive.read_log, earlier, 1, None, True))
    return next(iter(found), None)


def alike(shown: str) -> LogFilter:
    """Return a filter for the entries that may have this masked URL."""
    return LogFilter(host=target_of_url(shown).host, pattern=shown)


def is_shown_as(url: str, shown: str) -> bool:
    return for_log(url).partition("#")[0] == for_log(shown).partition("#")[0]


def _only(logged: str) -> LogFilter:
    return LogFilter(url=logged.partition("#")[0])
