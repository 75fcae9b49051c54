"""What the crawl log knows of one URL: its attempts, and the pages that led to it."""

from ..crawl_log import LogEntry, LogFilter, Outcome, masked
from ..log_commands import ReadLog
from ..store import Archive, Await

MOST_ATTEMPTS, LONGEST_CHAIN = 50, 30


async def attempts_at(archive: Archive, wait: Await, url: str) -> tuple[LogEntry, ...]:
    """The latest, oldest first."""
    newest = await archive.ask(ReadLog(_only(url), MOST_ATTEMPTS, newest_first=True), wait)
    return tuple(reversed(newest))


async def chain_to(archive: Archive, wait: Await, entry: LogEntry) -> tuple[str, ...]:
    """The page that the entry was found on, the page that that was found on, and so on."""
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
    earlier = _only(entry.found_on)._replace(until=entry.start + 0.001)
    found = await archive.ask(ReadLog(earlier, 1, newest_first=True), wait)
    return next(iter(found), None)


def _only(url: str) -> LogFilter:
    return LogFilter(url=masked(url).partition("#")[0])
