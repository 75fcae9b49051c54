"""Reads out all that a stopped job has, row by row."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from ...frontier.records import QueueKey, Record
from .. import log_columns, record_columns
from ..errors import StoreRefused
from . import files, locks
from .inbox import INBOX, InboxFile
from .queries import QUEUE_COLUMNS, REQUEST_COLUMNS, SQLiteQueries

_REQUESTS = f"""
    SELECT {QUEUE_COLUMNS}, calendar.due,
        coalesce(shelf.name, CASE WHEN calendar.due IS NULL THEN 'queue' ELSE 'calendar' END),
        {REQUEST_COLUMNS}
    FROM requests CROSS JOIN queues ON queues.id = requests.queue
    LEFT JOIN calendar ON calendar.request = requests.id
    LEFT JOIN shelf ON shelf.request = requests.id
"""
_SEEN = """
    SELECT key, request, fate FROM seen_old WHERE key NOT IN (SELECT key FROM seen_new)
    UNION ALL SELECT key, request, fate FROM seen_new
"""
_HOSTS = """
    SELECT name, state FROM hosts UNION ALL
    SELECT DISTINCT host, NULL FROM queues WHERE NOT EXISTS (SELECT 1 FROM hosts WHERE name = host)
"""


class JobContents(SQLiteQueries):
    inbox: "InboxContents | None" = None

    def requests(self) -> Iterator[tuple[QueueKey, float | None, str, tuple[Any, ...]]]:
        """Yield each request's queue, the end of its delay, its place, and its columns."""
        for row in self._db.execute(_REQUESTS):
            yield record_columns.queue_key(*row[:5]), row[5], row[6], row[7:]

    def unstored(self) -> list[Record]:
        return self.records("payload IS NULL")

    def seen(self) -> Iterator[tuple[bytes, int | None, str | None]]:
        return self._db.execute(_SEEN)

    def hosts(self) -> Iterator[tuple[str, str | None]]:
        """Yield each host's name, and the JSON of its state if it has been saved."""
        return self._db.execute(_HOSTS)

    def waiting_hosts(self) -> Iterator[tuple[str, float]]:
        """Yield the hosts that have something to fetch, and when each is due."""
        return self._db.execute(
            "SELECT host, max(min(due), 0) FROM queues WHERE size AND due IS NOT NULL GROUP BY host"
        )

    def robots(self) -> Iterator[tuple[str, str, bytes]]:
        return self._db.execute("SELECT host, origin, rules FROM robots")

    def rows(self) -> Iterator[tuple[str, str, str]]:
        return self._db.execute("SELECT book, key, text FROM notes")

    def log_entries(self) -> Iterator[tuple[Any, ...]]:
        query = f"SELECT {log_columns.COLUMNS} FROM log ORDER BY id"
        return self._db.execute(query)

    def waiting(self, table: str) -> Iterator[str]:
        """Yield the "orders" or the "urls" in the inbox that the crawl has yet to take."""
        return iter(()) if self.inbox is None else self.inbox.texts(table, self)


class InboxContents(InboxFile):
    def texts(self, table: str, job: SQLiteQueries | None) -> Iterator[str]:
        done = 0 if job is None else self._done(table, job)
        query = f"SELECT text FROM {table} WHERE id > ? ORDER BY id"
        return (text for (text,) in self._db.execute(query, (done,)))


@contextmanager
def stopped_job(folder: Path) -> Iterator[JobContents]:
    """Lock a stopped job and open it for reading. A crawl that starts meanwhile waits."""
    files.check_folder(folder)
    files.migrate(folder)
    with ExitStack() as stack:
        stack.enter_context(locks.editing(folder))
        try:
            stack.enter_context(closing(locks.lock(folder)))
        except locks.FolderInUse:
            raise StoreRefused(f"A crawl is running on {folder}. Stop it first.") from None
        stack.enter_context(files.refusing_damage(folder / files.DATABASE))
        job = JobContents(stack.enter_context(closing(files.connect_reader(folder))))
        job.inbox = _open_inbox(folder, stack)
        yield job


@contextmanager
def urls_before_first_run(folder: Path) -> Iterator[Iterator[str]]:
    with ExitStack() as stack:
        inbox = _open_inbox(folder, stack)
        yield iter(()) if inbox is None else inbox.texts("urls", None)


def delete_inbox(folder: Path) -> None:
    for path in folder.glob(f"{INBOX}*"):
        path.unlink()


def _open_inbox(folder: Path, stack: ExitStack) -> InboxContents | None:
    inbox = InboxContents.find(folder)
    return stack.enter_context(closing(inbox)) if isinstance(inbox, InboxContents) else None
