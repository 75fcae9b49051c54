"""Opens a crawl in a PostgreSQL schema, to run it or to look at it. This needs the driver."""

import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, Literal

from ...frontier.crawl_log import LogFilter
from ...frontier.store import Store
from ...frontier.tables import SUMMARY_TABLE
from ..backend import Copied, Inbox, Inspector, SharedBackend, StoreOptions, WorkerRow
from ..errors import CrawlNotNamed, NoSuchCrawl, StoreFailed, StoreRefused, Unstorable
from ..host_index import Dialect, HostSearch, search_clauses, widening
from ..log_sums import LogSums
from ..record_columns import as_text
from ..sqlite.contents import stopped_job
from . import schema
from .columns import MAX_REQUEST_BYTES
from .copying import BulkSession, JobCopier
from .inbox import InboxTables, SharedInbox
from .location import Database, Location
from .log import like_test
from .queries import PostgresQueries
from .session import NOW, ServerClock, Session, quoted
from .store import PostgresStore
from .workers import COUNTERS, END_CLAIMS, add_up, is_running, reset

#: The seconds that an editor waits for a server that has gone away.
_EDITOR_PATIENCE = 10.0
_PAGE = 1000
#: The longest queues are judged by about this many of the table's pages.
_SAMPLED_PAGES = 500
_IS_CLAIMED = f"EXISTS (SELECT FROM workers WHERE workers.id = worker AND expires > {NOW})"
_TABLES = "SELECT quote_ident(tablename) AS name FROM pg_tables WHERE schemaname = current_schema()"
_HOSTS = """
    hosts LEFT JOIN (
        SELECT host, count(*) AS queued FROM requests
        WHERE place = 'queue' OR (place = 'calendar' AND revisit_key IS DISTINCT FROM '')
        GROUP BY host
    ) AS sizes ON host = name
"""
_DIALECT = Dialect(
    "name",
    "coalesce(queued, 0)",
    f"worker IN (SELECT id FROM workers WHERE expires > {NOW})",
    "name IN (SELECT host FROM requests WHERE place = 'aside')",
    like_test,
)


class PostgresBackend(SharedBackend):
    setting = "VISITSTATE_CRAWL"

    def __init__(self, database: Database, crawl: str | None) -> None:
        """Choose a crawl by name, or with no name, the database's only one."""
        self._location = Location(database, _only_crawl(database) if crawl is None else crawl)
        super().__init__(str(self._location), ("--crawl", self._location.crawl))

    def open(self, options: StoreOptions) -> tuple[Store, Inbox]:
        def check(queries: PostgresQueries) -> None:
            self.check_spider(queries.read_row(SUMMARY_TABLE, "setup"), options.spiders)

        location = self._locate()
        try:
            store = PostgresStore(
                location,
                claim_time=options.claim_time,
                patience=options.patience,
                cache_bytes=options.cache_bytes,
                post=options.post,
                restarts=options.restarts,
                check=check,
            )
        except StoreFailed as error:
            raise StoreRefused(f"{location.database} cannot be used: {error}") from None
        store.keeps_log = options.keeps_log
        return store, SharedInbox(store)

    def inspect(self) -> Inspector:
        return PostgresInspector(self._locate(), self.migrated)

    @contextmanager
    def url_sender(self) -> Iterator[Callable[[list[str]], None]]:
        location = self._locate()
        with closing(self._session()) as db:
            if schema.migrate(db, location):
                self.migrated()
            schema.prepare(db, location)
            yield InboxTables(db).post_urls

    def check(self, payload: bytes, url: str) -> None:
        if len(payload) + len(url) > MAX_REQUEST_BYTES:
            raise Unstorable(f"it takes over {MAX_REQUEST_BYTES // 2**20} MB")

    def exists(self) -> bool:
        with closing(self._session()) as db:
            return bool(schema.version_of(db, self._locate()))

    def copy_from(self, folder: Path, advance: Callable[[int], None]) -> Copied:
        with stopped_job(folder) as job:
            location = self._locate()
            with closing(BulkSession(location.database, location.schema)) as db:
                return JobCopier(job, db, advance).copy_to(location, self.name)

    def drop(self) -> bool:
        with closing(self._session()) as db, db.transaction():
            db.lift_time_limits()
            db.run("SELECT FROM crawl FOR UPDATE")  # No worker joins without this lock.
            if is_free := not db.one(f"SELECT true FROM workers WHERE expires > {NOW}"):
                db.run(f"DROP SCHEMA {quoted(self._locate().schema)} CASCADE")
        return is_free

    def end_claims(self, pid: int) -> None:
        with closing(self._session()) as db:
            db.run(
                f"{END_CLAIMS} AND name = %(name)s",
                name=as_text(f"{socket.gethostname()}:{pid}"),
            )

    def _locate(self) -> Location:
        return self._location

    def _session(self) -> Session:
        location = self._locate()
        return Session(location.database, location.schema)


class PostgresInspector(PostgresQueries, Inspector):
    """Looks at a shared crawl. Where ``Overview`` speaks of queues, it counts each host as one."""

    def __init__(self, location: Location, migrated: Callable[[], None]) -> None:
        self._location = location
        with ExitStack() as stack:
            db = stack.enter_context(closing(Session(location.database, location.schema)))
            super().__init__(db)
            if not schema.version_of(db, location):
                others = ", ".join(schema.list_crawls(db))
                hint = f" The database has {others}." if others else ""
                raise NoSuchCrawl(f"There is no crawl {location}.{hint}")
            if schema.migrate(db, location):
                migrated()
            if not self.meta()["run"]:
                raise NoSuchCrawl(
                    f"No worker has run the crawl {location}. What has been added waits for one."
                )
            self.clock = ServerClock(db, readings=2)
            self.is_running = is_running(db)
            self._inbox = InboxTables(db)
            stack.pop_all()

    def close(self) -> None:
        self._db.close()

    def post_order(self, host: str | None, text: str) -> int:
        return self._inbox.post_order(host, text)

    def read_result(self, number: int) -> dict[str, Any] | None:
        return self._inbox.result(number)

    def inbox_size(self, kind: Literal["orders", "urls"]) -> int:
        return self._inbox.waiting(kind)

    @contextmanager
    def editing(self) -> Iterator[tuple[Store, Inbox] | None]:
        """Join as a worker that takes no work. Others may join while it edits."""
        if is_running(self._db) or not self._inbox.become_editor():
            yield None
            return
        store = PostgresStore(self._location, patience=_EDITOR_PATIENCE, is_editor=True)
        try:
            yield store, SharedInbox(store)
        finally:
            store.close(store.clock())

    def workers(self) -> list[WorkerRow]:
        query = """
            SELECT name, joined, renewed, expires, is_busy, (
                SELECT count(DISTINCT entry) FROM hosts WHERE worker <> 0 AND worker = workers.id
            ), counters FROM workers WHERE NOT is_editor ORDER BY id
        """
        return [WorkerRow._make([*row, add_up([text])]) for *row, text in self._db.run(query)]

    def meta(self) -> dict[str, Any]:
        query = f"""
            SELECT run, has_stopped, {COUNTERS},
                greatest(changed, (SELECT max(renewed) FROM workers WHERE NOT is_editor))
            FROM crawl
        """
        [(run, has_stopped, texts, changed)] = self._db.run(query)
        counters = add_up(texts)
        return {
            "run": run,
            "running": not has_stopped,
            "unfinished": counters["unfinished"],
            "counters": counters,
            "clock": [changed],
        }

    def has_host(self, name: str) -> bool:
        return bool(self._db.one("SELECT true FROM hosts WHERE name = %(name)s", name=name))

    def count_queues(self) -> int:
        return int(self._db.one("SELECT coalesce(max(id), 0) FROM hosts"))

    def hosts_of_queues(self, ids: list[int]) -> list[tuple[str, float, bool]]:
        query = f"SELECT name, {_IS_CLAIMED} FROM hosts WHERE id = ANY(%(ids)s::bigint[])"
        return [(name, 1.0, is_claimed) for name, is_claimed in self._db.run(query, ids=ids)]

    def longest_queues(self, limit: int) -> list[str]:
        """Estimate them from a sample. No length is stored, as all workers would contend for it."""
        pages = self._db.one("SELECT pg_relation_size('requests') / 8192")
        query = """
            SELECT host FROM requests TABLESAMPLE SYSTEM (%(percent)s) REPEATABLE (0)
            WHERE place = 'queue' GROUP BY host ORDER BY count(*) DESC LIMIT %(limit)s
        """
        percent = 100 * _SAMPLED_PAGES / max(pages, _SAMPLED_PAGES)
        return [name for (name,) in self._db.run(query, percent=percent, limit=limit)]

    def count_troubled(self, trouble: str) -> int:
        return int(self._db.one("SELECT count(*) FROM hosts WHERE trouble = %(t)s", t=trouble))

    def newest_troubled(self, trouble: str, limit: int) -> list[str]:
        query = "SELECT name FROM hosts WHERE trouble = %(t)s ORDER BY id DESC LIMIT %(limit)s"
        return [name for (name,) in self._db.run(query, t=trouble, limit=limit)]

    def host_names(self) -> Iterator[str]:
        start = ""
        while True:
            names: list[str] = []
            self.list_hosts(start, _PAGE, names.extend)
            if not names:
                return
            start = names[-1] + "\0"
            yield from names

    def search_hosts(self, search: HostSearch, expected: int | None) -> Iterator[str]:
        clauses, values = search_clauses(search, _DIALECT, self.clock())
        query = f"SELECT name FROM {_HOSTS} {clauses.replace('?', '%s')} LIMIT %s"
        return widening(lambda most: list(self._db.scan(query, [*values, most])), expected)

    def silence(self) -> float:
        return max(0.0, self.clock() - self.meta()["clock"][0])

    def settled_log_id(self) -> int:
        return self.log.settled_id()

    def log_sums(self, chosen: LogFilter) -> LogSums:
        return self.log.sums(chosen)

    def reset(self) -> bool:
        if is_running(self._db):
            return False
        with self._db.transaction():
            self._db.run("SELECT FROM crawl FOR UPDATE")
            if is_free := not is_running(self._db):
                reset(self._db)
        return is_free

    def compact(self) -> tuple[int, int] | None:
        if is_running(self._db):
            return None
        size = f"SELECT sum(pg_total_relation_size(name))::bigint FROM ({_TABLES}) AS tables"
        # VACUUM runs in no transaction, so the limits are lifted for a session of its own.
        with closing(Session(self._location.database, self._location.schema)) as db:
            db.lift_time_limits()
            before = db.one(size)
            for (table,) in db.run(_TABLES):
                db.run(f"VACUUM (FULL, ANALYZE) {table}")
            return before, db.one(size)


def _only_crawl(database: Database) -> str:
    with closing(Session(database)) as db:
        names = schema.list_crawls(db)
    if len(names) != 1:
        found = f"has the crawls {', '.join(names)}" if names else "has no crawl yet"
        raise CrawlNotNamed(f"{str(database).partition('://')[2]} {found}.")
    return names[0]
