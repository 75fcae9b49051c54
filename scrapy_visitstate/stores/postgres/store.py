"""The store contract, fulfilled one commit later, in a thread."""

import os
import secrets
import socket
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import TypeVar

from ...core import commands
from ...core.cluster.store import Count, SharedHandler, SharedStore
from ...core.commands import StoreCommand, Then
from ...core.containers import PAST, RecentCache
from ...core.records import Ending
from ...core.store import NoteKey
from ..backend import Post
from ..clock import steady
from ..errors import DiskFull, StoreFailed
from ..rows import as_text
from . import schema
from .committer import ID_BLOCK, BatchCommitter, Delivered
from .location import Location
from .notes import NoteCache
from .queries import PostgresQueries
from .session import Connection, ServerClock, Session
from .transaction import Batch, Submission
from .workers import Identity

T = TypeVar("T")
#: A worker fetches for this share of its claim's time, which leaves the rest to stop in.
SAFE_SHARE = 0.8
#: With more commands than this waiting for a commit, no more work begins.
MAX_WAITING = 5000
#: A worker takes new ids after using so many, which keeps all workers' ids roughly in order.
_IDS_USED = 10_000
_BYTES_PER_KEY = 120


class PostgresStore(SharedStore):
    """One commit is under way at a time. Without ``post``, each call waits for the server."""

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
        """``check`` may refuse the crawl before this worker has joined it."""
        super().__init__()
        self.worker_name = as_text(f"{socket.gethostname()}:{os.getpid()}")
        self._claim_time = claim_time
        self._post: Post | None = None  # The first commit is waited for.
        #: Some of the seen set: the keys that this worker has met lately.
        self._known = RecentCache[bytes, bool](cache_bytes // _BYTES_PER_KEY // 2)
        self._waiting: list[Submission] = []
        self._commit: tuple[Batch, Future[Delivered]] | None = None
        self._condition: bytes | None = None
        #: The counters as they were when their changes last became a command.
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
                stack.enter_context(closing(Connection(connect, patience, self._note_trouble)))
                for _ in range(2)
            ]
            session = self._connections[0].session
            schema.prepare(session, location)
            if check is not None:
                check(PostgresQueries(session))
            self.clock = clock = ServerClock(session)
            self._notes = NoteCache(self._connections[1], post, self.fail)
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

    def submit(self, command: StoreCommand[SharedHandler, T], then: Then[T] = None) -> None:
        match command:
            case commands.Add() if command.record.unique:
                self._known.put(command.record.key, True)
            case commands.MarkSeen() if command.fate.ending is not Ending.LOST:
                self._known.put(command.key, True)
            case commands.MarkUnseen():
                self._known.discard(command.key)
            case commands.WriteNote():
                is_tentative = self._condition is not None
                self._notes.write((command.book, command.key), command.text, tentative=is_tentative)
        submission = Submission(command, then, self._condition)
        if self._has_failed:
            self._drop(submission)
            return
        if self.is_stale:
            submission.void_if_stale()
        self._waiting.append(submission)
        self._growth += _growth(command)
        if then is not None:
            self.has_questions = True
            self.asked()

    def read_note(self, book: str, key: str) -> str | None:
        """Raise StoreFailed if the note is not loaded and the server is slow to answer."""
        try:
            return self._notes.read((book, key))
        except TimeoutError:
            # The caller is cut short, so what has not been committed must be done again.
            self._must_rejoin = True
            self._become_stale()
            raise StoreFailed("it does not answer", may_pass=True) from None

    def load_notes(self, keys: Collection[NoteKey], then: Callable[[None], object]) -> None:
        def loaded(_: None) -> None:
            then(None)
            self._call_soon(self.answered)

        self._notes.load(keys, loaded)

    def unload_notes(self, keys: Collection[NoteKey]) -> None:
        self._notes.unload(keys)

    def is_loaded(self, key: NoteKey) -> bool:
        return key in self._notes

    def ping(self, then: Callable[[None], object]) -> None:
        self._notes.load((), then)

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
        self._silence += min(steady() - self._checked_at, 2.0) if self._commit else 0.0
        self._checked_at = steady()
        error = StoreFailed("it does not answer", may_pass=True)
        if self._silence > max(self._connections[0].patience, self._claim_time):
            self.fail(error)
        elif self._silence > SAFE_SHARE * self._claim_time / 2:
            self._lose_touch(error)

    def commit(self, now: float) -> None:
        if self._commit is None and not (self._has_failed or self._is_closing):
            self._send()

    def close(self, now: float) -> None:
        """With ``post``, it has ended only when ``is_committing`` is false."""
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
        dropped = [*(self._commit[0].submissions if self._commit else ()), *self._waiting]
        self._commit, self._waiting = None, []
        self._disconnect()
        self.failed(error)
        for submission in dropped:
            self._drop(submission)
        if self._post is None:
            raise error

    def _count(self) -> None:
        if self.counters != self._counted:
            changes = self.counters.copy()
            changes.subtract(self._counted)
            self._counted = self.counters.copy()
            self.submit(Count({name: change for name, change in changes.items() if change}))

    def _send(self) -> None:
        self._count()
        wants_ids = len(self._ids) < ID_BLOCK - _IDS_USED
        state = self.workload, self.is_idle, self._is_closing, self._must_rejoin
        batch = Batch(self._waiting, *state, wants_ids)
        self._waiting, self.has_questions = [], False
        self._silence, self._checked_at = 0.0, steady()
        self._notes.begin_commit()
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
        answers, totals, self.news = delivered.receipt
        self._notes.end_commit()
        self._ids = delivered.ids or self._ids
        self._fetch_until = delivered.renewed_after + SAFE_SHARE * self._claim_time
        self._growth -= sum(_growth(each.command) for each in batch.submissions)
        self._disk_full = None
        if self._is_away:
            self._is_away = False
            self.reconnected()
        if delivered.was_stale:
            self._must_rejoin = False
            self._become_stale()
        if self._is_closing:
            (self._disconnect if batch.is_last else self._send)()
            return
        if delivered.was_stale:
            self.lost_claims()
        self._adopt(
            totals, sum(isinstance(s.command, commands.MarkUnseen) for s in batch.submissions)
        )
        for each in batch.submissions:
            if each.then is not None:
                each.then(answers[each])
        self.committed(delivered.receipt.news)

    def _become_stale(self) -> None:
        self.is_stale = True
        for submission in self._waiting:
            submission.void_if_stale()

    def _adopt(self, totals: Counter[str], forgotten_here: int) -> None:
        self._count()
        if totals["forgotten"] != self.counters["forgotten"] + forgotten_here:
            self._known.clear()
            self.key_forgotten()
        for each in self._waiting:
            if isinstance(each.command, Count) and not each.is_void:
                totals.update(each.command.changes)
        self.counters.clear()
        self.counters.update(totals)
        self._counted = totals

    def _note_trouble(self, error: StoreFailed) -> None:
        self._call_soon(partial(self._lose_touch, error))

    def _lose_touch(self, error: StoreFailed) -> None:
        if isinstance(error, DiskFull):
            self._disk_full = error
        if not (self._is_away or self._has_failed):
            self._is_away = True
            self.disconnected(error)

    def _disconnect(self) -> None:
        self._notes.abandon()
        for connection in self._connections:
            connection.close()

    def _drop(self, submission: Submission) -> None:
        if isinstance(submission.command, commands.ClaimHost) and submission.then is not None:
            self._call_soon(partial(submission.then, submission.command.void_answer()))

    def _call_soon(self, function: Callable[[], object]) -> None:
        if self._post is not None:
            with suppress(RuntimeError):  # The event loop has closed.
                self._post(function)


def _growth(command: object) -> int:
    return isinstance(command, commands.Add) - isinstance(command, commands.Finish)
