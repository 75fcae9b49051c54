"""Orders the hosts in line by priority, for a crawl that asks for that.

``queues.rank`` is NULL for a queue that is not in line, UNRANKED until it is found due, and then
its score, negated.
"""

import sqlite3

from ...common.containers import NEVER, PAST
from ...frontier.ranking import Ranking
from .. import host_index

UNRANKED = 1e300
#: The most queues that one call ranks.
BATCH = 1000
_FIRST = "(SELECT urgency FROM ranks_{} WHERE queue = queues.id ORDER BY urgency LIMIT 1)"
_UNRANKED_DUE = f"""
    SELECT id, host, due, {_FIRST.format("new")}, {_FIRST.format("old")},
        (SELECT state FROM hosts WHERE name = host)
    FROM queues WHERE rank = {UNRANKED} AND due <= ? ORDER BY due LIMIT {BATCH}
"""


class RankedLine:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        # The ranks of an earlier run may stem from other settings.
        db.execute(f"UPDATE queues SET rank = {UNRANKED} WHERE due >= 0")

    def note_change(self, host: str) -> None:
        """Call when a host has left the line or joined it, or has a new request there."""
        rank = f"CASE WHEN due >= 0 AND size > 0 THEN {UNRANKED} END"
        self._db.execute(
            f"UPDATE queues SET rank = {rank} WHERE host = ? AND rank IS NOT {rank}", (host,)
        )

    def rank_due(self, now: float, ranking: Ranking) -> float:
        """Return when the next queue that has no rank is due."""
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
        """The best queues, each with its host, its due time and its score."""
        query = "SELECT host, due, -rank FROM queues WHERE rank <= ? ORDER BY rank, due LIMIT ?"
        return self._db.execute(query, (min(-least, UNRANKED / 2), limit)).fetchall()
