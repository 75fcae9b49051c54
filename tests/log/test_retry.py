"""``retry`` on a stopped job with many hosts."""

from collections import Counter

from scrapy_visitstate.frontier.answers import SavedHost
from scrapy_visitstate.frontier.crawl_log import LogEntry
from scrapy_visitstate.frontier.outcomes import Ending, Outcome
from scrapy_visitstate.frontier.records import Place
from scrapy_visitstate.frontier.store import unheard
from scrapy_visitstate.stores.sqlite.store import SQLiteStore
from tests.control.command import troubled
from tests.frontier.simulation import make_record

HOSTS = [f"h{number}.test" for number in range(300)]
URLS = [f"https://{host}/{page}" for page in range(3) for host in HOSTS]
FORBIDDEN = "https://h9.test/1", "https://h9.test/2"


def test_only_hosts_that_must_change_are_claimed(command, monkeypatch):
    store = SQLiteStore(command.folder)
    for url in URLS:
        record = make_record(store, url)
        outcome = Outcome.FORBIDDEN if url in FORBIDDEN else Outcome.GIVEN_UP
        store.add(record, 0.0, unheard)
        entry = LogEntry(url, record.queue.host, outcome, 1.0)
        store.finish(record, Ending(outcome, "", Place.FAILED), entry)
    store.save([SavedHost("h7.test", troubled("h7.test", "purged", "dns")["h7.test"], {})])
    store.counters["purged_visit_states"] = 1
    store.close(store.clock())
    assert len(command.json("hosts", "--state", "purged")) == 1

    calls = Counter()

    def count(method):
        original = getattr(SQLiteStore, method)

        def counted(store, host, *others):
            calls[method, host] += 1
            original(store, host, *others)

        monkeypatch.setattr(SQLiteStore, method, counted)

    count("claim")
    count("census")
    assert command.json("retry") == {"retried": len(URLS)}
    claimed = {host for method, host in calls if method == "claim"}
    assert claimed == {"h7.test", "h9.test"}
    assert {calls["census", host] for host in HOSTS if host not in claimed} == {1}
    assert command.queued() == sorted(URLS)
    assert command.json("hosts", "--state", "purged") == []
    assert command.json("retry") == {"retried": 0}
