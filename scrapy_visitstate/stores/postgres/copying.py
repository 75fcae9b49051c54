"""Makes a crawl's schema from a stopped job's folder, in one transaction."""

import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from ...common.text import printable
from ...frontier.outcomes import Ending, Outcome
from .. import clock, log_columns, record_columns
from ..backend import Copied
from ..errors import StoreRefused
from ..sqlite.contents import JobContents
from ..sqlite.store import stopped_by
from . import schema
from .columns import HOST_ROW, MAX_REQUEST_BYTES, REQUEST, host_row, queue_text, row_key
from .location import Location
from .notifications import Notifications
from .requests import PostgresRequests, Seen
from .session import NOW, Session

_BATCH, _BATCH_BYTES = 5000, 4 * 2**20
#: No worker has this id, so no notification is taken for the sender's own.
_SENDER = -1
_HOST_COLUMNS = ", ".join(column.split()[0] for column in HOST_ROW.split(","))


class BulkSession(Session):
    def write_some(self, table: str, columns: str, given: Iterator[Sequence[Any]]) -> int:
        """Write the next rows, and return how many. Call it in a transaction.

        The driver keeps all that the server has yet to read, so one statement takes only so much.
        """
        count = size = 0
        with self._db.cursor().copy(f"COPY {table} ({columns}) FROM STDIN".encode()) as stream:
            while size < _BATCH_BYTES and (row := next(given, None)) is not None:
                stream.write_row(row)
                count, size = count + 1, size + sum(map(sys.getsizeof, row))
        return count


class JobCopier:
    def __init__(self, job: JobContents, db: BulkSession, advance: Callable[[int], None]) -> None:
        self._job = job
        self._db = db
        self._advance = advance
        self._meta = job.meta()
        self._notifications = Notifications(db, _SENDER)

    def copy_to(self, location: Location, name: str) -> Copied:
        db, job, meta = self._db, self._job, self._meta
        with db.transaction():
            db.run("SET LOCAL idle_in_transaction_session_timeout = 0")
            db.lift_time_limits()
            db.run("SELECT pg_advisory_xact_lock(hashtext(%(name)s))", name=location.schema)
            if schema.version_of(db, location):
                raise StoreRefused(f"There is already a crawl {name}. Drop it, or choose another.")
            schema.prepare(db, location)
            now, last = db.one(f"SELECT {NOW}"), clock.Reading(*meta["clock"])
            offset = now - clock.resume(last)()
            stopped = min(now, stopped_by(last, crashed=meta["running"]) + offset)
            self._write("requests", f"{REQUEST}, place", self._requests())
            seen = self._write("seen", "key, request, fate", job.seen())
            entries = self._write("log", log_columns.COLUMNS, job.log_entries())
            hosts = self._copy_hosts(stopped, now)
            self._copy_rows()
            for table in ("orders", "urls"):
                self._write(
                    table, "text", ((record_columns.as_text(text),) for text in job.waiting(table))
                )
            counters = Counter[str](meta["counters"])
            counters["unfinished"] = meta["unfinished"]
            lost = self._end_unstored(counters, now)
            db.run("UPDATE ids SET last = %(last)s", last=meta["last_id"])
            db.run(
                """
                UPDATE crawl SET run = %(run)s, changed = %(changed)s,
                    has_stopped = %(has_stopped)s, counters = %(counters)s
                """,
                run=meta["run"],
                changed=stopped,
                has_stopped=not meta["running"],
                counters=json.dumps(counters),
            )
            db.run("ANALYZE requests, seen, hosts, entries, notes, log")
        return Copied(counters["unfinished"], seen, hosts, entries, lost, offset)

    def _write(self, table: str, columns: str, given: Iterator[Sequence[Any]]) -> int:
        total = 0
        while count := self._db.write_some(table, columns, given):
            total += count
            self._advance(count)
        return total

    def _requests(self) -> Iterator[tuple[Any, ...]]:
        for queue, due, place, row in self._job.requests():
            record = record_columns.from_row(queue, row)
            payload = record.payload or b""
            if len(payload) + len(record.url) > MAX_REQUEST_BYTES:
                raise StoreRefused(
                    f"The request for {printable(record.url, 200)} takes over "
                    f"{MAX_REQUEST_BYTES // 2**20} MB, which a shared crawl cannot store. Remove "
                    "it with scrapy visitstate delete."
                )
            yield queue.host, queue_text(queue), due, *record_columns.to_row(record, payload), place

    def _copy_hosts(self, stopped: float, now: float) -> int:
        def host_rows() -> Iterator[tuple[Any, ...]]:
            for name, text in self._job.hosts():
                state = json.loads(text or "{}")
                yield state.get("address", name), crashed_at, *host_row(name, state)

        # After a crash, a host's last fetches may be missing from what is saved of it.
        crashed_at = stopped if self._meta["running"] else None
        count = self._write("hosts", f"entry, quiet_since, {_HOST_COLUMNS}", host_rows())
        entries = "INSERT INTO entries (key, quiet_since) SELECT DISTINCT entry, %(at)s FROM hosts"
        self._db.run(entries, at=float(stopped))
        self._write("robots", "host, origin, rules", self._job.robots())
        waiting = self._job.waiting_hosts()
        while batch := list(islice(waiting, _BATCH)):
            self._notifications.put_to_wait((name, min(due, now)) for name, due in batch)
        return count

    def _copy_rows(self) -> None:
        rows = ((table, *row_key(key), text) for table, key, text in self._job.rows())
        self._write("notes", "book, key, long_key, text", rows)

    def _end_unstored(self, counters: Counter[str], now: float) -> int:
        """End the requests that had no payload as lost, as the job's next run would. Count them."""
        requests = PostgresRequests(self._db, Seen(self._db), self._notifications, counters)
        ending = Ending(Outcome.LOST, "it could not be stored")
        lost = len(requests.remove(self._job.unstored(), ending, now))
        counters[Outcome.LOST.value] += lost
        return lost
