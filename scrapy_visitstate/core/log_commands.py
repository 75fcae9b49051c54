"""The store's commands for the crawl log. Their handlers are with the others, in ``commands``."""

from collections.abc import Sequence
from dataclasses import dataclass

from .commands import Answer, Change, CommandHandler, Query, QueryHandler
from .crawl_log import LogEntry, LogFilter
from .records import Record


@dataclass
class ReadLog(Query[list[LogEntry]]):
    """The next entries that pass, in order of id, beyond the id ``after`` if one is given."""

    chosen: LogFilter
    limit: int
    after: int | None = None
    newest_first: bool = False

    def run(self, store: QueryHandler) -> Answer[list[LogEntry]]:
        return store.read_log(self.chosen, self.limit, self.after, self.newest_first)


@dataclass
class ListFailed(Query[list[tuple[LogEntry, Record]]]):
    """The next kept records whose final entries pass, by the record's id."""

    chosen: LogFilter
    limit: int
    after: int

    def run(self, store: QueryHandler) -> Answer[list[tuple[LogEntry, Record]]]:
        return store.list_failed(self.chosen, self.limit, self.after)


@dataclass
class WriteLog(Change[None]):
    """Add entries that end no record."""

    entries: Sequence[LogEntry]

    brings_work = False

    def run(self, store: CommandHandler) -> None:
        store.write_log(self.entries)


@dataclass
class TrimLog(Change[None]):
    """Of the first entries, drop those that began too early, and the failed records they keep."""

    before: float
    limit: int

    brings_work = False

    def run(self, store: CommandHandler) -> None:
        store.trim_log(self.before, self.limit)
