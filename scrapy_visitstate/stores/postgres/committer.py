"""Takes each batch to the database, and sees that it is committed exactly once."""

from collections import Counter
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from ...common.containers import PAST
from ...common.disk import sync_files
from ...frontier.answers import Rejection
from ..clock import steady
from ..errors import DataRejected
from . import workers
from .batches import Batch
from .notifications import Notifications
from .requests import Add, PostgresRequests, Seen
from .session import Connection, ServerClock, Session
from .transaction import Receipt, Transaction

#: The seconds between two looks for workers whose claims have run out.
UPKEEP_INTERVAL = 0.5
#: Ids are taken this many at a time, which is more than can be used while the server is away.
ID_BLOCK = 2**22


class Delivered(NamedTuple):
    receipt: Receipt
    #: A time on the steady clock that is before the claims were renewed.
    renewed_after: float
    #: Whether the worker's earlier claims had been taken.
    was_stale: bool
    ids: range | None


class BatchCommitter:
    def __init__(
        self, connection: Connection, who: workers.Identity, clock: ServerClock, *, restarts: bool
    ) -> None:
        self._connection = connection
        self._who = who
        self._clock = clock
        self._worker, self.run, self.run_began = workers.begin(
            connection.session, who, restarts=restarts
        )
        #: The number of the present batch, and of the last whose files are on the disk.
        self._number = self._synced = 0
        self._next_upkeep = PAST
        #: The last attempt, whose commit may have gone through though its connection broke.
        self._last_try: tuple[int, Delivered] | None = None

    def deliver(self, batch: Batch) -> Future[Delivered]:
        """Commit the batch in the connection's thread. The one before must have been delivered."""
        self._number += 1
        if self._last_try is not None:
            self._worker, self._last_try = self._last_try[0], None
        return self._connection.submit(partial(self._attempt, batch))

    def _attempt(self, batch: Batch, db: Session) -> Delivered:
        if self._synced < self._number:
            sync_files(batch.unsynced)
            self._synced = self._number
        try:
            return self._commit(batch, db)
        except DataRejected:
            for each in batch.submissions:
                if each.call.method == "add":
                    each.rejection = self._try_alone(Add(*each.call.arguments), db)
            return self._commit(batch, db)

    def _try_alone(self, add: Add, db: Session) -> Rejection | None:
        requests = PostgresRequests(db, Seen(db), Notifications(db, self._worker), Counter())
        try:
            with db.transaction(is_trial=True):
                requests.insert([(add.record, add.now)])
        except DataRejected as error:
            return Rejection(str(error))
        return None

    def _commit(self, batch: Batch, db: Session) -> Delivered:
        who, worker = self._who, self._worker
        began, ids = steady(), None
        # After an outage, the others get time to come back.
        if began >= max(self._next_upkeep, self._connection.reconnected_at + who.claim_time / 2):
            workers.clear_away(db)
            self._next_upkeep = began + UPKEEP_INTERVAL
        if batch.wants_ids:
            last = db.one(f"UPDATE ids SET last = last + {ID_BLOCK} RETURNING last")
            ids = range(last - ID_BLOCK + 1, last + 1)
        if batch.rejoins:
            with db.transaction():
                workers.dismiss(db, [worker], died=True)
        with db.transaction():
            asked = steady()
            renewal = workers.renew(db, worker, self._number, who.claim_time)
            if was_stale := renewal is None:
                if self._last_try and workers.has_committed(db, self._last_try[0], self._number):
                    return self._last_try[1]
                for each in batch.submissions:
                    each.void_if_stale()
                worker = workers.join(db, who, self._number - 1)
                renewal = workers.renew(db, worker, self._number, who.claim_time)
            assert renewal is not None
            self._clock.correct(asked, renewal.now, steady())
            receipt = Transaction(db, worker, renewal, batch).run(who)
            self._last_try = worker, Delivered(receipt, asked, was_stale, ids)
        return self._last_try[1]
