"""A shared crawl in the PostgreSQL of its own folder. This needs the driver."""

import shlex
import shutil
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

from ...frontier.store import Store
from ..backend import Backend, Copied, Inbox, Inspector, StoreOptions
from ..errors import STORE_ERRORS, NoSuchCrawl, StoreRefused
from ..folders import SERVER, SERVER_ROOM, has_room, has_server
from ..sqlite.contents import delete_inbox, urls_before_first_run
from .backend import PostgresBackend
from .location import Database, Location
from .server import PrivateServer
from .session import Session
from .workers import END_CLAIMS

_CRAWL = "job"
_BATCH = 10_000


class PrivateBackend(PostgresBackend):
    """Opens the crawl in a folder's own server, which it starts when that is first needed."""

    setting = "JOBDIR"

    def __init__(self, folder: Path, *, is_worker: bool) -> None:
        self._folder = folder
        self._is_worker = is_worker
        self._server = PrivateServer(folder)
        Backend.__init__(self, str(folder), ("--jobdir", str(folder)))

    def open(self, options: StoreOptions) -> tuple[Store, Inbox]:
        if not self._is_worker:  # Its feeds and its state are in the workers' own folders.
            command = shlex.join(["scrapy", "visitstate", "run", options.spiders[0], *self.options])
            raise StoreRefused(
                f"The job in {self.name} is one for several workers. Resume it with: {command}"
            )
        return super().open(options)

    def inspect(self) -> Inspector:
        try:
            return super().inspect()
        except NoSuchCrawl:
            raise NoSuchCrawl(f"No worker has run a crawl in {self.name}.") from None

    def copy_from(self, folder: Path, advance: Callable[[int], None]) -> Copied:
        is_new = not has_server(self._folder)
        try:
            return super().copy_from(folder, advance)
        except BaseException:
            if is_new:  # Or it would pass for a job that has nothing to do.
                self._server.close()
                shutil.rmtree(self._folder / SERVER, ignore_errors=True)
                with suppress(OSError):
                    self._folder.rmdir()
            raise

    def prepare_launch(self) -> None:
        if self.exists():
            with closing(self._session()) as db:
                db.run(f"{END_CLAIMS} AND NOT is_editor")
        # `add` makes an ordinary inbox in a folder that has no job yet.
        with urls_before_first_run(self._folder) as urls:
            while batch := list(islice(urls, _BATCH)):
                with self.url_sender() as send:
                    send(batch)
        delete_inbox(self._folder)

    def keep_available(self) -> None:
        self._server.start_if_dead()

    def _locate(self) -> Location:
        return Location(Database(self._server.start(), str(self._folder / SERVER)), _CRAWL)

    def _session(self) -> Session:
        try:
            return super()._session()
        except STORE_ERRORS as error:
            if has_room(self._folder / SERVER, SERVER_ROOM):
                raise
            # The server's own words seldom say so, and its log has had no room for them.
            raise StoreRefused(
                f"The disk of {self._folder / SERVER} is full. Make room, and run this again."
            ) from error
