"""The changes that an order can make to a host in memory."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from ..answers import Census
from ..events import Event, LimitsChanged
from ..failures.backoffs import Backoffs
from ..hosts.cache import HostCache
from ..hosts.record import StandingOrders
from ..hosts.visit_state import Host, VisitState
from ..policy import Limits
from ..records import Place
from ..scheduling.selector import QueueSelector
from ..states import QueueState, Wait
from ..status.live import LiveState
from ..store import Store

#: The state that a busy queue will have when its fetches end, by what it then waits for.
_PENDING = {
    Wait.FREEZE: QueueState.FROZEN,
    Wait.SNOOZE: QueueState.SNOOZED,
    Wait.TURN: QueueState.INACTIVE,
}


class HostControls:
    def __init__(
        self,
        store: Store,
        cache: HostCache,
        selector: QueueSelector,
        backoffs: Backoffs,
        live: LiveState,
        clock: Callable[[], float],
        emit: Callable[[Event], None],
    ) -> None:
        self._store = store
        self._cache = cache
        self._selector = selector
        self._live = live
        self._clock = clock
        self._emit = emit
        self.activate = selector.active_hosts.activate
        self.deactivate = selector.active_hosts.deactivate
        self.purge = partial(backoffs.purge, by_order=True)
        self.revive = cache.revive
        self.reprieve = cache.reprieve

    @contextmanager
    def changing(self, host: Host, origin: str | None) -> Iterator[list[VisitState]]:
        """Yield the origin's visit state, or with none, all that the host has."""
        yield [self._cache.visit(host, origin)] if origin else list(host.visits.values())
        host.working_since = self._clock()
        self._changed(host)

    def state(self, visit: VisitState) -> QueueState:
        """Return the state that decides whether an order applies."""
        state, wait, _ = self._live.status(visit, self._clock())
        return QueueState.PURGED if visit.purged else _PENDING.get(wait, state)

    def amend(self, visit: VisitState, change: Callable[[StandingOrders], None]) -> None:
        was_frozen = bool(visit.orders.frozen)
        change(visit.orders)
        if visit.orders.frozen and not was_frozen:
            self._cache.count(visit.host, frozen_visit_states=1)
        elif was_frozen and not visit.orders.frozen:
            self._cache.count(visit.host, frozen_visit_states=-1)

    def set_limits(self, host: Host, limits: Mapping[str, float]) -> None:
        run = self._store.run
        earlier = host.overrides if host.overrides.get("run") == run else {}
        host.overrides = {**earlier, **limits, "run": run}
        self._apply_limits(host, host.limiter.limits)

    def keep_limits(self, host: Host, limits: Mapping[str, float]) -> None:
        if limits:
            host.kept_limits = {**host.kept_limits, **limits}
            host.overrides = {key: old for key, old in host.overrides.items() if key not in limits}
        else:
            host.kept_limits = {}
            host.overrides = {}
            host.priority = 0
        self._cache.set_priority(host)
        self._apply_limits(
            host, host.limiter.limits if limits else self._cache.configured(host.name)
        )

    def _apply_limits(self, host: Host, configured: Limits) -> None:
        limiter = host.limiter
        now = self._clock()
        limiter.configure(configured, host.record(now).ordered_limits(self._store.run))
        self._emit(LimitsChanged(host.name, limiter.delay, limiter.concurrency))
        if host.entry is not None:
            host.entry.make_room_for(limiter.concurrency)
        self._selector.limiters_changed([limiter], [host.entry], now)
        self._changed(host)

    def hold(self, host: Host) -> None:
        """Let nothing leave the host's queues, so that they can be edited in the store."""
        host.held += 1
        self._cache.pin(host, self._clock())
        self._changed(host)

    def release(self, host: Host) -> None:
        host.held -= 1
        self._cache.unpin(host)
        self._changed(host)

    def recount(self, host: Host, then: Callable[[None], None]) -> None:
        """Release a held host, once its queues agree with the store again."""
        # The count will include these, even if they are finished before it is answered.
        leased = {queue.key: len(queue.leased) for queue in host.all_queues()}

        def counted(census: Census) -> None:
            lengths = {queue.key: 0 for queue in host.all_queues()}
            for (key, place), count in census.counts.items():
                if place is Place.QUEUE:
                    lengths[key] = count - leased.get(key, 0)
            if not host.is_foreign:
                for key, length in lengths.items():
                    self._cache.queue(host, key).reset(length)
            self.release(host)
            then(None)

        self._store.census(host.name, counted)

    def _changed(self, host: Host) -> None:
        self._cache.changed(host)
        for visit in host.visits.values():
            self._selector.visit_changed(visit)
