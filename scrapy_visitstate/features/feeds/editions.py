"""Tells when ``overwrite`` holds: once for each file in each edition of a job."""

from pathlib import Path

from ...common.text import digest_of
from ...engine.storage import is_empty
from ...frontier.rounds import Run
from ...frontier.store import Store
from ...frontier.tables import Table
from ...stores.folders import make_private_folder, private


class Edition:
    """The runs that give one set of items: from a new job, a fresh start or a round of revisits."""

    def __init__(self, store: Store, run: Run, markers: Path | None) -> None:
        """``markers`` is the folder of a launcher, which clears it when an edition begins."""
        self._run = run.number
        self._markers = markers
        #: The last run in which each file was begun. A fresh start drops this book.
        self._begun = Table(store, "begun_feeds")
        self.resumes = run.resumes is not None
        has_revisits = store.counters["revisit_pages"] > 0
        self.is_new = run.number == 1 or is_empty(store) or (has_revisits and not self.resumes)
        history = Table(store, "feeds")
        if self.is_new:
            history.put("edition", run.number)
        #: It is 0 if the edition began in format 1 or 2, and then every file counts as begun.
        self.first_run: int = history.get("edition", 0)

    @property
    def knows_its_files(self) -> bool:
        return self._markers is not None or self.first_run > 0

    def has_begun(self, name: str) -> bool:
        """Whether the file may have items of this edition."""
        if self._markers is not None:
            return (self._markers / digest_of(name)).exists()
        return bool(self._begun.get(digest_of(name), 0) >= self.first_run)

    def begin(self, name: str) -> None:
        """Call after the file is erased, so that a kill in between leaves nothing stale."""
        if self._markers is not None:
            make_private_folder(self._markers)
            open(self._markers / digest_of(name), "ab", opener=private).close()
        else:
            self._begun.put(digest_of(name), self._run)
