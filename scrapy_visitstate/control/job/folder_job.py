"""A job in a JOBDIR."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ...core.orders.catalog import Order, OrderResult
from ...stores import clock
from ...stores.sqlite import files, locks
from ...stores.sqlite.backend import EditedSQLiteStore, SQLiteInspector
from ...stores.sqlite.inbox import INBOX, InboxFile
from ..errors import CommandError
from .editor import Editor
from .job import Advance, Ask, Job, at_once, await_result


class FolderJob(Job):
    def __init__(self, folder: Path) -> None:
        files.check_folder(folder)
        if not (folder / files.DATABASE).exists():
            raise _no_crawl(folder)
        self._folder = folder
        self._db = files.connect_reader(folder)
        try:
            self.archive = SQLiteInspector(self._db)
            self.meta = self.archive.meta()
            if "clock" not in self.meta:
                raise _no_crawl(folder)
            self.archive.is_running = _is_running(folder, self.meta)
        except BaseException:
            self._db.close()
            raise
        self.archive.clock = clock.resume(clock.Reading(*self.meta["clock"]))
        super().__init__(folder)

    @classmethod
    @contextmanager
    def url_sender(cls, place: Path) -> Iterator[Callable[[list[str]], None]]:
        place.mkdir(parents=True, exist_ok=True)
        with closing(InboxFile.make(place)) as inbox:
            yield inbox.post_urls

    def close(self) -> None:
        self._db.close()

    async def wait(self, ask: Ask) -> Any:
        # One short transaction each: a long one would keep the crawl's log from being merged.
        self._db.execute("BEGIN")
        try:
            return await at_once(ask)
        finally:
            self._db.rollback()

    def in_inbox(self, table: str) -> int:
        if (inbox := InboxFile.find(self._folder)) is None:
            return 0
        with closing(inbox):
            return inbox.waiting(table, self.archive)

    def tidy_inbox(self) -> None:
        with closing(InboxFile.make(self._folder)) as inbox:
            inbox.tidy(self.archive)

    def _give(self, order: Order, timeout: float, advance: Advance) -> OrderResult:
        def step_in() -> None:
            if not _is_running(self._folder, self.archive.meta()):
                _carry_out_here(self._folder, None, advance)

        result = None if self.archive.is_running else _carry_out_here(self._folder, order, advance)
        if result is not None:
            return result
        with closing(InboxFile.make(self._folder)) as inbox:
            number = inbox.post_order(order)
            return await_result(partial(inbox.result, self.archive, number), step_in, timeout)


def _is_running(folder: Path, meta: dict[str, Any]) -> bool:
    """A crawl that crashed is still marked as running, but has let go of its lock."""
    return (
        bool(meta.get("running"))
        and locks.is_held(folder / locks.LOCK)
        # A command may hold this one for a moment while a crawl runs, but no longer.
        and not locks.is_held(folder / locks.EDIT_LOCK, timeout=0.25)
    )


def _carry_out_here(folder: Path, order: Order | None, advance: Advance) -> OrderResult | None:
    """Orders that were left in the inbox go first. Return None if a crawl has the job after all."""
    try:
        with locks.editing(folder), ExitStack() as stack:
            if locks.is_held(folder / locks.LOCK):
                return None
            editor = stack.enter_context(_editor(folder, advance))
            store = editor.frontier.store
            if (inbox := InboxFile.find(folder)) is not None:
                stack.callback(inbox.close)
                while found := inbox.next_order(store):
                    inbox.order_done(store, found[0], editor.carry_out(found[1]))
            return None if order is None else editor.carry_out(order)
    except locks.FolderInUse:
        return None


@contextmanager
def _editor(folder: Path, advance: Advance) -> Iterator[Editor]:
    """All is committed at the end, or nothing is."""
    store = EditedSQLiteStore(folder)
    try:
        editor = Editor(store, advance)
        yield editor
        editor.frontier.save()
        store.close(store.clock())
    finally:
        store.abandon()


def _no_crawl(folder: Path) -> CommandError:
    if not folder.exists():
        return CommandError(f"There is no folder {folder}.")
    waiting = " What has been added waits for the first." * (folder / INBOX).exists()
    return CommandError(f"No crawl with scrapy-visitstate has run in {folder}.{waiting}")
