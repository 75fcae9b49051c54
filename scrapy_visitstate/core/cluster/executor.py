"""Passes an order for another worker's host on to that worker."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from ..frontier import Frontier
from ..hosts.cache import can_unload
from ..hosts.visit_state import Host
from ..orders.catalog import Order
from ..orders.executor import OrderExecutor
from ..origins import Target
from ..status.views import QueueSnapshot
from ..store import Await
from .frontier import Share
from .store import SharedStore

Queues = list[QueueSnapshot]


class SharedOrderExecutor(OrderExecutor):
    """Edits of queues need no such help: they are made in the store, which tells the owner."""

    def __init__(self, frontier: Frontier, wait: Await, store: SharedStore, share: Share) -> None:
        super().__init__(frontier, wait)
        self._shared = store
        self._share = share

    async def order(self, name: str, target: Target, argument: Any = None) -> Queues:
        until = self._frontier.clock() + argument if name == "snooze" else None
        here = partial(super().order, name, target, argument)
        return await self._at_owner(target, here, name, until)

    async def set_limits(self, target: Target, **limits: float) -> Queues:
        here = partial(super().set_limits, target, **limits)
        return await self._at_owner(target, here, "set_limits", limits)

    async def _at_owner(
        self, target: Target, here: Callable[[], Awaitable[Queues]], name: str, argument: Any
    ) -> Queues:
        cache, kept = self._frontier.cache, self._share.kept
        if (known := cache.hosts.get(target.host)) and known.is_foreign and can_unload(known):
            cache.unload(known, self._frontier.clock())  # Its entry may be free by now.
        kept[target.host] += 1
        try:
            host: Host = await self._wait(partial(cache.with_host, target.host))
            if not host.is_foreign:
                return await here()
        finally:
            kept[target.host] -= 1
            if not kept[target.host]:
                del kept[target.host]
        order = Order(name, target.origin or target.host, argument)
        number = await self._wait(partial(self._shared.post_order, order))
        while (result := await self._wait(partial(self._shared.order_result, number))) is None:
            pass  # Each answer takes a commit, which paces the loop.
        if "error" in result:
            raise ValueError(result["error"])
        return await self.queries.queues(target)
