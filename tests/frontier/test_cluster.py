"""Ownership, balancing and locks, with a store that only pretends to be shared."""

from collections import deque
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_visitstate.common.containers import NEVER, PAST
from scrapy_visitstate.frontier import events
from scrapy_visitstate.frontier.answers import Claim
from scrapy_visitstate.frontier.claims.locks import LINGER, Locks
from scrapy_visitstate.frontier.claims.ownership import quota, surplus
from scrapy_visitstate.frontier.policy import Footprint, Limits
from scrapy_visitstate.frontier.shared_store import News, SharedStore
from scrapy_visitstate.frontier.store import Store
from scrapy_visitstate.stores.calls import QueuedStore
from scrapy_visitstate.stores.memory import MemoryStore
from tests.frontier.simulation import OK, START, Simulation, pages

BEAT = 0.25
QUEUED = {name for name in vars(QueuedStore) if name in Store.__abstractmethods__}
QUEUED |= {"move", "change_locks"}
workloads = st.lists(st.integers(0, 200), min_size=2, max_size=6)
quick = settings(derandomize=True, database=None, deadline=None)


class PretendStore(MemoryStore, SharedStore):
    """The test plays the other workers, through the attributes."""

    claim_time_left = 30.0
    is_congested = is_committing = False
    ping = check_silence = lose_patience = None
    post_order = read_result = take_inbox = finish_order = finish_urls = None

    def __init__(self, lock_table=None):
        super().__init__()
        self.backlog = deque()
        #: Entries that another worker has, and when one last fetched from the others.
        self.taken, self.last_used = set(), {}
        self.other_workloads, self.entry_of = [], {}
        #: For each lock, the worker that has it and then those that wait.
        self.lock_table = {} if lock_table is None else lock_table
        for name in QUEUED:
            setattr(self, name, partial(self._queue, getattr(self, name)))

    def _queue(self, method, *arguments):
        self.backlog.append(partial(method, *arguments))

    def answer(self):
        self.backlog.popleft()()

    def commit(self, now):
        while self.backlog:
            self.answer()
        waiting_due = self._waiting.first_time()
        self.committed(
            News([], waiting_due, (NEVER, NEVER), self.other_workloads, False, False, False)
        )

    def start_afresh(self):
        self.is_stale = False

    def move(self, name, entry, then):
        self.entry_of[name] = entry
        then(None if entry in self.taken else Claim(entry, self.last_used.get(entry, PAST)))

    def release(self, name, due):
        """Another worker takes the host at once."""
        super().release(name, NEVER)
        self.other_workloads = [workload + 1 for workload in self.other_workloads]

    def change_locks(self, wanted, released, then):
        for name in released:
            self.lock_table[name].remove(self)
        for name in wanted:
            line = self.lock_table.setdefault(name, [])
            line += [self] * (self not in line)
        then({name: len(line) > 1 for name, line in self.lock_table.items() if line[:1] == [self]})

    def _claim(self, name, since):
        return (
            super()._claim(name, since)._replace(claim=Claim(self.entry_of.get(name, name), PAST))
        )


class Worker(Simulation):
    def __init__(self, **options):
        options.setdefault("server", lambda url, time: (OK, 1))
        super().__init__(PretendStore(), Footprint(), **options)

    def work(self, until):
        """Like ``run``, with a commit at each beat."""
        while (beat := self.time + BEAT) <= until:
            self.run(beat)
            self.now = START + beat
            self.frontier.save()
            self.store.commit(self.now)
        return self

    def hosts_fetched(self, since=0):
        return {fetch.url.split("/")[2] for fetch in self.fetches if fetch.start >= since}


class TestOwnership:
    def test_no_fetch_starts_before_the_address_is_claimed(self):
        worker = Worker()
        worker.add(*pages("a", 2))
        assert worker.run(10).fetches == []  # The move to its address goes with a commit.
        assert worker.work(15).urls() == pages("a", 2)
        assert worker.store.entry_of == {"a": "address-of-a"}

    def test_host_at_another_workers_address_is_left_to_it(self):
        worker = Worker()
        worker.store.taken = {"address-of-a"}
        worker.add(*pages("a", 2), *pages("b", 2))
        assert worker.work(10).urls() == pages("b", 2)
        assert "a" not in worker.store._claimed
        assert worker.store.unfinished == 2

    def test_address_rests_after_its_last_owner(self):
        worker = Worker(address=Limits(concurrency=1, rest=5))
        worker.store.last_used = {"address-of-a": START + 2}
        worker.add("http://a/")
        assert worker.work(10).starts() == [7]

    @pytest.mark.parametrize(("name", "value"), [("claim_time_left", 0), ("is_congested", True)])
    def test_nothing_starts_while_the_store_is_out_of_touch(self, name, value):
        worker = Worker()
        worker.add(*pages("a", 3))
        worker.work(0.5)
        setattr(worker.store, name, value)
        assert len(worker.work(10).fetches) == 1
        delattr(worker.store, name)
        assert worker.work(20).starts()[1:] == [10, 11]

    def test_lease_is_not_covered_once_the_claims_are_lost(self):
        worker = Worker()
        worker.add(*pages("a", 3))
        [lease] = worker.work(0.5).frontier.leases.values()
        assert worker.frontier.may_fetch(lease)
        worker.store.lost_claims()
        assert not worker.frontier.may_fetch(lease)
        assert len(worker.work(10).fetches) == 1


class TestBalancing:
    def test_half_the_addresses_go_to_an_idle_worker_once_their_fetches_end(self):
        worker = Worker(host=Limits(concurrency=1, delay=2))
        worker.add(*(url for name in "abcd" for url in pages(name, 20)))
        assert worker.work(4.5).hosts_fetched() == set("abcd")
        worker.store.other_workloads = [0]
        while worker.store.other_workloads != [2]:
            worker.work(worker.time + BEAT)
            assert worker.time < 10
        handed_over = worker.time
        kept = worker.work(20).hosts_fetched(since=handed_over)
        assert len(kept) == len(worker.of(events.HandedOver)) == worker.store.workload == 2
        assert all(f.end <= handed_over for f in worker.fetches if f.url.split("/")[2] not in kept)

    def test_retiring_worker_frees_each_address_as_its_fetch_ends(self):
        worker = Worker(server=lambda url, time: (OK, 1 if "//a" in url else 8))
        worker.add(*pages("a", 20), *pages("b", 20))
        worker.work(0.5).frontier.retire()
        assert [name in worker.work(4).store._claimed for name in "ab"] == [False, True]
        assert "b" not in worker.work(10).store._claimed
        assert worker.store.workload is None

    @quick
    @given(workloads, st.integers(0, 300))
    def test_quotas_cover_what_waits_and_favour_the_least_busy(self, loads, waiting):
        quotas = [quota(own, loads[:n] + loads[n + 1 :], waiting) for n, own in enumerate(loads)]
        assert waiting <= sum(quotas)
        assert max(quotas) == quotas[loads.index(min(loads))] <= waiting

    @quick
    @given(workloads)
    def test_handovers_end_with_the_workloads_close(self, loads):
        for _ in range(1000):
            spare = [surplus(own, loads[:n] + loads[n + 1 :]) for n, own in enumerate(loads)]
            if not any(spare):
                break
            giver = spare.index(max(spare))
            loads[giver] -= spare[giver]
            for _ in range(spare[giver]):
                loads[loads.index(min(loads))] += 1
        assert max(loads) - min(loads) < max(2, 0.1 * max(loads))


class TestLocks:
    @pytest.fixture(autouse=True)
    def two_workers(self):
        self.now, self.log, table = 0.0, [], {}
        self.stores = [PretendStore(table), PretendStore(table)]
        self.first, self.second = self.locks = [Locks(store) for store in self.stores]
        for store in self.stores:
            store.clock = lambda: self.now

    def commit(self, times=3):
        for locks, store in list(zip(self.locks, self.stores, strict=True)) * times:
            locks.tend()
            store.commit(self.now)

    def enter(self, locks, label):
        locks.enter("lock", lambda: self.log.append(label))

    def test_one_worker_at_a_time_and_no_newcomer_passes_another_worker(self):
        self.enter(self.first, "first")
        self.commit()
        self.enter(self.second, "second")
        self.commit()
        self.enter(self.first, "first again")
        self.commit()
        assert self.log == ["first"]
        self.first.leave("lock")
        self.commit()
        assert (self.log, "lock" in self.first) == (["first", "second"], False)
        self.second.leave("lock")
        self.commit()
        assert self.log == ["first", "second", "first again"]

    def test_unwanted_lock_lingers(self):
        self.first.gained.add(lambda name: self.log.append("gained"))
        self.enter(self.first, 1)
        self.commit()
        self.first.leave("lock")
        self.commit()
        self.enter(self.first, 2)
        assert self.log == ["gained", 1, 2]
        self.first.leave("lock")
        self.now += LINGER + 1
        self.commit()
        assert "lock" not in self.first

    def test_lock_under_which_writes_were_dropped_is_gained_anew(self):
        self.first.gained.add(lambda name: self.log.append("gained"))
        self.enter(self.first, 1)
        self.commit()
        self.stores[0].is_stale = True
        self.commit(1)
        self.stores[0].is_stale = False
        self.enter(self.first, 2)
        assert ("lock" in self.first, self.log) == (False, ["gained", 1])
        self.first.leave("lock")
        self.commit()
        assert self.log == ["gained", 1, "gained", 2]
