"""Opens a crawl in a JOBDIR, to run it or to look at it from outside."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, cast

from ...common.logs import get_logger
from ...frontier.answers import Census, Found
from ...frontier.crawl_log import LogEntry, LogFilter
from ...frontier.records import Record
from ...frontier.store import Store, Then
from ...frontier.tables import SUMMARY_TABLE
from .. import clock
from ..backend import Backend, Inbox, Inspector, StoreOptions
from ..errors import NoSuchCrawl, StoreRefused
from ..host_index import Dialect, HostSearch, search_clauses, widening
from ..log_sums import LogSums
from . import files, locks
from .background import BackgroundCommits
from .inbox import INBOX, FolderInbox, InboxFile
from .log import glob_test
from .queries import CLAIMED, SQLiteQueries
from .store import SQLiteStore

logger = get_logger(__name__)


class FolderBackend(Backend):
    setting = "JOBDIR"
    is_shared = False

    def __init__(self, folder: Path) -> None:
        if folder.exists() and not folder.is_dir():
            raise StoreRefused(f"JOBDIR {folder} cannot be used: it is not a folder.")
        self._folder = folder
        super().__init__(str(folder), ("--jobdir", str(folder)))

    def open(self, options: StoreOptions) -> tuple[Store, Inbox]:
        def check(queries: SQLiteQueries) -> None:
            self.check_spider(queries.read_row(SUMMARY_TABLE, "setup"), options.spiders)

        try:
            inner = SQLiteStore(
                self._folder,
                options.cache_bytes,
                keeps_log=options.keeps_log,
                restarts=options.restarts,
                check=check,
            )
        except (OSError, sqlite3.Error) as error:
            raise StoreRefused(f"JOBDIR {self._folder} cannot be used: {error}") from None
        if inner.lost:
            logger.warning(
                "%d requests that the last run could not store are lost. They will be accepted "
                "if the spider yields them again.",
                len(inner.lost),
            )
        store = BackgroundCommits(inner, options.post)
        return store, FolderInbox(self._folder, store, timeout=0.05)

    def inspect(self) -> Inspector:
        self._migrate()
        return SQLiteInspector(self._folder)

    @contextmanager
    def url_sender(self) -> Iterator[Callable[[list[str]], None]]:
        self._migrate()
        self._folder.mkdir(parents=True, exist_ok=True)
        with closing(InboxFile.make(self._folder)) as inbox:
            yield inbox.post_urls

    def _migrate(self) -> None:
        files.check_folder(self._folder)
        if files.migrate(self._folder):
            self.migrated()


_PAGE = 5000
#: The requests that a queue's host has queued. Most hosts have just that queue, and need no sum.
_QUEUED = """
    CASE WHEN (size > 0 AND (grp <> '' OR slot <> '' OR exempt))
        OR id IN (SELECT queue FROM calendar WHERE recurring = 0)
    THEN (
        SELECT sum(size + (SELECT count(*) FROM calendar WHERE queue = own.id AND +recurring = 0))
        FROM queues AS own WHERE own.host = queues.host
    ) ELSE size END
"""
_HAS_SET_ASIDE = "id IN (SELECT queue FROM shelf WHERE name = 'aside')"


class SQLiteInspector(SQLiteQueries, Inspector):
    def __init__(self, folder: Path) -> None:
        if not (folder / files.DATABASE).exists():
            raise _no_crawl(folder)
        self._folder = folder
        with ExitStack() as stack:
            super().__init__(stack.enter_context(closing(files.connect_reader(folder))))
            if "clock" not in (meta := self.meta()):
                raise _no_crawl(folder)
            self.clock = clock.resume(clock.Reading(*meta["clock"]))
            self.is_running = self._has_crawl()
            stack.pop_all()

    def close(self) -> None:
        self._db.close()

    def find(self, key: bytes, then: Then[Found | None]) -> None:
        with self._snapshot():
            super().find(key, then)

    def list_failed(
        self, chosen: LogFilter, limit: int, after: int, then: Then[list[tuple[LogEntry, Record]]]
    ) -> None:
        with self._snapshot():
            super().list_failed(chosen, limit, after, then)

    def post_order(self, host: str | None, text: str) -> int:
        with closing(InboxFile.make(self._folder)) as inbox:
            return inbox.post_order(text)

    def read_result(self, number: int) -> dict[str, Any] | None:
        with closing(InboxFile.make(self._folder)) as inbox:
            return inbox.result(self, number)

    def inbox_size(self, kind: Literal["orders", "urls"]) -> int:
        if (inbox := InboxFile.find(self._folder)) is None:
            return 0
        with closing(inbox):
            return inbox.waiting(kind, self)

    def tidy_inbox(self) -> None:
        with closing(InboxFile.make(self._folder)) as inbox:
            inbox.tidy(self)

    @contextmanager
    def editing(self) -> Iterator[tuple[Store, Inbox] | None]:
        """Open a stopped job for editing. All is committed at the end, or nothing is."""
        with ExitStack() as stack:
            store = None
            if not self._has_crawl():
                stack.enter_context(locks.editing(self._folder))
                with suppress(locks.FolderInUse):
                    if not locks.is_held(self._folder / locks.LOCK):
                        store = SQLiteStore(self._folder, new_run=False)
            if store is None:
                yield None
                return
            inbox = stack.enter_context(closing(FolderInbox(self._folder, store, timeout=5.0)))
            stack.callback(store.abandon)
            yield store, inbox
            store.close(store.clock())

    def census(self, host: str, then: Then[Census]) -> None:
        """Answer the census, ignoring the claims that a stopped crawl has left behind."""

        def answer(census: Census) -> None:
            then(census._replace(is_claimed=census.is_claimed and self.is_running))

        with self._snapshot():
            super().census(host, answer)

    def has_host(self, name: str) -> bool:
        query = "SELECT 1 FROM hosts WHERE name = ?"
        return self._db.execute(query, (name,)).fetchone() is not None

    def count_queues(self) -> int:
        """Return the highest id. Queues are never deleted, so their ids have no gaps."""
        return self._db.execute("SELECT max(id) FROM queues").fetchone()[0] or 0

    def hosts_of_queues(self, ids: list[int]) -> list[tuple[str, float, bool]]:
        query = f"""
            SELECT host,
                   1.0 * count(*) / (SELECT count(*) FROM queues AS q WHERE q.host = queues.host),
                   min(due) IS {CLAIMED}
            FROM queues NOT INDEXED WHERE id IN ({",".join(map(str, ids))}) GROUP BY host
        """
        return self._db.execute(query).fetchall()

    def longest_queues(self, limit: int) -> list[str]:
        query = "SELECT host FROM queues WHERE size > 0 ORDER BY size DESC LIMIT ?"
        return [name for (name,) in self._db.execute(query, (limit,))]

    def count_troubled(self, trouble: str) -> int:
        query = "SELECT count(*) FROM hosts WHERE trouble = ?"
        return int(self._db.execute(query, (trouble,)).fetchone()[0])

    def newest_troubled(self, trouble: str, limit: int) -> list[str]:
        query = "SELECT name FROM hosts WHERE trouble = ? ORDER BY rowid DESC LIMIT ?"
        return [name for (name,) in self._db.execute(query, (trouble, limit))]

    def host_names(self) -> Iterator[str]:
        start = ""
        query = f"""
            SELECT host FROM queues WHERE host >= ?1 UNION SELECT name FROM hosts WHERE name >= ?1
            ORDER BY 1 LIMIT {_PAGE}
        """
        while page := self._db.execute(query, (start,)).fetchall():
            start = page[-1][0] + "\0"
            yield from (name for (name,) in page)

    def search_hosts(self, search: HostSearch, expected: int | None) -> Iterator[str]:
        is_claimed = f"(due IS {CLAIMED} AND {self.is_running:d})"
        dialect = Dialect("host", _QUEUED, is_claimed, _HAS_SET_ASIDE, glob_test)
        clauses, values = search_clauses(search, dialect, self.clock())
        query = f"SELECT host FROM queues NOT INDEXED {clauses} LIMIT ?"
        return widening(lambda most: self._db.execute(query, (*values, most)).fetchall(), expected)

    def silence(self) -> float:
        return max(0.0, time.time() - (self._folder / locks.LOCK).stat().st_mtime)

    def settled_log_id(self) -> int:
        return self.log.last_id()

    def log_sums(self, chosen: LogFilter) -> LogSums:
        return self.log.sums(chosen)

    def reset(self) -> bool:
        with self.editing() as opened:
            if opened is not None:
                cast("SQLiteStore", opened[0]).reset()
        return opened is not None

    def compact(self) -> tuple[int, int] | None:
        if self._has_crawl():
            return None
        with locks.editing(self._folder), closing(locks.lock(self._folder)):
            return files.compact(self._folder)

    @contextmanager
    def _snapshot(self) -> Iterator[None]:
        """Read in one transaction. Keep it short, or SQLite cannot merge its write-ahead log."""
        self._db.execute("BEGIN")
        try:
            yield
        finally:
            self._db.rollback()

    def _has_crawl(self) -> bool:
        """Whether a crawl is running. One that crashed is still marked so, but has no lock."""
        return (
            bool(self.meta().get("running"))
            and locks.is_held(self._folder / locks.LOCK)
            # A command may hold this one for a moment while a crawl runs, but no longer.
            and not locks.is_held(self._folder / locks.EDIT_LOCK, timeout=0.25)
        )


def _no_crawl(folder: Path) -> NoSuchCrawl:
    if not folder.exists():
        return NoSuchCrawl(f"There is no folder {folder}.")
    message = f"No crawl with scrapy-visitstate has run in {folder}."
    if (folder / INBOX).exists():
        message += " What has been added waits for the first."
    return NoSuchCrawl(message)
