"""Takes each batch to the database, and sees that it is committed exactly once."""

from __future__ import annotations

from typing import NamedTuple

from ...core.containers import PAST
from ..clock import steady
from . import workers
from .calls import Batch, Receipt
from .session import Reconnector, ServerClock, Session
from .transaction import Transaction

#: The seconds between two looks for workers whose claims have run out.
UPKEEP_INTERVAL = 0.5


class Delivered(NamedTuple):
    receipt: Receipt
    #: A time on the steady clock that is before the claims were renewed.
    renewed_after: float
    #: Whether the worker's earlier claims had been taken.
    was_stale: bool


class BatchCommitter:
    """It blocks, so a crawl calls it from a thread."""

    def __init__(self, link: Reconnector, who: workers.Identity, clock: ServerClock) -> None:
        self._link = link
        self._who = who
        self._clock = clock
        self._worker, self.run, self.run_began = workers.begin(link.session, who)
        self._number = 0
        self._next_upkeep = PAST
        #: The attempt whose commit may have gone through, though its connection broke.
        self._last_try: tuple[int, Delivered] | None = None

    def deliver(self, batch: Batch) -> Delivered:
        self._number += 1
        self._last_try = None
        self._worker, delivered = self._link.persist(lambda db: self._attempt(db, batch))
        return delivered

    def _attempt(self, db: Session, batch: Batch) -> tuple[int, Delivered]:
        who, worker, began = self._who, self._worker, steady()
        # After an outage, the others get time to come back.
        if began >= max(self._next_upkeep, self._link.reconnected_at + who.claim_time / 2):
            workers.clear_away(db)
            self._next_upkeep = began + UPKEEP_INTERVAL
        with db.transaction():
            asked = steady()
            renewal = workers.renew(db, worker, self._number, who.claim_time)
            if was_stale := renewal is None:
                if self._last_try and workers.has_committed(db, self._last_try[0], self._number):
                    return self._last_try
                for call in batch.calls:
                    call.void_if_stale()
                worker = workers.join(db, who, self._number - 1)
                renewal = workers.renew(db, worker, self._number, who.claim_time)
            assert renewal is not None
            self._clock.correct(asked, renewal.now, steady())
            receipt = Transaction(db, worker, renewal, batch).run(who)
            self._last_try = worker, Delivered(receipt, asked, was_stale)
        return self._last_try
