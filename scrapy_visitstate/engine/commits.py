"""Commits the crawl several times a second."""

from collections.abc import Iterator
from contextlib import contextmanager

from scrapy.utils.asyncio import create_looping_call

from ..common.containers import PAST, Hook
from ..frontier.frontier import Frontier

#: A crash repeats the pages that have ended in about so many seconds.
INTERVAL = 0.2
#: While no page ends, commits are at least so many intervals apart.
QUIET_INTERVALS = 3.5


class Committer:
    """Asks the store for commits, on a timer.

    Any moment between two calls into the scheduler is safe for one. A request is finished only
    after its children have been added and its items exported, and the store keeps that order. So no
    commit has a page as done without all that came from it.
    """

    def __init__(self, frontier: Frontier) -> None:
        self._frontier = frontier
        self._due = frontier.clock() + INTERVAL
        self._active = False
        self._ended = 0
        self._quiet_until = frontier.clock() + QUIET_INTERVALS * INTERVAL
        self._postponements = 0
        self.before_commit: Hook[[]] = Hook()
        #: Called when a commit has been asked for. Later calls to the store are answered after it.
        self.after_commit: Hook[[]] = Hook()
        self._timer = create_looping_call(self._tick)
        if frontier.store.durable:
            self._timer.start(INTERVAL, now=False)

    def touch(self) -> None:
        """Note activity. A busy event loop may keep the timer waiting, so commit if it is late."""
        is_free = self._timer.running and not self._postponements
        if is_free and self._frontier.clock() > self._due + 0.05:
            self._tick()
        self._active = True  # The caller's change comes after that commit.

    @contextmanager
    def postponed(self) -> Iterator[None]:
        """Keep a change that calls into the scheduler within one commit. It must not await."""
        self._postponements += 1
        try:
            yield
        finally:
            self._postponements -= 1
            self._active = True

    def commit_again(self) -> None:
        """Have the next tick commit, even if the crawl does nothing until then."""
        self._active = True

    def commit(self) -> None:
        if self._timer.running:
            self._active = True
            self._quiet_until = PAST
            self._tick()

    def close(self) -> None:
        if self._timer.running:
            self._timer.stop()
            self._prepare()
        self._frontier.store.close(self._frontier.clock())

    def _tick(self) -> None:
        frontier = self._frontier
        now = frontier.clock()
        self._due = now + INTERVAL
        # While anything is under way, commits also record that the crawl is still fetching.
        has_news = self._active or frontier.leases or frontier.has_changes
        if frontier.downloaded != self._ended or (has_news and now >= self._quiet_until):
            self._active = bool(frontier.leases)
            self._ended = frontier.downloaded
            self._quiet_until = now + QUIET_INTERVALS * INTERVAL
            self._prepare()
            frontier.store.commit(frontier.clock())
            self.after_commit()

    def _prepare(self) -> None:
        self.before_commit()
        self._frontier.save()
