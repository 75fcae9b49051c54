"""Reads files no faster than their pages are fetched, and leaves the crawl most of the time."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext

from ...common.origins import Target
from ...engine.loop import sleep
from ...engine.runtime import Runtime
from ...frontier.records import FILES_AT_ONCE

#: Reading pauses after so many seconds.
SLICE = 0.005
#: The crawl counts as busy for so long after a request has ended.
BUSY = 0.03
#: While it is, a pause is so many times as long as the work before it.
PAUSE = 4
#: Otherwise it is this long, which lets the event loop take several turns.
LEAST_PAUSE = 0.001
#: How often a file that waits for room looks whether there is any.
POLL = 0.1
#: The requests that a site's queue has room for in a job on disk that is not busy, and at least.
ROOM_ON_DISK = 50_000
LEAST_ROOM = 500
#: The share of VISITSTATE_MEMORY_MB for files that wait, and again for their pages.
_SHARE = 1 / 8
#: What a queued request takes in a crawl with no job.
_REQUEST_BYTES = 1500
#: So many files may wait, whatever their size.
_ALWAYS_WAITING = 2 * FILES_AT_ONCE


class Interrupted(Exception):
    """The crawl is closing, so the rest of the file is left to the next run."""


class Pace:
    """What the files that are being read have in common."""

    def __init__(self, runtime: Runtime) -> None:
        self.frontier = runtime.frontier
        self.internals = runtime.internals
        self._store = runtime.store
        self._bytes = int(runtime.config.memory_mb * 2**20 * _SHARE)
        self._patient: set[Reading] = set()
        self._fetched = self.frontier.downloaded
        self._busy_until = 0.0
        self._pauses_end = 0.0

    @contextmanager
    def reading(self, size: int) -> Iterator["Reading"]:
        """Within the block, the callback of a response of this size reads its file."""
        has_place = len(self._patient) < _ALWAYS_WAITING or (
            size + sum(each.size for each in self._patient) <= self._bytes
        )
        # Without a job, a file takes less memory than its requests would.
        reading = Reading(self, size, is_patient=has_place or not self._store.durable)
        if reading.is_patient:
            self._patient.add(reading)
        try:
            with self.internals.beside_the_scraper(size) if reading.is_patient else nullcontext():
                yield reading
        finally:
            self._patient.discard(reading)

    @property
    def room(self) -> float:
        """How many requests a site may have queued before its files wait."""
        if self._store.is_shared:  # A file that waited would keep its host from other workers.
            return math.inf
        if self._store.durable and not self._is_busy():  # Reading ahead then costs nothing.
            return ROOM_ON_DISK
        return max(LEAST_ROOM, self._bytes / _REQUEST_BYTES / len(self._patient))

    async def pause(self, worked: float) -> None:
        """The pauses of all files follow each other, so many files take no more time than one."""
        if self._is_busy() and not self.internals.is_scraper_full():
            now = time.monotonic()
            self._pauses_end = max(self._pauses_end, now) + PAUSE * worked
            await sleep(self._pauses_end - now)
        else:
            await sleep(LEAST_PAUSE)

    def _is_busy(self) -> bool:
        if self.frontier.downloaded != self._fetched:
            self._fetched = self.frontier.downloaded
            self._busy_until = time.monotonic() + BUSY
        return time.monotonic() < self._busy_until


class Reading:
    """The pace of one file. Its methods raise ``Interrupted``."""

    def __init__(self, pace: Pace, size: int, *, is_patient: bool) -> None:
        self._pace = pace
        self._frontier = pace.frontier
        #: The bytes that it holds.
        self.size = size
        #: Whether it may take its time. If not, the crawl holds too many files, and it must hurry.
        self.is_patient = is_patient
        self._began = time.monotonic()

    async def give_way(self) -> None:
        """Pause if its slice is over."""
        if (worked := time.monotonic() - self._began) >= SLICE:
            # The rest of a much longer time was spent in waiting for the store.
            await self._pace.pause(min(worked, 4 * SLICE))
            self._go_on()

    async def wait_for_room(self, added: Mapping[Target, int]) -> None:
        """Wait until the sites that have been given so many pages can take more.

        Links may keep a queue long for ever. So a site also has room once it has fetched more
        pages than all its open files can have added.
        """
        for site, count in added.items() if self.is_patient else ():
            enough = self._frontier.progress(site).pages + (FILES_AT_ONCE + 1) * count
            while True:
                pages, backlog = self._frontier.progress(site)
                if backlog <= self._pace.room or pages >= enough:
                    break
                await sleep(POLL)
                self._go_on()

    def _go_on(self) -> None:
        if self._pace.internals.is_closing:
            raise Interrupted
        self._began = time.monotonic()
