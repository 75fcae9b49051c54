"""The frontier of one worker: it takes addresses on, and hands them over."""

from collections import Counter
from functools import partial
from typing import Any

from ...common.containers import NEVER, PAST
from ..answers import Claim, ClaimedHost
from ..events import HandedOver
from ..frontier import Frontier
from ..hosts.cache import can_unload
from ..hosts.visit_state import Host
from ..orders.executor import HostOrder, OrderExecutor
from ..policy import Policy
from ..scheduling.eligibility import RulesCheck
from ..shared_store import News, Notice, SharedStore
from ..status.snapshots import QueueSnapshot
from ..store import Store
from .ownership import WorkerOwnership, surplus

#: The seconds between two counts of the workload.
BALANCE_INTERVAL = 0.5
#: With priorities, the seconds between two looks at the best waiting host.
RANK_INTERVAL = 0.25
#: An entry whose downloads have not ended after this long is kept after all.
MAX_HANDOVER_TIME = 30.0
#: An idle copy of another worker's host is dropped after this long, to keep it recent.
FOREIGN_TIME = 30.0
#: A host that has moved keeps its address for at least this long, to reach the address's owner.
MOVE_TIME = 10.0


class SharedOrderExecutor(OrderExecutor):
    """Passes an order for another worker's host on to that worker.

    Edits of queues need no such help: they are made in the store, which tells the owner.
    """

    _store: SharedStore

    def __init__(self, *parts: Any, kept: Counter[str]) -> None:
        """``kept`` counts the reasons not to hand each host over."""
        super().__init__(*parts)
        self._kept = kept

    async def steer(self, order: HostOrder) -> list[QueueSnapshot]:
        cache = self._cache
        store = self._store
        name = order.target.host
        if (known := cache.hosts.get(name)) and known.is_foreign and can_unload(known):
            cache.unload(known, store.clock())  # Its entry may be free by now.
        self._kept[name] += 1
        try:
            if not (await self._wait(partial(cache.with_host, name))).is_foreign:
                return await super().steer(order)
        finally:
            self._kept -= Counter([name])
        number = await self._wait(partial(store.post_order, name, order.to_json()))
        while (result := await self._wait(partial(store.read_result, number))) is None:
            pass  # Each answer takes a commit, which paces the loop.
        if "error" in result:
            raise ValueError(result["error"])
        return await self.queries.queues(order.target)


class SharedFrontier(Frontier):
    """Fetches only under claimed entries, and reviews its claims before each commit.

    Invariant: no host is released while a request from its queues is under way, unless the claim
    has been lost.
    """

    store: SharedStore

    def __init__(self, policy: Policy, store: SharedStore, allows: RulesCheck, **options: Any):
        self._claims = WorkerOwnership(store)
        super().__init__(policy, store, allows, ownership=self._claims, **options)
        self._next_balance = PAST
        self._news: News | None = None
        self._postponed: list[Notice] = []
        #: Hosts that must not be handed over for now.
        self._kept: Counter[str] = Counter()
        self._executor_class = partial(SharedOrderExecutor, kept=self._kept)
        self._takes_work = not policy.is_editor
        self._is_retiring = False
        self._cache.claimed.add(self._claimed)
        self._cache.released.add(self._claims.remove)
        store.committed.add(self._apply_news)
        store.lost_claims.add(self._lose_all)

    @property
    def is_drained(self) -> bool:
        """Whether the last commit found every worker idle, and nothing waiting for one."""
        return self._news is not None and self._news.is_drained

    def retire(self) -> None:
        """Give up each entry as its downloads end, so that none waits for the slowest of all."""
        self._takes_work = False
        self._is_retiring = True

    def save(self) -> None:
        store = self.store
        now = self.clock()
        if store.is_stale and not self.leases:
            store.start_afresh()
        if now >= self._next_balance:
            self._next_balance = now + BALANCE_INTERVAL
            self._balance(now)
        self._move_hosts(now)
        self._hand_over(now)
        is_full = (
            self._cache.waiting.is_full(now) or self._selector.active_hosts.has_hosts_awaiting_turn
        )
        store.workload = self._claims.workload if self._takes_work and not is_full else None
        super().save()

    def _claimed(self, host: Host, claimed: ClaimedHost) -> None:
        host.address_kept_until = host.address_expires
        if self._addresses.checks_every_address and host.address != host.name:
            host.address_expires = PAST  # The downloader goes by this machine's own answer.
        if claimed.claim is not None:
            self._claims.add(host, claimed.claim)

    def _balance(self, now: float) -> None:
        for host in [host for host in self._cache.hosts.values() if host.is_foreign]:
            if now - host.used_at > FOREIGN_TIME and can_unload(host):
                self._cache.unload(host, now)
        if self._is_retiring:
            self._claims.leaving = dict.fromkeys(self._claims.entries, now)
            return
        working = [
            entry
            for entry, hosts in self._claims.entries.items()
            if entry not in self._claims.leaving and any(map(_has_work, hosts))
        ]
        self._claims.workload = len(working)
        if self._news is None or self._news.has_free_work or self._claims.leaving:
            return
        if count := surplus(len(working), self._news.workloads):
            working.sort(key=lambda entry: sum(host.leases for host in self._claims.entries[entry]))
            self._claims.leaving = dict.fromkeys(working[:count], now)
            self._claims.workload -= count

    def _move_hosts(self, now: float) -> None:
        for host, is_told in self._claims.moving.items():
            # A fetch under way still counts at the old address.
            if not (is_told or host.fetching) and host.entry is not None:
                self._claims.moving[host] = True
                if host.address is not None:
                    host.address_expires = max(host.address_expires, now + MOVE_TIME)
                self.store.move(host.name, host.entry.key, partial(self._moved, host))

    def _moved(self, host: Host, claim: Claim | None) -> None:
        if host.is_foreign:
            return
        self._claims.remove(host)
        if claim is None:
            self._claims.strays.add(host)
        else:
            self._claims.add(host, claim)
            self._wake(host)

    def _hand_over(self, now: float) -> None:
        for host in [host for host in self._claims.strays if self._is_drained(host)]:
            self._let_go(host, now)
        for entry, since in list(self._claims.leaving.items()):
            hosts = list(self._claims.entries[entry])
            # All at once, or this worker could claim the first again while it has the last.
            if all(map(self._is_drained, hosts)):
                if not self._is_retiring:
                    self.events.append(HandedOver())
                for host in hosts:
                    self._let_go(host, now)
            elif now - since > MAX_HANDOVER_TIME:
                del self._claims.leaving[entry]
                for host in hosts:
                    self._wake(host)

    def _is_drained(self, host: Host) -> bool:
        return not (host.held or self._kept[host.name]) and not any(
            visit.fetching_robots
            or visit.is_probed
            or any(queue.leased for queue in visit.queues.values())
            for visit in host.visits.values()
        )

    def _let_go(self, host: Host, now: float) -> None:
        if can_unload(host):
            self._cache.unload(host, now)
        else:
            self._cache.release(host, now)

    def _wake(self, host: Host) -> None:
        for visit in host.visits.values():
            self._selector.visit_changed(visit)

    def _apply_news(self, news: News) -> None:
        self._news = news
        self._cache.waiting.first_due = news.waiting_due
        if news.waiting_due < NEVER:  # Other workers may have added better hosts.
            self._cache.began_waiting(max(news.waiting_due, self.clock() + RANK_INTERVAL))
        self._loader.delayed_changed(*news.delayed_due)
        notices = [*self._postponed, *news.notices]
        self._postponed = []
        for notice in notices:
            self._apply_notice(notice)

    def _apply_notice(self, notice: Notice) -> None:
        if (host := self._cache.owned(notice.queue.host)) is None:
            return  # It is being released, and will wait in the store.
        queue = self._cache.queue(host, notice.queue)
        if notice.has_removals and queue.loading:  # The load skips what would be dropped.
            self._postponed.append(notice)
            return
        if notice.has_removals:
            queue.reset(len(queue))
        if notice.added:
            queue.expect(notice.added, notice.priority)
        self._cache.queue_changed(queue)
        self._cache.changed(host)

    def _lose_all(self) -> None:
        self._news = None
        for host in [host for host in self._cache.hosts.values() if not host.is_foreign]:
            self._let_go(host, self.clock())


def frontier_for(policy: Policy, store: Store, allows: RulesCheck, **options: Any) -> Frontier:
    if isinstance(store, SharedStore):
        return SharedFrontier(policy, store, allows, **options)
    return Frontier(policy, store, allows, **options)


def _has_work(host: Host) -> bool:
    return any(visit.queues and not visit.orders.frozen for visit in host.visits.values())
