"""Writes notes, and reads them without holding up the event loop."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, wait
from functools import partial

from ...core.commands import DOMAIN_PAGES, SpendPage
from ...core.containers import Overlay
from ...core.store import NoteKey
from ..backend import Post
from ..errors import StoreFailed
from ..rows import FREE
from .columns import note_key
from .queries import PostgresQueries
from .session import Connection, Session

#: The most seconds that the event loop waits for a note that was not loaded ahead.
MAX_WAIT = 2.0
_Texts = dict[NoteKey, str | None]


class NoteCache:
    """Reads through a connection of its own, since a note cannot wait for the next commit."""

    def __init__(
        self, connection: Connection, post: Post | None, fail: Callable[[Exception], None]
    ) -> None:
        self._connection = connection
        self._post = post
        self._fail = fail
        self._written: Overlay[NoteKey, str | None] = Overlay()
        #: Writes that another worker's may make void. A loaded note does not show them.
        self._tentative: Overlay[NoteKey, str | None] = Overlay()
        #: What is loaded, and all else that has been read since the last commit.
        self._read: _Texts = {}
        self._users: Counter[NoteKey] = Counter()
        self._loading: dict[Future[_Texts], Callable[[None], object]] = {}
        self._overdue: Future[_Texts] | None = None
        self._is_abandoned = False

    def __contains__(self, key: NoteKey) -> bool:
        return key in self._read or key in self._written or self._is_abandoned

    def read(self, key: NoteKey) -> str | None:
        """Raise TimeoutError if the server does not answer in time."""
        for overlay in () if key in self._users else (self._written, self._tentative):
            if key in overlay:
                return overlay[key]
        if key not in self:
            if self._overdue is None or self._overdue.done():
                self._overdue = self._ask([key])
                if wait([self._overdue], MAX_WAIT if self._post else None).done:
                    self._read |= self._answer(self._overdue)
                    return self._read.get(key)
            raise TimeoutError
        return self._read.get(key)

    def write(self, key: NoteKey, text: str | None, *, tentative: bool) -> None:
        (self._tentative if tentative else self._written)[key] = text
        if key in self._users and not tentative:
            self._read[key] = text

    def load(self, keys: Collection[NoteKey], then: Callable[[None], object]) -> None:
        """With no keys, it only waits for the server."""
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

    def unload(self, keys: Collection[NoteKey]) -> None:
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
        """Nothing more will be committed, so any answer will do."""
        self._is_abandoned = True
        for future in list(self._loading):
            self._loading.pop(future)(None)

    def _ask(self, keys: list[NoteKey]) -> Future[_Texts]:
        return self._connection.submit(lambda db: PostgresQueries(db).read_notes(keys))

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


def write_notes(db: Session, notes: Mapping[tuple[str, str], str | None]) -> None:
    rows = [(book, *note_key(key), text) for (book, key), text in sorted(notes.items())]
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
    """Return the answer to each."""
    lock = """
        INSERT INTO notes (book, key, text) SELECT %(book)s, key, '0' FROM given ORDER BY key
        ON CONFLICT (book, key) DO UPDATE SET text = notes.text RETURNING key, text
    """
    domains = {(spend.domain.encode(),) for spend in spends if spend.limit}
    found = db.run_on("key bytea", domains, lock, book=DOMAIN_PAGES)
    pages = Counter({key.decode(): int(text) for key, text in found})
    answers, counted = [], []
    for spend in spends:
        answers.append(pages[spend.domain] if spend.limit else 0)
        if not spend.limit or answers[-1] < spend.limit:
            counted.append((spend.record.id,))
            pages[spend.domain] += bool(spend.limit)
    write_notes(db, {(DOMAIN_PAGES, domain): str(n) for domain, n in pages.items() if n})
    mark = f"UPDATE requests SET flags = flags | {FREE} FROM given WHERE requests.id = given.id"
    db.run_on("id bigint", counted, mark)
    return answers
