"""Moves the rows of requests between their places, and keeps the queues' sizes and ranks."""

import sqlite3
from collections import Counter

from ...common.containers import NEVER, PAST
from ...frontier.policy import Ranking
from ...frontier.records import Place, QueueKey, Record
from .. import host_index, record_columns
from .queries import CLAIMED, QUEUE_COLUMNS, SQLiteQueries

UNRANKED = 1e300
#: The most queues that one call ranks.
_RANK_BATCH = 1000
_FIRST = "(SELECT urgency FROM ranks_{} WHERE queue = queues.id ORDER BY urgency LIMIT 1)"
_UNRANKED_DUE = f"""
    SELECT id, host, due, {_FIRST.format("new")}, {_FIRST.format("old")},
        (SELECT state FROM hosts WHERE name = host)
    FROM queues WHERE rank = {UNRANKED} AND due <= ? ORDER BY due LIMIT {_RANK_BATCH}
"""


class RankedHosts:
    """Orders the waiting hosts by priority, for a crawl that asks for that.

    ``queues.rank`` is NULL for a queue that is not waiting, UNRANKED until it is found due, and
    then its score, negated.
    """

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        # The ranks of an earlier run may stem from other settings.
        db.execute(f"UPDATE queues SET rank = {UNRANKED} WHERE due >= 0")

    def unrank(self, host: str) -> None:
        """Drop a host's rank, when it begins or ceases to wait or gets a request while it waits."""
        rank = f"CASE WHEN due >= 0 AND size > 0 THEN {UNRANKED} END"
        self._db.execute(
            f"UPDATE queues SET rank = {rank} WHERE host = ? AND rank IS NOT {rank}", (host,)
        )

    def rank_due(self, now: float, ranking: Ranking) -> float:
        """Rank some queues that are due. Return when the next that has no rank is due."""
        ranks = []
        for queue, host, due, *urgencies, state in self._db.execute(
            _UNRANKED_DUE, (now,)
        ).fetchall():
            priority = -min((each for each in urgencies if each is not None), default=0)
            bonus = ranking.priority_of(host, host_index.ordered_priority(state))
            ranks.append((-ranking.score(priority + bonus, due), queue))
        self._db.executemany("UPDATE queues SET rank = ? WHERE id = ?", ranks)
        [due] = self._db.execute(f"SELECT min(due) FROM queues WHERE rank = {UNRANKED}").fetchone()
        return NEVER if due is None else float(due)

    def first(self, limit: int, least: float = PAST) -> list[tuple[str, float, float]]:
        """Return the best queues, each with its host, its due time and its score."""
        query = "SELECT host, due, -rank FROM queues WHERE rank <= ? ORDER BY rank, due LIMIT ?"
        return self._db.execute(query, (min(-least, UNRANKED / 2), limit)).fetchall()


class SQLiteRequests:
    def __init__(
        self, db: sqlite3.Connection, queries: SQLiteQueries, counters: Counter[str]
    ) -> None:
        self._db = db
        self._queries = queries
        self._counters = counters
        self._queue_ids: dict[QueueKey, int] = {}
        self.claimed: set[str] = set()
        #: For the queues of claimed hosts: the growth, and the last arrival, not yet in their rows.
        self._growth: Counter[int] = Counter()
        self._last: dict[int, int] = {}
        #: None until hosts are claimed by priority.
        self.ranked: RankedHosts | None = None
        #: How many requests are queued or delayed.
        self.unfinished = 0

    def queue_id(self, queue: QueueKey) -> int:
        queue_id = self._queue_ids.get(queue) or self._queries.queue_id(queue)
        if queue_id is None:
            queue_id = self._db.execute(
                f"INSERT INTO queues ({QUEUE_COLUMNS}, due) VALUES (?, ?, ?, ?, ?, ?)",
                (
                    *record_columns.queue_columns(queue),
                    CLAIMED if queue.host in self.claimed else None,
                ),
            ).lastrowid
            assert queue_id is not None
        if len(self._queue_ids) > 4096:
            self._queue_ids.clear()
        self._queue_ids[queue] = queue_id
        return queue_id

    def enqueue(self, record: Record, now: float) -> None:
        db, queue = self._db, self.queue_id(record.queue)
        self.unfinished += 1
        db.execute("INSERT INTO ranks_new VALUES (?, ?, ?, ?)", (queue, *record.rank, record.id))
        if record.queue.host in self.claimed:
            self._growth[queue] += 1
            self._last[queue] = record.id
            return
        # Setting `due` rewrites its index, so that is done only if it has to change.
        grow = "UPDATE queues SET size = size + 1, last = ? WHERE id = ? AND due IS NOT NULL"
        if not db.execute(grow, (record.id, queue)).rowcount:
            begin_waiting = "UPDATE queues SET size = size + 1, last = ?, due = ? WHERE id = ?"
            db.execute(begin_waiting, (record.id, stored_due(now), queue))
        if self.ranked:
            self.ranked.unrank(record.queue.host)

    def write_sizes(self) -> None:
        """Write the growth of claimed hosts' queues. Call it before those are read or committed."""
        if self._growth:
            self._db.executemany(
                "UPDATE queues SET size = size + ?, last = coalesce(?, last) WHERE id = ?",
                [(count, self._last.get(queue), queue) for queue, count in self._growth.items()],
            )
            self._growth.clear()
            self._last.clear()

    def raise_priority(self, record: Record, priority: int) -> None:
        """Give a queued or delayed record this priority."""
        db, queue = self._db, self.queue_id(record.queue)
        is_queued = self._take_rank(queue, record.rank)
        record.priority = priority
        db.execute("UPDATE requests SET priority = ? WHERE id = ?", (priority, record.id))
        if is_queued:
            db.execute(
                "INSERT INTO ranks_new VALUES (?, ?, ?, ?)", (queue, *record.rank, record.id)
            )
        if self.ranked:
            self.ranked.unrank(record.queue.host)

    def delay(self, record: Record) -> None:
        self.unfinished += 1
        self._counters["dormant"] += int(record.recurs)
        row = record.id, self.queue_id(record.queue), record.recurs, record.not_before
        self._db.execute("INSERT INTO calendar VALUES (?, ?, ?, ?)", row)

    def keep(self, record: Record, place: Place) -> None:
        row = record.id, self.queue_id(record.queue), place.value
        self._db.execute("INSERT INTO shelf VALUES (?, ?, ?)", row)

    def withdraw(self, record: Record) -> None:
        """Take the record from whichever place it is in."""
        db, queue = self._db, self.queue_id(record.queue)
        if self._take_rank(queue, record.rank):
            self._growth[queue] -= 1
            if record.queue.host not in self.claimed:
                self.write_sizes()
            self.unfinished -= 1
        elif db.execute("DELETE FROM calendar WHERE request = ?", (record.id,)).rowcount:
            self.unfinished -= 1
            self._counters["dormant"] -= int(record.recurs)
        elif db.execute("DELETE FROM shelf WHERE request = ?", (record.id,)).rowcount:
            self._queries.log.supersede("?", record.id)
        else:  # Its priority has been raised since the caller's copy was read.
            raised = "requests.id = ? AND priority > ?"
            for stored in self._queries.records(raised, record.id, record.priority):
                self.withdraw(stored)

    def queue_again(self, place: Place) -> None:
        """Queue all the requests that are kept in that place."""
        db, kept, name = self._db, "FROM shelf WHERE name = ?", (place.value,)
        self.unfinished += db.execute(
            f"""
            INSERT INTO ranks_new SELECT queue, -priority, sequence, id FROM requests
            WHERE id IN (SELECT request {kept})
            """,
            name,
        ).rowcount
        db.executemany(
            "UPDATE queues SET size = size + ?, due = coalesce(due, 0) WHERE id = ?",
            db.execute(f"SELECT count(*), queue {kept} GROUP BY queue", name).fetchall(),
        )
        self._queries.log.supersede(f"SELECT request {kept}", *name)
        db.execute(f"DELETE {kept}", name)

    def _take_rank(self, queue: int, rank: tuple[int, int]) -> bool:
        where = "WHERE queue = ? AND urgency = ? AND sequence = ?"
        return bool(
            self._db.execute(f"DELETE FROM ranks_new {where}", (queue, *rank)).rowcount
            or self._db.execute(f"DELETE FROM ranks_old {where}", (queue, *rank)).rowcount
        )


def stored_due(time: float) -> int | None:
    """Round down to whole seconds, to save space. A host that is claimed early waits in memory."""
    return None if time == NEVER else int(time)
