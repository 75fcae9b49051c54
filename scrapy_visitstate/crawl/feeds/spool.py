"""Keeps a feed's items in the JOBDIR until they have been delivered, in this run or a later."""

from __future__ import annotations

import ftplib
import json
import posixpath
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from scrapy import Spider
from scrapy.extensions.feedexport import FileFeedStorage, FTPFeedStorage
from scrapy.utils.defer import ensure_awaitable
from scrapy.utils.ftp import ftp_makedirs_cwd

from ..loop import in_thread
from .layout import FeedLayout

_BLOCK = 2**20


@dataclass
class SpoolFacts:
    """The names are stored. URIs have no credentials, and bytes are kept as Latin-1."""

    template: str
    uri: str
    #: The format and what else must agree for another feed to take the items over.
    kind: str
    #: Whether the items go behind what the destination has, and what that begins with.
    appends: bool
    remote_head: str = ""
    head: str = ""
    size: int = 0
    #: Where in the destination the first attempt to append began.
    start: int | None = None


class Spool:
    """One file has the items as the exporter wrote them, and one says how much of that is whole."""

    def __init__(self, stem: Path, facts: SpoolFacts) -> None:
        self.path = stem.with_suffix(".items")
        self._facts_path = stem.with_suffix(".json")
        self.facts = facts
        self._separator = b""

    @classmethod
    def left_in(cls, folder: Path) -> list[Spool]:
        for draft in folder.glob("*.new"):
            draft.unlink()
        for path in folder.glob("*.items"):  # A kill before the first commit leaves only this.
            if not path.with_suffix(".json").exists():
                path.unlink()
        paths = sorted(folder.glob("*.json"), key=lambda path: path.stat().st_mtime)
        return [cls(path, SpoolFacts(**json.loads(path.read_bytes()))) for path in paths]

    def begin_run(self, layout: FeedLayout) -> None:
        self._separator = layout.separator if self.facts.size else b""

    def readdressed(self, facts: SpoolFacts, layout: FeedLayout) -> Spool:
        self.facts = replace(facts, head=self.facts.head, size=self.facts.size)
        self._save()
        self.begin_run(layout)
        return self

    def known_head(self) -> bytes:
        return (self.facts.head or self.facts.remote_head).encode("latin-1")

    def append(self, head: bytes, items: bytes) -> None:
        facts = self.facts
        facts.head = facts.head or head.decode("latin-1")
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with self.path.open("ab") as file:
            file.truncate(facts.size)
            written = file.write(self._separator + items)
        self._separator = b""
        facts.size += written
        self._save()

    async def deliver(self, storage: Any, layout: FeedLayout, spider: Spider) -> None:
        """The storage must be a new one. If this raises, the items stay."""
        if self.facts.appends and type(storage) is FileFeedStorage:
            await in_thread(partial(self._append_to_file, Path(storage.path), layout))
        elif self.facts.appends and type(storage) is FTPFeedStorage:
            await in_thread(partial(self._append_by_ftp, storage, layout))
        else:
            file = storage.open(spider)
            await in_thread(partial(layout.write, file, self._chunks(layout, continues=False)))
            await ensure_awaitable(storage.store(file))
        self._facts_path.unlink(missing_ok=True)
        self.path.unlink(missing_ok=True)

    def _chunks(self, layout: FeedLayout, *, continues: bool) -> Iterator[bytes]:
        head = self.facts.head.encode("latin-1") or layout.head
        is_repeated = layout.foot or self.facts.head == self.facts.remote_head
        yield layout.separator if continues and is_repeated else head
        if left := self.facts.size:
            with self.path.open("rb") as file:
                while chunk := file.read(min(_BLOCK, left)):
                    left -= len(chunk)
                    yield chunk
        yield layout.foot

    def _append_to_file(self, path: Path, layout: FeedLayout) -> None:
        if self.facts.size or not path.exists():
            start = self._start_at(end_of_items(path, layout) if self.facts.start is None else 0)
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as file:
                file.truncate(start := min(start, file.tell()))
                layout.write(file, self._chunks(layout, continues=start > 0))

    def _append_by_ftp(self, storage: FTPFeedStorage, layout: FeedLayout) -> None:
        is_secure = getattr(storage, "tls", False)
        ftp = ftplib.FTP_TLS(context=ssl.create_default_context()) if is_secure else ftplib.FTP()
        with ftp, tempfile.TemporaryFile(dir=self.path.parent if self.facts.size else None) as file:
            ftp.connect(storage.host, storage.port)
            ftp.login(storage.username, storage.password)
            if isinstance(ftp, ftplib.FTP_TLS):
                ftp.prot_p()
            ftp.set_pasv(not storage.use_active_mode)
            folder, name = posixpath.split(storage.path)
            ftp_makedirs_cwd(ftp, folder)
            ftp.voidcmd("TYPE I")
            size = 0
            with suppress(ftplib.error_perm):  # There is no such file yet.
                size = ftp.size(name) or 0
            start = min(size, self._start_at(size))
            layout.write(file, self._chunks(layout, continues=start > 0))
            file.seek(0)
            if start < size:  # An earlier attempt has left a part of these items.
                ftp.storbinary(f"STOR {name}", file, rest=start or None)
            else:
                ftp.storbinary(f"APPE {name}", file)

    def _start_at(self, start: int) -> int:
        if self.facts.start is None:
            self.facts.start = start
            if self.facts.size:
                self._save()
        return self.facts.start

    def _save(self) -> None:
        draft = self._facts_path.with_suffix(".new")
        draft.write_text(json.dumps(asdict(self.facts)), encoding="ascii")
        draft.replace(self._facts_path)


def end_of_items(path: Path, layout: FeedLayout) -> int:
    """Where more items can be added to a local file. Raise OSError if that cannot be done."""
    size = path.stat().st_size if path.is_file() else 0
    if not (size and layout.foot):
        return size
    with path.open("rb") as file:
        start = file.seek(max(0, size - 4096))
        end, foot = file.read().rstrip(), layout.foot.strip()
    if layout.plugins or not end.endswith(foot):
        raise OSError(f"{path} already has a document that cannot be added to")
    items = end.removesuffix(foot).removesuffix(b"\n")
    return 0 if not start and items.strip() == layout.head.strip() else start + len(items)
