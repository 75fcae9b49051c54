"""Opens the database in a job's folder, or says why it will not."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from ..errors import StoreRefused
from . import locks, schema
from .queries import SQLiteQueries
from .schema import APPLICATION_ID, MIGRATIONS, Migration

DATABASE = "visitstate.sqlite3"
#: A database up to this size is checked page by page when it is opened.
CHECK_UP_TO_BYTES = 64 * 2**20
_MIGRATION_CACHE_BYTES = 64 * 2**20
_MAGIC = b"SQLite format 3\0"
_RESTORE = "Restore it from a copy, or set JOBDIR to a new folder."


def check_folder(folder: Path) -> None:
    """Refuse what can be refused without touching anything."""
    if sqlite3.sqlite_version_info < (3, 24):
        raise StoreRefused(
            f"A JOBDIR needs SQLite 3.24 or later, and this Python has {sqlite3.sqlite_version}."
        )
    path = folder / DATABASE
    if not path.exists():
        if (folder / "requests.queue").exists() or (folder / "requests.seen").exists():
            raise StoreRefused(
                f"{folder} holds a job of Scrapy's own scheduler, which this one cannot read. "
                "Finish it with -s SCHEDULER=scrapy.core.scheduler.Scheduler, or set JOBDIR to a "
                "new folder."
            )
        return
    if (folder / "requests.queue").exists():
        raise StoreRefused(
            f"Scrapy's own scheduler has also run in {folder}. To resume this scheduler's job, "
            "move requests.queue out of that folder."
        )
    application, version = _identify(path)
    if application != APPLICATION_ID:
        raise _damaged(path, "it is not a scrapy-visitstate database")
    check_version(path, version)


def check_version(path: Path, version: int, newest: int = len(MIGRATIONS)) -> None:
    if version > newest:
        raise StoreRefused(
            f"{path} has format version {version}, and this scrapy-visitstate reads up to "
            f"{newest}. Upgrade scrapy-visitstate to open it."
        )


def migrate(folder: Path, check: Callable[[SQLiteQueries], None] | None = None) -> bool:
    """Bring the folder's job to the newest format, if it has an older one. Return whether it had.

    ``check`` may refuse the job before anything in it has changed.
    """
    path, newest = folder / DATABASE, len(MIGRATIONS)
    if not path.exists() or (version := _identify(path)[1]) >= newest:
        return False
    need = f"The job in {folder} has format {version}, and must be migrated to format {newest}"
    try:
        # Every migration holds the edit lock, so a crawl that has the folder now is an older one.
        with locks.editing(folder):
            if _identify(path)[1] >= newest:
                return False
            with closing(locks.lock(folder)), refusing_damage(path):
                connect(folder, _MIGRATION_CACHE_BYTES, check=check).close()
    except locks.FolderInUse:
        raise StoreRefused(
            f"{need}, but an older scrapy-visitstate is running on it. Stop that crawl, or use "
            "the command of its release."
        ) from None
    except (OSError, sqlite3.OperationalError) as error:
        raise StoreRefused(
            f"{need}, which has failed ({error}). That takes the right to write to the folder and "
            "its files, and room on the disk. The job is as it was."
        ) from error
    return True


def connect(
    folder: Path,
    cache_bytes: int,
    migrations: Sequence[Migration] = MIGRATIONS,
    check: Callable[[SQLiteQueries], None] | None = None,
) -> sqlite3.Connection:
    """Open the database for the holder of the lock, made or migrated as need be."""
    path = folder / DATABASE
    if not path.exists():
        _create(path, migrations)
    # Closing a connection that can write would merge a crashed run's log into a refused file.
    with closing(connect_reader(folder) if _has_wal(path) else sqlite3.connect(path)) as db:
        version = _examine(db, path, len(migrations))
        if check is not None:
            with refusing_damage(path):
                check(SQLiteQueries(db))
    db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    try:
        if version < len(migrations):
            schema.migrate(db, migrations, version)
        db.executescript(f"""
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = NORMAL;
            PRAGMA cache_size = {-(cache_bytes // 1024)};
            PRAGMA wal_autocheckpoint = 16000;
            PRAGMA journal_size_limit = {128 * 2**20};
        """)
    except BaseException:
        db.close()
        raise
    return db


def connect_reader(folder: Path) -> sqlite3.Connection:
    uri = f"{(folder / DATABASE).resolve().as_uri()}?mode=ro"
    return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)


def compact(folder: Path) -> tuple[int, int]:
    """Shrink the database, and return its bytes before and after. The caller holds the lock."""

    def size() -> int:
        return sum(path.stat().st_size for path in folder.glob(f"{DATABASE}*"))

    before = size()
    with closing(sqlite3.connect(folder / DATABASE, isolation_level=None)) as db:
        db.execute("VACUUM")
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return before, size()


def drop_run_files(folder: Path) -> None:
    """Delete the files beside the database that a fresh start must not inherit."""
    names = "spider.state", "spider.state.previous", "visitstate-reports", "visitstate-admitted"
    for name in names:
        (folder / name).unlink(missing_ok=True)


def _has_wal(path: Path) -> bool:
    """Whether a crawl has the database open, or crashed while it had."""
    return Path(f"{path}-wal").exists()


def _identify(path: Path) -> tuple[int, int]:
    """Return the application id and the format version."""
    if not path.stat().st_size:
        raise _damaged(path, "it is empty")
    if _has_wal(path):
        # The log may have a newer header. And closing the file behind SQLite's back would drop
        # the locks of a crawl in this process.
        with closing(connect_reader(path.parent)) as db, refusing_damage(path):
            return _pragma(db, "application_id"), _pragma(db, "user_version")
    with path.open("rb") as file:  # SQLite would leave a log behind.
        header = file.read(100)
    application = int.from_bytes(header[68:72], "big") if header.startswith(_MAGIC) else 0
    return application, int.from_bytes(header[60:64], "big")


def _create(path: Path, migrations: Sequence[Migration]) -> None:
    """Make the database under another name first, so that it appears whole or not at all."""
    draft = Path(f"{path}-new")
    for leftover in (draft, Path(f"{path}-wal"), Path(f"{path}-shm")):
        leftover.unlink(missing_ok=True)
    draft.touch(0o600)  # SQLite gives its other files the same mode.
    with closing(sqlite3.connect(draft, isolation_level=None)) as db:
        db.execute("PRAGMA journal_mode = MEMORY")
        schema.migrate(db, migrations, 0)
    draft.replace(path)


def _examine(db: sqlite3.Connection, path: Path, newest: int) -> int:
    """Return the format version, unless the database must be refused."""
    with refusing_damage(path):
        version: int = _pragma(db, "user_version")
        check_version(path, version, newest)
        is_small = path.stat().st_size <= CHECK_UP_TO_BYTES
        if is_small and (finding := _pragma(db, "quick_check(1)")) != "ok":
            raise _damaged(path, " ".join(finding.split()))
    return version


def _pragma(db: sqlite3.Connection, name: str) -> Any:
    return db.execute(f"PRAGMA {name}").fetchone()[0]


@contextmanager
def refusing_damage(path: Path, advice: str = _RESTORE) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        if type(error) is not sqlite3.DatabaseError:  # Its subclasses are about other troubles.
            raise
        raise _damaged(path, str(error), advice) from error


def _damaged(path: Path, finding: str, advice: str = _RESTORE) -> StoreRefused:
    return StoreRefused(f"{path} is damaged ({finding}). {advice}")
