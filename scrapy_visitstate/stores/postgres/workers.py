"""Keeps the list of a crawl's workers. A worker's row is its lease on all that it has claimed."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...frontier.fresh_start import DROPPED_ROWS, KEPT_TABLES, fresh_host
from ...frontier.records import Place
from ...frontier.rounds import is_round_over
from ...frontier.shared_store import table_of
from ...frontier.tables import SUMMARY_TABLE
from .columns import rewrite_hosts
from .notifications import Notifications
from .queries import PostgresQueries
from .requests import PostgresRequests, Seen
from .schema import MIGRATIONS
from .session import NOW, Session

#: Gives the counters of the workers that have gone, and of each that has not.
COUNTERS = "ARRAY(SELECT counters FROM crawl UNION ALL SELECT counters FROM workers)"
#: Takes further conditions. The row that a worker of an older format has left cannot be updated.
END_CLAIMS = f"UPDATE workers SET expires = {NOW} WHERE expires > {NOW}"
_FIND_GONE = f"""
    SELECT ARRAY(SELECT id FROM workers WHERE expires < {NOW}), ARRAY(
        (
            SELECT worker FROM mail WHERE worker > 0
            UNION SELECT worker FROM holds UNION SELECT next FROM holds WHERE next > 0
            UNION SELECT worker FROM orders WHERE worker > 0 AND result IS NULL
            UNION SELECT worker FROM urls WHERE worker > 0
        ) EXCEPT SELECT id FROM workers
    )
"""
# The server's own timeouts miss a client that stops in the middle of a message.
_CUT_OFF = f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    JOIN workers ON application_name = session
    WHERE expires < {NOW} AND usename = current_user AND wait_event_type = 'Client'
    AND date_part('epoch', xact_start) < {NOW} - (expires - renewed)
"""


class Identity(NamedTuple):
    name: str
    #: The ``application_name`` of its connections.
    session: str
    claim_time: float
    #: An editor carries out orders, fetches nothing, and begins no run.
    is_editor: bool = False


class Renewal(NamedTuple):
    #: The server's time.
    now: float
    #: What this worker has added to the crawl's counters.
    counters: Counter[str]


def add_up(texts: Iterable[str]) -> Counter[str]:
    sums: Counter[str] = Counter()
    for text in texts:
        sums.update(json.loads(text))
    return sums


def is_running(db: Session) -> bool:
    """Whether any worker's claims are in force. An editor does not count."""
    return bool(db.one(f"SELECT true FROM workers WHERE expires > {NOW} AND NOT is_editor"))


def begin(db: Session, who: Identity, *, restarts: bool = False) -> tuple[int, int, float | None]:
    """Join, and begin a run if nobody is in one. Return the worker's id, the run and its start."""
    with db.transaction():
        db.lift_time_limits()
        run: int = db.one("SELECT run FROM crawl FOR UPDATE")
        is_first = not is_running(db)
        summary = PostgresQueries(db).read_row(SUMMARY_TABLE, "summary") if restarts else None
        is_over = is_round_over(summary, db.one(f"SELECT {NOW}"))
        if is_first and is_over and db.one("SELECT has_stopped FROM crawl"):
            reset(db)
        worker = join(db, who, batch=0)
        if who.is_editor:
            return worker, run, None
        if is_first:
            run += 1
        update = f"""
            UPDATE crawl SET run = %(run)s, changed = {NOW}, has_stopped = false,
                run_began = CASE WHEN %(is_first)s THEN {NOW} ELSE run_began END
            RETURNING run_began
        """
        began = db.one(update, run=run, is_first=is_first)
        if is_first:
            for table in ("entries", "hosts"):  # This run's settings may shorten their waits.
                db.run(f"UPDATE {table} SET due = %(now)s WHERE due > %(now)s", now=began)
            db.run("UPDATE hosts SET score = NULL WHERE score IS NOT NULL AND due IS NOT NULL")
            counters: Counter[str] = Counter()
            PostgresRequests(db, Seen(db), Notifications(db, worker), counters).queue_again(
                Place.NEXT_RUN, began
            )
            report(db, worker, counters, workload=0, is_busy=True)
    return worker, run, began


def reset(db: Session) -> None:
    """Empty the crawl for a fresh start. The caller has locked its row, and no worker runs."""
    db.lift_time_limits()
    dismiss(db, [number for (number,) in db.run("SELECT id FROM workers")], died=True)
    db.run("SET LOCAL lock_timeout = 0")
    db.run("TRUNCATE requests, seen, log, mail, holds")
    db.run(
        """
        DELETE FROM notes WHERE book <> ALL(%(tables)s)
        OR (book = %(summaries)s AND key = ANY(%(dropped)s))
        """,
        tables=list(KEPT_TABLES),
        summaries=SUMMARY_TABLE,
        dropped=[key.encode() for key in DROPPED_ROWS],
    )
    for table in ("entries", "hosts"):
        db.run(f"UPDATE {table} SET due = NULL, worker = 0 WHERE due IS NOT NULL OR worker <> 0")
    counters = Counter[str]()
    rewrite_hosts(db, lambda state: fresh_host(state, counters))
    db.run("UPDATE crawl SET counters = %(text)s, has_stopped = true", text=json.dumps(counters))


def join(db: Session, who: Identity, batch: int) -> int:
    insert = f"""
        INSERT INTO workers (
            name, session, is_editor, joined, renewed, expires, batch, workload, format
        ) VALUES (
            %(name)s, %(session)s, %(is_editor)s, {NOW}, {NOW}, {NOW} + %(claim_time)s, %(batch)s,
            CASE WHEN NOT %(is_editor)s THEN 0 END, {len(MIGRATIONS)}
        ) RETURNING id
    """
    return int(db.one(insert, **who._asdict(), batch=batch))


def renew(db: Session, worker: int, batch: int, claim_time: float) -> Renewal | None:
    """Lock the worker's row for its next commit. None if that is not this batch, or it is gone."""
    update = f"""
        UPDATE workers SET renewed = {NOW}, expires = {NOW} + %(claim_time)s, batch = %(batch)s
        WHERE id = %(me)s AND batch = %(batch)s - 1 RETURNING renewed, counters
    """
    for now, counters in db.run(update, me=worker, batch=batch, claim_time=claim_time):
        return Renewal(now, add_up([counters]))
    return None


def has_committed(db: Session, worker: int, batch: int) -> bool:
    return bool(db.one("SELECT batch FROM workers WHERE id = %(me)s", me=worker) == batch)


def report(
    db: Session, worker: int, counters: Counter[str], *, workload: int | None, is_busy: bool
) -> None:
    update = """
        UPDATE workers SET counters = %(counters)s, workload = %(workload)s, is_busy = %(is_busy)s
        WHERE id = %(me)s
    """
    db.run(update, me=worker, counters=json.dumps(counters), workload=workload, is_busy=is_busy)


def leave(db: Session, worker: int, who: Identity) -> None:
    dismiss(db, [worker], died=False)
    if not who.is_editor:
        is_last = "NOT EXISTS (SELECT FROM workers WHERE NOT is_editor)"
        db.run(f"UPDATE crawl SET changed = {NOW}, has_stopped = {is_last}")


def clear_away(db: Session) -> None:
    """Free all that belongs to workers whose claims have run out, or that have gone."""
    [(expired, gone)] = db.run(_FIND_GONE)
    if expired:
        db.run(_CUT_OFF)
    if expired or gone:
        with db.transaction():
            lock = f"SELECT id FROM workers WHERE expires < {NOW} FOR UPDATE SKIP LOCKED"
            dismiss(db, [worker for (worker,) in db.run(lock)], died=True)
            _readdress(db, gone)


def dismiss(db: Session, ids: list[int], *, died: bool) -> None:
    if not ids:
        return
    earlier = db.one("SELECT counters FROM crawl FOR UPDATE")
    gone = db.run("DELETE FROM workers WHERE id = ANY(%(ids)s) RETURNING name, counters", ids=ids)
    counters = json.dumps(add_up([earlier, *(counters for _, counters in gone)]))
    db.run("UPDATE crawl SET counters = %(counters)s", counters=counters)
    db.run("DELETE FROM notes WHERE book = ANY(%(tables)s)", tables=[table_of(n) for n, _ in gone])
    release = f"""
        WITH released AS (
            UPDATE hosts
            SET worker = 0, quiet_since = CASE WHEN %(died)s THEN {NOW} ELSE quiet_since END
            WHERE worker <> 0 AND worker = ANY(%(ids)s) RETURNING name
        )
        INSERT INTO mail SELECT 0, name, NULL, NULL, 0, 0, false, {NOW} FROM released
    """
    db.run(release, ids=ids, died=died)
    _readdress(db, ids)


def _readdress(db: Session, ids: Sequence[int]) -> None:
    for statement in (
        "UPDATE mail SET worker = 0 WHERE worker = ANY(%(ids)s)",
        "UPDATE orders SET worker = 0 WHERE worker = ANY(%(ids)s) AND result IS NULL",
        "UPDATE urls SET worker = 0 WHERE worker = ANY(%(ids)s)",
        "UPDATE holds SET next = 0 WHERE next = ANY(%(ids)s)",
        "DELETE FROM holds WHERE worker = ANY(%(ids)s)",
    ):
        if ids:
            db.run(statement, ids=ids)
