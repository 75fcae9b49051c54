"""Keeps the sites that are being crawled in memory, and the others in the store."""

from collections import OrderedDict
from dataclasses import dataclass, field
from functools import lru_cache

from ...common.containers import PAST
from ...common.domains import registered_domain
from ...common.patterns import matches
from ...frontier.records import QueueKey, Record
from ...frontier.store import RowKey, Store
from ...frontier.tables import Table
from .memory import Memory
from .site import Site
from .stored import FLOODED, SITES, VERDICTS
from .text import SeenText

#: The shares of VISITSTATE_MEMORY_MB for the text that has been seen, and for the sites' shapes.
TEXT_SHARE, SITES_SHARE = 0.06, 0.09
#: Sites are saved once a second, or less often, so that no more than so many are in a second.
SAVES_PER_SECOND = 50
#: The operator's verdicts are read again after so many seconds.
VERDICTS_TTL = 1.0


@dataclass(slots=True, eq=False)
class Watched:
    """A site in memory."""

    site: Site
    text: SeenText
    verdicts: dict[str, str] = field(default_factory=dict)
    verdicts_expire: float = PAST
    weight: int = 0
    is_flooded: bool = False

    def verdict_on(self, pattern: str, url: str) -> tuple[str, str] | None:
        """Return the judged pattern that a request is under, and the verdict."""
        if pattern in self.verdicts:
            return pattern, self.verdicts[pattern]
        return next((each for each in self.verdicts.items() if matches(each[0], url)), None)


def site_key(record: Record) -> str:
    """Each task has sites of its own, so that its pages are no copies of another's."""
    return _key_of(record.queue)


@lru_cache(maxsize=1024)
def _key_of(queue: QueueKey) -> str:
    domain = registered_domain(queue.host)
    return f"{domain} {queue.group}" if queue.is_of_task else domain


class Sites:
    def __init__(self, store: Store, memory_mb: int) -> None:
        self._store = store
        self._sites, self._flooded = Table(store, SITES), Table(store, FLOODED)
        self._verdicts = Table(store, VERDICTS)
        self._memory = Memory(memory_mb * 2**20 * TEXT_SHARE)
        self._room = memory_mb * 2**20 * SITES_SHARE
        #: Least recently used first.
        self._watched: OrderedDict[str, Watched] = OrderedDict()
        self._unsaved: set[Watched] = set()
        self._saved_at = store.clock()

    def rows(self, key: str) -> list[RowKey]:
        """Name the rows that ``get`` would read."""
        verdicts = self._verdicts.row(key.partition(" ")[0])
        if (watched := self._watched.get(key)) is None:
            return [self._sites.row(key), verdicts]
        return [verdicts] if self._wants_verdicts(watched) else []

    def get(self, key: str) -> Watched | None:
        """Return the site, unless that would mean a wait for the database."""
        if (watched := self._watched.get(key)) is None:
            if not all(map(self._store.is_loaded, self.rows(key))):
                return None
            state = self._sites.get(key)
            site = Site.from_json(key, state) if state else Site(key)
            watched = Watched(site, SeenText(self._memory, key), is_flooded=site.is_flooded)
            self._read_verdicts(watched)
            self._keep(watched)
        elif self._wants_verdicts(watched) and self._verdicts.is_at_hand(watched.site.domain):
            self._read_verdicts(watched)
        return watched

    def changed(self, watched: Watched) -> None:
        self._keep(watched)
        self._unsaved.add(watched)

    def save_now(self, watched: Watched) -> None:
        if self._store.durable:
            self._save(watched)

    def save_if_due(self) -> None:
        """Call before each commit."""
        if self._store.clock() >= self._saved_at + max(1, len(self._unsaved) / SAVES_PER_SECOND):
            self.save()

    def save(self) -> None:
        self._saved_at = self._store.clock()
        while self._unsaved and self._store.durable:
            self._save(self._unsaved.pop())

    def _wants_verdicts(self, watched: Watched) -> bool:
        may_be_judged = watched.site.is_ordered or bool(watched.verdicts)
        return may_be_judged and self._store.clock() >= watched.verdicts_expire

    def _read_verdicts(self, watched: Watched) -> None:
        watched.verdicts = self._verdicts.get(watched.site.domain, {})
        watched.verdicts_expire = self._store.clock() + VERDICTS_TTL

    def _keep(self, watched: Watched) -> None:
        if (known := self._watched.pop(watched.site.key, None)) is not None:
            self._room += known.weight
        watched.weight = watched.site.weight
        self._watched[watched.site.key] = watched
        self._room -= watched.weight
        while self._room < 0 and len(self._watched) > 1:
            _, old = self._watched.popitem(last=False)
            self._room += old.weight
            if old in self._unsaved:
                self._unsaved.remove(old)
                self._save(old)

    def _save(self, watched: Watched) -> None:
        site = watched.site
        is_listed = site.key == site.domain and self._store.durable
        if not (is_listed or site.barren):
            return  # There may be millions of tasks, or of sites in memory.
        self._sites.put(site.key, site.to_json())
        if site.is_flooded != watched.is_flooded:
            watched.is_flooded = site.is_flooded
            if site.is_flooded:
                self._flooded.put(site.key, True)
            else:
                self._flooded.delete(site.key)
