"""Writes the rows of tables, and reads them without holding up the event loop."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import NamedTuple

from ...common.containers import Overlay
from ...frontier.records import Record
from ...frontier.store import DOMAIN_PAGES, RowKey
from ..backend import Post
from ..errors import StoreFailed
from ..record_columns import FREE
from .columns import row_key
from .queries import PostgresQueries
from .session import Connection, Session

#: The most seconds that the event loop waits for a row that was not loaded ahead.
MAX_WAIT = 2.0
_Texts = dict[RowKey, str | None]


class SpendPage(NamedTuple):
    record: Record
    domain: str
    limit: int


class RowCache:
    """Reads and caches rows, on a connection of its own so as not to wait for a commit."""

    def __init__(
        self, connection: Connection, post: Post | None, fail: Callable[[Exception], None]
    ) -> None:
        self._connection = connection
        self._post = post
        self._fail = fail
        self._written: Overlay[RowKey, str | None] = Overlay()
        #: Writes that another worker's may make void. A loaded row does not show them.
        self._tentative: Overlay[RowKey, str | None] = Overlay()
        #: What is loaded, and all else that has been read since the last commit.
        self._read: _Texts = {}
        self._users: Counter[RowKey] = Counter()
        self._loading: dict[Future[_Texts], Callable[[None], object]] = {}
        self._overdue: Future[_Texts] | None = None
        self._is_abandoned = False
        #: Until the crawl is under way, a slow read holds nothing up and cannot be done again.
        self.is_urgent = False

    def __contains__(self, key: RowKey) -> bool:
        return key in self._read or key in self._written or self._is_abandoned

    def read(self, key: RowKey) -> str | None:
        """Return the row. Raise TimeoutError if the server does not answer in time."""
        if key not in self._users:
            for overlay in (self._written, self._tentative):
                if key in overlay:
                    return overlay[key]
        if key not in self:
            if self._overdue is None or self._overdue.done():
                self._overdue = self._ask([key])
                if wait([self._overdue], MAX_WAIT if self.is_urgent else None).done:
                    self._read |= self._answer(self._overdue)
                    return self._read.get(key)
            raise TimeoutError
        return self._read.get(key)

    def write(self, key: RowKey, text: str | None, *, tentative: bool) -> None:
        (self._tentative if tentative else self._written)[key] = text
        if key in self._users and not tentative:
            self._read[key] = text

    def load(self, keys: Collection[RowKey], then: Callable[[None], object]) -> None:
        """Call ``then`` when the rows are at hand, or with no keys, when the server answers."""
        self._users.update(keys)
        self._read |= {key: self._written[key] for key in keys if key in self._written}
        missing, post = [key for key in keys if key not in self._read], self._post
        if post is None or self._is_abandoned or (keys and not missing):
            then(None)
            return
        future = self._ask(missing or [("", "")])
        self._loading[future] = then
        future.add_done_callback(
            lambda _: self._is_abandoned or post(partial(self._loaded, future))
        )

    def unload(self, keys: Collection[RowKey]) -> None:
        for key in keys:
            self._users[key] -= 1
            if not self._users[key]:
                del self._users[key]

    def begin_commit(self) -> None:
        self._written.begin_commit()
        self._tentative.begin_commit()

    def end_commit(self) -> None:
        self._written.end_commit()
        self._tentative.end_commit()
        self._read = {key: self._read[key] for key in self._users if key in self._read}

    def abandon(self) -> None:
        """Stop waiting for the server. Nothing more will be committed, so any answer will do."""
        self._is_abandoned = True
        for future in list(self._loading):
            self._loading.pop(future)(None)

    def _ask(self, keys: list[RowKey]) -> Future[_Texts]:
        return self._connection.submit(lambda db: PostgresQueries(db).read_rows(keys))

    def _answer(self, future: Future[_Texts]) -> _Texts:
        try:
            return future.result()
        except StoreFailed as error:
            self._fail(error)
            return {}

    def _loaded(self, future: Future[_Texts]) -> None:
        if (then := self._loading.pop(future, None)) is not None:
            for key, text in self._answer(future).items():
                self._read.setdefault(key, text)  # A write that came meanwhile is newer.
            then(None)


def write_rows(db: Session, texts: Mapping[RowKey, str | None]) -> None:
    rows = [(table, *row_key(key), text) for (table, key), text in sorted(texts.items())]
    db.run_on(
        "book text, key bytea, long_key bytea, text text",
        [row for row in rows if row[-1] is not None],
        """
        INSERT INTO notes (book, key, long_key, text) SELECT * FROM given
        ON CONFLICT (book, key) DO UPDATE SET text = excluded.text
        """,
    )
    db.run_on(
        "book text, key bytea",
        [row[:2] for row in rows if row[-1] is None],
        "DELETE FROM notes USING given WHERE notes.book = given.book AND notes.key = given.key",
    )


def spend_pages(db: Session, spends: Sequence[SpendPage]) -> list[int]:
    """Count the pages toward their budgets. Return each domain's count before its page."""
    lock = """
        INSERT INTO notes (book, key, text) SELECT %(table)s, key, '0' FROM given ORDER BY key
        ON CONFLICT (book, key) DO UPDATE SET text = notes.text RETURNING key, text
    """
    domains = {(spend.domain.encode(),) for spend in spends if spend.limit}
    found = db.run_on("key bytea", domains, lock, table=DOMAIN_PAGES)
    pages = Counter({key.decode(): int(text) for key, text in found})
    answers, counted = [], []
    for spend in spends:
        answers.append(pages[spend.domain] if spend.limit else 0)
        if not spend.limit or answers[-1] < spend.limit:
            counted.append((spend.record.id,))
            if spend.limit:
                pages[spend.domain] += 1
    write_rows(db, {(DOMAIN_PAGES, domain): str(n) for domain, n in pages.items() if n})
    mark = f"UPDATE requests SET flags = flags | {FREE} FROM given WHERE requests.id = given.id"
    db.run_on("id bigint", counted, mark)
    return answers
