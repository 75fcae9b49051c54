"""Carries out one batch of commands, with a few statements for each kind."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from ...core.cluster.store import Delivery, News, SharedHandler
from ...core.commands import (
    Add,
    Answer,
    BestClaim,
    Census,
    Claim,
    ClaimedHost,
    ClaimHost,
    Finish,
    Found,
    Load,
    MarkSeen,
    Rejection,
    SavedHost,
    SpendPage,
    StoreCommand,
)
from ...core.containers import NEVER
from ...core.crawl_log import LogEntry, LogFilter
from ...core.ranking import Ranking
from ...core.records import Fate, Place, QueueKey, Record
from ...core.store import NoteKey
from . import workers
from .claims import LINE, Claims, DueHosts, hold
from .inbox import ORDERS_FOR_ME, InboxTables
from .notes import spend_pages, write_notes
from .notifications import Notifications
from .queries import PostgresQueries
from .requests import PostgresRequests, Seen, next_due
from .session import Session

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
        line.*
    FROM ({LINE}) AS line
"""


@dataclass(slots=True, eq=False)
class Submission:
    command: StoreCommand[SharedHandler, Any]
    then: Callable[[Any], object] | None
    #: It has no effect unless this worker is the first to put this key in the seen set.
    condition: bytes | None = None
    is_void: bool = False
    rejection: Rejection | None = None

    def void_if_stale(self) -> None:
        """New work is kept, since nothing says that another worker will come upon it."""
        if self.condition is None:
            command = self.command
            self.is_void = command.is_follow_up if isinstance(command, Add) else command.needs_claim


class Batch(NamedTuple):
    """All that goes into one transaction."""

    submissions: list[Submission]
    workload: int | None = 0
    is_idle: bool = False
    is_last: bool = False
    #: Whether the worker first gives up its claims, as if they had run out.
    rejoins: bool = False
    wants_ids: bool = False


class Receipt(NamedTuple):
    answers: dict[Submission, Any]
    #: The sums over all workers.
    counters: Counter[str]
    news: News


@dataclass
class _Gathered:
    """Commands that are carried out together. No answer shows that they were."""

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
    notes: dict[NoteKey, str | None] = field(default_factory=dict)
    #: What runs after those, one by one.
    answers: list[tuple[Submission, Callable[[], Any]]] = field(default_factory=list)
    #: Each load, with the list for its answer, and with None, the records that join a queue.
    loads: list[tuple[Load | None, list[Record]]] = field(default_factory=list)


class Transaction(SharedHandler):
    """A method gathers its command, or returns a function to run after the gathered ones.

    One that must see all the commands before it, and none after, calls ``_flush`` first.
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
        self._lock_changes: list[Callable[[], None]] = []
        # What the last flush has found.
        self._added: set[int] = set()
        self._spent: list[int] = []
        self._raised: dict[bytes, Record] = {}
        self._moved: dict[str, Claim] = {}

    def run(self, who: workers.Identity) -> Receipt:
        submissions = self._batch.submissions
        met = {
            None,
            *self._seen.reserve({each.condition for each in submissions if each.condition}),
        }
        for each in submissions:
            command = each.command
            if each.rejection is not None:
                answer: Any = each.rejection
            elif each.condition in met and not each.is_void:
                answer = command.run(self)
            elif isinstance(command, ClaimHost):
                answer = self._claims.foreign(command.name, command.now)
            else:
                answer = command.void_answer()
            if callable(answer):
                self._gathered.answers.append((each, answer))
            else:
                self._answers[each] = answer
        self._flush()
        self._notifications.deliver()
        for change in self._lock_changes:  # Last, so that all that was done under a lock is in.
            change()
        has_work = self._notifications.notices or any(s.command.brings_work for s in submissions)
        is_busy = bool(has_work) or not self._batch.is_idle
        workload = self._claims.workload
        workers.report(self._db, self._me, self._counters, workload=workload, is_busy=is_busy)
        if self._batch.is_last:
            workers.leave(self._db, self._me, who)
            while self._notifications.deliver():
                pass
        return self._receipt()

    def find(self, key: bytes) -> Answer[Found | None]:
        return partial(self._queries.find, key)

    def census(self, host: str) -> Census:
        self._flush()
        return self._queries.census(host)

    def list_hosts(self, start: str, limit: int) -> Answer[list[str]]:
        return partial(self._queries.list_hosts, start, limit)

    def browse(
        self, queue: QueueKey, place: Place, after: Record | None, limit: int
    ) -> Answer[list[Record]]:
        return partial(self._queries.browse, queue, place, after, limit)

    def list_notes(self, book: str, start: str, limit: int) -> Answer[list[tuple[str, str]]]:
        return partial(self._queries.list_notes, book, start, limit)

    def read_log(
        self, chosen: LogFilter, limit: int, after: int | None, newest_first: bool
    ) -> Answer[list[LogEntry]]:
        return partial(self._queries.read_log, chosen, limit, after, newest_first)

    def list_failed(
        self, chosen: LogFilter, limit: int, after: int
    ) -> Answer[list[tuple[LogEntry, Record]]]:
        return partial(self._queries.list_failed, chosen, limit, after)

    def add(self, record: Record, now: float) -> Answer[bool]:
        self._gathered.keyed.append(Add(record, now))
        self._gathered.loads.append((None, [record]))
        return lambda: record.id in self._added

    def load(self, queue: QueueKey, limit: int, skip: Collection[int]) -> list[Record]:
        self._gathered.loads.append((Load(queue, limit, skip), []))
        return self._gathered.loads[-1][1]

    def spend_page(self, record: Record, domain: str, limit: int) -> Answer[int]:
        number = len(self._gathered.spends)
        self._gathered.spends.append(SpendPage(record, domain, limit))
        return lambda: self._spent[number]

    def finish(self, record: Record, fate: Fate, entry: LogEntry | None) -> None:
        self._gathered.endings.append(Finish(record, fate, entry))

    def remove(
        self, records: Sequence[Record], fate: Fate, logged_at: float | None
    ) -> list[Record]:
        self._flush()
        return self._requests.remove(records, fate, logged_at)

    def restore(self, records: Sequence[Record], now: float, afresh: bool) -> list[Record]:
        self._flush()
        return self._requests.restore(records, now, afresh=afresh)

    def raise_priority(self, key: bytes, priority: int) -> Answer[Record | None]:
        raises = self._gathered.raises
        if key in raises and raises[key] >= priority:
            return None
        raises[key] = priority
        return lambda: self._raised.get(key)

    def mark_seen(self, key: bytes, fate: Fate) -> None:
        self._gathered.keyed.append(MarkSeen(key, fate))

    def mark_unseen(self, key: bytes) -> None:
        self._flush()
        self._seen.forget(key)
        self._counters["forgotten"] += 1

    def promote(
        self, until: float, limit: int, recurring: bool
    ) -> Answer[tuple[list[Record], float]]:
        def promote() -> tuple[list[Record], float]:
            due[:], next_due = self._requests.promote(until, limit, recurring)
            return due, next_due

        due: list[Record] = []
        self._gathered.loads.append((None, due))
        return promote

    def reschedule(self, key: bytes, due: float | None) -> None:
        self._gathered.rescheduled.append((key, due))

    def hasten(self, host: str, origin: str) -> None:
        self._gathered.hastened.add((host, origin))

    def claim_due(
        self, now: float, limit: int, newest: bool
    ) -> Answer[tuple[list[ClaimedHost], float]]:
        return partial(self._claims.claim_due, now, limit, newest)

    def claim_best(
        self, now: float, limit: int, least: float, ranking: Ranking
    ) -> Answer[BestClaim]:
        return partial(self._claims.claim_best, now, limit, least, ranking)

    def claim(self, name: str, now: float) -> Answer[ClaimedHost]:
        return partial(self._claims.claim, name, now)

    def save(self, hosts: Sequence[SavedHost]) -> None:
        self._gathered.hosts += hosts

    def release(self, name: str, due: float) -> None:
        self._gathered.releases[name] = due

    def write_note(self, book: str, key: str, text: str | None) -> None:
        self._gathered.notes[book, key] = text

    def write_log(self, entries: Sequence[LogEntry]) -> None:
        self._gathered.entries += entries

    def trim_log(self, before: float, limit: int) -> None:
        self._queries.log.trim(before, limit)

    def move(self, name: str, entry: str) -> Answer[Claim | None]:
        self._gathered.moves[name] = entry
        return lambda: self._moved.get(entry)

    def change_locks(self, wanted: Collection[str], released: Collection[str]) -> dict[str, bool]:
        held: dict[str, bool] = {}
        self._lock_changes.append(lambda: held.update(hold(self._db, self._me, wanted, released)))
        return held

    def post_order(self, host: str | None, text: str) -> int:
        return self._inbox.post_order(host, text)

    def read_result(self, number: int) -> dict[str, Any] | None:
        return self._inbox.result(number)

    def take_inbox(self, urls: int) -> Answer[Delivery]:
        return partial(self._inbox.take, self._me, urls)

    def finish_order(self, number: int, result: dict[str, Any]) -> None:
        self._inbox.order_done(number, result)

    def finish_urls(self, numbers: Sequence[int]) -> None:
        self._inbox.urls_done(numbers)

    def count(self, changes: Mapping[str, int]) -> None:
        self._counters.update(changes)

    def _flush(self) -> None:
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
        write_notes(self._db, gathered.notes)
        self._answers |= {each: answer() for each, answer in gathered.answers}
        self._load(gathered.loads)

    def _load(self, loads: list[tuple[Load | None, list[Record]]]) -> None:
        """A record that is announced after a load's answer must not be in that answer too."""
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
        """One statement, so that no work can slip from one of its parts to another unseen."""
        [row] = self._db.run(_NEWS, me=self._me, now=self._now)
        counters, revisit, other, has_inbox, is_drained = row[:5]
        line = DueHosts(*row[5:])
        news = News(
            self._notifications.notices,
            line.next_claim(self._claims.workload),
            (NEVER if revisit is None else revisit, NEVER if other is None else other),
            line.workloads,
            line.waiting > 0,
            has_inbox,
            is_drained,
        )
        return Receipt(self._answers, workers.add_up(counters), news)
