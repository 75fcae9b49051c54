"""Commits in a thread, on a disk that is as slow as the test says."""

import errno
import os
import sqlite3
import threading
from queue import SimpleQueue

import pytest

from scrapy_visitstate.frontier.records import QueueKey, Record
from scrapy_visitstate.stores.sqlite import background
from scrapy_visitstate.stores.sqlite.store import SQLiteStore

QUEUE = QueueKey("a.test", "https://a.test")
TIMEOUT = 30


class SlowStore(SQLiteStore):
    def __init__(self, folder):
        self.disk_ready = threading.Event()
        self.disk_ready.set()
        self.error = None
        super().__init__(folder)
        self.disk_ready.clear()

    def complete_commit(self):
        assert self.disk_ready.wait(TIMEOUT)
        if self.error:
            raise self.error
        super().complete_commit()


class Bench:
    def __init__(self, folder):
        self.inner = SlowStore(folder)
        self.answers, self.errors = [], []
        self._posted = SimpleQueue()
        self.store = background.BackgroundCommits(self.inner, self._posted.put)
        self.store.failed.add(self.errors.append)

    def add(self, *names):
        for name in names:
            number = self.store.new_id()
            record = Record(
                number, QUEUE, f"{QUEUE.origin}/{name}", name.encode(), b"[]", 0, number
            )
            self.store.add(record, 0.0, lambda new, name=name: self.answers.append((name, new)))

    def run_until(self, condition):
        """Let the disk go on, and be the event loop."""
        self.inner.disk_ready.set()
        while not condition():
            self._posted.get(timeout=TIMEOUT)()

    def stored(self):
        """Close the store, and return the names that the next run finds queued."""
        self.inner.disk_ready.set()
        self.store.close(0.0)
        store = SQLiteStore(self.inner.folder)
        records = []
        store.load(QUEUE, 10_000, (), records.extend)
        store.close(0.0)
        return [record.key.decode() for record in records]


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path)
    yield bench
    bench.inner.disk_ready.set()


def test_calls_during_a_commit_are_answered_later_and_in_order(bench):
    names = [str(number) for number in range(2 * background.REPLAY_BATCH + 1)]
    bench.add("early")
    bench.store.commit(0.0)
    bench.add(*names, "early", "0")
    assert bench.answers == [("early", True)]
    bench.run_until(lambda: len(bench.answers) == len(names) + 3)
    assert bench.answers[1:] == [*((name, True) for name in names), ("early", False), ("0", False)]
    assert bench.stored() == ["early", *names]


def test_seen_test_is_right_while_commits_are_pending(bench):
    bench.add("committed")
    bench.store.commit(0.0)
    bench.add("answered")
    bench.run_until(lambda: len(bench.answers) == 2)
    bench.inner.disk_ready.clear()
    bench.store.commit(0.0)
    bench.add("waiting")
    bench.store.commit(0.0)
    bench.add("last")
    keys = [b"committed", b"answered", b"waiting", b"last", b"unknown"]
    assert [bench.store.has_seen(key) for key in keys] == [True] * 4 + [False]
    bench.run_until(lambda: len(bench.answers) == 4)
    assert [bench.store.has_seen(key) for key in keys] == [True] * 4 + [False]
    assert len(bench.stored()) == 4


def test_closing_stores_the_calls_that_still_wait(bench):
    for name in "abc":
        bench.store.commit(0.0)
        bench.add(name)
    assert bench.answers == []
    assert bench.stored() == ["a", "b", "c"]


def test_caller_that_never_yields_waits_for_the_disk(bench, monkeypatch):
    monkeypatch.setattr(background, "MAX_WAITING", 10)
    bench.store.commit(0.0)
    threading.Timer(0.2, bench.inner.disk_ready.set).start()
    bench.add(*map(str, range(50)))
    assert len(bench.answers) >= 40
    assert len(bench.stored()) == 50


def test_failed_commit_is_reported_once_and_the_last_good_one_stands(bench):
    bench.add("kept")
    bench.store.commit(0.0)
    bench.add("in the failed commit")
    bench.run_until(lambda: len(bench.answers) == 2)
    bench.inner.error = error = sqlite3.OperationalError("database or disk is full")
    bench.store.commit(0.0)
    bench.run_until(lambda: bench.errors)
    bench.inner.error = None
    bench.add("after the failure")
    bench.store.commit(0.0)
    bench.store.fail(OSError())
    assert bench.stored() == ["kept"]
    assert bench.errors == [error]


def test_claim_is_answered_even_after_a_failure(bench):
    claimed = []
    bench.store.commit(0.0)
    bench.store.claim("before.test", 0.0, claimed.append)
    bench.store.fail(OSError())
    bench.store.claim("after.test", 0.0, claimed.append)
    bench.run_until(lambda: len(claimed) == 2)
    assert {host.saved.name for host in claimed} == {"before.test", "after.test"}
    assert bench.stored() == []


@pytest.mark.parametrize("is_last", [False, True])
def test_nothing_is_committed_whose_files_have_not_reached_the_disk(
    bench, tmp_path, monkeypatch, is_last
):
    def fail(descriptor):
        raise OSError(errno.EIO, "Input/output error")

    (feed := tmp_path / "items.jsonl").touch()
    bench.store.sync_later(feed)
    bench.store.sync_later(tmp_path / "gone.jsonl")
    bench.add("kept")
    bench.store.commit(0.0)
    bench.add("not on the disk")
    bench.run_until(lambda: len(bench.answers) == 2)
    monkeypatch.setattr(os, "fsync", fail)
    bench.store.sync_later(feed)
    if not is_last:
        bench.store.commit(0.0)
    assert bench.stored() == ["kept"]
    assert [error.filename for error in bench.errors] == [str(feed)]
