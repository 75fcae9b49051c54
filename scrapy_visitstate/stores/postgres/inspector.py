"""The store of a shared crawl that has no workers, opened to carry out orders."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...core.hosts.record import keep_pace
from ...core.store import SavedHost
from ..backend import HostOutline, Inspector
from .location import Location
from .queries import PostgresQueries
from .session import NOW, ServerClock, Session
from .store import PostgresStore
from .workers import COUNTERS, add_up, is_running

#: The seconds that an editor waits for a server that has gone away.
PATIENCE = 10.0


class EditedPostgresStore(PostgresStore):
    def __init__(self, location: Location, queries: PostgresQueries) -> None:
        self._queries = queries
        super().__init__(location, patience=PATIENCE, is_editor=True)

    def save(self, hosts: Sequence[SavedHost]) -> None:
        earlier = self._queries.censuses([host.name for host in hosts])
        for name, state, _ in hosts:
            keep_pace(state, earlier[name].host.saved.state)
        super().save(hosts)


_PAGE = 1000
#: The longest queues are judged by about this many of the table's pages.
_SAMPLED_PAGES = 500
_IS_CLAIMED = f"EXISTS (SELECT FROM workers WHERE workers.id = worker AND expires > {NOW})"
_OUTLINE = f"""
    SELECT name, (SELECT count(*) FROM requests WHERE host = name), {_IS_CLAIMED}, state FROM hosts
"""


class WorkerRow(NamedTuple):
    name: str
    joined: float
    renewed: float
    expires: float
    is_busy: bool
    entries: int
    counters: Counter[str]


class PostgresInspector(PostgresQueries, Inspector):
    """A host stands for all its queues."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.clock = ServerClock(session, readings=2)
        self.is_running = self.has_workers()

    def has_workers(self) -> bool:
        return is_running(self._db)

    def workers(self) -> list[WorkerRow]:
        query = """
            SELECT name, joined, renewed, expires, is_busy, (
                SELECT count(DISTINCT entry) FROM hosts WHERE worker <> 0 AND worker = workers.id
            ), counters FROM workers WHERE NOT is_editor ORDER BY id
        """
        return [WorkerRow._make([*row, add_up([text])]) for *row, text in self._db.run(query)]

    def meta(self) -> dict[str, Any]:
        query = f"""
            SELECT run, has_stopped, {COUNTERS},
                greatest(changed, (SELECT max(renewed) FROM workers WHERE NOT is_editor))
            FROM crawl
        """
        [(run, has_stopped, texts, changed)] = self._db.run(query)
        counters = add_up(texts)
        return {
            "run": run,
            "running": not has_stopped,
            "unfinished": counters["unfinished"],
            "counters": counters,
            "clock": [changed],
        }

    def has_host(self, name: str) -> bool:
        return bool(self._db.one("SELECT true FROM hosts WHERE name = %(name)s", name=name))

    def count_queues(self) -> int:
        return int(self._db.one("SELECT coalesce(max(id), 0) FROM hosts"))

    def hosts_of_queues(self, ids: list[int]) -> list[tuple[str, float, bool]]:
        query = f"SELECT name, {_IS_CLAIMED} FROM hosts WHERE id = ANY(%(ids)s::bigint[])"
        return [(name, 1.0, is_claimed) for name, is_claimed in self._db.run(query, ids=ids)]

    def longest_queues(self, limit: int) -> list[str]:
        """No queue's length is stored, since all workers would contend for it."""
        pages = self._db.one("SELECT pg_relation_size('requests') / 8192")
        query = """
            SELECT host FROM requests TABLESAMPLE SYSTEM (%(percent)s) REPEATABLE (0)
            WHERE place = 'queue' GROUP BY host ORDER BY count(*) DESC LIMIT %(limit)s
        """
        percent = 100 * _SAMPLED_PAGES / max(pages, _SAMPLED_PAGES)
        return [name for (name,) in self._db.run(query, percent=percent, limit=limit)]

    def count_troubled(self, trouble: str) -> int:
        return int(self._db.one("SELECT count(*) FROM hosts WHERE trouble = %(t)s", t=trouble))

    def newest_troubled(self, trouble: str, limit: int) -> list[str]:
        query = "SELECT name FROM hosts WHERE trouble = %(t)s ORDER BY id DESC LIMIT %(limit)s"
        return [name for (name,) in self._db.run(query, t=trouble, limit=limit)]

    def outlines(self) -> Iterator[HostOutline]:
        return self._outlines("true")

    def troubled_outlines(self) -> Iterator[HostOutline]:
        return self._outlines("trouble IS NOT NULL")

    def _outlines(self, condition: str) -> Iterator[HostOutline]:
        sign, start = ">=", ""
        while page := self._db.run(
            f"{_OUTLINE} WHERE {condition} AND name {sign} %(start)s ORDER BY name LIMIT {_PAGE}",
            start=start,
        ):
            sign, start = ">", page[-1][0]
            yield from map(HostOutline._make, page)
