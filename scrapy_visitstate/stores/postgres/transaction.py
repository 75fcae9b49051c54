"""Carries out one batch of calls, with a few statements for each kind."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ...core.cluster.store import Delivery, News
from ...core.containers import NEVER
from . import workers
from .calls import Batch, Call, Receipt
from .claims import LINE, Claims, DueHosts
from .inbox import ORDERS_FOR_ME, InboxTables
from .locks import hold
from .notes import write_notes
from .notifications import Notifications
from .queries import PostgresQueries
from .requests import PostgresRequests, next_due
from .seen import Seen
from .session import Session

#: These see the effects of the calls before them, and of none after.
_BARRIERS = {"census", "remove", "restore", "forget"}
_READS = ("find", "list_hosts", "browse", "list_notes")
#: These bring no work to a worker that is idle.
_IDLE_CALLS = {*_READS, "census", "save", "release", "write_note", "count", "hold"}
_VOID_ANSWERS: dict[str, tuple[Any, ...]] = {
    "add": (False,),
    "load": ([],),
    "move": (None,),
    "claim_due": ([], NEVER),
    "take_inbox": (Delivery([], []),),
}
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


class Transaction:
    """Between two barriers, calls are grouped by kind. No answer shows that they were."""

    def __init__(self, db: Session, worker: int, renewal: workers.Renewal, batch: Batch) -> None:
        self._db = db
        self._me = worker
        self._now = renewal.now
        self._batch = batch
        self._counters: Counter[str] = renewal.counters
        self._answers: dict[Call, tuple[Any, ...]] = {}
        self._seen = Seen(db)
        self._mail = Notifications(db, worker)
        self._places = PostgresRequests(db, self._seen, self._mail, self._counters)
        self._claims = Claims(db, worker, self._mail, batch.workload)
        self._queries = PostgresQueries(db)
        self._inbox = InboxTables(db)

    def run(self, who: workers.Identity) -> Receipt:
        batch, calls = self._batch, self._effective_calls()
        for stretch, barrier in _stretches(calls):
            kinds: defaultdict[str, list[Call]] = defaultdict(list)
            for call in stretch:
                kinds[call.name].append(call)
            self._write(stretch, kinds)
            self._hand_out(stretch, kinds)
            self._read(kinds)
            if barrier is not None:
                self._run_alone(barrier)
        self._mail.sort()
        for call in calls:  # Last, so that a lock is passed on after all that was done under it.
            if call.name == "hold":
                self._answers[call] = (hold(self._db, self._me, *call.arguments[:2]),)
        is_quiet = not self._mail.notices and all(c.name in _IDLE_CALLS for c in batch.calls)
        workload, is_busy = self._claims.workload, not (batch.is_idle and is_quiet)
        workers.report(self._db, self._me, self._counters, workload=workload, is_busy=is_busy)
        if batch.is_last:
            workers.leave(self._db, self._me, who)
            while self._mail.sort():
                pass
        return self._receipt()

    def _effective_calls(self) -> list[Call]:
        """Answer the others."""
        calls = self._batch.calls
        met = {None, *self._seen.reserve({call.condition for call in calls if call.condition})}
        effective = []
        for call in calls:
            if call.condition in met and not call.is_void:
                effective.append(call)
            elif call.name == "claim":
                self._answers[call] = (self._claims.guest(*call.arguments[:2]),)
            elif call.name in _VOID_ANSWERS:
                self._answers[call] = _VOID_ANSWERS[call.name]
        return effective

    def _write(self, stretch: Sequence[Call], kinds: dict[str, list[Call]]) -> None:
        def arguments(name: str) -> list[Any]:
            return [call.arguments for call in kinds[name]]

        answers, claims, places = self._answers, self._claims, self._places
        keyed = [call for call in stretch if call.name in ("add", "mark")]
        added = self._seen.admit(keyed, [record.key for record, _ in arguments("finish")])
        answers.update(dict.fromkeys(kinds["add"], (False,)) | dict.fromkeys(added, (True,)))
        places.finish(arguments("finish"))
        claims.save([host for (hosts,) in arguments("save") for host in hosts])
        owned = claims.move({name: entry for name, entry, _ in arguments("move")})
        answers.update({call: (owned.get(call.arguments[1]),) for call in kinds["move"]})
        # Before the additions, which must send mail for a host that is released.
        claims.release(dict(arguments("release")))
        places.insert([call.arguments[:2] for call in added])
        for key, due in arguments("reschedule"):
            places.reschedule(key, due)
        places.hasten(set(arguments("hasten")))
        write_notes(self._db, {(book, key): text for book, key, text in arguments("write_note")})
        for (changes,) in arguments("count"):
            self._counters.update(changes)
        for number, result in arguments("order_done"):
            self._inbox.order_done(number, result)
        for (numbers,) in arguments("urls_done"):
            self._inbox.urls_done(numbers)
        for call in kinds["post_order"]:
            answers[call] = (self._inbox.post_order(call.arguments[0]),)

    def _hand_out(self, stretch: Sequence[Call], kinds: dict[str, list[Call]]) -> None:
        answers = self._answers
        for call in kinds["promote"]:
            answers[call] = self._places.promote(*call.arguments[:3])
        for call in kinds["claim"]:
            answers[call] = (self._claims.claim(*call.arguments[:2]),)
        for call in kinds["claim_due"]:
            self._mail.sort()
            answers[call] = self._claims.claim_due(*call.arguments[:2])
        for call in kinds["take_inbox"]:
            answers[call] = (self._inbox.take(self._me, call.arguments[0]),)
        # A record that is announced after a load's answer must not be in that answer too.
        later: defaultdict[object, list[int]] = defaultdict(list)
        wishes = {}
        for call in reversed(stretch if kinds["load"] else ()):
            if call.name == "load":
                queue, limit, skip, _ = call.arguments
                wishes[call] = queue, limit, [*skip, *later[queue]]
            elif call.name in ("add", "promote"):
                for record in call.arguments[:1] if call.name == "add" else answers[call][0]:
                    later[record.queue].append(record.id)
        for call, records in zip(wishes, self._places.load([*wishes.values()]), strict=True):
            answers[call] = (records,)

    def _read(self, kinds: dict[str, list[Call]]) -> None:
        for call in (call for name in _READS for call in kinds[name]):
            self._query(call)
        for call in kinds["order_result"]:
            self._answers[call] = (self._inbox.result(call.arguments[0]),)

    def _run_alone(self, call: Call) -> None:
        if call.name == "census":
            self._query(call)
        elif call.name == "forget":
            self._seen.forget(*call.arguments)
            self._counters["forgotten"] += 1
        else:
            self._answers[call] = (getattr(self._places, call.name)(*call.arguments[:2]),)

    def _query(self, call: Call) -> None:
        def keep(*answer: Any) -> None:
            self._answers[call] = answer

        getattr(self._queries, call.name)(*call.arguments[:-1], keep)

    def _receipt(self) -> Receipt:
        """One statement, so that no work can slip from one of its parts to another unseen."""
        [row] = self._db.run(_NEWS, me=self._me, now=self._now)
        counters, revisit, other, has_inbox, is_drained = row[:5]
        line = DueHosts(*row[5:])
        news = News(
            self._mail.notices,
            line.next_claim(self._claims.workload),
            (NEVER if revisit is None else revisit, NEVER if other is None else other),
            line.workloads,
            line.waiting > 0,
            has_inbox,
            is_drained,
        )
        return Receipt(self._answers, workers.add_up(counters), news)


def _stretches(calls: Sequence[Call]) -> Iterator[tuple[list[Call], Call | None]]:
    stretch: list[Call] = []
    for call in calls:
        if call.name in _BARRIERS:
            yield stretch, call
            stretch = []
        else:
            stretch.append(call)
    yield stretch, None
