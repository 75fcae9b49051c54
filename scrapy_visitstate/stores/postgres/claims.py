"""Gives each workbench entry with its hosts, and each named lock, to one worker at a time."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ...common.containers import NEVER, PAST
from ...frontier.answers import BestClaim, Claim, ClaimedHost, SavedHost
from ...frontier.claims.ownership import FIRST_REFUSAL, quota
from ...frontier.policy import Ranking
from .. import host_index
from .columns import HOST_ROW, SAVE_HOSTS, host_row
from .notifications import Notification, Notifications
from .queries import PostgresQueries
from .session import NOW, Session

#: No more of the entries that wait for an owner are counted.
_MOST_WAITING = 256
#: Takes ``me`` and ``now``, and gives the columns of ``DueHosts``.
DUE_HOSTS = f"""
    SELECT (SELECT min(due) FROM entries WHERE worker = %(me)s AND due IS NOT NULL),
        (SELECT min(due) FROM entries WHERE worker = 0 AND due > %(now)s),
        min(due), count(*), count(*) FILTER (WHERE since < {NOW} - {FIRST_REFUSAL}), min(since),
        ARRAY(
            SELECT workload FROM workers
            WHERE id <> %(me)s AND workload IS NOT NULL AND renewed > {NOW} - {FIRST_REFUSAL}
        )
    FROM (
        SELECT due, greatest(due, offered) AS since FROM entries
        WHERE worker = 0 AND due <= %(now)s ORDER BY due LIMIT {_MOST_WAITING}
    ) AS waiting
"""
_LOCK_DUE = """
    WITH own AS (
        SELECT key, quiet_since FROM entries WHERE worker = %(me)s AND due <= %(now)s
        ORDER BY due {order} LIMIT %(limit)s FOR UPDATE SKIP LOCKED
    ), free AS (
        SELECT key, quiet_since FROM entries WHERE worker = 0 AND due <= %(now)s
        ORDER BY due {order} LIMIT %(quota)s FOR UPDATE SKIP LOCKED
    )
    SELECT * FROM own UNION ALL SELECT * FROM free
"""
_TAKE_DUE = """
    UPDATE hosts SET worker = %(me)s, due = NULL FROM (
        SELECT first.* FROM given, LATERAL (
            SELECT name, due FROM hosts WHERE entry = given.key AND due <= %(now)s
            ORDER BY due {order} LIMIT %(limit)s
        ) AS first ORDER BY due {order} LIMIT %(limit)s
    ) AS chosen WHERE hosts.name = chosen.name RETURNING chosen.due, chosen.name, entry
"""
_LOCK_CHOSEN = """
    SELECT key, quiet_since FROM entries WHERE key = ANY(%(keys)s) AND worker IN (0, %(me)s)
    FOR UPDATE SKIP LOCKED
"""
_TAKE_CHOSEN = """
    UPDATE hosts SET worker = %(me)s, due = NULL FROM (
        SELECT name, due FROM hosts JOIN given USING (name, entry) WHERE due IS NOT NULL
    ) AS chosen WHERE hosts.name = chosen.name RETURNING chosen.due, chosen.name, entry
"""
_LOCK_ONE = """
    SELECT key, quiet_since FROM entries
    WHERE key = (SELECT entry FROM hosts WHERE name = %(name)s) AND worker IN (0, %(me)s)
    FOR UPDATE SKIP LOCKED
"""
_TAKE_ONE = """
    UPDATE hosts SET worker = %(me)s, due = NULL
    WHERE name = %(name)s AND entry = %(entry)s AND worker IN (0, %(me)s) RETURNING true
"""
_OWN = """
    UPDATE entries SET worker = %(me)s,
        due = (SELECT min(due) FROM hosts WHERE entry = entries.key AND due IS NOT NULL)
    FROM given WHERE entries.key = given.key
"""
# "worker + 0" keeps the planner from reading all of a worker's hosts for each one.
_IS_MINE = "hosts.name = given.name AND hosts.worker + 0 = %(me)s"
#: The most hosts that one transaction ranks.
_RANK_BATCH = 2000
# ``hosts.score`` orders the waiting hosts by priority, in a crawl that asks for that. It is NULL
# until the host is found due, and again when its queues change.
_HEAD = """
    SELECT queue, priority FROM requests WHERE host = chosen.name AND place = 'queue' {}
    ORDER BY queue, -priority LIMIT 1
"""
_UNRANKED = "FROM hosts WHERE score IS NULL AND due IS NOT NULL"
# It steps from the head of one of the host's queues to that of the next.
_UNRANKED_DUE = f"""
    SELECT name, chosen.due, state, (
        WITH RECURSIVE heads AS (
            ({_HEAD.format("")}) UNION ALL
            SELECT next.* FROM heads, LATERAL ({_HEAD.format("AND queue > heads.queue")}) AS next
        ) SELECT coalesce(max(priority), 0) FROM heads
    ) FROM (
        SELECT name, due, state, entry {_UNRANKED} AND due <= %(now)s
        ORDER BY due LIMIT {_RANK_BATCH}
    ) AS chosen JOIN entries ON key = entry FOR UPDATE OF entries SKIP LOCKED
"""
_BEST = """
    SELECT name, entry, score, entries.worker FROM hosts JOIN entries ON key = entry
    WHERE score >= %(least)s AND hosts.due IS NOT NULL AND entries.worker IN (0, %(me)s)
    ORDER BY score DESC, hosts.due LIMIT %(limit)s
"""


class DueHosts(NamedTuple):
    """The waiting hosts, as one worker sees them."""

    own_due: float | None
    #: These are about entries that have no owner.
    next_free: float | None
    first_free: float | None
    waiting: int
    overdue: int
    waiting_since: float | None
    workloads: list[int]

    def quota(self, workload: int | None) -> int:
        return max(self.overdue, quota(workload, self.workloads, self.waiting))

    def next_claim(self, workload: int | None) -> float:
        free = self.first_free
        if self.waiting_since is not None and not self.quota(workload):
            free = self.waiting_since + FIRST_REFUSAL
        return min(
            (t for t in (self.own_due, self.next_free, free) if t is not None), default=NEVER
        )


class Claims:
    """Claims, saves and releases hosts for one worker, in one transaction."""

    def __init__(
        self, session: Session, worker: int, notifications: Notifications, workload: int | None
    ) -> None:
        self._db = session
        self._me = worker
        self._notifications = notifications
        self.workload = workload

    def claim_due(self, now: float, limit: int, newest: bool) -> tuple[list[ClaimedHost], float]:
        self._notifications.deliver()
        db = self._db
        values = {"me": self._me, "now": float(now), "limit": limit}
        order = "DESC" if newest else "ASC"
        lock, take = _LOCK_DUE.format(order=order), _TAKE_DUE.format(order=order)
        most = min(limit, self._due_hosts(now).quota(self.workload))
        entries = {key: time or PAST for key, time in db.run(lock, **values, quota=most)}
        taken = sorted(db.run_on("key text", [(key,) for key in entries], take, **values))
        return self._own(taken, entries, most), self._due_hosts(now).next_claim(self.workload)

    def claim_best(self, now: float, limit: int, least: float, ranking: Ranking) -> BestClaim:
        """Claim the best hosts, within the quota of free entries so that all workers get some."""
        self._notifications.deliver()
        db, me = self._db, self._me
        next_unranked, claimed = _rank_due(db, now, ranking), []
        if limit and (best := _best_waiting(db, me, limit, least)):
            most = min(limit, self._due_hosts(now).quota(self.workload))
            free = list(dict.fromkeys(entry for _, entry, _, owner in best if not owner))
            keys = free[:most] + [entry for _, entry, _, owner in best if owner]
            entries = {key: time or PAST for key, time in db.run(_LOCK_CHOSEN, keys=keys, me=me)}
            chosen = [(name, entry) for name, entry, _, _ in best if entry in entries]
            taken = db.run_on("name text, entry text", chosen, _TAKE_CHOSEN, me=me)
            claimed = self._own(sorted(taken), entries, most)
        score = next((score for _, _, score, _ in _best_waiting(db, me, 1)), PAST)
        return BestClaim(
            claimed, self._due_hosts(now).next_claim(self.workload), next_unranked, score
        )

    def claim(self, name: str, now: float) -> ClaimedHost:
        self._notifications.register([name])
        for entry, quiet_since in self._db.run(_LOCK_ONE, name=name, me=self._me):
            if self._db.run(_TAKE_ONE, name=name, entry=entry, me=self._me):
                self._db.run_on("key text", [(entry,)], _OWN, me=self._me)
                host = PostgresQueries(self._db).censuses([name])[name].host
                return host._replace(since=now, claim=Claim(entry, quiet_since or PAST))
        return self.foreign(name, now)

    def foreign(self, name: str, now: float) -> ClaimedHost:
        """Return a host that this worker cannot have: its saved state, and no queues."""
        return ClaimedHost(PostgresQueries(self._db).censuses([name])[name].host.saved, {}, now)

    def save(self, hosts: Sequence[SavedHost]) -> None:
        states = {name: state for name, state, _ in hosts}
        self._db.run_on(
            HOST_ROW,
            [host_row(name, state) for name, state in states.items()],
            f"{SAVE_HOSTS} WHERE {_IS_MINE}",
            me=self._me,
        )
        rules = {(name, o): text for name, _, robots in hosts for o, text in robots.items()}
        self._db.run_on(
            "host text, origin text, rules bytea",
            [(*key, text) for key, text in rules.items()],
            """
            INSERT INTO robots SELECT * FROM given
            ON CONFLICT (host, origin) DO UPDATE SET rules = excluded.rules
            """,
        )

    def move(self, moves: Mapping[str, str]) -> dict[str, Claim]:
        """Put hosts under other entries. Return the claims that this worker has on those."""
        if not moves:
            return {}
        db, keys = self._db, sorted(set(moves.values()))
        create = """
            INSERT INTO entries (key) SELECT key FROM given
            WHERE NOT EXISTS (SELECT FROM entries WHERE key = given.key) ON CONFLICT DO NOTHING
        """
        db.run_on("key text", [(key,) for key in keys], create)
        claim = """
            UPDATE entries SET worker = %(me)s WHERE key = ANY(ARRAY(
                SELECT key FROM entries WHERE key = ANY(%(keys)s) AND worker IN (0, %(me)s)
                FOR UPDATE SKIP LOCKED
            )) RETURNING key, quiet_since
        """
        owned = {key: Claim(key, t or PAST) for key, t in db.run(claim, keys=keys, me=self._me)}
        move = f"""
            UPDATE hosts SET entry = given.entry FROM given JOIN hosts AS old USING (name)
            WHERE {_IS_MINE} RETURNING old.name, old.entry
        """
        left = db.run_on("name text, entry text", moves.items(), move, me=self._me)
        if names := [name for name, entry in left if entry == name != moves[name]]:
            db.run("DELETE FROM entries WHERE key = ANY(%(keys)s)", keys=names)
        self._notifications.send(
            [Notification(None, entry) for name, entry in left if entry != name]
        )
        return owned

    def release(self, dues: Mapping[str, float]) -> None:
        release = f"UPDATE hosts SET worker = 0 FROM given WHERE {_IS_MINE}"
        self._db.run_on("name text", [(name,) for name in dues], release, me=self._me)
        self._notifications.put_to_wait(dues.items())

    def _own(
        self, taken: list[tuple[float, str, str]], quiet_since: Mapping[str, float], most_new: int
    ) -> list[ClaimedHost]:
        keys = {entry for *_, entry in taken}
        self._db.run_on("key text", [(key,) for key in keys], _OWN, me=self._me)
        if self.workload is not None:
            self.workload += min(most_new, len(keys))
        found = PostgresQueries(self._db).censuses([name for _, name, _ in taken])
        return [
            found[name].host._replace(since=due, claim=Claim(entry, quiet_since[entry]))
            for due, name, entry in taken
        ]

    def _due_hosts(self, now: float) -> DueHosts:
        return DueHosts(*self._db.run(DUE_HOSTS, me=self._me, now=float(now))[0])


def _rank_due(db: Session, now: float, ranking: Ranking) -> float:
    """Score some hosts that are due. Return when the next that has no score is due."""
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


def _best_waiting(
    db: Session, worker: int, limit: int, least: float = PAST
) -> list[tuple[str, str, float, int]]:
    """Return the best hosts that the worker could claim: name, entry, score and entry's owner."""
    return db.run(_BEST, me=worker, limit=limit, least=float(least))


def change_locks(
    db: Session, worker: int, wanted: Collection[str], released: Collection[str]
) -> dict[str, bool]:
    """Take and give up locks. Return the worker's, and whether another waits for each."""
    if wanted or released:
        lock = "SELECT FROM holds WHERE name = ANY(%(names)s) ORDER BY name FOR UPDATE"
        db.run(lock, names=[*wanted, *released])
    release = """
        WITH passed_on AS (
            UPDATE holds SET worker = next, next = 0 FROM given
            WHERE holds.name = given.name AND worker + 0 = %(me)s AND next <> 0
        )
        DELETE FROM holds USING given
        WHERE holds.name = given.name AND worker + 0 = %(me)s AND next = 0
    """
    db.run_on("name text", [(name,) for name in released], release, me=worker)
    ask = """
        INSERT INTO holds SELECT name, %(me)s FROM given ORDER BY name
        ON CONFLICT (name) DO UPDATE SET next = %(me)s
        WHERE holds.next = 0 AND holds.worker <> %(me)s
    """
    db.run_on("name text", [(name,) for name in wanted], ask, me=worker)
    return dict(db.run("SELECT name, next <> 0 FROM holds WHERE worker = %(me)s", me=worker))
