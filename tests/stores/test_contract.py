"""What every store must do."""

from dataclasses import replace

import pytest

from scrapy_visitstate.common.containers import NEVER, PAST
from scrapy_visitstate.frontier.answers import Rejection, SavedHost
from scrapy_visitstate.frontier.outcomes import Ending, Outcome
from scrapy_visitstate.frontier.policy import Ranking
from scrapy_visitstate.frontier.records import Place, QueueKey
from scrapy_visitstate.frontier.store import DOMAIN_PAGES
from scrapy_visitstate.stores.memory import MemoryStore
from scrapy_visitstate.stores.postgres.store import PostgresStore
from scrapy_visitstate.stores.sqlite.background import BackgroundCommits
from scrapy_visitstate.stores.sqlite.store import SQLiteStore
from tests.frontier.simulation import make_record, pages
from tests.frontier.stores import LateStore

QUEUE = QueueKey("a", "http://a")
FETCHED = Ending(Outcome.SUCCEEDED, "200")
ASIDE = Ending(Outcome.SET_ASIDE, "by order", Place.ASIDE)


class Client:
    """Calls a store, and returns the answer however late it comes."""

    def __init__(self, store, catch_up=lambda: None, before_each=lambda: None):
        self.store, self._catch_up, self._before_each = store, catch_up, before_each

    def ask(self, method, *arguments):
        answers = []
        self.tell(method, *arguments, answers.append)
        self._catch_up()
        [answer] = answers
        return answer

    def tell(self, method, *arguments):
        self._before_each()
        getattr(self.store, method)(*arguments)

    def add(self, *urls, recurs=False, **fields):
        records = [make_record(self.store, url, **fields) for url in urls]
        for record in records:
            record.revisit_key = record.key if recurs else record.revisit_key
            assert self.ask("add", record, 10.0)
        return records

    def queued(self, queue=QUEUE, limit=10_000, skip=()):
        return urls_of(self.ask("load", queue, limit, skip))

    def counts(self, host="a"):
        return {place: count for (_, place), count in self.ask("census", host).counts.items()}


def urls_of(records):
    return [record.url for record in records]


def late(folder):
    store = LateStore()

    def catch_up():
        while store.backlog:
            store.answer()

    return Client(store, catch_up)


def committing(folder):
    """Each call meets a commit that is under way."""
    store = BackgroundCommits(SQLiteStore(folder), lambda call: None)
    store.failed.add(pytest.fail)

    def catch_up():
        while store._commit or store._waiting:
            store._wait_for_disk()
            store._resume()

    return Client(store, catch_up, lambda: store.commit(10.0))


STORES = {
    "memory": lambda folder: Client(MemoryStore()),
    "late": late,
    # With so small a cache, most rows are soon moved to the large tiers.
    "sqlite": lambda folder: Client(SQLiteStore(folder, cache_bytes=2**14)),
    "committing": committing,
}


def shared(location, **options):
    store = PostgresStore(location, **options)
    return Client(store, lambda: store.commit(10.0))


@pytest.fixture(params=[*STORES, "postgres"])
def client(request, tmp_path):
    if request.param == "postgres":
        client = shared(request.getfixturevalue("location"))
    else:
        client = STORES[request.param](tmp_path)
    yield client
    client.store.close(10.0)


def test_record_comes_back_whole(client):
    fields = {
        "priority": -7,
        "sequence": -3,
        "failures": ("dns", "server"),
        "obeys_robots": True,
        "proxied": True,
        "spends": False,
        "revisit_key": b"other",
    }
    record = make_record(client.store, "http://a:81/x?y=%C3%A9", slot="it's", exempt=True, **fields)
    record.queue = record.queue._replace(group="task 1")
    client.ask("add", record, 10.0)
    [loaded] = client.ask("load", record.queue, 5, ())
    for name in ("id", "queue", "url", "key", "payload", *fields):
        assert getattr(loaded, name) == getattr(record, name)


def test_unique_record_is_dropped_once_its_key_is_seen(client):
    assert not client.store.has_seen(b"http://a/0")
    [first] = client.add("http://a/0")
    assert not client.ask("add", make_record(client.store, "http://a/0"), 10.0)
    client.tell("finish", first, FETCHED, None)
    assert not client.ask("add", make_record(client.store, "http://a/0"), 10.0)
    assert client.store.has_seen(b"http://a/0")
    client.add("http://a/0", unique=False)
    assert client.store.unfinished == 1


def test_queue_is_in_order_of_rank_however_long(client):
    count = 1200 if isinstance(client.store, SQLiteStore) else 30
    records = [client.add(url, priority=len(url) % 3)[0] for url in pages("a", count)]
    records.sort(key=lambda record: record.rank)
    for record in records[1::2]:
        client.tell("finish", record, FETCHED, None)
    left = records[::2]
    assert client.queued() == urls_of(left)
    assert client.queued(limit=2, skip={left[0].id}) == urls_of(left[1:3])
    assert urls_of(client.ask("browse", QUEUE, Place.QUEUE, left[4], 3)) == urls_of(left[5:8])
    assert client.ask("find", left[9].key).ahead == 9
    assert all(client.ask("find", record.key).ending == FETCHED for record in records[1::2])


def test_fate_is_that_of_the_last_record_with_the_key(client):
    assert client.ask("find", b"http://a/0") is None
    [first], [retry] = client.add("http://a/0"), client.add("http://a/0", unique=False)
    client.tell("finish", first, Ending(Outcome.REPLACED), None)
    found = client.ask("find", first.key)
    assert (found.ending, found.record.id, found.place) == (None, retry.id, Place.QUEUE)
    client.tell("finish", retry, FETCHED, None)
    assert client.ask("find", first.key) == (FETCHED, None, None, 0)


def test_calendar_gives_up_records_when_they_are_due(client):
    for number, due in enumerate([30.0, 20.0, 40.0]):
        client.add(f"http://a/{number}", not_before=due)
    assert client.queued() == []
    assert client.ask("promote", 19.0, 10, False) == ([], 20.0)
    records, next_due = client.ask("promote", 35.0, 1, False)
    assert (urls_of(records), next_due) == (["http://a/1"], 30.0)
    assert client.counts() == {Place.QUEUE: 1, Place.DELAYED: 2}
    client.add("https://a/other", not_before=50.0)
    client.tell("hasten", "a", "http://a")
    records, next_due = client.ask("promote", 1.0, 10, False)
    assert (len(records), next_due) == (2, 50.0)


def test_recurring_records_have_a_calendar_of_their_own(client):
    first, second = client.add(*pages("a", 2), not_before=50.0, recurs=True)
    client.tell("hasten", "a", "http://a")
    assert client.ask("promote", 99.0, 10, False) == ([], NEVER)
    assert client.store.counters["dormant"] == 2
    client.tell("reschedule", first.key, 20.0)
    [due], next_due = client.ask("promote", 30.0, 10, True)
    assert (due.id, due.recurs, next_due) == (first.id, True, 50.0)
    for record in (first, second):
        client.tell("reschedule", record.key, None)
    assert client.counts() == {Place.QUEUE: 1}
    assert (client.store.counters["dormant"], client.store.unfinished) == (0, 1)


def test_records_are_set_aside_from_any_place_and_restored(client):
    done, *records = client.add(*pages("a", 3)) + client.add("http://a/later", not_before=50.0)
    client.tell("finish", done, FETCHED, None)
    assert urls_of(client.ask("remove", [done, *records], ASIDE, None)) == urls_of(records)
    assert (client.counts(), client.store.unfinished) == ({Place.ASIDE: 3}, 0)
    assert client.ask("find", records[0].key).ending.outcome is Outcome.SET_ASIDE
    assert urls_of(client.ask("browse", QUEUE, Place.ASIDE, records[0], 1)) == [records[1].url]
    assert len(client.ask("restore", [done, *records[1:]], 10.0, False)) == 2
    assert client.ask("restore", records[1:], 10.0, False) == []
    assert client.queued() == urls_of(records[1:])
    assert client.ask("find", records[1].key).ending is None
    client.ask("remove", records[:1], Ending(Outcome.DELETED), None)
    assert client.counts() == {Place.QUEUE: 2}


def test_keys_are_marked_and_forgotten(client):
    [record] = client.add("http://a/0")
    client.tell("mark_seen", b"new", FETCHED)
    client.tell("mark_seen", record.key, FETCHED)
    assert client.ask("find", b"new").ending == FETCHED
    assert client.ask("find", record.key).place is Place.QUEUE
    client.tell("mark_unseen", record.key)
    client.tell("finish", record, FETCHED, None)
    assert client.ask("find", record.key) is None
    assert (client.store.has_seen(record.key), client.store.has_seen(b"new")) == (False, True)


def test_hosts_stand_in_line_until_they_are_claimed(client):
    client.add(*pages("a", 2), "https://a/0", "http://b/0")
    claimed, next_due = client.ask("claim_due", 10.0, 10, False)
    by_name = {host.saved.name: host for host in claimed}
    assert (by_name.keys(), next_due) == ({"a", "b"}, NEVER)
    assert by_name["a"].queues == {QUEUE: 2, QueueKey("a", "https://a"): 1}
    assert by_name["a"].last_queued == {"http://a": "http://a/1", "https://a": "https://a/0"}
    client.add("http://a/more")
    assert client.ask("claim_due", 10.0, 10, False) == ([], NEVER)
    client.tell("release", "a", 30.0)
    assert client.ask("claim_due", 29.0, 10, False) == ([], 30.0)
    assert [client.ask("census", name).is_claimed for name in "ab"] == [False, True]
    assert client.ask("list_hosts", "", 1) + client.ask("list_hosts", "a\0", 5) == ["a", "b"]


def test_host_keeps_its_state_and_the_rules_that_did_not_change(client):
    assert client.ask("claim", "a", 10.0).saved == SavedHost("a", {}, {})
    client.tell("save", [SavedHost("a", {"n": 1}, {"http://a": b"old", "https://a": b"kept"})])
    client.tell("save", [SavedHost("a", {"n": [2.5]}, {"http://a": b""})])
    client.tell("release", "a", 0.0)
    assert client.ask("claim_due", 10.0, 10, False) == ([], NEVER)
    expected = SavedHost("a", {"n": [2.5]}, {"http://a": b"", "https://a": b"kept"})
    assert client.ask("claim", "a", 10.0).saved == expected


def test_notes_are_read_at_once_and_listed_in_order(client):
    for key in ("b", "é", "a'", "c"):
        client.tell("write_row", "book", key, key.upper())
    client.tell("write_row", "other", "b", "1")
    client.tell("write_row", "book", "c", None)
    assert [client.store.read_row("book", key) for key in "bcd"] == ["B", None, None]
    assert client.ask("list_rows", "book", "", 2) == [("a'", "A'"), ("b", "B")]
    assert client.ask("list_rows", "book", "b\0", 9) == [("é", "É")]


def test_pages_of_a_domain_are_counted_up_to_its_limit(client):
    records = client.add(*pages("a", 4))
    assert [client.ask("spend_page", record, "a", 2) for record in records] == [0, 1, 2, 2]
    assert client.store.read_row(DOMAIN_PAGES, "a") == "2"


def test_counted_page_is_not_counted_again_when_it_is_loaded_again(client):
    if not client.store.durable:
        pytest.skip("Only a durable store can hand a page out twice")
    counted, refused, host_only = client.add(*pages("a", 3))
    client.ask("spend_page", counted, "a", 1)
    client.ask("spend_page", refused, "a", 1)
    client.ask("spend_page", host_only, "", 0)
    assert [record.spends for record in client.ask("load", QUEUE, 9, ())] == [False, True, False]


def test_newest_hosts_in_line_can_be_claimed_first(client):
    for number, name in enumerate("abcd"):
        client.ask("add", make_record(client.store, f"http://{name}/"), 10.0 + number)
    claimed, next_due = client.ask("claim_due", 20.0, 2, True)
    assert ({host.saved.name for host in claimed}, next_due) == ({"c", "d"}, 10.0)


def test_best_due_hosts_in_line_can_be_claimed_first(client):
    def claim(now, limit, least=PAST):
        answer = client.ask("claim_best", now, limit, least, Ranking(bonus))
        return {host.saved.name for host in answer.hosts}, answer.best, answer.next_unranked

    def bonus(name):
        return 2 * (name == "b")

    for name, priority in zip("abcd", (1, 4, 5, 0), strict=True):
        client.add(f"http://{name}/", priority=priority)
    assert claim(10.0, 0) == (set(), 6, NEVER)
    client.add("https://a/", priority=7)
    assert claim(10.0, 9, least=6) == ({"a", "b"}, 5, NEVER)
    client.tell("save", [SavedHost("b", {"kept_limits": {"priority": 20}}, {})])
    client.tell("release", "b", 30.0)
    client.ask("raise_priority", b"http://d/", 8)
    assert claim(29.0, 1) == ({"d"}, 5, 30.0)
    assert claim(30.0, 0) == (set(), 24, NEVER)


def test_priority_only_rises_and_an_older_copy_still_finishes_the_record(client):
    _, second, third = client.add(*pages("a", 3))
    copy = replace(third)
    assert client.ask("raise_priority", third.key, 5).priority == 5
    assert [client.ask("raise_priority", key, 5) for key in (third.key, b"unknown")] == [None, None]
    assert client.queued() == ["http://a/2", "http://a/0", "http://a/1"]
    client.tell("finish", copy, FETCHED, None)
    client.tell("finish", second, ASIDE, None)
    assert [client.ask("raise_priority", each.key, 9) for each in (second, third)] == [None, None]
    assert (client.queued(), client.store.unfinished) == (["http://a/0"], 1)


def test_row_that_the_database_rejects_costs_only_itself(client):
    if not client.store.durable:
        pytest.skip("Memory takes anything")
    urls, answers = ["http://a/0", "http://a/\ud800", "http://a/1"], []
    for url in urls:
        record = make_record(client.store, url.replace("\ud800", "x"))
        client.tell("add", replace(record, url=url), 10.0, answers.append)
    assert client.queued() == urls[::2]
    assert [type(answer) for answer in answers] == [bool, Rejection, bool]
