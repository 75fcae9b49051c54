"""Making, migrating and refusing the database."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from scrapy_visitstate.stores.errors import StoreRefused
from scrapy_visitstate.stores.sqlite import files
from scrapy_visitstate.stores.sqlite.locks import lock
from scrapy_visitstate.stores.sqlite.schema import MIGRATIONS
from scrapy_visitstate.stores.sqlite.store import SQLiteStore

FIRST = "CREATE TABLE pets (name TEXT); INSERT INTO pets VALUES ('cat');"
SECOND = "ALTER TABLE pets ADD legs INTEGER"
THIRD = "UPDATE pets SET legs = coalesce(legs, 0) + 4"


def query(folder, migrations, statement):
    with closing(files.connect(folder, 2**20, migrations)) as db:
        return db.execute(statement).fetchall()


def contents(folder):
    """The ``-shm`` file is only an index of the log, which any reader rebuilds."""
    kept = (path for path in folder.iterdir() if not path.name.endswith("-shm"))
    return {path.name: path.read_bytes() for path in kept}


def assert_refused(folder, why):
    before = contents(folder)
    with pytest.raises(StoreRefused, match=why):
        SQLiteStore(folder)
    assert contents(folder) == before


@pytest.fixture
def job(tmp_path):
    SQLiteStore(tmp_path / "job").close(0.0)
    return tmp_path / "job"


def crash_after(job, statement):
    """Return the folder as a crash would leave it, with the statement's effect only in the log."""
    with closing(files.connect(job, 2**20)) as db:
        db.execute(statement)
        return shutil.copytree(job, job.with_name("crashed"))


@pytest.mark.parametrize("known", [1, 2, 3])
def test_each_migration_runs_once_from_any_version(tmp_path, known):
    migrations = [FIRST, SECOND, THIRD]
    query(tmp_path, migrations[:known], "INSERT INTO pets (name) VALUES ('dog')")
    assert query(tmp_path, migrations, "PRAGMA user_version") == [(3,)]
    pets = query(tmp_path, migrations, "SELECT * FROM pets")
    assert pets == [("cat", 4), ("dog", 4 if known < 3 else None)]


def test_failed_migration_leaves_the_old_version_whole(tmp_path):
    query(tmp_path, [FIRST], "SELECT 1")
    with pytest.raises(sqlite3.OperationalError, match="missing"):
        query(tmp_path, [FIRST, SECOND, "DROP TABLE missing"], "SELECT 1")
    assert query(tmp_path, [FIRST], "SELECT * FROM pets") == [("cat",)]


def test_a_function_migrates_in_the_same_transaction_as_the_scripts(tmp_path):
    def add_dog(db):
        db.execute("INSERT INTO pets (name) VALUES ('dog')")

    query(tmp_path, [FIRST], "SELECT 1")
    with pytest.raises(sqlite3.OperationalError, match="missing"):
        query(tmp_path, [FIRST, add_dog, SECOND, "DROP TABLE missing"], "SELECT 1")
    assert query(tmp_path, [FIRST, add_dog], "SELECT * FROM pets") == [("cat",), ("dog",)]


def test_failed_creation_does_not_block_the_next(tmp_path):
    with pytest.raises(sqlite3.OperationalError, match="missing"):
        query(tmp_path, [FIRST, "DROP TABLE missing"], "SELECT 1")
    files.check_folder(tmp_path)
    assert query(tmp_path, [FIRST], "SELECT * FROM pets") == [("cat",)]


def test_migrated_job_is_refused_by_the_version_before(job):
    query(job, [*MIGRATIONS, FIRST], "SELECT 1")
    assert_refused(job, f"version {len(MIGRATIONS) + 1}.* up to {len(MIGRATIONS)}. Upgrade")


def test_newer_version_that_crashed_keeps_its_log(job):
    assert_refused(crash_after(job, "PRAGMA user_version = 999"), "version 999")


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda data: b"", id="emptied"),
        pytest.param(lambda data: data[:80], id="cut in the header"),
        pytest.param(lambda data: data[: len(data) // 2], id="cut in half"),
        pytest.param(lambda data: b"text" * 2000, id="no database"),
        pytest.param(lambda data: data[:-8192] + b"\xff" * 8192, id="overwritten"),
    ],
)
@pytest.mark.parametrize("crashed", [False, True])
def test_damaged_file_is_refused_untouched(job, damage, crashed):
    if crashed:
        job = crash_after(job, "UPDATE meta SET value = '0'")
    path = job / files.DATABASE
    path.write_bytes(damage(path.read_bytes()))
    assert_refused(job, "is damaged")


def test_database_of_another_program_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / files.DATABASE)) as db:
        db.execute("CREATE TABLE other (a)")
    assert_refused(tmp_path, "not a scrapy-visitstate database")


def test_job_that_the_stock_scheduler_has_visited_says_how_to_go_on(job):
    (job / "requests.seen").touch()
    (job / "requests.queue").touch()
    assert_refused(job, "move requests.queue")
    (job / "requests.queue").unlink()
    with closing(lock(job)):
        files.check_folder(job)


def test_folder_has_one_holder_at_a_time(tmp_path):
    with closing(lock(tmp_path)), pytest.raises(StoreRefused, match="Another crawl"):
        lock(tmp_path, timeout=0)
    lock(tmp_path, timeout=0).close()


def test_folder_name_may_look_like_a_uri(tmp_path):
    folder = tmp_path / "é #1?mode=rw%20"
    SQLiteStore(folder).close(0.0)
    with closing(files.connect_reader(folder)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (len(MIGRATIONS),)


def test_sqlite_that_is_too_old_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 23, 1))
    with pytest.raises(StoreRefused, match=r"needs SQLite 3\.24 or later"):
        SQLiteStore(tmp_path)
