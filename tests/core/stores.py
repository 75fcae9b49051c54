"""The stores and footprints that the core's tests run on."""

from collections import deque
from pathlib import Path
from tempfile import TemporaryDirectory

from scrapy_visitstate.core.commands import WriteNote
from scrapy_visitstate.core.policy import Footprint
from scrapy_visitstate.stores.memory import MemoryStore
from scrapy_visitstate.stores.sqlite.store import SQLiteStore


class LateStore(MemoryStore):
    """Does nothing that it is asked until ``answer`` is called, like a store across a network."""

    def __init__(self):
        super().__init__()
        self.backlog = deque()

    def submit(self, command, then=None):
        if isinstance(command, WriteNote):  # Every store reads its own notes back at once.
            super().submit(command, then)
        else:
            self.backlog.append((command, then))

    def answer(self):
        super().submit(*self.backlog.popleft())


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
