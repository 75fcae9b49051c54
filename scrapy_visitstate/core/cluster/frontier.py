"""One worker's share of a crawl: the workbench entries that it has claimed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial

from ..containers import PAST
from ..frontier import Frontier
from ..hosts.cache import can_unload
from ..hosts.visit_state import Host
from ..lease import Lease
from ..store import Claim, ClaimedHost
from .ownership import surplus
from .store import News, Notice, SharedStore

#: The seconds between two counts of the workload.
SURVEY_INTERVAL = 0.5
#: An entry whose downloads have not ended after this long is kept after all.
MAX_HANDOVER_TIME = 30.0
#: An idle guest is dropped after this long, so that what it knows of its host stays recent.
GUEST_TIME = 30.0
#: A host that has moved keeps its address for at least this long, to reach the address's owner.
MOVE_TIME = 10.0


class Share:
    """Lets the frontier fetch only under claimed entries, and hands entries over.

    Invariant: no host is released while a request from its queues is under way, unless the claim
    has been lost. Call ``tend`` before each commit.
    """

    def __init__(self, frontier: Frontier, store: SharedStore) -> None:
        self._frontier = frontier
        self._store = store
        self._cache = frontier.cache
        self._entries: dict[str, set[Host]] = {}
        self._entry_of: dict[Host, str] = {}
        #: For an entry that has not been used yet, when its last owner can last have fetched.
        self._quiet_since: dict[str, float] = {}
        #: The entries that are being handed over, and since when.
        self._leaving: dict[str, float] = {}
        #: The hosts whose address is not their entry's, and whether the store has been told.
        self._moving: dict[Host, bool] = {}
        #: The hosts whose address has proved to be another worker's.
        self._strays: set[Host] = set()
        self._workload = 0
        self._next_survey = PAST
        self._news: News | None = None
        self._unheeded: list[Notice] = []
        #: Hosts that must not be handed over for now.
        self.kept: Counter[str] = Counter()
        #: Each says whether something outside the frontier has work to do.
        self.duties: list[Callable[[], bool]] = []
        self.takes_work = True
        self._is_retiring = False
        #: Called after each commit's answers, after each handover, and when all claims are lost.
        self.on_news: Callable[[], None] = lambda: None
        self.on_handover: Callable[[], None] = lambda: None
        self.on_loss: list[Callable[[], None]] = []
        self._cache.on_claim.append(self._claimed)
        self._cache.on_release.append(self._forget)
        frontier.addresses.is_ours = self._is_ours
        frontier.is_paused = lambda: store.claim_time_left <= 0 or store.is_congested
        store.on_news, store.on_stale = self._hear, self._lose_all
        store.on_forgetting = self._note_forgetting

    @property
    def is_idle(self) -> bool:
        frontier = self._frontier
        return not (frontier.has_work() or frontier.leases or any(duty() for duty in self.duties))

    @property
    def is_finished(self) -> bool:
        """Whether the whole crawl has nothing left."""
        return self._news is not None and self._news.is_drained and self.is_idle

    @property
    def has_inbox(self) -> bool:
        return self._news is not None and self._news.has_inbox

    def may_fetch(self, lease: Lease) -> bool:
        """Whether a lease that has passed the door is still covered by a claim."""
        host = lease.visit.host
        entry = self._entry_of.get(host)
        if entry is None or host in self._moving or self._store.claim_time_left <= 0:
            return False
        return lease.entry is None or lease.entry.key == entry

    def retire(self) -> None:
        """Give up each entry as its downloads end, so that none waits for the slowest of all."""
        self.takes_work, self._is_retiring = False, True

    def tend(self) -> None:
        frontier, store, now = self._frontier, self._store, self._frontier.clock()
        if store.is_stale and not frontier.leases:
            store.start_afresh()
        if now >= self._next_survey:
            self._next_survey = now + SURVEY_INTERVAL
            self._survey(now)
        self._move_hosts(now)
        self._hand_over(now)
        is_full = self._cache.is_full(now) or frontier.active_hosts.has_waiting_hosts
        store.workload = self._workload if self.takes_work and not is_full else None

    def _is_ours(self, host: Host) -> bool:
        entry = self._entry_of.get(host)
        if entry is None or entry in self._leaving or host in self._moving:
            return False
        if host.entry is None:
            return True
        if host.entry.key != entry:
            self._moving[host] = False
            return False
        if entry in self._quiet_since:
            host.entry.assume_fetches_until(self._quiet_since.pop(entry))
        return True

    def _claimed(self, host: Host, claimed: ClaimedHost) -> None:
        host.address_kept_until = host.address_expires
        if self._frontier.addresses.checks_every_address and host.address != host.name:
            host.address_expires = PAST  # The downloader goes by this machine's own answer.
        if claimed.claim is not None:
            self._file(host, claimed.claim)

    def _file(self, host: Host, claim: Claim) -> None:
        if claim.entry not in self._entries:
            self._entries[claim.entry] = set()
            self._workload += 1
            if claim.quiet_since > PAST:
                self._quiet_since[claim.entry] = claim.quiet_since
        self._entries[claim.entry].add(host)
        self._entry_of[host] = claim.entry

    def _forget(self, host: Host) -> None:
        self._moving.pop(host, None)
        self._strays.discard(host)
        if (entry := self._entry_of.pop(host, None)) is None:
            return
        self._entries[entry].remove(host)
        if not self._entries[entry]:
            del self._entries[entry]
            self._quiet_since.pop(entry, None)
            self._workload = max(0, self._workload - (self._leaving.pop(entry, None) is None))

    def _survey(self, now: float) -> None:
        for host in [host for host in self._cache.hosts.values() if host.is_foreign]:
            if now - host.used_at > GUEST_TIME and can_unload(host):
                self._cache.unload(host, now)
        if self._is_retiring:
            self._leaving = dict.fromkeys(self._entries, now)
            return
        working = [
            entry
            for entry, hosts in self._entries.items()
            if entry not in self._leaving and any(map(_has_work, hosts))
        ]
        self._workload = len(working)
        if self._news is None or self._news.has_free_work or self._leaving:
            return
        if count := surplus(len(working), self._news.workloads):
            working.sort(key=lambda entry: sum(host.leases for host in self._entries[entry]))
            self._leaving = dict.fromkeys(working[:count], now)
            self._workload -= count

    def _move_hosts(self, now: float) -> None:
        for host, is_told in self._moving.items():
            # A fetch under way still counts at the old address.
            if not (is_told or host.fetching) and host.entry is not None:
                self._moving[host] = True
                if host.address is not None:
                    host.address_expires = max(host.address_expires, now + MOVE_TIME)
                self._store.move(host.name, host.entry.key, partial(self._moved, host))

    def _moved(self, host: Host, claim: Claim | None) -> None:
        if host.is_foreign:
            return
        self._forget(host)
        if claim is None:
            self._strays.add(host)
        else:
            self._file(host, claim)
            self._wake(host)

    def _hand_over(self, now: float) -> None:
        for host in [host for host in self._strays if self._is_drained(host)]:
            self._let_go(host, now)
        for entry, since in list(self._leaving.items()):
            hosts = list(self._entries[entry])
            # All at once, or this worker could claim the first again while it has the last.
            if all(map(self._is_drained, hosts)):
                if not self._is_retiring:
                    self.on_handover()
                for host in hosts:
                    self._let_go(host, now)
            elif now - since > MAX_HANDOVER_TIME:
                del self._leaving[entry]
                for host in hosts:
                    self._wake(host)

    def _is_drained(self, host: Host) -> bool:
        return not (host.held or self.kept[host.name]) and not any(
            visit.fetching_robots or any(lane.leased for lane in visit.lanes.values())
            for visit in host.visits.values()
        )

    def _let_go(self, host: Host, now: float) -> None:
        (self._cache.unload if can_unload(host) else self._cache.release)(host, now)

    def _wake(self, host: Host) -> None:
        for visit in host.visits.values():
            self._frontier.visit_changed(visit)

    def _hear(self, news: News) -> None:
        self._news = news
        self._cache.line_due = news.line_due
        self._frontier.backlog.calendar_changed(*news.calendar_due)
        notices, self._unheeded = [*self._unheeded, *news.notices], []
        for notice in notices:
            self._heed(notice)
        self.on_news()

    def _heed(self, notice: Notice) -> None:
        host = self._cache.hosts.get(notice.queue.host)
        if host is None or host.is_foreign:
            return  # It is being released, and the store will put it in line.
        lane = self._cache.lane(host, notice.queue)
        if notice.has_removals and lane.loading:  # The load skips the window that would be dropped.
            self._unheeded.append(notice)
            return
        if notice.has_removals:
            lane.reset(len(lane))
        if notice.added:
            lane.expect(notice.added, notice.priority)
        self._frontier.queue_changed(lane)
        self._cache.changed(host)

    def _lose_all(self) -> None:
        self._news = None
        for host in [host for host in self._cache.hosts.values() if not host.is_foreign]:
            self._let_go(host, self._frontier.clock())
        for lost in self.on_loss:
            lost()

    def _note_forgetting(self) -> None:
        self._frontier.forgotten += 1


def _has_work(host: Host) -> bool:
    return any(visit.lanes and not visit.orders.frozen for visit in host.visits.values())
