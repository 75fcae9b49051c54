"""The format of a crawl's schema. Version n is what the first n migrations make.

A released migration never changes: a change of format is a new one at the end. Times are seconds
since the epoch, by the server's clock. In a ``worker`` column, 0 is nobody.
"""

import json
from collections.abc import Callable, Iterator, Sequence

from ..errors import StoreFailed, StoreRefused
from ..migrations import (
    LOG_TEXTS,
    PAGE,
    TRAP_ROWS,
    complete_task_rows,
    convert_trap_rows,
    mask_log_rows,
)
from .columns import rewrite_hosts
from .location import SCHEMA_PREFIX, Location
from .session import NOW, Rows, Session, quoted

#: A script of SQL, or a function that changes the schema.
Migration = str | Callable[[Session], None]

_FORMAT_1 = """
    CREATE TABLE crawl (
        version integer NOT NULL,
        run integer NOT NULL DEFAULT 0,
        run_began float8,
        -- When a worker last joined or left, and whether the last of all left cleanly.
        changed float8,
        has_stopped boolean NOT NULL DEFAULT true,
        -- JSON: the sums of the counters of the workers that have gone.
        counters text NOT NULL DEFAULT '{}'
    );
    INSERT INTO crawl VALUES (0);

    CREATE TABLE ids (last bigint NOT NULL);
    INSERT INTO ids VALUES (0);

    CREATE TABLE workers (
        -- The fencing token. A worker that has lost its claims comes back with a new one.
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        name text NOT NULL,
        -- The application_name of its connections.
        session text NOT NULL,
        is_editor boolean NOT NULL,
        joined float8 NOT NULL,
        renewed float8 NOT NULL,
        expires float8 NOT NULL,
        -- The number of its last commit.
        batch bigint NOT NULL,
        workload integer,
        is_busy boolean NOT NULL DEFAULT true,
        counters text NOT NULL DEFAULT '{}'
    ) WITH (fillfactor = 30);

    CREATE TABLE entries (
        -- An address, or the name of a host that has none yet.
        key text COLLATE "C" PRIMARY KEY,
        worker bigint NOT NULL DEFAULT 0,
        -- When the first of its hosts in line is due, and since when any worker could claim it.
        due float8,
        offered float8 NOT NULL DEFAULT 0,
        quiet_since float8
    );
    CREATE INDEX entries_in_line ON entries (worker, due) WHERE due IS NOT NULL;

    CREATE TABLE hosts (
        id bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
        name text COLLATE "C" PRIMARY KEY,
        entry text COLLATE "C" NOT NULL,
        worker bigint NOT NULL DEFAULT 0,
        -- Its place in line. NULL while it is claimed, or has nothing to fetch.
        due float8,
        -- When a worker last died with it.
        quiet_since float8,
        trouble text,
        state text
    ) WITH (fillfactor = 70);
    CREATE INDEX hosts_in_line ON hosts (entry, due) WHERE due IS NOT NULL;
    CREATE INDEX hosts_claimed ON hosts (worker, entry) WHERE worker <> 0;
    CREATE INDEX hosts_troubled ON hosts (trouble, id) WHERE trouble IS NOT NULL;

    CREATE TABLE robots (
        host text COLLATE "C", origin text COLLATE "C", rules bytea NOT NULL,
        PRIMARY KEY (host, origin)
    );

    CREATE TABLE requests (
        id bigint PRIMARY KEY,
        priority bigint NOT NULL,
        sequence bigint NOT NULL,
        -- Its time in the calendar.
        due float8,
        flags smallint NOT NULL,
        host text COLLATE "C" NOT NULL,
        -- Which of the host's queues. Empty is the usual one, for HTTPS.
        queue text COLLATE "C" NOT NULL,
        place text COLLATE "C" NOT NULL,
        key bytea NOT NULL,
        url text NOT NULL,
        failures text,
        -- Empty if it is the request's own key, which makes it a recurring one.
        revisit_key bytea,
        payload bytea NOT NULL
    ) WITH (autovacuum_vacuum_scale_factor = 0.02);
    CREATE INDEX requests_by_rank ON requests (host, place, queue, (-priority), sequence, id);
    CREATE INDEX requests_by_id ON requests (place, host, queue, id) WHERE place <> 'queue';
    CREATE INDEX calendar ON requests ((revisit_key IS NOT DISTINCT FROM ''), due)
        WHERE place = 'calendar';

    CREATE TABLE seen (request bigint, key bytea PRIMARY KEY, fate text) WITH (fillfactor = 85);

    CREATE TABLE notes (
        book text COLLATE "C", key bytea, text text NOT NULL,
        -- A key that is too long for the index is here, and shortened there.
        long_key bytea,
        PRIMARY KEY (book, key)
    ) WITH (fillfactor = 85);

    CREATE TABLE mail (
        -- The host's owner when it was sent.
        worker bigint NOT NULL,
        -- Either a host, or an entry that one has left.
        host text COLLATE "C",
        entry text COLLATE "C",
        queue text,
        added integer NOT NULL,
        priority bigint NOT NULL,
        has_removals boolean NOT NULL,
        due float8
    ) WITH (vacuum_truncate = false);
    CREATE INDEX mailboxes ON mail (worker);

    CREATE TABLE holds (
        name text COLLATE "C" PRIMARY KEY,
        worker bigint NOT NULL,
        -- The worker that gets it next.
        next bigint NOT NULL DEFAULT 0
    ) WITH (vacuum_truncate = false);
    CREATE INDEX holds_by_worker ON holds (worker);

    CREATE TABLE orders (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        worker bigint NOT NULL DEFAULT 0,
        host text COLLATE "C",
        text text NOT NULL,
        result text
    );
    CREATE INDEX orders_open ON orders (worker, id) WHERE result IS NULL;

    CREATE TABLE urls (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        worker bigint NOT NULL DEFAULT 0,
        text text NOT NULL
    );
    CREATE INDEX urls_taken ON urls (worker, id);
"""

_TABLES_2 = """
    -- These have no primary key, and could not be changed in a database that publishes all tables.
    ALTER TABLE crawl REPLICA IDENTITY FULL;
    ALTER TABLE ids REPLICA IDENTITY FULL;
    ALTER TABLE mail REPLICA IDENTITY FULL;

    -- A worker of format 1 that was only suspended comes back without reading the version.
    ALTER TABLE workers ADD format integer NOT NULL DEFAULT 1,
        ADD CONSTRAINT "the crawl has format 2: upgrade scrapy-visitstate"
        CHECK (format >= 2) NOT VALID;

    -- The crawl log. stores/log_columns.py explains the columns.
    CREATE TABLE log (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        start bigint NOT NULL, request bigint, bytes bigint, duration integer,
        url_hash integer NOT NULL, status integer, attempt integer, depth integer,
        final boolean NOT NULL, prefix text, host text COLLATE "C" NOT NULL, rest text,
        method text, outcome text, address text COLLATE "C", failure text, detail text,
        content_type text, found_on text, redirect text, task text, worker text, change text
    );
    CREATE INDEX log_by_url ON log (url_hash);
    CREATE INDEX log_by_host ON log (host);
    CREATE INDEX log_by_start ON log (start);
    CREATE INDEX log_by_outcome ON log (outcome) WHERE outcome IS NOT NULL;
    CREATE INDEX log_by_status ON log (status) WHERE status <> 200;
    CREATE INDEX log_by_task ON log (task) WHERE task IS NOT NULL;
    CREATE INDEX log_by_request ON log (request) WHERE request IS NOT NULL;

    -- stores/host_index.py explains them.
    ALTER TABLE hosts ADD pages bigint, ADD failures bigint, ADD step float8, ADD asleep float8,
        ADD address bytea, ADD marks text;
    -- stores/postgres/claims.py explains it.
    ALTER TABLE hosts ADD score float8;
    CREATE INDEX hosts_ranked ON hosts (score DESC, due)
        WHERE score IS NOT NULL AND due IS NOT NULL;
    CREATE INDEX hosts_unranked ON hosts (due) WHERE score IS NULL AND due IS NOT NULL;
    INSERT INTO notes SELECT 'bulletin', 'unlogged', 'true' FROM crawl WHERE run > 0;
"""

_TABLES_3 = """
    ALTER TABLE workers DROP CONSTRAINT "the crawl has format 2: upgrade scrapy-visitstate",
        ADD CONSTRAINT "the crawl has format 3: upgrade scrapy-visitstate"
        CHECK (format >= 3) NOT VALID;
"""


def _format_2(db: Session) -> None:
    db.run(_TABLES_2)
    rewrite_hosts(db, json.loads)  # This fills in their new columns.


def _format_3(db: Session) -> None:
    """Keep out the workers of format 2, and bring stored values up to date."""
    db.run(_TABLES_3)
    tasks = "SELECT text, key FROM notes WHERE book = 'tasks' AND key > %(after)s ORDER BY key"
    for page in _pages(db, tasks, after=b""):
        db.run_on(
            "text text, key bytea",
            list(complete_task_rows(page)),
            """
            UPDATE notes SET text = given.text FROM given
            WHERE book = 'tasks' AND notes.key = given.key
            """,
        )
    entries = f"SELECT {LOG_TEXTS}, id FROM log WHERE id > %(after)s ORDER BY id"
    for page in _pages(db, entries, after=0):
        db.run_on(
            "prefix text, host text, rest text, url_hash integer, found_on text, redirect text, "
            "detail text, id bigint",
            list(mask_log_rows(page)),
            """
            UPDATE log SET prefix = given.prefix, rest = given.rest, url_hash = given.url_hash,
                found_on = given.found_on, redirect = given.redirect, detail = given.detail
            FROM given WHERE log.id = given.id
            """,
        )
    traps = db.run(f"DELETE FROM notes WHERE {TRAP_ROWS} RETURNING book, key, text")
    rows = convert_trap_rows((table, key.decode(), text) for table, key, text in traps)
    db.run_on(
        "book text, key bytea, text text",
        [(table, key.encode(), text) for table, key, text in rows],
        "INSERT INTO notes (book, key, text) SELECT * FROM given",
    )


MIGRATIONS: Sequence[Migration] = (_FORMAT_1, _format_2, _format_3)


def migrate(session: Session, location: Location) -> bool:
    """Bring the crawl to the newest format, if it has an older one. Return whether it had."""
    version, newest = version_of(session, location), len(MIGRATIONS)
    if version in (0, newest):
        return False
    try:
        prepare(session, location)
    except StoreFailed as error:
        if error.may_pass:
            raise
        raise StoreRefused(
            f"The crawl {location} has format {version}, and must be migrated to format {newest}, "
            f"which has failed ({error}). That takes the role that owns its tables. The crawl is "
            "as it was."
        ) from error
    return True


def prepare(
    session: Session, location: Location, migrations: Sequence[Migration] = MIGRATIONS
) -> None:
    """Create or migrate the schema. Any number of workers may do so at once."""
    if version_of(session, location, len(migrations)) == len(migrations):
        return
    encoding = session.one("SHOW server_encoding")
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise StoreRefused(f"{location.database} has the encoding {encoding}, but needs UTF8.")
    with session.transaction():
        session.lift_time_limits()
        session.run("SET LOCAL lock_timeout = 0")
        session.run("SELECT pg_advisory_xact_lock(hashtext(%(name)s))", name=location.schema)
        version = version_of(session, location, len(migrations))
        if version == len(migrations):
            return
        if version and session.one(f"SELECT count(*) FROM workers WHERE expires > {NOW}"):
            raise StoreRefused(
                f"The crawl {location} has workers of an older scrapy-visitstate, and cannot be "
                "migrated while they run. Stop them all, or use the command of their release. A "
                "worker that was killed counts until its claims run out."
            )
        # An administrator may have made it, for a role that may not.
        if not _has_schema(session, location):
            session.run(f"CREATE SCHEMA {quoted(location.schema)}")
        session.run(f"SET search_path = {quoted(location.schema)}")
        for migration in migrations[version:]:
            if isinstance(migration, str):
                session.run(migration)
            else:
                migration(session)
        session.run("UPDATE crawl SET version = %(version)s", version=len(migrations))


def version_of(session: Session, location: Location, newest: int = len(MIGRATIONS)) -> int:
    """Return the crawl's format version, or 0 if it does not exist."""
    tables = "SELECT count(*) FROM pg_tables WHERE schemaname = %(name)s AND tablename = 'crawl'"
    if not session.one(tables, name=location.schema):
        return 0
    version: int = session.one(f"SELECT version FROM {quoted(location.schema)}.crawl")
    if version > newest:
        raise StoreRefused(
            f"The crawl {location} has format version {version}, and this scrapy-visitstate reads "
            f"up to {newest}. Upgrade scrapy-visitstate to open it."
        )
    return version


def list_crawls(session: Session) -> list[str]:
    schemas = session.run("SELECT schemaname FROM pg_tables WHERE tablename = 'crawl' ORDER BY 1")
    return [name[len(SCHEMA_PREFIX) :] for (name,) in schemas if name.startswith(SCHEMA_PREFIX)]


def _pages(db: Session, query: str, after: object) -> Iterator[Rows]:
    """Yield the rows of a query that is bounded and ordered by its last column."""
    while page := db.run(f"{query} LIMIT {PAGE}", after=after):
        after = page[-1][-1]
        yield page


def _has_schema(session: Session, location: Location) -> bool:
    query = "SELECT true FROM pg_namespace WHERE nspname = %(name)s"
    return bool(session.one(query, name=location.schema))
