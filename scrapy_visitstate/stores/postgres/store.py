"""The store in PostgreSQL. It collects calls, which a thread carries out in the next commit."""

import os
import secrets
import socket
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

from ...common.containers import PAST, RecentCache
from ...frontier.answers import Rejection
from ...frontier.outcomes import Ending, Outcome
from ...frontier.records import Record
from ...frontier.shared_store import SharedStore
from ...frontier.store import RowKey, Then, unheard
from ..backend import Post
from ..calls import Call, QueuedStore, answered_later, queued
from ..clock import steady
from ..errors import DiskFull, StoreFailed
from ..record_columns import as_text
from . import schema
from .batches import Batch, Submission
from .committer import ID_BLOCK, BatchCommitter, Delivered
from .location import Location
from .queries import PostgresQueries
from .session import Connection, ServerClock, Session
from .tables import RowCache
from .workers import Identity

#: A worker fetches for this share of its claim's time, which leaves the rest to stop in.
SAFE_SHARE = 0.8
#: With more calls than this waiting for a commit, no more work begins.
MAX_WAITING = 5000
#: A worker takes new ids after using so many, which keeps all workers' ids roughly in order.
_IDS_USED = 10_000
_BYTES_PER_KEY = 120
#: What a call does to the number of unfinished records.
_GROWTH = {"add": 1, "finish": -1}


class PostgresStore(QueuedStore, SharedStore):
    """One worker's access to a shared crawl. One commit is under way at a time.

    Without ``post`` there is no event loop to answer on, so each commit waits for the server.
    """

    move = answered_later("move")
    change_locks = answered_later("change_locks")
    post_order = answered_later("post_order")
    read_result = answered_later("read_result")
    take_inbox = answered_later("take_inbox")
    finish_order = queued("finish_order")
    finish_urls = queued("finish_urls")

    def __init__(
        self,
        location: Location,
        *,
        claim_time: float = 30.0,
        patience: float = 600.0,
        cache_bytes: int = 8 * 2**20,
        is_editor: bool = False,
        restarts: bool = False,
        post: Post | None = None,
        check: Callable[[PostgresQueries], None] | None = None,
    ) -> None:
        """Join the crawl, which is made or migrated if need be. ``check`` may refuse it first."""
        super().__init__()
        self.worker_name = as_text(f"{socket.gethostname()}:{os.getpid()}")
        self._claim_time = claim_time
        self._post: Post | None = None  # The first commit is waited for.
        #: Some of the seen set: the keys that this worker has met lately.
        self._known = RecentCache[bytes, bool](cache_bytes // _BYTES_PER_KEY // 2)
        self._waiting: list[Submission] = []
        self._commit: tuple[Batch, Future[Delivered]] | None = None
        self._condition: bytes | None = None
        #: The counters as they were when their changes last became a call.
        self._counted: Counter[str] = Counter()
        #: The additions less the endings that no commit has answered.
        self._growth = 0
        self._ids = range(0)
        self._fetch_until = PAST
        #: For how long the commit has gone unanswered, and when that was last worked out.
        self._silence, self._checked_at = 0.0, steady()
        self._is_away = self._has_failed = self._is_closing = self._must_rejoin = False
        #: What the server has said of its disk since the last commit. It may have crashed since.
        self._disk_full: DiskFull | None = None
        name = f"visitstate {secrets.token_hex(8)}"
        connect = partial(Session, location.database, location.schema, name, claim_time / 3)
        with ExitStack() as stack:
            self._connections = [
                stack.enter_context(closing(Connection(connect, patience, self._report_trouble)))
                for _ in range(2)
            ]
            session = self._connections[0].session
            schema.prepare(session, location)
            if check is not None:
                check(PostgresQueries(session))
            self.clock = clock = ServerClock(session)
            self._rows = RowCache(self._connections[1], post, self.fail)
            who = Identity(self.worker_name, name, claim_time, is_editor)
            self._committer = BatchCommitter(self._connections[0], who, clock, restarts=restarts)
            self.run, self.run_began = self._committer.run, self._committer.run_began
            self.commit(clock())
            stack.pop_all()
        self._post = post

    @property
    def unfinished(self) -> int:
        return max(0, self.counters["unfinished"] + self._growth)

    @property
    def claim_time_left(self) -> float:
        return 0.0 if self.is_stale or self._has_failed else self._fetch_until - steady()

    @property
    def is_congested(self) -> bool:
        return not self._has_failed and (self._is_away or len(self._waiting) > MAX_WAITING)

    @property
    def is_committing(self) -> bool:
        return self._commit is not None

    def new_id(self) -> int:
        number, self._ids = self._ids.start, range(self._ids.start + 1, self._ids.stop)
        if not self._ids:
            self.fail(StoreFailed("too many requests have come since it answered", may_pass=True))
        return number

    def has_seen(self, key: bytes) -> bool:
        return bool(self._known.get(key))

    def add(self, record: Record, now: float, then: Then[bool | Rejection]) -> None:
        if record.unique:
            self._known.put(record.key, True)
        super().add(record, now, then)

    def mark_seen(self, key: bytes, ending: Ending) -> None:
        if ending.outcome is not Outcome.LOST:
            self._known.put(key, True)
        super().mark_seen(key, ending)

    def mark_unseen(self, key: bytes) -> None:
        self._known.discard(key)
        super().mark_unseen(key)

    def write_row(self, table: str, key: str, text: str | None) -> None:
        self._rows.write((table, key), text, tentative=self._condition is not None)
        super().write_row(table, key, text)

    def submit(self, call: Call) -> None:
        submission = Submission(call, self._condition)
        if self._has_failed:
            self._drop(submission)
            return
        if self.is_stale:
            submission.void_if_stale()
        self._waiting.append(submission)
        self._growth += _GROWTH.get(call.method, 0)
        if call.then not in (None, unheard):
            self.has_questions = True
            self.asked()

    def read_row(self, table: str, key: str) -> str | None:
        """Return the row. Raise StoreFailed if it is not loaded and the server is too slow."""
        try:
            return self._rows.read((table, key))
        except TimeoutError:
            # The caller is cut short, so what has not been committed must be done again.
            self._must_rejoin = True
            self._become_stale()
            raise StoreFailed("it does not answer", may_pass=True) from None

    def load_rows(self, keys: Collection[RowKey], then: Callable[[None], object]) -> None:
        def loaded(_: None) -> None:
            then(None)
            self._call_soon(self.answered)

        self._rows.load(keys, loaded)

    def unload_rows(self, keys: Collection[RowKey]) -> None:
        self._rows.unload(keys)

    def is_loaded(self, key: RowKey) -> bool:
        return key in self._rows

    def ping(self, then: Callable[[None], object]) -> None:
        self._rows.load((), then)

    @contextmanager
    def provided_new(self, key: bytes) -> Iterator[None]:
        self._count()
        outer, self._condition = self._condition, self._condition or key
        try:
            yield
        finally:
            self._count()
            self._condition = outer

    def start_afresh(self) -> None:
        self._count()
        self.is_stale = self._must_rejoin

    def lose_patience(self) -> None:
        for connection in self._connections:
            connection.patience = min(connection.patience, self._claim_time)

    def check_silence(self) -> None:
        # A longer gap means that this process was stopped, which is not the server's fault.
        if self._commit is not None:
            self._silence += min(steady() - self._checked_at, 2.0)
        self._checked_at = steady()
        error = StoreFailed("it does not answer", may_pass=True)
        if self._silence > max(self._connections[0].patience, self._claim_time):
            self.fail(error)
        elif self._silence > SAFE_SHARE * self._claim_time / 2:
            self._lose_touch(error)

    def commit(self, now: float) -> None:
        self._rows.is_urgent = self._post is not None
        if self._commit is None and not (self._has_failed or self._is_closing):
            self._send()

    def close(self, now: float) -> None:
        """Send the last commit. With ``post``, it is done once ``is_committing`` is false."""
        if not self._is_closing:
            self._is_closing = True
            self.lose_patience()
            if self._commit is None and not self._has_failed:
                self._send()

    def fail(self, error: Exception) -> None:
        if self._has_failed:
            return
        self._has_failed = True
        if self._disk_full is not None and isinstance(error, StoreFailed) and error.may_pass:
            error = self._disk_full
        under_way = self._commit[0].submissions if self._commit else []
        dropped = under_way + self._waiting
        self._commit, self._waiting = None, []
        self._disconnect()
        self.failed(error)
        for submission in dropped:
            self._drop(submission)
        if self._post is None:
            raise error

    def _count(self) -> None:
        """Submit the changes that have been made to ``counters`` since the last time."""
        if self.counters != self._counted:
            changes = self.counters.copy()
            changes.subtract(self._counted)
            self._counted = self.counters.copy()
            changed = {name: change for name, change in changes.items() if change}
            self.submit(Call("count", (changed,)))

    def _send(self) -> None:
        self._count()
        wants_ids = len(self._ids) < ID_BLOCK - _IDS_USED
        batch = Batch(
            self._waiting,
            workload=self.workload,
            is_idle=self.is_idle,
            is_last=self._is_closing,
            rejoins=self._must_rejoin,
            wants_ids=wants_ids,
            unsynced=self._take_unsynced(),
        )
        self._waiting, self.has_questions = [], False
        self._silence, self._checked_at = 0.0, steady()
        self._rows.begin_commit()
        future = self._committer.deliver(batch)
        self._commit = batch, future
        if self._post is None:
            self._receive()
        else:
            future.add_done_callback(lambda _: self._call_soon(self._receive))

    def _receive(self) -> None:
        if self._commit is None:
            return
        batch, future = self._commit
        if isinstance(error := future.exception(), Exception):
            self.fail(error)
            return
        self._commit = None
        try:
            self._settle(batch, future.result())
        except Exception as error:  # With answers lost, it would hold its claims for ever.
            self.fail(error)
            raise

    def _settle(self, batch: Batch, delivered: Delivered) -> None:
        """Take in what a commit has found, and give its answers."""
        answers, totals, self.news = delivered.receipt
        self._rows.end_commit()
        self._ids = delivered.ids or self._ids
        self._fetch_until = delivered.renewed_after + SAFE_SHARE * self._claim_time
        self._growth -= sum(_GROWTH.get(each.call.method, 0) for each in batch.submissions)
        self._disk_full = None
        if self._is_away:
            self._is_away = False
            self.reconnected()
        if delivered.was_stale:
            self._must_rejoin = False
            self._become_stale()
        if self._is_closing:
            if batch.is_last:
                self._disconnect()
            else:
                self._send()
            return
        if delivered.was_stale:
            self.lost_claims()
        self._adopt(totals, sum(s.call.method == "mark_unseen" for s in batch.submissions))
        for each in batch.submissions:
            if each.call.then is not None:
                each.call.then(answers[each])
        self.committed(delivered.receipt.news)

    def _become_stale(self) -> None:
        self.is_stale = True
        for submission in self._waiting:
            submission.void_if_stale()

    def _adopt(self, totals: Counter[str], forgotten_here: int) -> None:
        """Take the crawl's totals as the counters, with the changes that are yet to be sent."""
        self._count()
        if totals["forgotten"] != self.counters["forgotten"] + forgotten_here:
            self._known.clear()
            self.key_forgotten()
        for each in self._waiting:
            if each.call.method == "count" and not each.is_void:
                totals.update(each.call.arguments[0])
        self.counters.clear()
        self.counters.update(totals)
        self._counted = totals

    def _report_trouble(self, error: StoreFailed) -> None:
        self._call_soon(partial(self._lose_touch, error))

    def _lose_touch(self, error: StoreFailed) -> None:
        if isinstance(error, DiskFull):
            self._disk_full = error
        if not (self._is_away or self._has_failed):
            self._is_away = True
            self.disconnected(error)

    def _disconnect(self) -> None:
        self._rows.abandon()
        for connection in self._connections:
            connection.close()

    def _drop(self, submission: Submission) -> None:
        if (answer := submission.call.answer_after_failure()) is not None:
            self._call_soon(answer)

    def _call_soon(self, function: Callable[[], object]) -> None:
        if self._post is not None:
            with suppress(RuntimeError):  # The event loop has closed.
                self._post(function)
