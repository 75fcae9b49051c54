"""One entry of ``FEEDS``: how it is kept safe, and what the job remembers of it."""

import json
import logging
import lzma
import re
import secrets
from pathlib import Path
from typing import Any, NoReturn

from scrapy.extensions import feedexport

from ...core.store import JsonTable, Store
from ...core.text import digest_of
from ...exceptions import ConfigurationError
from ..compat.feeds import FeedInternals
from .layout import FeedLayout
from .local import COMPRESSIONS
from .spool import Spool, SpoolFacts, end_of_items

logger = logging.getLogger(__name__)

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
    ) -> None:
        """``folder`` is for spools."""
        self.template = template
        self.name = without_credentials(template)
        self.options = options
        self.layout = layout
        self.kind = json.dumps([options["format"], options["encoding"], layout.head.hex()])
        self._internals = internals
        self._store = store
        self._history = JsonTable(store, "feeds")
        self._folder = folder
        self._batch: int | None = None
        self._has_batches = "%(batch_id)" in template
        self._may_overwrite = bool(options.get("overwrite"))
        storage = internals.storage(template, template)
        self._is_file = type(storage) is feedexport.FileFeedStorage
        self._is_ftp = type(storage) is feedexport.FTPFeedStorage
        self._is_stdout = isinstance(storage, feedexport.StdoutFeedStorage)
        is_uploaded = isinstance(storage, feedexport.BlockingFeedStorage)
        never_appends = isinstance(storage, feedexport.S3FeedStorage | feedexport.GCSFeedStorage)
        #: Whether it replaces what its URI has, though the user has not asked for that.
        self._replaces = (
            is_uploaded
            and not self._may_overwrite
            and (never_appends or "overwrite" not in options)
        )
        self._ftp_can_append = self._is_ftp and layout.is_known and not layout.foot
        has_members = layout.plugins in ([], *([plugin] for plugin in COMPRESSIONS))
        has_members &= options.get("lzma_format") in (None, lzma.FORMAT_XZ)
        self.is_local = self._is_file and layout.has_lines and has_members
        is_whole = layout.is_known and (is_uploaded or self._is_file) and not self.is_local
        self.is_spooled = is_whole and folder is not None

    def check(self, left: list[Spool], *, has_no_history: bool) -> None:
        """Raise ConfigurationError if this run would spoil the items of an earlier one."""
        try:
            uri = self._internals.uri(self.template, self._last_batch() + 1)
        except KeyError:  # The spider may set the attribute when it opens.
            return
        is_dated = "time)s" in self.template
        if has_no_history and self._replaces and not is_dated:
            if self._has_batches:
                self._refuse("an older release has not kept the number of its last batch")
            self.note_use(uri, b"")
        spool = self._spool_among(left, uri)
        if spool is None and self.would_replace(uri):
            self._refuse("it has items of an earlier run, and cannot be added to")
        if (
            self._is_file
            and not self._may_overwrite
            and (spool is None or spool.facts.start is None)
        ):
            try:
                end_of_items(Path(self._internals.storage(self.template, uri).path), self.layout)
            except OSError:
                self._refuse("it already has a document that cannot be added to")

    def warn_if_unsafe(self, *, may_overwrite: bool) -> None:
        if self._may_overwrite and not (
            may_overwrite or self._has_batches or "time)s" in self.template
        ):
            logger.warning(
                "Each run of this job overwrites %s, but does not fetch the earlier runs' pages "
                "again. To keep their items, append to the feed (-o, not -O).",
                self.name,
            )
        if not (self.is_local or self.is_spooled or (self._is_stdout and not self.layout.plugins)):
            cause = "The frontier does not know its exporter or its storage"
            if self._folder is None and self.layout.is_known:
                cause = "Give each worker a JOBDIR of its own, to keep them in"
            logger.warning(
                "A crash or a failed upload loses items of the feed %s, though their pages count "
                "as done. %s.",
                *(self.name, cause),
            )

    def next_batch(self) -> int | None:
        if not self._has_batches:
            return None
        if self._store.is_shared and not self.is_local:
            return self._store.new_id()  # No other worker has it.
        self._batch = self._last_batch() + 1
        return self._batch

    def would_replace(self, uri: str) -> bool:
        return self._replaces and not self._ftp_can_append and self._earlier_head(uri) is not None

    def appends_by_ftp(self, uri: str) -> bool:
        if not self._ftp_can_append or self._may_overwrite:
            return False
        return "overwrite" in self.options or self._earlier_head(uri) is not None

    def note_use(self, uri: str, head: bytes, batch: int = 0) -> None:
        """This is committed with the pages of the first items."""
        if batch and self._has_batches:
            self._history.put(f"batch {digest_of(self.name)}", batch)
        elif self._replaces or self._is_ftp:
            self._history.put(_key(uri), head.decode("latin-1"))

    def forget_use(self, uri: str) -> None:
        self._history.delete(_key(uri))

    def spool_for(self, uri: str, left: list[Spool]) -> Spool:
        """Take it out of those that earlier runs have left, if it is among them."""
        assert self._folder is not None
        if (spool := self._spool_among(left, uri)) is not None:
            left.remove(spool)
        else:
            appends = self.appends_by_ftp(uri) or (self._is_file and not self._may_overwrite)
            head = self._earlier_head(uri) or "" if appends else ""
            facts = SpoolFacts(self.name, without_credentials(uri), self.kind, appends, head)
            spool = Spool(self._folder / secrets.token_hex(8), facts)
        spool.begin_run(self.layout)
        return spool

    def storage_for(self, spool: Spool) -> Any:
        """With today's credentials, which may be why it can be delivered now."""
        credentials = _CREDENTIALS.search(self.template) and _CREDENTIALS.search(
            self._internals.uri(self.template, 1)
        )
        uri = (
            spool.facts.uri.replace("://", f"://{credentials[0]}", 1)
            if credentials
            else spool.facts.uri
        )
        return self._internals.storage(self.template, uri)

    def _spool_among(self, left: list[Spool], uri: str) -> Spool | None:
        wanted = without_credentials(uri), self.kind
        return next((each for each in left if (each.facts.uri, each.facts.kind) == wanted), None)

    def _last_batch(self) -> int:
        if self._batch is None:
            self._batch = self._history.get(f"batch {digest_of(self.name)}", 0)
        return self._batch or 0

    def _earlier_head(self, uri: str) -> str | None:
        """None unless items have been written for this URI before."""
        if self._has_batches or "%(batch_time)s" in self.template:
            return None
        head: str | None = self._history.get(_key(uri))
        return head

    def _refuse(self, cause: str) -> NoReturn:
        shown = _CREDENTIALS.sub(lambda found: f"{found[0].partition(':')[0]}:***@", self.template)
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
