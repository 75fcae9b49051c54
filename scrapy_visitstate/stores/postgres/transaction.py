"""Carries out one batch of calls, with a few statements for each kind."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

from ...common.containers import NEVER
from ...frontier.answers import BestClaim, Census, Claim, ClaimedHost, Found, SavedHost
from ...frontier.crawl_log import LogEntry, LogFilter
from ...frontier.outcomes import Ending
from ...frontier.policy import Ranking
from ...frontier.records import Place, QueueKey, Record
from ...frontier.shared_store import Delivery, News
from ...frontier.store import RowKey, Then
from ..calls import Call
from . import workers
from .batches import Batch, Submission
from .claims import DUE_HOSTS, Claims, DueHosts, change_locks
from .inbox import ORDERS_FOR_ME, InboxTables
from .notifications import Notifications
from .queries import PostgresQueries
from .requests import Add, Finish, MarkSeen, PostgresRequests, Seen, next_due
from .session import Session
from .tables import SpendPage, spend_pages, write_rows

T = TypeVar("T")

_NEWS = f"""
    SELECT {workers.COUNTERS}, ({next_due(True)}), ({next_due(False)}),
        EXISTS ({ORDERS_FOR_ME}) OR EXISTS (SELECT FROM urls WHERE worker = 0),
        NOT (
            EXISTS (SELECT FROM workers WHERE is_busy)
            OR EXISTS (SELECT FROM mail WHERE worker >= 0)
            OR EXISTS (SELECT FROM entries WHERE due IS NOT NULL)
            OR EXISTS (SELECT FROM orders WHERE result IS NULL)
            OR EXISTS (SELECT FROM urls WHERE worker >= 0)
        ),
        due_hosts.*
    FROM ({DUE_HOSTS}) AS due_hosts
"""


class Load(NamedTuple):
    queue: QueueKey
    limit: int
    skip: Collection[int]


class Receipt(NamedTuple):
    answers: dict[Submission, Any]
    #: The sums over all workers.
    counters: Counter[str]
    news: News


@dataclass
class _Gathered:
    """The work that the next flush does in bulk, with the same answers as one call at a time."""

    keyed: list[Add | MarkSeen] = field(default_factory=list)
    spends: list[SpendPage] = field(default_factory=list)
    endings: list[Finish] = field(default_factory=list)
    entries: list[LogEntry] = field(default_factory=list)
    hosts: list[SavedHost] = field(default_factory=list)
    moves: dict[str, str] = field(default_factory=dict)
    releases: dict[str, float] = field(default_factory=dict)
    rescheduled: list[tuple[bytes, float | None]] = field(default_factory=list)
    raises: dict[bytes, int] = field(default_factory=dict)
    hastened: set[tuple[str, str]] = field(default_factory=set)
    rows: dict[RowKey, str | None] = field(default_factory=dict)
    #: What runs after those, one by one.
    later: list[Callable[[], object]] = field(default_factory=list)
    #: Each load, with the list for its answer, and with None, the records that join a queue.
    loads: list[tuple[Load | None, list[Record]]] = field(default_factory=list)


class Transaction:
    """Carries out a batch, with one method for each kind of call of ``SharedStore``.

    Most methods only gather their work, and ``_flush`` does it in bulk and then gives the answers.
    One that must see all the calls before it, and none after, calls ``_flush`` first. An answer may
    be a list that is filled in later, since none is passed on before the commit.
    """

    def __init__(self, db: Session, worker: int, renewal: workers.Renewal, batch: Batch) -> None:
        self._db = db
        self._me = worker
        self._now = renewal.now
        self._batch = batch
        self._counters: Counter[str] = renewal.counters
        self._seen = Seen(db)
        self._notifications = Notifications(db, worker)
        self._requests = PostgresRequests(db, self._seen, self._notifications, self._counters)
        self._claims = Claims(db, worker, self._notifications, batch.workload)
        self._queries = PostgresQueries(db)
        self._inbox = InboxTables(db)
        self._gathered = _Gathered()
        self._answers: dict[Submission, Any] = {}
        self._lock_changes: list[Callable[[], object]] = []
        # What the last flush has found.
        self._added: set[int] = set()
        self._spent: list[int] = []
        self._raised: dict[bytes, Record] = {}
        self._moved: dict[str, Claim] = {}

    def run(self, who: workers.Identity) -> Receipt:
        """Carry out the batch. The caller has begun the database's transaction, and commits it."""
        submissions = self._batch.submissions
        new_keys = self._seen.reserve({each.condition for each in submissions if each.condition})
        for each in submissions:
            self._take(each, new_keys)
        self._flush()
        self._notifications.deliver()
        for change in self._lock_changes:  # Last, so that all that was done under a lock is in.
            change()
        has_work = self._notifications.notices or any(s.brings_work for s in submissions)
        is_busy = bool(has_work) or not self._batch.is_idle
        workload = self._claims.workload
        workers.report(self._db, self._me, self._counters, workload=workload, is_busy=is_busy)
        if self._batch.is_last:
            workers.leave(self._db, self._me, who)
            while self._notifications.deliver():
                pass
        return self._receipt()

    def find(self, key: bytes, then: Then[Found | None]) -> None:
        self._gathered.later.append(partial(self._queries.find, key, then))

    def census(self, host: str, then: Then[Census]) -> None:
        self._flush()
        self._queries.census(host, then)

    def list_hosts(self, start: str, limit: int, then: Then[list[str]]) -> None:
        self._gathered.later.append(partial(self._queries.list_hosts, start, limit, then))

    def browse(
        self,
        queue: QueueKey,
        place: Place,
        after: Record | None,
        limit: int,
        then: Then[list[Record]],
    ) -> None:
        self._gathered.later.append(partial(self._queries.browse, queue, place, after, limit, then))

    def list_rows(
        self, table: str, start: str, limit: int, then: Then[list[tuple[str, str]]]
    ) -> None:
        self._gathered.later.append(partial(self._queries.list_rows, table, start, limit, then))

    def read_log(
        self,
        chosen: LogFilter,
        limit: int,
        after: int | None,
        newest_first: bool,
        then: Then[list[LogEntry]],
    ) -> None:
        self._gathered.later.append(
            partial(self._queries.read_log, chosen, limit, after, newest_first, then)
        )

    def list_failed(
        self, chosen: LogFilter, limit: int, after: int, then: Then[list[tuple[LogEntry, Record]]]
    ) -> None:
        self._gathered.later.append(partial(self._queries.list_failed, chosen, limit, after, then))

    def add(self, record: Record, now: float, then: Then[bool]) -> None:
        self._gathered.keyed.append(Add(record, now))
        self._gathered.loads.append((None, [record]))
        self._later(then, lambda: record.id in self._added)

    def load(
        self, queue: QueueKey, limit: int, skip: Collection[int], then: Then[list[Record]]
    ) -> None:
        records: list[Record] = []
        self._gathered.loads.append((Load(queue, limit, skip), records))
        then(records)

    def spend_page(self, record: Record, domain: str, limit: int, then: Then[int]) -> None:
        number = len(self._gathered.spends)
        self._gathered.spends.append(SpendPage(record, domain, limit))
        self._later(then, lambda: self._spent[number])

    def finish(self, record: Record, ending: Ending, entry: LogEntry | None) -> None:
        self._gathered.endings.append(Finish(record, ending, entry))

    def remove(
        self,
        records: Sequence[Record],
        ending: Ending,
        logged_at: float | None,
        then: Then[list[Record]],
    ) -> None:
        self._flush()
        then(self._requests.remove(records, ending, logged_at))

    def restore(
        self, records: Sequence[Record], now: float, afresh: bool, then: Then[list[Record]]
    ) -> None:
        self._flush()
        then(self._requests.restore(records, now, afresh=afresh))

    def raise_priority(self, key: bytes, priority: int, then: Then[Record | None]) -> None:
        raises = self._gathered.raises
        if key in raises and raises[key] >= priority:
            then(None)
            return
        raises[key] = priority
        self._later(then, lambda: self._raised.get(key))

    def mark_seen(self, key: bytes, ending: Ending) -> None:
        self._gathered.keyed.append(MarkSeen(key, ending))

    def mark_unseen(self, key: bytes) -> None:
        self._flush()
        self._seen.forget(key)
        self._counters["forgotten"] += 1

    def promote(
        self, until: float, limit: int, recurring: bool, then: Then[tuple[list[Record], float]]
    ) -> None:
        due: list[Record] = []

        def promote() -> tuple[list[Record], float]:
            records, following = self._requests.promote(until, limit, recurring)
            due.extend(records)
            return due, following

        self._gathered.loads.append((None, due))
        self._later(then, promote)

    def reschedule(self, key: bytes, due: float | None) -> None:
        self._gathered.rescheduled.append((key, due))

    def hasten(self, host: str, origin: str) -> None:
        self._gathered.hastened.add((host, origin))

    def claim_due(
        self, now: float, limit: int, newest: bool, then: Then[tuple[list[ClaimedHost], float]]
    ) -> None:
        self._later(then, partial(self._claims.claim_due, now, limit, newest))

    def claim_best(
        self, now: float, limit: int, least: float, ranking: Ranking, then: Then[BestClaim]
    ) -> None:
        self._later(then, partial(self._claims.claim_best, now, limit, least, ranking))

    def claim(self, name: str, now: float, then: Then[ClaimedHost]) -> None:
        self._later(then, partial(self._claims.claim, name, now))

    def save(self, hosts: Sequence[SavedHost]) -> None:
        self._gathered.hosts += hosts

    def release(self, name: str, due: float) -> None:
        self._gathered.releases[name] = due

    def write_row(self, table: str, key: str, text: str | None) -> None:
        self._gathered.rows[table, key] = text

    def write_log(self, entries: Sequence[LogEntry]) -> None:
        self._gathered.entries += entries

    def trim_log(self, before: float, limit: int, with_records: bool) -> None:
        self._queries.log.trim(before, limit, with_records)

    def move(self, name: str, entry: str, then: Then[Claim | None]) -> None:
        self._gathered.moves[name] = entry
        self._later(then, lambda: self._moved.get(entry))

    def change_locks(
        self, wanted: Collection[str], released: Collection[str], then: Then[dict[str, bool]]
    ) -> None:
        self._lock_changes.append(lambda: then(change_locks(self._db, self._me, wanted, released)))

    def post_order(self, host: str | None, text: str, then: Then[int]) -> None:
        then(self._inbox.post_order(host, text))

    def read_result(self, number: int, then: Then[dict[str, Any] | None]) -> None:
        then(self._inbox.result(number))

    def take_inbox(self, urls: int, then: Then[Delivery]) -> None:
        self._later(then, partial(self._inbox.take, self._me, urls))

    def finish_order(self, number: int, result: dict[str, Any]) -> None:
        self._inbox.order_done(number, result)

    def finish_urls(self, numbers: Sequence[int]) -> None:
        self._inbox.urls_done(numbers)

    def count(self, changes: Mapping[str, int]) -> None:
        self._counters.update(changes)

    def _take(self, submission: Submission, new_keys: set[bytes]) -> None:
        """Gather the call's work, or if it is to have no effect, only answer it."""
        method, arguments, then = submission.call
        # The caller's own ``then`` must wait until the transaction has been committed.
        answer = partial(self._answers.__setitem__, submission)
        is_met = submission.condition is None or submission.condition in new_keys
        if submission.rejection is not None:
            answer(submission.rejection)
        elif is_met and not submission.is_void:
            Call(method, arguments, None if then is None else answer).run(self)
        elif method == "claim":
            answer(self._claims.foreign(*arguments))
        else:
            answer(submission.void_answer())

    def _later(self, then: Then[T], work_out: Callable[[], T]) -> None:
        """Answer once the gathered work has been done."""
        self._gathered.later.append(lambda: then(work_out()))

    def _flush(self) -> None:
        """Do the gathered work, and give the answers that have waited for it."""
        gathered, self._gathered = self._gathered, _Gathered()
        added = self._seen.admit(gathered.keyed, [each.record.key for each in gathered.endings])
        self._added = {each.record.id for each in added}
        self._spent = spend_pages(self._db, gathered.spends)
        self._queries.log.write((entry, None) for entry in gathered.entries)
        self._requests.finish(gathered.endings)
        self._claims.save(gathered.hosts)
        self._moved = self._claims.move(gathered.moves)
        # Before the additions, which must send a notification for a host that is released.
        self._claims.release(gathered.releases)
        self._requests.insert([(each.record, each.now) for each in added])
        self._raised = self._requests.raise_priorities(gathered.raises)
        for key, due in gathered.rescheduled:
            self._requests.reschedule(key, due)
        self._requests.hasten(gathered.hastened)
        write_rows(self._db, gathered.rows)
        for step in gathered.later:
            step()
        self._load(gathered.loads)

    def _load(self, loads: list[tuple[Load | None, list[Record]]]) -> None:
        """Fill in the answers of the loads, leaving out the records that later calls have queued.

        The frontier hears of those from the later answers, and must not get them twice.
        """
        later: defaultdict[QueueKey, list[int]] = defaultdict(list)
        wishes, answers = [], []
        for load, records in reversed(loads):
            if load is not None:
                wishes.append((load.queue, load.limit, [*load.skip, *later[load.queue]]))
                answers.append(records)
            for record in records:
                later[record.queue].append(record.id)
        for answer, found in zip(answers, self._requests.load(wishes), strict=True):
            answer.extend(found)

    def _receipt(self) -> Receipt:
        """Read how the crawl stands. It is one statement, so that no work is missed as it moves."""
        [row] = self._db.run(_NEWS, me=self._me, now=self._now)
        counters, revisit, other, has_inbox, is_drained = row[:5]
        due_hosts = DueHosts(*row[5:])
        news = News(
            self._notifications.notices,
            due_hosts.next_claim(self._claims.workload),
            (NEVER if revisit is None else revisit, NEVER if other is None else other),
            due_hosts.workloads,
            due_hosts.waiting > 0,
            has_inbox,
            is_drained,
        )
        return Receipt(self._answers, workers.add_up(counters), news)
