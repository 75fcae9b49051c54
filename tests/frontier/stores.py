"""The stores and footprints that the frontier's tests run on."""

from collections import deque
from pathlib import Path
from tempfile import TemporaryDirectory

from scrapy_visitstate.frontier.policy import Footprint
from scrapy_visitstate.stores.calls import QueuedStore
from scrapy_visitstate.stores.memory import MemoryStore
from scrapy_visitstate.stores.sqlite.store import SQLiteStore


class LateStore(QueuedStore):
    """Does nothing that it is asked until ``answer`` is called, like a store across a network."""

    def __init__(self):
        super().__init__()
        self.backlog = deque()
        self._inner = inner = MemoryStore()
        self.clock, self.date, self.counters = inner.clock, inner.date, inner.counters
        self.write_row = inner.write_row  # Every store reads its own rows back at once.

    @property
    def unfinished(self):
        return self._inner.unfinished

    def new_id(self):
        return self._inner.new_id()

    def has_seen(self, key):
        return self._inner.has_seen(key)

    def read_row(self, table, key):
        return self._inner.read_row(table, key)

    def submit(self, call):
        self.backlog.append(call)

    def answer(self):
        self.backlog.popleft().run(self._inner)


class TemporarySQLiteStore(SQLiteStore):
    def __init__(self):
        self._directory = TemporaryDirectory()
        super().__init__(Path(self._directory.name))

    def __del__(self):
        self.abandon()
        self._directory.cleanup()


TINY_WINDOW = Footprint(records_per_queue=2, idle_hosts=0)

SETUPS = {
    "memory": lambda: (MemoryStore(), Footprint()),
    "late": lambda: (LateStore(), TINY_WINDOW),
    "sqlite": lambda: (TemporarySQLiteStore(), TINY_WINDOW),
}
