"""A store that lives as long as the process."""

import bisect
import heapq
import itertools
import time
from collections import OrderedDict, defaultdict
from collections.abc import Collection, Sequence
from functools import lru_cache
from operator import attrgetter
from types import MappingProxyType
from typing import Any

from ..common.containers import PAST, KeyedHeap
from ..frontier.answers import BestClaim, Census, ClaimedHost, Found, SavedHost
from ..frontier.crawl_log import LogEntry, LogFilter
from ..frontier.outcomes import Ending, Outcome
from ..frontier.policy import Ranking
from ..frontier.records import URGENT, Place, QueueKey, Record
from ..frontier.store import DOMAIN_PAGES, Store, Then

_NONE: Any = MappingProxyType({})
_RANK, _ID = attrgetter("rank"), attrgetter("id")
#: The places whose records are all kept, however many.
_SHELVES = Place.ASIDE, Place.EXCLUDED


#: Of the crawl log, it keeps only the last so many failures, so that they can be retried.
MOST_FAILED = 10_000


class MemoryStore(Store):
    def __init__(self) -> None:
        super().__init__()
        self.clock = time.monotonic
        self._ids = itertools.count(1)
        self._unfinished = 0
        self._seen: dict[bytes, Record | Ending] = {}
        #: By place, host, queue and id. None of the inner dicts is empty.
        self._records: dict[Place, dict[str, dict[QueueKey, dict[int, Record]]]] = {
            place: {} for place in Place
        }
        self._kept_endings: dict[int, Ending] = {}
        self._failed: OrderedDict[int, tuple[LogEntry, Record]] = OrderedDict()
        self._delayed: dict[bool, KeyedHeap[Record]] = {True: KeyedHeap(), False: KeyedHeap()}
        self._saved: dict[str, SavedHost] = {}
        self._claimed: set[str] = set()
        self._waiting: KeyedHeap[str] = KeyedHeap()
        #: Once hosts are claimed by priority, each that waits is also in one of these.
        self._is_ranked = False
        self._unranked: KeyedHeap[str] = KeyedHeap()
        self._ranked: KeyedHeap[str] = KeyedHeap()
        self._best_priorities: dict[str, int] = {}
        self._tables: defaultdict[str, dict[str, str]] = defaultdict(dict)
        #: Kept from one batch to the next, so that a long listing sorts once.
        self._sorted_keys: dict[str, list[str]] = {}
        self._sorted_hosts: list[str] = []
        self._browsed: tuple[QueueKey, Place, list[Record]] | None = None

    @property
    def unfinished(self) -> int:
        return self._unfinished

    def date(self) -> float:
        return time.time()

    def new_id(self) -> int:
        return next(self._ids)

    def has_seen(self, key: bytes) -> bool:
        return key in self._seen

    def add(self, record: Record, now: float, then: Then[bool]) -> None:
        if record.unique and record.key in self._seen:
            then(False)
            return
        self._seen[record.key] = record
        self._put(record, Place.DELAYED if record.not_before else Place.QUEUE, now)
        then(True)

    def load(
        self, queue: QueueKey, limit: int, skip: Collection[int], then: Then[list[Record]]
    ) -> None:
        wanted = [each for each in self._in(Place.QUEUE, queue).values() if each.id not in skip]
        then(heapq.nsmallest(limit, wanted, key=_RANK))

    def spend_page(self, record: Record, domain: str, limit: int, then: Then[int]) -> None:
        pages = int(self.read_row(DOMAIN_PAGES, domain) or 0) if limit else 0
        if pages < limit:
            self.write_row(DOMAIN_PAGES, domain, str(pages + 1))
        then(pages)

    def finish(self, record: Record, ending: Ending, entry: LogEntry | None) -> None:
        self._take(record)
        if entry is not None and ending.kept_in not in (None, *_SHELVES):
            self._failed[record.id] = entry, record
            if len(self._failed) > MOST_FAILED:
                self._failed.popitem(last=False)
        if ending.kept_in is not None and ending.kept_in in _SHELVES:
            self._put(record, ending.kept_in, 0.0)
            self._kept_endings[record.id] = ending._replace(kept_in=None)
            return
        latest = self._seen.get(record.key)
        if isinstance(latest, Record) and latest.id == record.id:
            self._seen[record.key] = _shared_ending(ending.outcome, ending.detail)

    def remove(
        self,
        records: Sequence[Record],
        ending: Ending,
        logged_at: float | None,
        then: Then[list[Record]],
    ) -> None:
        present = [record for record in records if self._place_of(record)]
        for record in present:
            self.finish(record, ending, None)
        then(present)

    def restore(
        self, records: Sequence[Record], now: float, afresh: bool, then: Then[list[Record]]
    ) -> None:
        kept = [self._take(each) for each in records if self._place_of(each) in _SHELVES]
        for record in [self._failed.pop(each.id)[1] for each in records if each.id in self._failed]:
            record.failures = ()
            record.is_afresh = afresh
            self._seen[record.key] = record
            kept.append(record)
        for record in kept:
            self._put(record, Place.QUEUE, now)
        then(kept)

    def raise_priority(self, key: bytes, priority: int, then: Then[Record | None]) -> None:
        record = self._seen.get(key)
        if not isinstance(record, Record) or record.priority >= priority:
            then(None)
            return
        if (place := self._place_of(record)) not in (Place.QUEUE, Place.DELAYED):
            then(None)
            return
        record.priority = priority
        if place is Place.QUEUE:
            record.not_before = 0.0
            self._unrank(record.queue.host, priority)
        then(record)

    def mark_seen(self, key: bytes, ending: Ending) -> None:
        self._seen.setdefault(key, ending)

    def mark_unseen(self, key: bytes) -> None:
        self._seen.pop(key, None)
        for number in [number for number, (_, each) in self._failed.items() if each.key == key]:
            del self._failed[number]

    def promote(
        self, until: float, limit: int, recurring: bool, then: Then[tuple[list[Record], float]]
    ) -> None:
        delayed = self._delayed[recurring]
        due: list[Record] = []
        while len(due) < limit and delayed.first_time() <= until:
            due.append(self._take(delayed.first()))
            self._put(due[-1], Place.QUEUE, until)
        then((due, delayed.first_time()))

    def reschedule(self, key: bytes, due: float | None) -> None:
        record = self._seen.get(key)
        if not (isinstance(record, Record) and record in self._delayed[True]):
            return
        if due is None:
            self.finish(record, Ending(Outcome.DELETED), None)
        else:
            record.not_before = due
            self._delayed[True].put(record, due)

    def hasten(self, host: str, origin: str) -> None:
        for queue, records in self._records[Place.DELAYED].get(host, {}).items():
            if queue.origin == origin and not queue.exempt:
                for record in records.values():
                    if not record.recurs:
                        self._delayed[False].put(record, 0.0)

    def claim_due(
        self, now: float, limit: int, newest: bool, then: Then[tuple[list[ClaimedHost], float]]
    ) -> None:
        waiting = self._waiting
        if newest:
            due = (name for name in waiting.latest() if waiting.key(name) <= now)
            names = list(itertools.islice(due, limit))
            claimed = [self._claim(name, waiting.key(name)) for name in names]
        else:
            claimed = []
            while len(claimed) < limit and (since := waiting.first_time()) <= now:
                claimed.append(self._claim(waiting.first(), since))
        then((claimed, self._waiting.first_time()))

    def claim_best(
        self, now: float, limit: int, least: float, ranking: Ranking, then: Then[BestClaim]
    ) -> None:
        ranked, unranked, claimed = self._ranked, self._unranked, list[ClaimedHost]()
        if not self._is_ranked:
            self._is_ranked = True
            for name in reversed(list(self._waiting.latest())):
                self._unrank(name)
        while (due := unranked.first_time()) <= now:
            name = unranked.first()
            unranked.discard(name)
            kept = self._saved[name].state.get("kept_limits", {}) if name in self._saved else {}
            priority = self._best_priorities[name] + ranking.priority_of(name, kept.get("priority"))
            ranked.put(name, (-ranking.score(priority, due), due))

        def best() -> float:
            return -ranked.key(ranked.first())[0] if ranked else PAST

        while ranked and len(claimed) < limit and best() >= least:
            claimed.append(self._claim(ranked.first(), self._waiting.key(ranked.first())))
        then(BestClaim(claimed, self._waiting.first_time(), unranked.first_time(), best()))

    def claim(self, name: str, now: float, then: Then[ClaimedHost]) -> None:
        then(self._claim(name, now))

    def save(self, hosts: Sequence[SavedHost]) -> None:
        for host in hosts:
            old = self._saved.get(host.name)
            robots = {**old.robots, **host.robots} if old else host.robots
            self._saved[host.name] = host._replace(robots=robots)

    def release(self, name: str, due: float) -> None:
        self._claimed.remove(name)
        if name in self._records[Place.QUEUE]:
            self._waiting.put(name, due)
            self._unrank(name)

    def find(self, key: bytes, then: Then[Found | None]) -> None:
        record = self._seen.get(key)
        if not isinstance(record, Record):
            then(None if record is None else Found(record))
            return
        place, rank = self._place_of(record), record.rank
        rivals = self._in(Place.QUEUE, record.queue).values() if place is Place.QUEUE else ()
        ahead = sum(rival.rank < rank for rival in rivals)
        then(Found(self._kept_endings.get(record.id), record, place, ahead))

    def census(self, host: str, then: Then[Census]) -> None:
        counts = {
            (queue, place): len(records)
            for place, hosts in self._records.items()
            for queue, records in hosts.get(host, {}).items()
        }
        then(Census(self._host(host, 0.0), counts, host in self._claimed))

    def list_hosts(self, start: str, limit: int, then: Then[list[str]]) -> None:
        if not start:
            self._sorted_hosts = sorted(
                {name for hosts in self._records.values() for name in hosts}
            )
        index = bisect.bisect_left(self._sorted_hosts, start)
        then(self._sorted_hosts[index : index + limit])

    def browse(
        self,
        queue: QueueKey,
        place: Place,
        after: Record | None,
        limit: int,
        then: Then[list[Record]],
    ) -> None:
        present, order = self._in(place, queue), _RANK if place is Place.QUEUE else _ID
        if after is None or self._browsed is None or self._browsed[:2] != (queue, place):
            self._browsed = queue, place, sorted(present.values(), key=order)
        listed = self._browsed[2]
        start = 0 if after is None else bisect.bisect(listed, order(after), key=order)
        rest = (listed[index] for index in range(start, len(listed)))
        batch = list(itertools.islice((each for each in rest if each.id in present), limit))
        if not batch:
            self._browsed = None
        then(batch)

    def read_row(self, table: str, key: str) -> str | None:
        return self._tables[table].get(key)

    def write_row(self, table: str, key: str, text: str | None) -> None:
        rows = self._tables[table]
        if text is None:
            rows.pop(key, None)
            return
        if key not in rows:
            self._sorted_keys.pop(table, None)
        rows[key] = text

    def list_rows(
        self, table: str, start: str, limit: int, then: Then[list[tuple[str, str]]]
    ) -> None:
        rows = self._tables[table]
        if table not in self._sorted_keys:
            self._sorted_keys[table] = sorted(rows)
        keys = self._sorted_keys[table]
        rest = (keys[index] for index in range(bisect.bisect_left(keys, start), len(keys)))
        then(list(itertools.islice(((key, rows[key]) for key in rest if key in rows), limit)))

    def read_log(
        self,
        chosen: LogFilter,
        limit: int,
        after: int | None,
        newest_first: bool,
        then: Then[list[LogEntry]],
    ) -> None:
        then([])

    def list_failed(
        self, chosen: LogFilter, limit: int, after: int, then: Then[list[tuple[LogEntry, Record]]]
    ) -> None:
        later = (self._failed[number] for number in sorted(self._failed) if number > after)
        then(list(itertools.islice((each for each in later if chosen.matches(each[0])), limit)))

    def write_log(self, entries: Sequence[LogEntry]) -> None:
        return

    def trim_log(self, before: float, limit: int, with_records: bool) -> None:
        return

    def _in(self, place: Place, queue: QueueKey) -> dict[int, Record]:
        return self._records[place].get(queue.host, {}).get(queue, {})

    def _place_of(self, record: Record) -> Place | None:
        for place, hosts in self._records.items():
            if record.id in hosts.get(record.queue.host, _NONE).get(record.queue, _NONE):
                return place
        return None

    def _put(self, record: Record, place: Place, now: float) -> None:
        host = record.queue.host
        self._records[place].setdefault(host, {}).setdefault(record.queue, {})[record.id] = record
        if place not in _SHELVES:
            self._unfinished += 1
        if place is Place.DELAYED:
            self._delayed[record.recurs].put(record, record.not_before)
            self.counters["dormant"] += int(record.recurs)
        elif place is Place.QUEUE and host not in self._claimed:
            self._waiting.put(
                host, min(now, self._waiting.key(host)) if host in self._waiting else now
            )
            self._unrank(host, record.priority)

    def _unrank(self, host: str, priority: int = -URGENT) -> None:
        """Drop a host's rank, when it begins to wait or gets a request of this priority."""
        if not (self._is_ranked and host in self._waiting):
            return
        if (best := self._best_priorities.get(host)) is None:
            queues = self._records[Place.QUEUE].get(host, {}).values()
            best = max((each.priority for queue in queues for each in queue.values()), default=0)
        self._best_priorities[host] = max(best, priority)
        self._ranked.discard(host)
        self._unranked.put(host, self._waiting.key(host))

    def _take(self, record: Record) -> Record:
        place, queue = self._place_of(record), record.queue
        assert place is not None
        queues = self._records[place][queue.host]
        records = queues[queue]
        record = records.pop(record.id)
        if not records:
            del queues[queue]
            if not queues:
                del self._records[place][queue.host]
        if self._kept_endings.pop(record.id, None) is None:  # Only the shelved have one.
            self._unfinished -= 1
        if place is Place.DELAYED:
            self._delayed[record.recurs].discard(record)
            self.counters["dormant"] -= int(record.recurs)
        return record

    def _claim(self, name: str, since: float) -> ClaimedHost:
        self._claimed.add(name)
        for heap in (self._waiting, self._ranked, self._unranked):
            heap.discard(name)
        self._best_priorities.pop(name, None)
        return self._host(name, since)

    def _host(self, name: str, since: float) -> ClaimedHost:
        queues = self._records[Place.QUEUE].get(name, {})
        newest = sorted((next(reversed(records.values())) for records in queues.values()), key=_ID)
        return ClaimedHost(
            self._saved.get(name) or SavedHost(name, {}, {}),
            {key: len(records) for key, records in queues.items()},
            since,
            {record.queue.origin: record.url for record in newest},
        )


@lru_cache(maxsize=1024)
def _shared_ending(outcome: Outcome, detail: str) -> Ending:
    """Return one object for equal endings, since most requests end in one of a few ways."""
    return Ending(outcome, detail)
