"""Both SQL stores keep and filter entries as the core's own filter does."""

import random
from dataclasses import replace

import pytest

from scrapy_visitstate.core.commands import Add, Find, Finish, Remove, Restore
from scrapy_visitstate.core.crawl_log import LogEntry, LogFilter, Outcome, for_log
from scrapy_visitstate.core.log_commands import ListFailed, ReadLog, TrimLog, WriteLog
from scrapy_visitstate.core.records import Ending, Fate, Place
from scrapy_visitstate.stores.postgres.store import PostgresStore
from scrapy_visitstate.stores.sqlite.store import SQLiteStore
from tests.core.simulation import make_record

URLS = [
    *("https://a.test/", "http://a.test:8080/x?y=[1]#z", "https://***@a.test/a.test"),
    *("http://[::1]/100%_\\", "https://b.test/X'", "data:,", "HTTP://C.TEST/"),
]
HOSTS = dict(zip(URLS, ["a.test"] * 3 + ["::1", "b.test", "", "c.test"], strict=True))


@pytest.fixture(params=["sqlite", "postgres"])
def ask(request, tmp_path):
    is_shared = request.param == "postgres"
    store = (
        PostgresStore(request.getfixturevalue("location")) if is_shared else SQLiteStore(tmp_path)
    )

    def ask(command):
        answers = []
        store.submit(command, answers.append)
        store.commit(store.clock())
        return answers[0]

    ask.store = store
    yield ask
    store.close(store.clock())


def some_entries(count):
    pick = random.Random(0).choice
    return [
        LogEntry(
            *(url := pick(URLS), HOSTS[url], pick(list(Outcome)), number + pick([0, -40.5])),
            final=pick([True, False]),
            method=pick(["GET", "POST", None]),
            duration=pick([None, 0.25]),
            status=pick([None, 200, 204, 404, 503]),
            found_on=pick([None, "https://a.test/list", "https://a.test.other/"]),
            task=pick([None, "t'1"]),
            id=number - 99,
        )
        for number in range(100, 100 + count)
    ]


def test_filters(ask):
    entries = some_entries(35_000)  # It is more than two of SQLite's blocks.
    ask(WriteLog(entries))
    for chosen in [
        LogFilter(),
        LogFilter("a.test", "http://a.test:8080"),
        LogFilter(statuses=((400, 499), (204, 204)), only_final=True),
        LogFilter(statuses=((200, 299),), task="t'1"),
        LogFilter("b.test", outcomes=(Outcome.GIVEN_UP, Outcome.LOST)),
        LogFilter(outcomes=(Outcome.SUCCEEDED, Outcome.LOST)),
        *(
            LogFilter(pattern=each)
            for each in ("*?y=[1]*", "*%_\\", "*/x'", "*_*", "https://a.test/")
        ),
        LogFilter(since=16_460, until=16_500),
        LogFilter(since=35_000),
        LogFilter(url="http://a.test:8080/x?y=[1]"),
    ]:
        wanted = list(filter(chosen.matches, entries))
        assert wanted or chosen.pattern == "*/x'"
        assert ask(ReadLog(chosen, 300, 16_300)) == [e for e in wanted if e.id > 16_300][:300]
        assert ask(ReadLog(chosen, 50, newest_first=True)) == wanted[::-1][:50]


def fail(ask, url, start):
    record = make_record(ask.store, url, failures=("server",))
    ask(Add(record, 0.0))
    entry = LogEntry(url, "a.test", Outcome.GIVEN_UP, start)
    ask(Finish(record, Fate(Ending.GIVEN_UP, "", Place.FAILED), entry))
    return record


def test_a_kept_request_that_goes_on_has_a_new_final_entry(ask):
    retried, deleted, left = (fail(ask, f"http://a.test/{n}", 5.0) for n in range(3))
    ask(Restore([retried], 0.0, afresh=True))
    ask(Remove([deleted], Fate(Ending.DELETED), 6.0))
    final = ask(ReadLog(LogFilter(only_final=True), 9))
    assert [(e.url, e.outcome) for e in final] == [(left.url, "given_up"), (deleted.url, "deleted")]
    assert [record.id for _, record in ask(ListFailed(LogFilter(), 9, 0))] == [left.id]
    found = ask(Find(retried.key))
    assert (found.place, found.record.failures, found.record.is_afresh) == (Place.QUEUE, (), True)


def test_old_entries_take_their_failed_requests_with_them(ask):
    old, new = fail(ask, "http://a.test/old", 5.0), fail(ask, "http://a.test/new", 50.0)
    ask(TrimLog(10.0, 100))
    assert [entry.url for entry in ask(ReadLog(LogFilter(), 9))] == [new.url]
    assert [ask(Find(each.key)).place for each in (old, new)] == [None, Place.FAILED]
    assert ask(Find(old.key)).fate.ending is Ending.GIVEN_UP


def test_text_that_a_database_would_refuse(ask):
    entry = LogEntry(for_log("http://a.test/\0\ud800" + "x" * 10**6), "a.test", Outcome.LOST, 1.0)
    ask(WriteLog([entry]))
    assert ask(ReadLog(LogFilter(), 9)) == [replace(entry, id=1)]
