"""What keeps the workers of one crawl apart, with no Scrapy."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from threading import Barrier, Event, Timer

import pytest

from scrapy_visitstate.common.containers import NEVER
from scrapy_visitstate.frontier.answers import SavedHost
from scrapy_visitstate.frontier.policy import Footprint
from scrapy_visitstate.frontier.records import Place
from scrapy_visitstate.stores.errors import StoreFailed, StoreRefused
from scrapy_visitstate.stores.postgres import schema, tables
from scrapy_visitstate.stores.postgres.location import Database, Location
from scrapy_visitstate.stores.postgres.queries import PostgresQueries
from scrapy_visitstate.stores.postgres.session import Session
from scrapy_visitstate.stores.postgres.store import PostgresStore
from tests.frontier.simulation import Simulation, make_record
from tests.stores.test_contract import FETCHED, QUEUE, Client

NEXT_VERSION = (*schema.MIGRATIONS, "ALTER TABLE hosts ADD COLUMN novelty integer")
ADDRESS = "192.0.2.1"


@pytest.fixture
def join(location):
    def join(where=location):
        store = PostgresStore(where)
        stack.callback(store.close, 0)
        return Client(store, lambda: store.commit(0))

    with ExitStack() as stack:
        yield join


def at_once(function, count=6):
    barrier = Barrier(count)

    def call(_):
        barrier.wait()
        return function()

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(call, range(count)))


def prepare(location, migrations):
    with closing(Session(location.database, location.schema)) as db:
        schema.prepare(db, location, migrations)
        return schema.version_of(db, location, len(migrations))


def test_workers_that_start_together_make_one_schema_and_queue_a_seed_once(join):
    def start():
        client = join()
        return client, client.ask("add", make_record(client.store, "http://a/"), 0.0)

    clients, accepted = zip(*at_once(start), strict=True)
    assert sorted(accepted) == [False] * 5 + [True]
    assert {client.store.run for client in clients} == {1}
    assert clients[0].queued() == ["http://a/"]


def test_a_migration_runs_once_and_only_when_the_older_workers_have_gone(join, location):
    older = join()
    older.add("http://a/")
    with pytest.raises(StoreRefused, match="Stop them all"):
        prepare(location, NEXT_VERSION)
    older.store.close(0)
    assert at_once(lambda: prepare(location, NEXT_VERSION)) == [len(NEXT_VERSION)] * 6
    with pytest.raises(StoreRefused, match="Upgrade scrapy-visitstate"):
        join()


def test_a_migration_that_fails_changes_nothing(join, location):
    first = join()
    first.add("http://a/")
    first.store.close(0)
    with pytest.raises(StoreFailed, match="division by zero"):
        prepare(location, (*schema.MIGRATIONS, "DELETE FROM requests", "SELECT 1 / 0"))
    assert join().queued() == ["http://a/"]


@pytest.mark.parametrize("name", ['x"; DROP SCHEMA public; --', "100% Größe", "a.b"])
def test_a_crawl_may_have_any_name_and_is_apart_from_the_others(join, postgres, name):
    join().add("http://a/")
    other = join(Location(Database(postgres.url), name))
    assert other.queued() == []
    other.add("http://a/")


def test_a_slow_row_is_waited_for_until_the_crawl_is_under_way(join, location, monkeypatch):
    first = join().store
    first.write_row("table", "key", "text")
    first.close(0)
    read_rows, may_answer = PostgresQueries.read_rows, Event()

    def read_slowly(*arguments):
        may_answer.wait()
        return read_rows(*arguments)

    monkeypatch.setattr(PostgresQueries, "read_rows", read_slowly)
    monkeypatch.setattr(tables, "MAX_WAIT", 0)
    store = PostgresStore(location, post=lambda _: None)
    try:
        Timer(0.1, may_answer.set).start()
        assert store.read_row("table", "key") == "text"
        may_answer.clear()
        store.commit(0)
        with pytest.raises(StoreFailed, match="does not answer"):
            store.read_row("table", "other")
    finally:
        may_answer.set()
        store.fail(StoreFailed("The test is over", may_pass=False))


def test_the_hosts_of_an_address_have_one_owner(join):
    first, second = join(), join()
    first.add("http://a/", "http://b/")
    assert first.ask("claim", "a", 0.0).claim is not None
    assert second.ask("claim", "a", 0.0).claim is None
    assert second.ask("claim", "b", 0.0).claim is not None
    assert first.ask("move", "a", ADDRESS).entry == ADDRESS
    assert second.ask("move", "b", ADDRESS) is None
    second.tell("release", "b", 0.0)
    assert second.ask("claim_due", 100.0, 10, False)[0] == []
    assert [host.saved.name for host in first.ask("claim_due", 100.0, 10, False)[0]] == ["b"]


def test_a_worker_stops_fetching_well_before_its_claims_end(join, postgres, location):
    client = join()
    client.add("http://a/")
    client.ask("claim", "a", 0.0)
    query = "SELECT expires - renewed, expires - extract(epoch FROM now())::float8 FROM workers"
    [(claim_time, left)] = postgres.run(query, crawl=location)
    # The worker is asked last, so a slow machine only widens the margin.
    assert 0 < client.store.claim_time_left <= left - 0.19 * claim_time


def test_the_late_commit_of_a_worker_whose_claims_were_taken_is_refused(join, postgres, location):
    late = join()
    [record] = late.add("http://a/")
    late.ask("claim", "a", 0.0)
    postgres.run("UPDATE workers SET expires = 0", crawl=location)
    heir = join()
    assert heir.ask("claim", "a", 0.0).claim is not None
    heir.tell("save", [SavedHost("a", {"by": "heir"}, {})])
    heir.store.commit(0)

    late.tell("finish", record, FETCHED, None)
    late.tell("save", [SavedHost("a", {"by": "late"}, {})])
    late.tell("write_row", "book", "key", "late")
    late.tell("release", "a", NEVER)
    late.add("http://b/link")
    assert late.store.is_stale
    assert late.store.claim_time_left <= 0
    census = heir.ask("census", "a")
    assert (census.host.saved.state, census.is_claimed) == ({"by": "heir"}, True)
    assert heir.queued(QUEUE) == ["http://a/"]
    assert heir.store.read_row("book", "key") is None
    assert heir.counts("b") == {Place.QUEUE: 1}


def test_a_host_may_be_handed_over_while_its_queue_is_being_loaded(join):
    store = join().store
    frontier = Simulation(store, Footprint(records=10, records_per_queue=2)).frontier
    frontier.add(make_record(store, "http://a/"))
    frontier._cache.with_host("a", lambda host: None)
    store.commit(0)
    [queue] = frontier._live.queues(None)
    frontier._loader.refill(queue)
    assert queue.loading
    frontier._cache.release(queue.visit.host, 0.0)
    store.commit(0)
    assert (queue.loading, queue.in_memory) == (False, 0)
    assert join().ask("claim", "a", 0.0).queues == {QUEUE: 1}


def test_a_worker_that_cannot_take_in_an_answer_gives_up(join):
    store, errors = join().store, []
    store.failed.add(errors.append)
    store.find(b"key", lambda found: 1 / 0)
    with pytest.raises(ZeroDivisionError) as raised:
        store.commit(0)
    assert errors == [raised.value]
    assert store.claim_time_left == 0


@pytest.mark.parametrize("is_committed", [True, False])
def test_a_commit_whose_connection_breaks_counts_once(join, monkeypatch, is_committed):
    client, real = join(), Session.transaction

    @contextmanager
    def breaking(db):
        monkeypatch.undo()
        with real(db):
            yield
            if not is_committed:
                db.close()
        db.close()
        raise StoreFailed("The answer was lost", may_pass=True)

    monkeypatch.setattr(Session, "transaction", breaking)
    client.store.counters["pages"] += 1
    client.add("http://a/")
    client.store.commit(0)
    assert not client.store.is_stale
    assert (client.store.counters["pages"], client.store.unfinished) == (1, 1)
    assert client.queued() == ["http://a/"]
