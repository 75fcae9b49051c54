"""The store contract, fulfilled at once, in one transaction from commit to commit."""

import json
import sqlite3
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, TypeVar

from ...core.commands import (
    DOMAIN_PAGES,
    BestClaim,
    Census,
    ClaimedHost,
    CommandHandler,
    Found,
    Rejection,
    SavedHost,
    StoreCommand,
    Then,
)
from ...core.containers import NEVER, PAST
from ...core.crawl_log import LogEntry
from ...core.fresh_start import DROPPED_NOTES, KEPT_BOOKS, fresh_counters, fresh_host
from ...core.ranking import Ranking
from ...core.records import Ending, Fate, Place, QueueKey, Record
from ...core.rounds import is_round_over
from ...core.store import SUMMARY_TABLE, Store
from .. import clock, host_index, rows
from . import files
from .line import RankedLine
from .locks import lock, show_life
from .queries import CLAIMED, SQLiteQueries
from .requests import SQLiteRequests, place_in_line
from .tiers import STEP, Tiers

#: A crawl commits every second, so one that crashed was gone this long after its last commit.
CRASH_MARGIN = 3.0
#: What a row of a small tier may take of the cache, its pages being part empty and not alone there.
_CACHE_BYTES_PER_ROW = 200


_EMPTIED = "requests ranks_new ranks_old seen_new seen_old calendar shelf log log_blocks"
_INDEX = f"UPDATE queues SET ({host_index.COLUMNS}) = (?, ?, ?, ?, ?, ?) WHERE host = ?"
T = TypeVar("T")


class SQLiteStore(SQLiteQueries, Store, CommandHandler):
    """A payload that is not bytes stays in memory, and is lost when the run ends."""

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
        """Without ``new_run``, a stopped crawl is only edited, and resumes as it would have.

        ``check`` may refuse the job before anything in it has changed.
        """
        Store.__init__(self)
        self._new_run, self.keeps_log = new_run, keeps_log
        self.folder = folder
        files.check_folder(folder)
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

    def submit(self, command: StoreCommand[CommandHandler, T], then: Then[T] = None) -> None:
        command.run_now(self, then)

    def add(self, record: Record, now: float) -> bool | Rejection:
        if record.unique and self.has_seen(record.key):
            return False
        db, payload = self._db, record.payload if isinstance(record.payload, bytes) else None
        try:
            row = *rows.to_row(record, payload), self._requests.queue_id(record.queue)
            db.execute("INSERT INTO requests VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
        except Exception as error:
            if type(error) in (sqlite3.OperationalError, sqlite3.DatabaseError):
                raise  # The trouble is with the file, not with the row.
            return Rejection(str(error))
        if payload is None:
            self._unstored[record.id] = record.payload
        db.execute("REPLACE INTO seen_new VALUES (?, ?, NULL)", (record.key, record.id))
        if record.not_before:
            self._requests.schedule(record)
        else:
            self._requests.enqueue(record, now)
        self._wrote()
        return True

    def load(self, queue: QueueKey, limit: int, skip: Collection[int]) -> list[Record]:
        first = self.next_in_queue(queue, limit + len(skip))
        return [self._whole(record) for record in first if record.id not in skip][:limit]

    def spend_page(self, record: Record, domain: str, limit: int) -> int:
        pages = int(self.read_note(DOMAIN_PAGES, domain) or 0) if limit else 0
        if pages < limit:
            self.write_note(DOMAIN_PAGES, domain, str(pages + 1))
        if not limit or pages < limit:
            self._db.execute(
                "UPDATE requests SET flags = flags | ? WHERE id = ?", (rows.FREE, record.id)
            )
        return pages

    def finish(self, record: Record, fate: Fate, entry: LogEntry | None = None) -> None:
        self._requests.withdraw(record)
        kept_in = (
            fate.kept_in if fate.kept_in is Place.ASIDE or record.id not in self._unstored else None
        )
        if entry is not None:
            self.log.write(entry, record.id if kept_in else None)
        if kept_in is not None:
            self._requests.keep(record, kept_in)
        else:
            self._unstored.pop(record.id, None)
            self._db.execute("DELETE FROM requests WHERE id = ?", (record.id,))
        if self.latest_id(record.key) == record.id:
            row = record.key, record.id, rows.fate_text(fate)
            self._db.execute("REPLACE INTO seen_new VALUES (?, ?, ?)", row)
        self._wrote()

    def remove(
        self, records: Sequence[Record], fate: Fate, logged_at: float | None = None
    ) -> list[Record]:
        present = [record for record in records if self.place_of(record.id)]
        for record in present:
            self.finish(
                record, fate, LogEntry.of_removal(record, fate, logged_at) if logged_at else None
            )
        return present

    def restore(self, records: Sequence[Record], now: float, afresh: bool = False) -> list[Record]:
        not_kept = (None, Place.QUEUE, Place.CALENDAR)
        kept = [record for record in records if self.place_of(record.id) not in not_kept]
        self._db.executemany(
            f"UPDATE requests SET flags = flags | {rows.AFRESH}, failures = NULL WHERE id = ?",
            [(record.id,) for record in kept if afresh],
        )
        return self._queue(kept, now)

    def raise_priority(self, key: bytes, priority: int) -> Record | None:
        lower = "requests.id = ? AND priority < ? AND requests.id NOT IN"
        kept = "(SELECT request FROM shelf WHERE request = requests.id)"
        for record in self.records(f"{lower} {kept}", self.latest_id(key), priority):
            self._requests.raise_priority(record, priority)
            self._wrote()
            return record
        return None

    def mark_seen(self, key: bytes, fate: Fate) -> None:
        if not self.has_seen(key):
            row = key, rows.fate_text(fate)
            self._db.execute("REPLACE INTO seen_new VALUES (?, NULL, ?)", row)
        self._wrote()

    def mark_unseen(self, key: bytes) -> None:
        for table in ("seen_new", "seen_old"):
            self._db.execute(f"DELETE FROM {table} WHERE key = ?", (key,))
        self._wrote()

    def promote(self, until: float, limit: int, recurring: bool) -> tuple[list[Record], float]:
        sort = f"FROM calendar WHERE recurring = {recurring:d}"
        first = f"SELECT request {sort} AND due <= ? ORDER BY due LIMIT ?"
        due = self._queue(self.records(f"requests.id IN ({first})", until, limit), until)
        return due, self._earliest(f"SELECT min(due) {sort}")

    def reschedule(self, key: bytes, due: float | None) -> None:
        for record in self.records("requests.id = ? AND recurring", self.latest_id(key)):
            if due is None:
                self.finish(record, Fate(Ending.DELETED))
            else:
                self._db.execute("UPDATE calendar SET due = ? WHERE request = ?", (due, record.id))

    def hasten(self, host: str, origin: str) -> None:
        self._db.execute(
            """
            UPDATE calendar SET due = 0
            WHERE queue IN (SELECT id FROM queues WHERE host = ? AND site = ? AND NOT exempt)
            AND NOT recurring
            """,
            rows.queue_columns(QueueKey(host, origin))[:2],
        )

    def claim_due(self, now: float, limit: int, newest: bool) -> tuple[list[ClaimedHost], float]:
        order = "due DESC, id DESC" if newest else "due"
        query = f"SELECT host, due FROM queues WHERE due BETWEEN 0 AND ? ORDER BY {order} LIMIT ?"
        line = self._db.execute(query, (now, limit)).fetchall()
        claimed = [
            self._claim(name, due) for name, due in line if name not in self._requests.claimed
        ]
        return claimed, self._earliest("SELECT min(due) FROM queues WHERE due >= 0")

    def claim_best(self, now: float, limit: int, least: float, ranking: Ranking) -> BestClaim:
        line = self._requests.ranked = self._requests.ranked or RankedLine(self._db)
        next_unranked, chosen = line.rank_due(now, ranking), line.first(limit, least)
        taken = self._requests.claimed
        claimed = [self._claim(name, due) for name, due, _ in chosen if name not in taken]
        next_due = self._earliest("SELECT min(due) FROM queues WHERE due >= 0")
        best = next((score for *_, score in line.first(1)), PAST)
        return BestClaim(claimed, next_due, next_unranked, best)

    def claim(self, name: str, now: float) -> ClaimedHost:
        return self._claim(name, now)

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
            (place_in_line(due), name),
        )
        if self._requests.ranked:
            self._requests.ranked.note_change(name)

    def census(self, host: str) -> Census:
        self._requests.write_sizes()
        return super().census(host)

    def find(self, key: bytes) -> Found | None:
        found = super().find(key)
        if found is not None and found.record is not None:
            self._whole(found.record)
        return found

    def browse(
        self, queue: QueueKey, place: Place, after: Record | None, limit: int
    ) -> list[Record]:
        return [*map(self._whole, super().browse(queue, place, after, limit))]

    def write_note(self, book: str, key: str, text: str | None) -> None:
        if text is None:
            self._db.execute("DELETE FROM notes WHERE book = ? AND key = ?", (book, key))
        else:
            self._db.execute("REPLACE INTO notes VALUES (?, ?, ?)", (book, key, text))

    def write_log(self, entries: Sequence[LogEntry]) -> None:
        for entry in entries:
            self.log.write(entry)

    def trim_log(self, before: float, limit: int) -> None:
        self.log.trim(before, limit)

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
        """The part that waits for the disk. Any one thread may run it."""
        show_life(self.folder)
        self._db.execute("COMMIT")
        self._db.execute("BEGIN IMMEDIATE")

    def close(self, now: float) -> None:
        with self._resources:
            self.prepare_commit(now, running=False)
            self._db.execute("COMMIT")

    def reset(self) -> None:
        """Empty the job for a fresh start. No host may be claimed."""
        db = self._db
        for table in _EMPTIED.split():
            db.execute(f"DELETE FROM {table}")
        db.execute("UPDATE queues SET size = 0, due = NULL, last = NULL")
        dropped = f"book = '{SUMMARY_TABLE}' AND key IN {DROPPED_NOTES}"
        db.execute(f"DELETE FROM notes WHERE book NOT IN {KEPT_BOOKS} OR ({dropped})")
        kept = fresh_counters(self.counters)
        self.counters.clear()
        self.counters.update(kept)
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
        self.run = meta.get("run", 0) + self._new_run
        self.crashed = meta.get("running", False)
        self._requests.unfinished = meta.get("unfinished", 0)
        self.counters.update(meta.get("counters", {}))
        self._last_id: int = meta.get("last_id", 0)
        if last is not None:
            self.quiet_since = min(self.clock(), last.crawl + CRASH_MARGIN * self.crashed)
        self._db.execute("BEGIN IMMEDIATE")
        self._db.execute("UPDATE queues SET due = CASE WHEN size > 0 THEN 0 END WHERE due < 0")
        self._db.execute("UPDATE queues SET rank = NULL WHERE rank IS NOT NULL")
        if self._db.execute("DELETE FROM meta WHERE name = 'unindexed'").rowcount:
            for name, state in self._db.execute("SELECT name, state FROM hosts"):
                self._index(name, json.loads(state))
        if not self._new_run:
            return
        if restarts and is_round_over(self.read_note(SUMMARY_TABLE, "summary"), self.date()):
            self.reset()
        self._requests.queue_again(Place.NEXT_RUN)
        lost = self.records("payload IS NULL")
        fate = Fate(Ending.LOST, "it could not be stored")
        self.remove(lost, fate, self.date() if self.keeps_log else None)
        self.lost = [record.key for record in lost]
        self.counters[Ending.LOST.value] += len(lost)
        self.commit(self.clock())

    def _index(self, name: str, state: dict[str, Any]) -> None:
        values = *host_index.facts_of(state), name
        if not self._db.execute(_INDEX, values).rowcount:  # Lists of hosts go by their queues.
            self._requests.queue_id(
                QueueKey(name, next(iter(state.get("visits", ())), f"https://{name}"))
            )
            self._db.execute(_INDEX, values)

    def _claim(self, name: str, since: float) -> ClaimedHost:
        if name in self._requests.claimed:
            self._requests.write_sizes()
        self._requests.claimed.add(name)
        self._db.execute("UPDATE queues SET due = ? WHERE host = ?", (CLAIMED, name))
        if self._requests.ranked:
            self._requests.ranked.note_change(name)
        return self.host(name, since)

    def _queue(self, records: list[Record], now: float) -> list[Record]:
        for record in records:
            self._requests.withdraw(record)
            self._requests.enqueue(self._whole(record), now)
            self._wrote()
        return records

    def _whole(self, record: Record) -> Record:
        if record.payload is None:
            record.payload = self._unstored.get(record.id)
        return record

    def _earliest(self, query: str) -> float:
        [time] = self._db.execute(query).fetchone()
        return NEVER if time is None else float(time)

    def _wrote(self) -> None:
        self._writes += 1
        self._last_unseen = None
        if self._writes % (STEP // 2) == 0:
            for tiers in self._tiers:
                tiers.merge_some()


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
