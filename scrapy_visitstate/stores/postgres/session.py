"""The connection to a crawl's schema, the thread that uses it, and the server's clock."""

import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any, TypeVar

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from ...common.containers import PAST
from ...common.text import printable
from ..clock import steady
from ..errors import DataRejected, DiskFull, StoreFailed, StoreRefused
from .location import Database

#: The server's time, in seconds since the epoch.
NOW = "date_part('epoch', clock_timestamp())"
#: In a ``worker`` column.
NOBODY = 0

Rows = list[tuple[Any, ...]]

#: Classes of SQLSTATE: connection, transaction state, rollback, resources, locks, shutdown, I/O.
_PASSING = ("08", "25", "40", "53", "55", "57", "58")
#: Classes for a value that breaks a constraint or a limit, and the code for a read-only server.
_BAD_DATA, _READ_ONLY = ("23", "54"), "25006"
_DISK_FULL = "53100"
MIN_VERSION = 12
#: The URL may override these. They bound the time that a silent network takes to notice.
_TIMEOUTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 3,
    "keepalives_count": 3,
    "tcp_user_timeout": 20_000,
}
#: Queue tables grow and shrink faster than their statistics, so all goes by index.
_PLANS_OFF = ("enable_seqscan", "enable_bitmapscan", "enable_hashjoin", "enable_mergejoin", "jit")
#: A role or a database may have these. The second is new in PostgreSQL 17.
_TIME_LIMITS = ["statement_timeout", "transaction_timeout"]
T = TypeVar("T")
FIRST_WAIT, LONGEST_WAIT = 0.02, 1.0


class Session:
    """Runs statements on one connection. Any error of the server or the network is StoreFailed."""

    def __init__(
        self, database: Database, schema: str = "", name: str = "visitstate", stall: float = 30.0
    ) -> None:
        """Connect. ``stall`` is how long it may wait for a lock, or be idle in a transaction."""
        try:
            chosen = conninfo_to_dict(database.url)
        except (psycopg.Error, ValueError):  # The message may quote the password.
            raise StoreRefused(
                "VISITSTATE_STORE is not a valid PostgreSQL URL. Write any %, space or other "
                "special character in it as %25, %20 and so on, and check its options."
            ) from None
        if not all(port.isdigit() for port in str(chosen.get("port", 0)).split(",") if port):
            raise StoreRefused("The port in VISITSTATE_STORE is not a number.")
        options: dict[str, Any] = {**_TIMEOUTS, "target_session_attrs": "read-write", **chosen}
        options |= {"application_name": name, "client_encoding": "utf8"}
        with _translated():
            self._db = psycopg.connect(autocommit=True, prepare_threshold=None, **options)
        milliseconds = str(max(1, round(min(stall, 3600) * 1000)))
        settings = {
            "search_path": quoted(schema) if schema else "",
            "default_transaction_isolation": "read committed",
            "lock_timeout": milliseconds,
            "idle_in_transaction_session_timeout": milliseconds,
            **dict.fromkeys(_PLANS_OFF, "off"),
        }
        try:
            self._check_server(database, options)
            self.run_on(
                "name text, value text",
                settings.items(),
                "SELECT set_config(name, value, false) FROM given",
            )
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._db.close()

    @property
    def is_broken(self) -> bool:
        return self._db.closed

    def run(self, statement: str, **values: Any) -> Rows:
        with _translated(self._db):
            cursor = self._db.execute(statement.encode(), values or None)
            return cursor.fetchall() if cursor.rownumber is not None else []

    def one(self, statement: str, **values: Any) -> Any:
        """Run a statement, and return the first column of its first row, or None."""
        found = self.run(statement, **values)
        return found[0][0] if found else None

    def scan(self, statement: str, values: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
        """Stream the answer to a statement that reads a whole table."""
        with self.transaction():
            self.run("SET LOCAL enable_seqscan = on; SET LOCAL enable_hashjoin = on")
            with _translated(self._db):
                yield from self._db.cursor().stream(statement.encode(), values)

    def run_on(
        self, columns: str, rows: Collection[Sequence[Any]], statement: str, **values: Any
    ) -> Rows:
        """Run a statement that reads the rows as the table ``given``, unless there are none."""
        if not rows:
            return []
        names, types = zip(*map(str.split, columns.split(",")), strict=True)
        arrays = ", ".join(f"%(_{n})s::{kind}[]" for n, kind in enumerate(types))
        values |= {f"_{n}": list(column) for n, column in enumerate(zip(*rows, strict=True))}
        given = f"WITH given ({', '.join(names)}) AS (SELECT * FROM unnest({arrays}))"
        statement = statement.lstrip()
        rest = f", {statement[5:]}" if statement.startswith("WITH ") else f" {statement}"
        return self.run(given + rest, **values)

    @contextmanager
    def transaction(self, *, is_trial: bool = False) -> Iterator[None]:
        with _translated(), self._db.transaction(force_rollback=is_trial):
            yield
        if self.is_broken:  # Then psycopg has skipped the commit, with no error.
            raise StoreFailed("the connection is closed", may_pass=True)

    def lift_time_limits(self) -> None:
        """Turn off the role's time limits for this transaction, or outside one, for the session."""
        self.run(
            "SELECT set_config(name, '0', %(is_local)s) FROM unnest(%(names)s::text[]) AS name "
            "WHERE current_setting(name, true) IS NOT NULL",
            names=_TIME_LIMITS,
            is_local=self._db.info.transaction_status != TransactionStatus.IDLE,
        )

    def _check_server(self, database: Database, options: dict[str, Any]) -> None:
        if (version := self._db.info.server_version // 10_000) < MIN_VERSION:
            raise StoreRefused(
                f"{database} is PostgreSQL {version}, but {MIN_VERSION} or later is needed."
            )
        query = "SELECT pg_backend_pid()"
        if (own := self.one(query)) == self._db.info.backend_pid:
            return  # There is no pooler.
        with (
            _translated(),
            psycopg.connect(autocommit=True, prepare_threshold=None, **options) as other,
        ):
            for _ in range(5):
                if other.execute(query).fetchone() == (own,) or self.one(query) != own:
                    raise StoreRefused(
                        f"{database} is behind a pooler in transaction mode, but a worker's "
                        "connections carry settings. Connect directly, or use session mode."
                    )


def quoted(name: str) -> str:
    return sql.Identifier(name).as_string()


@contextmanager
def _translated(db: psycopg.Connection[Any] | None = None) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise DataRejected(printable(str(error), limit=400), may_pass=False) from None
    except psycopg.Error as error:
        state = error.sqlstate
        if state == _READ_ONLY and db is not None:
            db.close()  # It has become a standby, and the next connection looks for the primary.
        may_pass = (
            state.startswith(_PASSING) if state else isinstance(error, psycopg.OperationalError)
        )
        message = " ".join((error.diag.message_primary or str(error)).split())
        is_about_data = isinstance(error, psycopg.DataError) or (state or "").startswith(_BAD_DATA)
        failure = DataRejected if is_about_data else StoreFailed
        if state == _DISK_FULL:
            failure = DiskFull
        raise failure(printable(message, limit=400), may_pass=may_pass) from None


#: The most seconds by which one reading corrects the clock, so that it never jumps.
MAX_STEP = 0.0005


class ServerClock:
    """Tells the server's time without asking it, and never runs backwards."""

    def __init__(self, session: Session, readings: int = 10) -> None:
        # An answer only grows older on its way, so the largest difference is the truest.
        self._offset: float = max(session.one(f"SELECT {NOW}") - steady() for _ in range(readings))
        self._last = PAST

    def __call__(self) -> float:
        self._last = max(self._last, steady() + self._offset)
        return self._last

    def correct(self, asked: float, server_time: float, answered: float) -> None:
        """Take a reading that the server made between two readings of ``steady``."""
        plausible = min(max(self._offset, server_time - answered), server_time - asked)
        self._offset += min(max(plausible - self._offset, -MAX_STEP), MAX_STEP)


class Connection:
    """Runs functions on a session in a thread, and reconnects and tries again if they fail.

    Unlike a pool's, its thread is a daemon, so a silent server cannot keep the process alive.
    """

    def __init__(
        self,
        connect: Callable[[], Session],
        patience: float,
        on_trouble: Callable[[StoreFailed], None],
    ) -> None:
        self._connect = connect
        self._on_trouble = on_trouble
        #: Others may use it only before the first ``submit``.
        self.session = connect()
        #: For how long to keep trying. Any thread may lower it.
        self.patience = patience
        #: On the steady clock.
        self.reconnected_at = PAST
        self._jobs: SimpleQueue[tuple[Callable[[Session], Any], Future[Any]] | None] = SimpleQueue()
        threading.Thread(target=self._work, name="visitstate-database", daemon=True).start()

    def submit(self, attempt: Callable[[Session], T]) -> Future[T]:
        """Queue the function. It ends in StoreFailed if an error lasts or patience runs out."""
        future: Future[T] = Future()
        self._jobs.put((attempt, future))
        return future

    def close(self) -> None:
        self.patience = 0
        self._jobs.put(None)

    def _work(self) -> None:
        for attempt, future in iter(self._jobs.get, None):
            try:
                future.set_result(self._persist(attempt))
            except Exception as error:
                future.set_exception(error)
        self.session.close()

    def _persist(self, attempt: Callable[[Session], T]) -> T:
        wait, first_failure = FIRST_WAIT, None
        while True:
            try:
                if self.session.is_broken:
                    self.session = self._connect()
                    self.reconnected_at = steady()
                return attempt(self.session)
            except StoreFailed as error:
                first_failure = first_failure or steady()
                if not error.may_pass or steady() - first_failure >= self.patience:
                    raise
                # Alone, a deadlock or a wait for a lock is no more than a reason to try again.
                if self.session.is_broken or wait >= LONGEST_WAIT / 4:
                    self._on_trouble(error)
            time.sleep(wait)
            wait = min(2 * wait, LONGEST_WAIT)
