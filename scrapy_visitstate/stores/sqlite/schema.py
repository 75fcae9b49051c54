"""The format of the database. Version n is what the first n migrations make.

A released migration never changes: a change of format is a new one at the end.
"""

import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ...frontier.records import QueueKey
from .. import host_index, record_columns
from ..migrations import (
    LOG_TEXTS,
    PAGE,
    TRAP_ROWS,
    complete_task_rows,
    convert_trap_rows,
    mask_log_rows,
)
from .log_spans import sum_span

APPLICATION_ID = int.from_bytes(b"VSta", "big")
#: A script of SQL, or a function that changes the database.
Migration = str | Callable[[sqlite3.Connection], None]

_FORMAT_1 = """
    -- JSON values: the run, the clock, the counters.
    CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

    CREATE TABLE queues (
        id INTEGER PRIMARY KEY,
        host TEXT NOT NULL,
        site TEXT NOT NULL,
        slot TEXT NOT NULL,
        exempt INTEGER NOT NULL,
        grp TEXT NOT NULL,
        size INTEGER NOT NULL DEFAULT 0,
        -- Its place in line; -1 while its host is claimed; NULL if it has nothing to fetch.
        due INTEGER,
        -- The request that joined it last.
        last INTEGER,
        UNIQUE (host, site, slot, exempt, grp)
    );
    CREATE INDEX line ON queues (due) WHERE due IS NOT NULL;

    -- Only appended to, and deleted from. Each row is in one of ranks_*, calendar and shelf.
    CREATE TABLE requests (
        id INTEGER PRIMARY KEY,
        priority INTEGER NOT NULL,
        sequence INTEGER NOT NULL,
        key BLOB NOT NULL,
        flags INTEGER NOT NULL,
        url TEXT NOT NULL,
        failures TEXT,
        revisit_key BLOB,
        -- NULL if the request could not be stored, and lives in the crawl's memory.
        payload BLOB,
        queue INTEGER NOT NULL
    );
    CREATE INDEX unstored ON requests (id) WHERE payload IS NULL;

    CREATE TABLE ranks_new (
        queue INTEGER, urgency INTEGER, sequence INTEGER, request INTEGER NOT NULL,
        PRIMARY KEY (queue, urgency, sequence)
    ) WITHOUT ROWID;
    CREATE TABLE ranks_old (
        queue INTEGER, urgency INTEGER, sequence INTEGER, request INTEGER NOT NULL,
        PRIMARY KEY (queue, urgency, sequence)
    ) WITHOUT ROWID;

    -- A row of seen_new overrides one of seen_old.
    CREATE TABLE seen_new (key BLOB PRIMARY KEY, request INTEGER, fate TEXT) WITHOUT ROWID;
    CREATE TABLE seen_old (key BLOB PRIMARY KEY, request INTEGER, fate TEXT) WITHOUT ROWID;

    CREATE TABLE calendar (
        request INTEGER PRIMARY KEY,
        queue INTEGER NOT NULL,
        recurring INTEGER NOT NULL,
        due REAL NOT NULL
    );
    CREATE INDEX calendar_by_due ON calendar (recurring, due);
    CREATE INDEX calendar_by_queue ON calendar (queue);

    CREATE TABLE shelf (request INTEGER PRIMARY KEY, queue INTEGER NOT NULL, name TEXT NOT NULL);
    CREATE INDEX shelf_by_name ON shelf (name, queue);

    CREATE TABLE hosts (name TEXT NOT NULL UNIQUE, trouble TEXT, state TEXT NOT NULL);
    CREATE INDEX troubled ON hosts (trouble) WHERE trouble IS NOT NULL;

    CREATE TABLE notes (
        book TEXT, key TEXT, text TEXT NOT NULL, PRIMARY KEY (book, key)
    ) WITHOUT ROWID;

    CREATE TABLE robots (
        host TEXT NOT NULL, origin TEXT NOT NULL, rules BLOB NOT NULL, UNIQUE (host, origin)
    );
"""

_FORMAT_2 = """
    -- The crawl log. stores/log_columns.py explains the columns.
    CREATE TABLE log (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        start INTEGER NOT NULL, duration INTEGER,
        prefix TEXT, host TEXT NOT NULL, rest TEXT, url_hash INTEGER NOT NULL, method TEXT,
        outcome TEXT, final INTEGER NOT NULL, address TEXT, status INTEGER, failure TEXT,
        detail TEXT, bytes INTEGER, content_type TEXT, attempt INTEGER, depth INTEGER,
        found_on TEXT, redirect TEXT, task TEXT, worker TEXT, change TEXT, request INTEGER
    );
    CREATE INDEX log_by_url ON log (id >> 14, url_hash);
    CREATE INDEX log_by_host ON log (id >> 14, host);
    CREATE INDEX log_by_outcome ON log (id >> 14, outcome) WHERE outcome IS NOT NULL;
    CREATE INDEX log_by_status ON log (id >> 14, status) WHERE status <> 200;
    CREATE INDEX log_by_task ON log (id >> 14, task) WHERE task IS NOT NULL;
    CREATE INDEX log_by_request ON log (request) WHERE request IS NOT NULL;
    -- One row for each block that is full.
    CREATE TABLE log_blocks (block INTEGER PRIMARY KEY, first_start INTEGER, last_start INTEGER);
    -- Of the queue's host. stores/host_index.py explains them.
    ALTER TABLE queues ADD pages INTEGER;
    ALTER TABLE queues ADD failures INTEGER;
    ALTER TABLE queues ADD step REAL;
    ALTER TABLE queues ADD asleep REAL;
    ALTER TABLE queues ADD address BLOB;
    ALTER TABLE queues ADD marks TEXT;
    -- RankedHosts in stores/sqlite/requests.py explains it.
    ALTER TABLE queues ADD rank REAL;
    CREATE INDEX ranked_line ON queues (rank, due) WHERE rank IS NOT NULL;
    -- The next migration fills them in when it finds this.
    INSERT INTO meta SELECT 'unindexed', 'true' FROM meta WHERE name = 'run';
    INSERT INTO notes SELECT 'bulletin', 'unlogged', 'true' FROM meta WHERE name = 'run';
"""

_TABLES_3 = """
    -- The sums of the crawl log. stores/sqlite/log_spans.py explains them.
    CREATE TABLE log_spans (
        part TEXT, span INTEGER, first_start INTEGER NOT NULL, last_start INTEGER NOT NULL,
        PRIMARY KEY (part, span)
    ) WITHOUT ROWID;
    CREATE TABLE log_totals (
        span INTEGER NOT NULL, start INTEGER NOT NULL, outcome TEXT, final INTEGER NOT NULL,
        status INTEGER, content_type TEXT, change TEXT, entries INTEGER NOT NULL, bytes INTEGER
    );
    CREATE INDEX log_totals_by_span ON log_totals (span);
    CREATE TABLE log_fetches (
        part TEXT, span INTEGER, name TEXT, number INTEGER, total_duration INTEGER,
        longest_duration INTEGER, shortest_gap INTEGER, peak_per_second INTEGER,
        peak_per_minute INTEGER, starts TEXT, PRIMARY KEY (part, span, name)
    ) WITHOUT ROWID;
    CREATE TRIGGER log_superseded AFTER UPDATE OF final ON log
    WHEN EXISTS (SELECT 1 FROM log_spans WHERE part = 'totals' AND span = old.id >> 18) BEGIN
        INSERT INTO log_totals
        SELECT old.id >> 18, old.start, old.outcome, final, old.status, old.content_type,
            old.change, sign, sign * old.bytes
        FROM (SELECT old.final AS final, -1 AS sign UNION ALL SELECT new.final, 1);
    END;
    -- It has all that the report reads of the requests that were lost.
    CREATE INDEX log_losses ON log (start, host, outcome, status, failure, detail, final)
        WHERE final AND outcome IS NOT NULL;
"""


def _format_3(db: sqlite3.Connection) -> None:
    """Bring stored values up to date, and sum up the crawl log."""
    if db.execute("DELETE FROM meta WHERE name = 'unindexed'").rowcount:
        _index_hosts(db)
    tasks = "SELECT text, key FROM notes WHERE book = 'tasks' AND key > ? ORDER BY key"
    for page in _pages(db, tasks, after=""):
        update = "UPDATE notes SET text = ? WHERE book = 'tasks' AND key = ?"
        db.executemany(update, complete_task_rows(page))
    for page in _pages(db, f"SELECT {LOG_TEXTS}, id FROM log WHERE id > ? ORDER BY id", after=0):
        update = f"UPDATE log SET ({LOG_TEXTS}) = (?, ?, ?, ?, ?, ?, ?) WHERE id = ?"
        db.executemany(update, mask_log_rows(page))
    traps = db.execute(f"SELECT book, key, text FROM notes WHERE {TRAP_ROWS}").fetchall()
    db.execute(f"DELETE FROM notes WHERE {TRAP_ROWS}")
    db.executemany("INSERT INTO notes VALUES (?, ?, ?)", convert_trap_rows(traps))
    _run_script(db, _TABLES_3)
    for (block,) in db.execute("SELECT block FROM log_blocks").fetchall():
        sum_span(db, block)


MIGRATIONS: Sequence[Migration] = (_FORMAT_1, _FORMAT_2, _format_3)


def migrate(db: sqlite3.Connection, migrations: Sequence[Migration], version: int) -> None:
    """Run the migrations that come after ``version``, in one transaction."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        for migration in migrations[version:]:
            if isinstance(migration, str):
                _run_script(db, migration)
            else:
                migration(db)
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {len(migrations)}")


def _run_script(db: sqlite3.Connection, script: str) -> None:
    """Run each statement. ``executescript`` would first commit the open transaction."""
    statement = ""
    for part in script.split(";"):
        statement += f"{part};"
        if sqlite3.complete_statement(statement):
            db.execute(statement)
            statement = ""


def _pages(db: sqlite3.Connection, query: str, after: object) -> Iterator[list[Any]]:
    """Yield the rows of a query that is bounded and ordered by its last column."""
    while page := db.execute(f"{query} LIMIT {PAGE}", (after,)).fetchall():
        after = page[-1][-1]
        yield page


def _index_hosts(db: sqlite3.Connection) -> None:
    """Fill in the columns by which hosts are searched. A host with no queue gets an empty one."""
    update = f"UPDATE queues SET ({host_index.COLUMNS}) = (?, ?, ?, ?, ?, ?) WHERE host = ?"
    insert = "INSERT INTO queues (host, site, slot, exempt, grp) VALUES (?, ?, ?, ?, ?)"
    for name, text in db.execute("SELECT name, state FROM hosts"):
        state = json.loads(text)
        values = (*host_index.facts_of(state), name)
        if not db.execute(update, values).rowcount:
            queue = QueueKey(name, host_index.first_origin(name, state))
            db.execute(insert, record_columns.queue_columns(queue))
            db.execute(update, values)
