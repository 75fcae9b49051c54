"""Orders the hosts in line by priority, for a crawl that asks for that.

``hosts.score`` is NULL until the host is found due in line, and again when its queues change.
"""

from ...common.containers import NEVER, PAST
from ...frontier.ranking import Ranking
from .. import host_index
from .session import Session

#: The most hosts that one transaction ranks.
BATCH = 2000
_HEAD = """
    SELECT queue, priority FROM requests WHERE host = line.name AND place = 'queue' {}
    ORDER BY queue, -priority LIMIT 1
"""
_UNRANKED = "FROM hosts WHERE score IS NULL AND due IS NOT NULL"
# It steps from the head of one of the host's queues to that of the next.
_UNRANKED_DUE = f"""
    SELECT name, line.due, state, (
        WITH RECURSIVE heads AS (
            ({_HEAD.format("")}) UNION ALL
            SELECT next.* FROM heads, LATERAL ({_HEAD.format("AND queue > heads.queue")}) AS next
        ) SELECT coalesce(max(priority), 0) FROM heads
    ) FROM (
        SELECT name, due, state, entry {_UNRANKED} AND due <= %(now)s ORDER BY due LIMIT {BATCH}
    ) AS line JOIN entries ON key = entry FOR UPDATE OF entries SKIP LOCKED
"""
_BEST = """
    SELECT name, entry, score, entries.worker FROM hosts JOIN entries ON key = entry
    WHERE score >= %(least)s AND hosts.due IS NOT NULL AND entries.worker IN (0, %(me)s)
    ORDER BY score DESC, hosts.due LIMIT %(limit)s
"""


def rank_due(db: Session, now: float, ranking: Ranking) -> float:
    """Return when the next host that has no score is due."""
    scores = []
    for name, due, state, priority in db.run(_UNRANKED_DUE, now=float(now)):
        bonus = ranking.priority_of(name, host_index.ordered_priority(state))
        scores.append((name, float(ranking.score(priority + bonus, due))))
    update = """
        UPDATE hosts SET score = given.score FROM given
        WHERE hosts.name = given.name AND hosts.worker + 0 = 0
    """
    db.run_on("name text, score float8", scores, update)
    due = db.one(f"SELECT min(due) {_UNRANKED}")
    return NEVER if due is None else float(due)


def best_in_line(
    db: Session, worker: int, limit: int, least: float = PAST
) -> list[tuple[str, str, float, int]]:
    """The hosts that the worker could claim: each one's entry, score, and entry's owner."""
    return db.run(_BEST, me=worker, limit=limit, least=float(least))
