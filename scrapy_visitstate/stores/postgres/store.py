"""The store contract, fulfilled one commit later, in a thread."""

from __future__ import annotations

import os
import secrets
import socket
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

from ...core.cluster.store import Delivery, SharedStore
from ...core.containers import PAST
from ...core.orders.catalog import Order, OrderResult
from ...core.records import Ending, Fate, Record
from ...core.store import Claim, ClaimedHost, SavedHost
from ..clock import steady
from ..errors import StoreFailed
from ..relay import Deferring
from . import schema
from .calls import Batch, Call
from .columns import as_text
from .committer import BatchCommitter, Delivered
from .location import Location
from .notes import KnownKeys, Recall
from .session import Reconnector, ServerClock, Session
from .workers import Identity

#: A worker fetches for this share of its claim's time, which leaves the rest to stop in.
SAFE_SHARE = 0.8
#: With more calls than this waiting for a commit, no more work begins.
MAX_WAITING = 5000


class PostgresStore(Deferring, SharedStore):
    """One commit is under way at a time. Without ``post``, ``commit`` waits for it."""

    def __init__(
        self,
        location: Location,
        *,
        claim_time: float = 30.0,
        patience: float = 600.0,
        cache_bytes: int = 8 * 2**20,
        is_editor: bool = False,
        post: Callable[[Callable[[], None]], object] | None = None,
    ) -> None:
        """``post`` has the event loop call a function, and may be called from any thread."""
        super().__init__()
        self.worker_name = as_text(f"{socket.gethostname()}:{os.getpid()}")
        who = Identity(
            self.worker_name, f"visitstate {secrets.token_hex(8)}", claim_time, is_editor
        )
        connect = partial(Session, location.database, location.schema, who.session, claim_time / 3)
        with ExitStack() as stack:
            self._links = [
                stack.enter_context(closing(Reconnector(connect, patience))) for _ in range(2)
            ]
            session = self._links[0].session
            schema.prepare(session, location)
            self.clock = clock = ServerClock(session)
            self._recall = Recall(self._links[1], self.fail)
            self._courier = BatchCommitter(self._links[0], who, clock)
            self.run, self.run_began = self._courier.run, self._courier.run_began
            self._claim_time = claim_time
            self._post = post
            self._known = KnownKeys(cache_bytes)
            self._waiting: list[Call] = []
            self._commit: tuple[Batch, Future[Delivered]] | None = None
            self._condition: bytes | None = None
            #: The counters as they were when their changes last became a call.
            self._counted: Counter[str] = Counter()
            #: The additions less the endings that no commit has answered.
            self._growth = 0
            self._fetch_until = PAST
            self._is_away = self._has_failed = self._is_closed = False
            self._settle(Batch([], 0, False), self._courier.deliver(Batch([], 0, False)))
            stack.pop_all()
        self._links[0].on_trouble = lambda error: self._call_soon(partial(self._lose_touch, error))
        self._links[1].on_trouble = self._lose_touch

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
        return self._recall.new_id()

    def has_seen(self, key: bytes) -> bool:
        return key in self._known

    def add(self, record: Record, now: float, then: Callable[[bool], None]) -> None:
        if record.unique:
            self._known.add(record.key)
        super().add(record, now, then)

    def mark(self, key: bytes, fate: Fate | None) -> None:
        if fate is None:
            self._known.discard(key)
            self._relay("forget", key)
            return
        if fate.ending is not Ending.LOST:
            self._known.add(key)
        super().mark(key, fate)

    def read_note(self, book: str, key: str) -> str | None:
        return self._recall.read_note(book, key)

    def write_note(self, book: str, key: str, text: str | None) -> None:
        self._recall.note_written(book, key, text)
        self._relay("write_note", book, key, text)

    def take_one(self, book: str, key: str, limit: int) -> bool:
        return self._recall.take_one(book, key, limit)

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
        self.is_stale = False

    def move(self, name: str, entry: str, then: Callable[[Claim | None], None]) -> None:
        self._relay("move", name, entry, then)

    def hold(
        self,
        wanted: Collection[str],
        released: Collection[str],
        then: Callable[[Mapping[str, bool]], None],
    ) -> None:
        self._relay("hold", wanted, released, then)

    def post_order(self, order: Order, then: Callable[[int], None]) -> None:
        self._relay("post_order", order, then)

    def order_result(self, number: int, then: Callable[[OrderResult | None], None]) -> None:
        self._relay("order_result", number, then)

    def take_inbox(self, urls: int, then: Callable[[Delivery], None]) -> None:
        self._relay("take_inbox", urls, then)

    def order_done(self, number: int, result: OrderResult) -> None:
        self._relay("order_done", number, result)

    def urls_done(self, numbers: Sequence[int]) -> None:
        self._relay("urls_done", numbers)

    def lose_patience(self) -> None:
        for link in self._links:
            link.patience = min(link.patience, self._claim_time)

    def commit(self, now: float) -> None:
        if self._commit is not None or self._has_failed or self._is_closed:
            return
        self._send(is_last=False)
        if self._post is None:
            self._receive()

    def close(self, now: float) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        self.lose_patience()
        self._receive()
        if not self._has_failed:
            self._send(is_last=True)
            self._receive()
        if self._commit is None:
            self._links[0].close()
        self._links[1].close()

    def fail(self, error: Exception) -> None:
        if not self._has_failed:
            self._has_failed = True
            self.on_error(error)
            for call in (*(self._commit[0].calls if self._commit else ()), *self._waiting):
                self._drop(call)
            self._waiting = []

    def _relay(self, name: str, *arguments: Any) -> None:
        call = Call(name, arguments, self._condition)
        if self._has_failed:
            self._drop(call)
            return
        if self.is_stale:
            call.void_if_stale()
        self._waiting.append(call)
        self._growth += _GROWTH.get(name, 0)
        if callable(arguments[-1]):
            self.has_questions = True
            self.on_question()

    def _count(self) -> None:
        if self.counters != self._counted:
            changes = self.counters.copy()
            changes.subtract(self._counted)
            self._counted = self.counters.copy()
            self._relay("count", {name: change for name, change in changes.items() if change})

    def _send(self, *, is_last: bool) -> None:
        def deliver() -> None:
            try:
                future.set_result(self._courier.deliver(batch))
            except Exception as error:
                future.set_exception(error)
            if self._post is not None and not self._is_closed:
                self._post(partial(self._receive, future))

        self._count()
        batch = Batch(self._waiting, self.workload, self.is_idle, is_last)
        future: Future[Delivered] = Future()
        self._waiting, self._commit = [], (batch, future)
        self._recall.note_sent()
        self.has_questions = False
        # A daemon, so that a server that has fallen silent cannot keep the process from ending.
        threading.Thread(target=deliver, name="visitstate-commit", daemon=True).start()

    def _receive(self, expected: Future[Delivered] | None = None) -> None:
        if self._commit is None or self._has_failed or expected not in (None, self._commit[1]):
            return
        batch, future = self._commit
        wait([future], 2 * self._claim_time + 10 if self._is_closed else None)
        if not future.done():
            self.fail(StoreFailed("it does not answer", may_pass=True))
        elif isinstance(error := future.exception(), Exception):
            self.fail(error)
            self._commit = None
        else:
            self._commit = None
            try:
                self._settle(batch, future.result())
            except Exception as error:  # With answers lost, it would hold its claims for ever.
                self.fail(error)
                raise

    def _settle(self, batch: Batch, delivered: Delivered) -> None:
        answers, totals, news = delivered.receipt
        self._recall.note_committed()
        self._fetch_until = delivered.renewed_after + SAFE_SHARE * self._claim_time
        self._growth -= sum(_GROWTH.get(call.name, 0) for call in batch.calls)
        if self._is_away:
            self._is_away = False
            self.on_return()
        if delivered.was_stale:
            self.is_stale = True
            for call in self._waiting:
                call.void_if_stale()
        if self._is_closed:
            return
        if delivered.was_stale:
            self.on_stale()
        self._adopt(totals, forgotten_here=sum(call.name == "forget" for call in batch.calls))
        for call in batch.calls:
            if call in answers:
                call.arguments[-1](*answers[call])
        self.on_news(news)

    def _adopt(self, totals: Counter[str], forgotten_here: int) -> None:
        self._count()
        if totals["forgotten"] != self.counters["forgotten"] + forgotten_here:
            self._known.clear()
            self.on_forgetting()
        for call in self._waiting:
            if call.name == "count" and not call.is_void:
                totals.update(call.arguments[0])
        self.counters.clear()
        self.counters.update(totals)
        self._counted = totals

    def _lose_touch(self, error: StoreFailed) -> None:
        if not self._is_away:
            self._is_away = True
            self.on_absence(error)

    def _drop(self, call: Call) -> None:
        if call.name == "claim":  # A download waits for this, and the closing crawl for that.
            name, now, then = call.arguments
            self._call_soon(partial(then, ClaimedHost(SavedHost(name, {}, {}), {}, now)))

    def _call_soon(self, function: Callable[[], None]) -> None:
        if self._post is not None and not self._is_closed:
            self._post(function)


_GROWTH = {"add": 1, "finish": -1}
