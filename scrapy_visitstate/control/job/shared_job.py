"""A crawl that workers share on PostgreSQL. This module needs the optional driver."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property, partial
from typing import Any

from ...core.cluster.executor import SharedOrderExecutor
from ...core.cluster.frontier import Share
from ...core.cluster.store import SharedStore, book_of
from ...core.orders.catalog import Order, OrderResult
from ...core.records import Ending
from ...core.tables import ReadOnlyTable
from ...stores.postgres import schema
from ...stores.postgres.inbox import InboxTables
from ...stores.postgres.inspector import EditedPostgresStore, PostgresInspector, WorkerRow
from ...stores.postgres.location import Database, Location
from ...stores.postgres.session import Session
from ..errors import CommandError
from .editor import Editor
from .job import Advance, Ask, Job, WorkerStatus, await_result

#: A worker commits several times a second, so after this long it is in some trouble.
_SILENT_AFTER = 3.0
#: An editor commits at once for this many answers in a row that bring nothing, and then slowly.
_BRISK_POLLS = 20
_POLL = 0.05


class SharedJob(Job):
    archive: PostgresInspector

    def __init__(self, location: Location) -> None:
        self._location = location
        self._db = Session(location.database, location.schema)
        try:
            if not schema.version_of(self._db, location):
                others = ", ".join(schema.list_crawls(self._db))
                hint = f" The database has {others}." if others else ""
                raise CommandError(f"There is no crawl {location}.{hint}")
            schema.prepare(self._db, location)
            self.archive = PostgresInspector(self._db)
            self.meta = self.archive.meta()
            if not self.meta["run"]:
                raise CommandError(
                    f"No worker has run the crawl {location}. What has been added waits for one."
                )
        except BaseException:
            self._db.close()
            raise
        self._inbox = InboxTables(self._db)
        super().__init__(location)

    @classmethod
    @contextmanager
    def url_sender(cls, place: Location) -> Iterator[Callable[[list[str]], None]]:
        with closing(Session(place.database, place.schema)) as db:
            schema.prepare(db, place)
            yield InboxTables(db).post_urls

    def close(self) -> None:
        self._db.close()

    def in_inbox(self, table: str) -> int:
        return self._inbox.waiting(table)

    def tidy_inbox(self) -> None:
        """The workers do that themselves."""

    @cached_property
    def summary(self) -> dict[str, Any]:
        now = self.archive.clock()
        live = [summary for row, summary in self._workers if summary and row.expires > now]
        if live:
            return _merged(live)
        last = dict(self.bulletin.get("summary", {}))
        if self.meta["running"] or self.archive.is_running:
            last.pop("reason", None)  # It is that of a worker that left earlier.
        return last | {"under_way": 0}

    @cached_property
    def workers(self) -> list[WorkerStatus]:
        return [_status(row, summary, self.archive.clock()) for row, summary in self._workers]

    @cached_property
    def _workers(self) -> list[tuple[WorkerRow, dict[str, Any]]]:
        return [
            (row, ReadOnlyTable(self.archive, book_of(row.name)).get("summary", {}))
            for row in self.archive.workers()
        ]

    def _give(self, order: Order, timeout: float, advance: Advance) -> OrderResult:
        def step_in() -> None:
            if not self.archive.has_workers() and self._inbox.become_editor():
                store = EditedPostgresStore(self._location, self.archive)
                try:
                    _SharedEditor(store, advance).empty_inbox()
                finally:
                    store.close(store.clock())

        number = self._inbox.post_order(order)
        return await_result(partial(self._inbox.result, number), step_in, timeout)


def crawls_in(database: Database) -> list[str]:
    with closing(Session(database)) as db:
        return schema.list_crawls(db)


class _SharedEditor(Editor):
    """It is a worker that takes no work, so that others may join while it edits."""

    def __init__(self, store: SharedStore, advance: Advance) -> None:
        super().__init__(store, advance)
        self._store = store
        self._share = Share(self.frontier, store)
        self._share.takes_work = False
        self._share.on_loss.append(_give_up)
        self._empty_answers = 0
        self.desk = SharedOrderExecutor(self.frontier, self._wait, store, self._share)

    def empty_inbox(self) -> None:
        for number, order in self.answer_to(partial(self._store.take_inbox, 0)).orders:
            self._store.order_done(number, self.carry_out(order))
        self.frontier.save()

    def answer_to(self, ask: Ask) -> Any:
        answers: list[Any] = []
        ask(answers.append)
        while not answers:
            self._share.tend()
            self.frontier.save()
            self._store.commit(self._store.clock())
        self._empty_answers = self._empty_answers + 1 if answers[0] is None else 0
        if self._empty_answers > _BRISK_POLLS:
            time.sleep(_POLL)
        return answers[0]


def _give_up() -> None:
    raise CommandError("This command was out of touch for too long. The order stands.")


def _status(row: WorkerRow, summary: dict[str, Any], now: float) -> WorkerStatus:
    silence = max(0.0, now - row.renewed)
    state = "silent" if silence > _SILENT_AFTER else "busy" if row.is_busy else "idle"
    return WorkerStatus(
        name=row.name,
        state=state if row.expires > now else "gone",
        age=max(0.0, now - row.joined),
        silence=silence,
        addresses=row.entries,
        under_way=summary.get("under_way", 0),
        fetched=row.counters[Ending.FETCHED.value],
    )


def _merged(summaries: list[dict[str, Any]]) -> dict[str, Any]:
    """Each history is of the whole crawl, and the oldest worker's is the longest."""
    surveys = [each for each in summaries if "states" in each]
    states: Counter[str] = Counter()
    for each in surveys:
        states.update(each["states"])
    busy = [each for each in surveys if each["limit"][0] != "nothing"] or surveys
    limits = Counter(tuple(each["limit"]) for each in busy)
    merged = {
        "history": summaries[0]["history"],
        "states": states,
        "is_estimate": any(each["is_estimate"] for each in surveys),
        "under_way": sum(each["under_way"] for each in surveys),
        "slow_hosts": [name for each in surveys for name in each["slow_hosts"]],
        "addresses": [address for each in surveys for address in each["addresses"]],
    }
    return merged | ({"limit": limits.most_common(1)[0][0]} if limits else {})
