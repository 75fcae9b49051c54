"""The store in SQLite. It answers at once, and has one transaction open from commit to commit.

A crawl uses it through ``BackgroundCommits``, which answers late while a commit is written.
"""

import json
import sqlite3
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from ...common.containers import NEVER, PAST
from ...frontier.answers import BestClaim, Census, ClaimedHost, Rejection, SavedHost
from ...frontier.crawl_log import LogEntry
from ...frontier.fresh_start import DROPPED_ROWS, KEPT_TABLES, fresh_host
from ...frontier.outcomes import Ending, Outcome
from ...frontier.policy import Ranking
from ...frontier.records import Place, QueueKey, Record
from ...frontier.rounds import is_round_over
from ...frontier.store import DOMAIN_PAGES, Store, Then, unheard
from ...frontier.tables import SUMMARY_TABLE
from .. import clock, host_index, log_columns, record_columns
from . import files
from .locks import lock, show_life
from .queries import CLAIMED, SQLiteQueries
from .requests import RankedHosts, SQLiteRequests, stored_due
from .tiers import STEP, Tiers

#: A crawl commits at least once a second, so one that crashed was gone this long after its last.
CRASH_MARGIN = 3.0
#: The cache to allow for each row of a small tier. Its pages are part empty, and share the cache.
_CACHE_BYTES_PER_ROW = 200


#: The tables that a fresh start empties.
_EMPTIED = """
    requests ranks_new ranks_old seen_new seen_old calendar shelf
    log log_blocks log_spans log_totals log_fetches
"""
_INDEX = f"UPDATE queues SET ({host_index.COLUMNS}) = (?, ?, ?, ?, ?, ?) WHERE host = ?"


class SQLiteStore(SQLiteQueries, Store):
    """Keeps a job in its folder. A payload that is not bytes stays in memory, for one run."""

    durable = True

    def __init__(
        self,
        folder: Path,
        cache_bytes: int = 8 * 2**20,
        *,
        new_run: bool = True,
        keeps_log: bool = False,
        restarts: bool = False,
        check: Callable[[SQLiteQueries], None] | None = None,
    ) -> None:
        """Open the job, which is made or migrated if need be.

        Without ``new_run``, a stopped crawl is only edited, and resumes as it would have.
        ``check`` may refuse the job before anything in it has changed.
        """
        Store.__init__(self)
        self._new_run, self.keeps_log = new_run, keeps_log
        self.folder = folder
        files.check_folder(folder)
        files.migrate(folder, check)
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as resources:
            resources.enter_context(closing(lock(folder)))
            db = resources.enter_context(closing(files.connect(folder, cache_bytes, check=check)))
            SQLiteQueries.__init__(self, db)
            new_rows = cache_bytes // _CACHE_BYTES_PER_ROW
            self._tiers = (
                Tiers(db, "seen", "key", new_rows),
                Tiers(db, "ranks", "queue, urgency, sequence", new_rows),
            )
            self._writes = 0
            self._last_unseen: bytes | None = None
            self._requests = SQLiteRequests(db, self, self.counters)
            self._unstored: dict[int, Any] = {}
            self._begin_run(restarts=restarts)
            self._resources = resources.pop_all()

    @property
    def unfinished(self) -> int:
        return self._requests.unfinished

    def new_id(self) -> int:
        self._last_id += 1
        return self._last_id

    def has_seen(self, key: bytes) -> bool:
        if key == self._last_unseen:  # A caller often asks just before it adds.
            return False
        seen = super().has_seen(key)
        self._last_unseen = None if seen else key
        return seen

    def add(self, record: Record, now: float, then: Then[bool | Rejection]) -> None:
        if record.unique and self.has_seen(record.key):
            then(False)
            return
        db, payload = self._db, record.payload if isinstance(record.payload, bytes) else None
        try:
            row = *record_columns.to_row(record, payload), self._requests.queue_id(record.queue)
            db.execute("INSERT INTO requests VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
        except Exception as error:
            if type(error) in (sqlite3.OperationalError, sqlite3.DatabaseError):
                raise  # The trouble is with the file, not with the row.
            then(Rejection(str(error)))
            return
        if payload is None:
            self._unstored[record.id] = record.payload
        db.execute("REPLACE INTO seen_new VALUES (?, ?, NULL)", (record.key, record.id))
        if record.not_before:
            self._requests.delay(record)
        else:
            self._requests.enqueue(record, now)
        self._wrote()
        then(True)

    def load(
        self, queue: QueueKey, limit: int, skip: Collection[int], then: Then[list[Record]]
    ) -> None:
        first = self.next_in_queue(queue, limit + len(skip))
        then([record for record in first if record.id not in skip][:limit])

    def spend_page(self, record: Record, domain: str, limit: int, then: Then[int]) -> None:
        pages = int(self.read_row(DOMAIN_PAGES, domain) or 0) if limit else 0
        if pages < limit:
            self.write_row(DOMAIN_PAGES, domain, str(pages + 1))
        if not limit or pages < limit:
            self._db.execute(
                "UPDATE requests SET flags = flags | ? WHERE id = ?",
                (record_columns.FREE, record.id),
            )
        then(pages)

    def finish(self, record: Record, ending: Ending, entry: LogEntry | None) -> None:
        self._requests.withdraw(record)
        kept_in = ending.kept_in
        if record.id in self._unstored and kept_in is not Place.ASIDE:
            kept_in = None  # A later run could not read it.
        if (visits := log_columns.visits_of(record, ending)) is not None:
            self.log.supersede("?", visits)
        if entry is not None:
            kept_id = record.id if kept_in else None
            self.log.write(entry, log_columns.request_of(entry, kept_id, visits))
        if kept_in is not None:
            self._requests.keep(record, kept_in)
        else:
            self._unstored.pop(record.id, None)
            self._db.execute("DELETE FROM requests WHERE id = ?", (record.id,))
        if self.latest_id(record.key) == record.id:
            row = record.key, record.id, record_columns.ending_text(ending)
            self._db.execute("REPLACE INTO seen_new VALUES (?, ?, ?)", row)
        self._wrote()

    def remove(
        self,
        records: Sequence[Record],
        ending: Ending,
        logged_at: float | None,
        then: Then[list[Record]],
    ) -> None:
        present = [record for record in records if self.place_of(record.id)]
        for record in present:
            entry = LogEntry.of_removal(record, ending, logged_at) if logged_at else None
            self.finish(record, ending, entry)
        then(present)

    def restore(
        self, records: Sequence[Record], now: float, afresh: bool, then: Then[list[Record]]
    ) -> None:
        not_kept = (None, Place.QUEUE, Place.DELAYED)
        kept = [record for record in records if self.place_of(record.id) not in not_kept]
        self._db.executemany(
            "UPDATE requests SET flags = flags | ?, failures = NULL WHERE id = ?",
            [(record_columns.AFRESH, record.id) for record in kept if afresh],
        )
        then(self._queue(kept, now))

    def raise_priority(self, key: bytes, priority: int, then: Then[Record | None]) -> None:
        lower = "requests.id = ? AND priority < ? AND requests.id NOT IN"
        kept = "(SELECT request FROM shelf WHERE request = requests.id)"
        for record in self.records(f"{lower} {kept}", self.latest_id(key), priority):
            self._requests.raise_priority(record, priority)
            self._wrote()
            then(record)
            return
        then(None)

    def mark_seen(self, key: bytes, ending: Ending) -> None:
        if not self.has_seen(key):
            row = key, record_columns.ending_text(ending)
            self._db.execute("REPLACE INTO seen_new VALUES (?, NULL, ?)", row)
        self._wrote()

    def mark_unseen(self, key: bytes) -> None:
        for table in ("seen_new", "seen_old"):
            self._db.execute(f"DELETE FROM {table} WHERE key = ?", (key,))
        self._wrote()

    def promote(
        self, until: float, limit: int, recurring: bool, then: Then[tuple[list[Record], float]]
    ) -> None:
        sort = f"FROM calendar WHERE recurring = {recurring:d}"
        first = f"SELECT request {sort} AND due <= ? ORDER BY due LIMIT ?"
        due = self._queue(self.records(f"requests.id IN ({first})", until, limit), until)
        then((due, self._earliest(f"SELECT min(due) {sort}")))

    def reschedule(self, key: bytes, due: float | None) -> None:
        for record in self.records("requests.id = ? AND recurring", self.latest_id(key)):
            if due is None:
                self.finish(record, Ending(Outcome.DELETED), None)
            else:
                self._db.execute("UPDATE calendar SET due = ? WHERE request = ?", (due, record.id))

    def hasten(self, host: str, origin: str) -> None:
        self._db.execute(
            """
            UPDATE calendar SET due = 0
            WHERE queue IN (SELECT id FROM queues WHERE host = ? AND site = ? AND NOT exempt)
            AND NOT recurring
            """,
            record_columns.queue_columns(QueueKey(host, origin))[:2],
        )

    def claim_due(
        self, now: float, limit: int, newest: bool, then: Then[tuple[list[ClaimedHost], float]]
    ) -> None:
        order = "due DESC, id DESC" if newest else "due"
        query = f"SELECT host, due FROM queues WHERE due BETWEEN 0 AND ? ORDER BY {order} LIMIT ?"
        waiting = self._db.execute(query, (now, limit)).fetchall()
        claimed = [
            self._claim(name, due) for name, due in waiting if name not in self._requests.claimed
        ]
        then((claimed, self._earliest("SELECT min(due) FROM queues WHERE due >= 0")))

    def claim_best(
        self, now: float, limit: int, least: float, ranking: Ranking, then: Then[BestClaim]
    ) -> None:
        if self._requests.ranked is None:
            self._requests.ranked = RankedHosts(self._db)
        ranked = self._requests.ranked
        next_unranked = ranked.rank_due(now, ranking)
        chosen = ranked.first(limit, least)
        taken = self._requests.claimed
        claimed = [self._claim(name, due) for name, due, _ in chosen if name not in taken]
        next_due = self._earliest("SELECT min(due) FROM queues WHERE due >= 0")
        best = next((score for *_, score in ranked.first(1)), PAST)
        then(BestClaim(claimed, next_due, next_unranked, best))

    def claim(self, name: str, now: float, then: Then[ClaimedHost]) -> None:
        then(self._claim(name, now))

    def save(self, hosts: Sequence[SavedHost]) -> None:
        for name, state, robots in hosts:
            self._db.execute(
                """
                INSERT INTO hosts VALUES (?1, ?2, ?3)
                ON CONFLICT (name) DO UPDATE SET trouble = ?2, state = ?3
                """,
                (name, state.get("trouble"), _json(state)),
            )
            self._index(name, state)
            for origin, rules in robots.items():
                self._db.execute("REPLACE INTO robots VALUES (?, ?, ?)", (name, origin, rules))

    def release(self, name: str, due: float) -> None:
        self._requests.claimed.remove(name)
        self._requests.write_sizes()
        self._db.execute(
            "UPDATE queues SET due = CASE WHEN size > 0 THEN ? END WHERE host = ?",
            (stored_due(due), name),
        )
        if self._requests.ranked:
            self._requests.ranked.unrank(name)

    def census(self, host: str, then: Then[Census]) -> None:
        self._requests.write_sizes()
        super().census(host, then)

    def record_of(self, queue: QueueKey, row: Sequence[Any]) -> Record:
        record = super().record_of(queue, row)
        if record.payload is None:
            record.payload = self._unstored.get(record.id)
        return record

    def write_row(self, table: str, key: str, text: str | None) -> None:
        if text is None:
            self._db.execute("DELETE FROM notes WHERE book = ? AND key = ?", (table, key))
        else:
            self._db.execute("REPLACE INTO notes VALUES (?, ?, ?)", (table, key, text))

    def write_log(self, entries: Sequence[LogEntry]) -> None:
        for entry in entries:
            self.log.write(entry)

    def trim_log(self, before: float, limit: int, with_records: bool) -> None:
        self.log.trim(before, limit, with_records)

    def commit(self, now: float) -> None:
        self.prepare_commit(now)
        self.complete_commit()

    def prepare_commit(self, now: float, *, running: bool = True) -> None:
        self._requests.write_sizes()
        meta = {"last_id": self._last_id, "unfinished": self.unfinished, "counters": self.counters}
        if self._new_run:
            meta |= {"run": self.run, "running": running, "clock": clock.read(now)}
        self._db.executemany(
            "REPLACE INTO meta VALUES (?, ?)", [(name, _json(meta[name])) for name in meta]
        )

    def complete_commit(self) -> None:
        """Commit what has been prepared. This waits for the disk, and may run in any thread."""
        show_life(self.folder)
        self.log.sum_full_blocks()
        self._db.execute("COMMIT")
        self._db.execute("BEGIN IMMEDIATE")

    def close(self, now: float) -> None:
        with self._resources:
            self.prepare_commit(now, running=False)
            self.log.sum_full_blocks()
            self._db.execute("COMMIT")

    def reset(self) -> None:
        """Empty the job for a fresh start. No host may be claimed."""
        db = self._db
        for table in _EMPTIED.split():
            db.execute(f"DELETE FROM {table}")
        db.execute("UPDATE queues SET size = 0, due = NULL, last = NULL")
        dropped = f"book = '{SUMMARY_TABLE}' AND key IN {DROPPED_ROWS}"
        db.execute(f"DELETE FROM notes WHERE book NOT IN {KEPT_TABLES} OR ({dropped})")
        self.counters.clear()
        self._requests.unfinished = 0
        after, read = 0, "SELECT rowid, name, state FROM hosts WHERE rowid > ? LIMIT 5000"
        while page := db.execute(read, (after,)).fetchall():
            after = page[-1][0]
            self.save(
                [SavedHost(name, fresh_host(old, self.counters), {}) for _, name, old in page]
            )
        files.drop_run_files(self.folder)

    def abandon(self) -> None:
        """Let go of the store as a crash would, without a commit."""
        self._resources.close()

    def _begin_run(self, *, restarts: bool) -> None:
        meta = self.meta()
        last = clock.Reading(*meta["clock"]) if meta else None
        self.clock = clock.resume(last)
        self.run = meta.get("run", 0)
        self.crashed = meta.get("running", False)
        self._requests.unfinished = meta.get("unfinished", 0)
        self.counters.update(meta.get("counters", {}))
        self._last_id: int = meta.get("last_id", 0)
        if last is not None:
            self.quiet_since = min(self.clock(), stopped_by(last, crashed=self.crashed))
        self._db.execute("BEGIN IMMEDIATE")
        self._db.execute("UPDATE queues SET due = CASE WHEN size > 0 THEN 0 END WHERE due < 0")
        self._db.execute("UPDATE queues SET rank = NULL WHERE rank IS NOT NULL")
        if not self._new_run:
            return
        self.run += 1
        if restarts and is_round_over(self.read_row(SUMMARY_TABLE, "summary"), self.date()):
            self.reset()
        self._requests.queue_again(Place.NEXT_RUN)
        lost = self.records("payload IS NULL")
        ending = Ending(Outcome.LOST, "it could not be stored")
        self.remove(lost, ending, self.date() if self.keeps_log else None, unheard)
        self.lost = [record.key for record in lost]
        self.counters[Outcome.LOST.value] += len(lost)
        self.commit(self.clock())

    def _index(self, name: str, state: dict[str, Any]) -> None:
        values = *host_index.facts_of(state), name
        if not self._db.execute(_INDEX, values).rowcount:  # Lists of hosts go by their queues.
            self._requests.queue_id(QueueKey(name, host_index.first_origin(name, state)))
            self._db.execute(_INDEX, values)

    def _claim(self, name: str, since: float) -> ClaimedHost:
        if name in self._requests.claimed:
            self._requests.write_sizes()
        self._requests.claimed.add(name)
        self._db.execute("UPDATE queues SET due = ? WHERE host = ?", (CLAIMED, name))
        if self._requests.ranked:
            self._requests.ranked.unrank(name)
        return self.host(name, since)

    def _queue(self, records: list[Record], now: float) -> list[Record]:
        for record in records:
            self._requests.withdraw(record)
            self._requests.enqueue(record, now)
            self._wrote()
        return records

    def _earliest(self, query: str) -> float:
        [time] = self._db.execute(query).fetchone()
        return NEVER if time is None else float(time)

    def _wrote(self) -> None:
        self._writes += 1
        self._last_unseen = None
        if self._writes % (STEP // 2) == 0:
            for tiers in self._tiers:
                tiers.merge_some()


def stopped_by(last_commit: clock.Reading, *, crashed: bool) -> float:
    """Return a time, on the crawl's clock, after which its last run fetched nothing."""
    return last_commit.crawl + CRASH_MARGIN if crashed else last_commit.crawl


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
