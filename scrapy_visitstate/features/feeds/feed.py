"""One entry of ``FEEDS``: how it is kept safe, and what the job remembers of it."""

import json
import lzma
import os
import re
import secrets
from pathlib import Path
from typing import Any, NoReturn

from scrapy.extensions import feedexport

from ...common.logs import get_logger
from ...common.masking import masked
from ...common.text import digest_of
from ...engine.compat.feeds import FeedInternals
from ...exceptions import ConfigurationError
from ...frontier.store import Store
from ...frontier.tables import Table
from .editions import Edition
from .layout import BEGINNING, FeedLayout
from .local import COMPRESSIONS
from .spool import Spool, SpoolFacts, end_of_items
from .writer import CsvColumns

logger = get_logger(__name__)

_CREDENTIALS = re.compile(r"(?<=://)[^/]*@")


class Feed:
    def __init__(
        self,
        template: str,
        options: dict[str, Any],
        layout: FeedLayout,
        internals: FeedInternals,
        store: Store,
        folder: Path | None,
        current: Edition,
    ) -> None:
        """``folder`` is for spools."""
        self.template = template
        self.name = without_credentials(template)
        self.options = options
        self.layout = layout
        self.kind = json.dumps([options["format"], options["encoding"]])
        self._internals = internals
        self._store = store
        self._history = Table(store, "feeds")
        self._folder = folder
        self._edition = current
        self._batch: int | None = None
        self._has_batches = "%(batch_id)" in template
        self._is_dated = "time)s" in template
        #: Whether each run writes to the same URI.
        self._is_fixed = not (self._has_batches or self._is_dated)
        self.overwrites = bool(options.get("overwrite"))
        #: Whether it has ``overwrite``, but goes on from an earlier run of this edition.
        self.is_continued = self.overwrites and self._has_batches and not self._is_dated
        storage = internals.storage(template, template)
        self._is_file = type(storage) is feedexport.FileFeedStorage
        self._is_ftp = type(storage) is feedexport.FTPFeedStorage
        self._is_stdout = isinstance(storage, feedexport.StdoutFeedStorage)
        is_uploaded = isinstance(storage, feedexport.BlockingFeedStorage)
        never_appends = isinstance(storage, feedexport.S3FeedStorage | feedexport.GCSFeedStorage)
        #: Whether its storage replaces what the URI has.
        self._replaces = is_uploaded and (never_appends or options.get("overwrite", True))
        self._ftp_can_append = self._is_ftp and layout.is_known and not layout.foot
        is_compressed = len(layout.plugins) == 1 and layout.plugins[0] in COMPRESSIONS
        is_xz = options.get("lzma_format") in (None, lzma.FORMAT_XZ)
        can_be_extended = (is_compressed or not layout.plugins) and is_xz
        #: Whether each commit appends to the file itself.
        self.is_local = self._is_file and layout.has_lines and can_be_extended
        is_whole = layout.is_known and (is_uploaded or self._is_file) and not self.is_local
        #: Whether its items are kept in the job, and delivered when the feed closes.
        self.is_spooled = is_whole and folder is not None

    def check(self, left: list[Spool], *, has_no_history: bool) -> None:
        """Raise ConfigurationError if this run would spoil the items of an earlier one."""
        try:
            uri = self._internals.uri(self.template, self._last_batch() + 1)
        except KeyError:  # The spider may set the attribute when it opens.
            return
        if self.starts_over(uri):
            return
        spool = self._spool_among(left, uri)
        # Jobs of formats 1 and 2 may not say which feeds they have used. No migration can tell,
        # since only a run knows the feeds, so each is taken to have items.
        is_unnoted = has_no_history or (self.overwrites and not self._edition.knows_its_files)
        if is_unnoted and self._replaces and not self._is_dated:
            if self._has_batches:
                self._refuse("an older release has not kept the number of its last batch")
            self.note_use(uri, (self._earlier_head(uri) or "").encode("latin-1"))
        if spool is None and self._would_replace(uri):
            self._refuse("it has items of an earlier run, and cannot be added to")
        if self._is_file and not self._can_add_to(self._path(uri), spool):
            self._refuse("it already has a document that cannot be added to")

    def starts_over(self, uri: str) -> bool:
        """Whether what the URI has is to be overwritten."""
        is_begun = self._is_fixed and self._edition.has_begun(without_credentials(uri))
        return self.overwrites and not is_begun

    def begin(self, uri: str, left: list[Spool], absent: list[str]) -> None:
        """Erase a fixed URI if it starts over, with the ``absent`` workers' versions of it."""
        if not self._is_fixed:
            return
        if self.starts_over(uri):
            self._erase(uri, left, absent)
        else:
            self.is_continued = self.overwrites
        self._edition.begin(without_credentials(uri))

    def storage(self, uri: str) -> Any:
        """Return the URI's storage, set to append to a feed that is continued, if it can."""
        can_append = self._is_fixed and not (self._replaces or self._is_stdout)
        if (can_append and (self._is_file or self.is_continued)) or self._appends_by_ftp(uri):
            return self._internals.storage(self.template, uri, overwrite=False)
        return self._internals.storage(self.template, uri)

    def columns(self, uri: str) -> CsvColumns:
        key = f"columns {digest_of(without_credentials(uri))}" if self._is_fixed else None
        run, resumes = self._store.run, self._edition.resumes
        return CsvColumns(self.layout, self._history, key, run, resumes=resumes)

    def warn_if_unsafe(self) -> None:
        if not (self.is_local or self.is_spooled or (self._is_stdout and not self.layout.plugins)):
            cause = "The frontier does not know its exporter or its storage"
            if self._folder is None and self.layout.is_known:
                cause = "Give each worker a JOBDIR of its own, to keep them in"
            logger.warning(
                "A crash or a failed upload loses items of the feed %s, though their pages count "
                "as done. %s.",
                self.name,
                cause,
            )

    def next_batch(self) -> int | None:
        if not self._has_batches:
            return None
        if self._store.is_shared and not self.is_local:
            return self._store.new_id()  # No other worker has it.
        self._batch = self._last_batch() + 1
        return self._batch

    def note_use(self, uri: str, head: bytes, batch: int = 0) -> None:
        """Remember that the URI has items. This is committed with the pages of the first ones."""
        if batch and self._has_batches:
            self._history.put(f"batch {digest_of(self.name)}", batch)
        elif self._replaces or self._is_ftp or (self.is_spooled and self._is_fixed):
            self._history.put(_key(uri), head.decode("latin-1"))

    def spool_for(self, uri: str, left: list[Spool]) -> Spool:
        """Return the URI's spool. One that an earlier run has left is removed from ``left``."""
        if (spool := self._spool_among(left, uri)) is None:
            return self._new_spool(uri)
        left.remove(spool)
        if self._is_file and not spool.is_pending:
            path = self._path(uri)
            if not path.is_file() or not path.stat().st_size:  # The user has taken the items away.
                spool.discard()
                return self._new_spool(uri)
            if spool.facts.appends:
                spool.facts.remote_head = self._destination_head(uri)
        return spool

    def storage_for(self, spool: Spool) -> Any:
        """Return a spool's storage, with today's credentials, since the old ones may be wrong."""
        uri = spool.facts.uri
        if _CREDENTIALS.search(self.template):
            credentials = _CREDENTIALS.search(self._internals.uri(self.template, 1))
            if credentials:
                uri = uri.replace("://", f"://{credentials[0]}", 1)
        if self._is_file:  # A spool that appends does not use the storage to do so.
            return self._internals.storage(self.template, uri, overwrite=True)
        return self._internals.storage(self.template, uri)

    def _erase(self, uri: str, left: list[Spool], absent: list[str]) -> None:
        self._history.delete(_key(uri))
        for spool in [each for each in left if each.facts.uri == without_credentials(uri)]:
            left.remove(spool)
            spool.discard()
        if isinstance(self._internals.storage(self.template, uri), feedexport.FileFeedStorage):
            if (path := self._path(uri)).is_file():
                os.truncate(path, 0)
            for other in absent:
                if self.starts_over(other):
                    self._path(other).unlink(missing_ok=True)
        elif self.is_spooled:  # It replaces the upload, even if this run commits nothing.
            spool = self._new_spool(uri)
            left.append(spool)
            spool.save()

    def _new_spool(self, uri: str) -> Spool:
        assert self._folder is not None
        if self._is_file:
            # The foot of a post-processed document cannot be taken off again.
            is_sealed = self._is_fixed and self.layout.plugins and self.layout.foot
            appends = not is_sealed and (self._is_fixed or not self.overwrites)
            stays = bool(self.layout.foot)
        else:
            appends = self._appends_by_ftp(uri)
            stays = self._replaces and not self._ftp_can_append
        head = self._destination_head(uri) if appends else ""
        facts = SpoolFacts(self.name, without_credentials(uri), self.kind, appends, head)
        facts.stays = stays and self._is_fixed
        facts.last_size = 0 if self._is_file and facts.stays and not appends else None
        return Spool(self._folder / secrets.token_hex(8), facts)

    def _destination_head(self, uri: str) -> str:
        if not self.layout.has_header_row:
            return ""
        if self._is_file and not self._path(uri).is_file():
            return ""
        if self._is_file and not self.layout.plugins:
            with self._path(uri).open("rb") as file:
                return file.read(BEGINNING).decode("latin-1")
        return self._earlier_head(uri) or ""

    def _can_add_to(self, path: Path, spool: Spool | None) -> bool:
        if spool is not None and not spool.facts.appends:
            size = path.stat().st_size if path.is_file() else 0
            last_size = spool.facts.last_size
            return last_size is None or size in (0, last_size)
        if spool is not None and spool.facts.start is not None:
            return True
        try:
            end_of_items(path, self.layout, spool.facts.last_foot if spool else None)
        except OSError:
            return False
        return True

    def _would_replace(self, uri: str) -> bool:
        return self._replaces and not self._ftp_can_append and self._earlier_head(uri) is not None

    def _appends_by_ftp(self, uri: str) -> bool:
        if not self._ftp_can_append or (self.overwrites and not self._is_fixed):
            return False
        return not self._replaces or self._earlier_head(uri) is not None

    def _path(self, uri: str) -> Path:
        return Path(self._internals.storage(self.template, uri).path)

    def _spool_among(self, left: list[Spool], uri: str) -> Spool | None:
        wanted = without_credentials(uri), self.kind
        return next((each for each in left if (each.facts.uri, each.facts.kind) == wanted), None)

    def _last_batch(self) -> int:
        if self._batch is None:
            self._batch = self._history.get(f"batch {digest_of(self.name)}", 0)
        return self._batch or 0

    def _earlier_head(self, uri: str) -> str | None:
        """What the URI's items begin with, or None if none have been written before."""
        if self._has_batches or "%(batch_time)s" in self.template:
            return None
        head: str | None = self._history.get(_key(uri))
        return head

    def _refuse(self, cause: str) -> NoReturn:
        shown = masked(self.template)
        folder, slash, name = shown.rpartition("/")
        stem, dot, suffix = name.partition(".")
        raise ConfigurationError(
            f"The feed {shown} cannot be used: {cause}. Give each run a file of its own, as with "
            f"{folder}{slash}{stem}-%(batch_time)s{dot}{suffix}"
        )


def without_credentials(uri: str) -> str:
    return _CREDENTIALS.sub("", uri)


def _key(uri: str) -> str:
    return f"uri {digest_of(without_credentials(uri))}"
