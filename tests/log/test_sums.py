"""The sums behind the report are those of a plain count of the entries, whatever SQLite keeps."""

import random
import sqlite3
from bisect import bisect_left
from collections import Counter, defaultdict
from contextlib import closing
from itertools import pairwise

import pytest

from scrapy_visitstate.frontier.crawl_log import LogEntry, LogFilter, PageChange
from scrapy_visitstate.frontier.outcomes import FAILED, Ending, Outcome
from scrapy_visitstate.frontier.records import Place
from scrapy_visitstate.stores.postgres.backend import PostgresBackend
from scrapy_visitstate.stores.postgres.store import PostgresStore
from scrapy_visitstate.stores.sqlite import schema
from scrapy_visitstate.stores.sqlite.backend import FolderBackend
from scrapy_visitstate.stores.sqlite.files import DATABASE
from scrapy_visitstate.stores.sqlite.log_spans import BLOCK_BITS
from scrapy_visitstate.stores.sqlite.store import SQLiteStore
from tests.frontier.simulation import make_record
from tests.stores.test_contract import Client

BEGAN = 1_777_636_000
STEP = 7
BLOCKS = 70
OUTCOMES = [Outcome.SUCCEEDED] * 3 + [Outcome.GIVEN_UP, Outcome.HTTP_ERROR, Outcome.REDIRECTED]


class Log:
    """Writes a random log. Its entries come late by any time, and some hosts are seldom seen."""

    def __init__(self, store, backend, seed):
        self.client = Client(store, lambda: store.commit(store.clock()))
        self.backend = backend
        self.rng = random.Random(seed)
        self.pause = self.rng.choice([0.1, 3, 15, 100])
        self.lateness = self.rng.choice([0, 2, 30, 300]) * self.pause
        self.now = BEGAN
        self.failed = []

    def entry(self):
        rng, pick = self.rng, self.rng.choice
        self.now += rng.expovariate(1 / self.pause)
        start = self.now - (rng.random() * self.lateness if rng.random() < 0.1 else 0)
        host = pick(["a.test", "b.test", "é.test", "", f"rare{rng.randrange(25)}.test"])
        return LogEntry(
            *(f"https://{host}/{self.now}", host, pick(OUTCOMES), round(start, pick([0, 3]))),
            final=rng.random() < 0.9,
            duration=pick([None, 0.0, 0.25, rng.random()]),
            address=pick([None, "192.0.2.1", f"192.0.2.{rng.randrange(40)}"]),
            status=pick([None, 200, 404]),
            failure=pick([None, "server"]),
            detail=pick([None, "one", "other"]),
            bytes=pick([None, rng.randrange(1000)]),
            content_type=pick([None, "text/html"]),
            task=pick([None, "t"]),
            change=pick([None, "new"]),
        )

    def write(self, blocks):
        store = self.client.store
        for _ in range(blocks):
            store.write_log([self.entry() for _ in range(self.rng.randrange(1, 12))])
            entry = self.entry()
            record = make_record(store, f"http://a.test/{self.now}")
            store.add(record, 0.0, lambda is_new: None)
            store.finish(record, Ending(entry.outcome, "", Place.FAILED), entry)
            self.failed.append(record)
            if isinstance(store, SQLiteStore):  # Skip the block's other ids, so that it is full.
                store._db.execute(f"UPDATE sqlite_sequence SET seq = seq | {2**BLOCK_BITS - 1}")
        store.commit(store.clock())

    def retry(self):
        self.client.ask("restore", self.rng.sample(self.failed, len(self.failed) // 3), 0.0, True)

    def trim(self, share, limit, with_records):
        self.client.tell("trim_log", BEGAN + share * (self.now - BEGAN), limit, with_records)

    def check(self):
        self.client.store.commit(self.client.store.clock())
        entries = self.client.ask("read_log", LogFilter(), 10**6, None, False)
        starts = sorted(entry.start for entry in entries)
        early, late = self.rng.choice(starts[: len(starts) // 3]), self.rng.choice(starts[-150:])
        with closing(self.backend.inspect()) as archive:
            for chosen in [
                LogFilter(),
                LogFilter(since=early),
                LogFilter(until=late),
                LogFilter(since=early, until=late),
                LogFilter(host="a.test", since=early),
                LogFilter(host="a.test", until=1),
                LogFilter(task="t"),
                LogFilter(statuses=((400, 499),)),
                LogFilter(outcomes=FAILED),
                LogFilter(pattern="*7", changes=(PageChange.NEW,)),
            ]:
                assert_sums(archive.log_sums(chosen), list(filter(chosen.matches, entries)))


def assert_sums(sums, entries):
    counts, sizes, details = Counter(), Counter(), defaultdict(list)
    for e in entries:
        kind = int(e.start // STEP), e.outcome, e.final, e.status, e.content_type, e.change
        counts[kind] += 1
        sizes[kind] += e.bytes or 0
        if e.final and e.outcome in FAILED:
            details[e.host, e.outcome, e.status, e.failure].append(e.detail)
    assert Counter(sums.totals(STEP)) == Counter((*k, counts[k], sizes[k]) for k in counts)
    assert Counter(sums.losses()) == Counter(
        (*cause, len(texts), max(filter(None, texts), default=None))
        for cause, texts in details.items()
    )
    for column in ("host", "address"):
        assert sorted(found[:-1] for found in sums.fetches(column)) == fetches(entries, column)


def fetches(entries, column):
    by_name = defaultdict(list)
    for entry in entries:
        if entry.duration is not None and getattr(entry, column):
            by_name[getattr(entry, column)].append(entry)
    found = []
    for name, own in sorted(by_name.items()):
        starts = sorted(round(entry.start * 1000) for entry in own)
        durations = [round(entry.duration * 1000) for entry in own]
        gap = min((b - a for a, b in pairwise(starts)), default=None)
        peaks = [
            max(bisect_left(starts, start + window) - n for n, start in enumerate(starts))
            for window in (1000, 60_000)
        ]
        found.append((name, len(own), sum(durations), max(durations), gap, *peaks))
    return found


@pytest.fixture
def store(tmp_path):
    store = SQLiteStore(tmp_path)
    yield store
    store.close(store.clock())


def live_through(log):
    log.write(BLOCKS)
    log.check()
    log.retry()
    log.check()
    log.trim(0.3, 10**7, False)
    log.write(20)
    log.check()
    log.retry()
    log.trim(0.5, 25 << BLOCK_BITS, True)
    log.check()


def stored_sums(db):
    tables = "log_spans", "log_totals", "log_fetches"
    return [Counter(db.execute(f"SELECT * FROM {table}")) for table in tables]


@pytest.mark.parametrize("seed", range(8))
def test_in_sqlite(store, seed):
    live_through(Log(store, FolderBackend(store.folder), seed))


def test_in_postgres(location):
    store = PostgresStore(location)
    try:
        live_through(Log(store, PostgresBackend(location.database, location.crawl), 0))
    finally:
        store.close(store.clock())


def test_with_a_clock_that_is_set_back(store):
    log = Log(store, FolderBackend(store.folder), 0)
    log.write(40)
    log.now = BEGAN
    log.write(60)
    log.check()


def test_the_entries_of_full_spans_are_not_read(store):
    log = Log(store, FolderBackend(store.folder), 0)
    log.write(BLOCKS)
    entries = log.client.ask("read_log", LogFilter(), 10**6, None, False)
    change = "bytes = bytes + 1, duration = duration + 1"
    store._db.execute(f"UPDATE log SET {change} WHERE id < {64 << BLOCK_BITS}")
    store.commit(store.clock())
    with closing(log.backend.inspect()) as archive:
        assert_sums(archive.log_sums(LogFilter(since=1)), entries)


def test_a_fresh_start_drops_the_sums(store):
    Log(store, FolderBackend(store.folder), 0).write(BLOCKS)
    assert all(stored_sums(store._db))
    store.reset()
    assert not any(stored_sums(store._db))


def test_the_migration_sums_up_an_older_log(store):
    Log(store, FolderBackend(store.folder), 0).write(BLOCKS)
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        schema.migrate(db, schema.MIGRATIONS[:2], 0)
        db.execute("ATTACH ? AS new", (str(store.folder / DATABASE),))
        for table in ("log", "log_blocks"):
            db.execute(f"INSERT INTO main.{table} SELECT * FROM new.{table}")
        db.execute("DETACH new")
        schema.migrate(db, schema.MIGRATIONS, 2)
        assert stored_sums(db) == stored_sums(store._db)
