"""Both SQL stores keep and filter entries as the frontier's own filter does."""

import random
from dataclasses import replace

import pytest

from scrapy_visitstate.frontier.crawl_log import LogEntry, LogFilter, for_log
from scrapy_visitstate.frontier.outcomes import Ending, Outcome
from scrapy_visitstate.frontier.records import Place
from scrapy_visitstate.stores.postgres.store import PostgresStore
from scrapy_visitstate.stores.sqlite.store import SQLiteStore
from tests.frontier.simulation import make_record
from tests.frontier.test_exclusions import SHAPES, cases
from tests.stores.test_contract import Client

URLS = [
    *("https://a.test/", "http://a.test:8080/x?y=[1]#z", "https://***@a.test/a.test"),
    *("http://[::1]/100%_\\", "https://b.test/X'", "data:,", "HTTP://C.TEST/"),
]
HOSTS = dict(zip(URLS, ["a.test"] * 3 + ["::1", "b.test", "", "c.test"], strict=True))


@pytest.fixture(params=["sqlite", "postgres"])
def client(request, tmp_path):
    is_shared = request.param == "postgres"
    store = (
        PostgresStore(request.getfixturevalue("location")) if is_shared else SQLiteStore(tmp_path)
    )

    yield Client(store, lambda: store.commit(store.clock()))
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


def test_filters(client):
    entries = some_entries(35_000)  # It is more than two of SQLite's blocks.
    client.tell("write_log", entries)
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
        assert (
            client.ask("read_log", chosen, 300, 16_300, False)
            == [e for e in wanted if e.id > 16_300][:300]
        )
        assert client.ask("read_log", chosen, 50, None, True) == wanted[::-1][:50]


def test_shapes(client):
    urls = sorted({url for _, wanted, others in map(cases, SHAPES) for url in wanted + others})
    client.tell("write_log", [LogEntry(for_log(url), "a.test", Outcome.LOST, 1) for url in urls])
    entries = client.ask("read_log", LogFilter(), 1000, None, False)
    for pattern, *_ in map(cases, SHAPES):
        chosen = LogFilter(pattern=pattern)
        wanted = list(filter(chosen.matches, entries))
        assert wanted
        assert client.ask("read_log", chosen, 1000, None, False) == wanted


def fail(client, url, start):
    record = make_record(client.store, url, failures=("server",))
    client.ask("add", record, 0.0)
    entry = LogEntry(url, "a.test", Outcome.GIVEN_UP, start)
    client.tell("finish", record, Ending(Outcome.GIVEN_UP, "", Place.FAILED), entry)
    return record


def test_a_kept_request_that_goes_on_has_a_new_final_entry(client):
    retried, deleted, left = (fail(client, f"http://a.test/{n}", 5.0) for n in range(3))
    client.ask("restore", [retried], 0.0, True)
    client.ask("remove", [deleted], Ending(Outcome.DELETED), 6.0)
    final = client.ask("read_log", LogFilter(only_final=True), 9, None, False)
    assert [(e.url, e.outcome) for e in final] == [(left.url, "given_up"), (deleted.url, "deleted")]
    assert [record.id for _, record in client.ask("list_failed", LogFilter(), 9, 0)] == [left.id]
    found = client.ask("find", retried.key)
    assert (found.place, found.record.failures, found.record.is_afresh) == (Place.QUEUE, (), True)


def test_old_entries_take_their_failed_requests_with_them(client):
    old, new = fail(client, "http://a.test/old", 5.0), fail(client, "http://a.test/new", 50.0)
    client.tell("trim_log", 10.0, 100, True)
    assert [entry.url for entry in client.ask("read_log", LogFilter(), 9, None, False)] == [new.url]
    assert [client.ask("find", each.key).place for each in (old, new)] == [None, Place.FAILED]
    assert client.ask("find", old.key).ending.outcome is Outcome.GIVEN_UP


def test_trim_may_pass_over_the_entries_of_failed_requests(client):
    failed = [fail(client, f"http://a.test/{number}", 5.0).url for number in range(3)]
    starts = 1.0, 2.0, 50.0
    client.tell("write_log", [LogEntry(f"{s}", "a.test", Outcome.SUCCEEDED, s) for s in starts])
    assert len(client.ask("read_log", LogFilter(), 9, None, False)) == 6
    client.tell("trim_log", 10.0, 2, False)
    left = client.ask("read_log", LogFilter(), 9, None, False)
    assert sorted(entry.url for entry in left) == ["50.0", *failed]
    assert len(client.ask("list_failed", LogFilter(), 9, 0)) == 3


def test_text_that_a_database_would_refuse(client):
    entry = LogEntry(for_log("http://a.test/\0\ud800" + "x" * 10**6), "a.test", Outcome.LOST, 1.0)
    client.tell("write_log", [entry])
    assert client.ask("read_log", LogFilter(), 9, None, False) == [replace(entry, id=1)]
