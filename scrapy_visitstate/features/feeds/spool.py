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

from ...engine.loop import in_thread
from ...stores.folders import make_private_folder, private
from .layout import FeedLayout, Opening
from .tail import FeedTail

_BLOCK = 2**20
#: The suffixes of a spool's facts: while it has items to deliver, and while it has none.
_PENDING, _KEPT = ".json", ".kept"


@dataclass
class SpoolFacts:
    """What is stored about a spool, under these names. URIs lack credentials. Bytes are Latin-1."""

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
    #: What goes before the items if they follow others, and after them. None is not known.
    separator: str | None = None
    foot: str | None = None
    #: Whether the spool stays once it is delivered, for a later run to add to its destination.
    stays: bool = False
    is_delivered: bool = False
    #: What follows the items in a local file that is added to.
    last_foot: str | None = None
    #: The size of a local file that is replaced, as the last delivery left it.
    last_size: int | None = None


class Spool:
    """A feed's items in the JOBDIR, as the exporter wrote them, with a second file for the facts.

    If the destination cannot be added to, the items stay, and each run delivers all of them.
    """

    def __init__(self, stem: Path, facts: SpoolFacts) -> None:
        self.path = stem.with_suffix(".items")
        self.facts = facts
        #: It is set for a spool that this run adds to.
        self.tail: FeedTail | None = None
        self._has_grown = False

    @classmethod
    def left_in(cls, folder: Path) -> list[Spool]:
        for draft in folder.glob("*.new"):
            draft.unlink()
        paths = [*folder.glob(f"*{_PENDING}"), *folder.glob(f"*{_KEPT}")]
        for path in folder.glob("*.items"):  # A kill before the first commit leaves only this.
            if not any(each.stem == path.stem for each in paths):
                path.unlink()
        return [cls._load(path) for path in sorted(paths, key=lambda path: path.stat().st_mtime)]

    @classmethod
    def _load(cls, path: Path) -> Spool:
        facts = SpoolFacts(**json.loads(path.read_bytes()))
        spool = cls(path, facts)
        facts.kind = json.dumps(json.loads(facts.kind)[:2])  # That of 0.2.0 has a third part.
        # The items that no commit covers have been cut from the file.
        facts.size = min(facts.size, spool.path.stat().st_size if spool.path.exists() else 0)
        return spool

    @property
    def is_pending(self) -> bool:
        return self.facts.size > 0 and not self.facts.is_delivered

    def readdress(self, facts: SpoolFacts) -> None:
        old = self.facts
        self.facts = replace(
            facts, head=old.head, size=old.size, separator=old.separator, foot=old.foot
        )
        self.save()

    def beginning(self) -> bytes:
        facts = self.facts
        return (facts.remote_head or (facts.head if facts.size else "")).encode("latin-1")

    def append(self, opening: Opening | None, items: bytes) -> None:
        assert self.tail is not None
        facts = self.facts
        if opening is not None and facts.size:
            items = opening.separator + items
        elif opening is not None:
            facts.head = opening.head.decode("latin-1")
            facts.separator = opening.separator.decode("latin-1")
        make_private_folder(self.path.parent)
        with open(self.path, "ab", opener=private) as file:
            file.truncate(facts.size)
            self.tail.before_write(items)
            file.write(items)
        self.tail.after_write(self.path.with_suffix(_PENDING))
        self._has_grown = True
        facts.size += len(items)
        facts.is_delivered = False
        self.save()

    def finish(self, head: bytes, foot: bytes) -> None:
        if not self.facts.size:
            self.facts.head = head.decode("latin-1")
        if self._has_grown or not self.facts.size:
            self.facts.foot = foot.decode("latin-1")

    async def deliver(self, storage: Any, layout: FeedLayout, spider: Spider) -> None:
        """Send the items to a storage that has not been used yet. If this raises, they stay."""
        facts = self.facts
        is_file = type(storage) is FileFeedStorage
        if facts.is_delivered:
            return
        if facts.appends and is_file:
            await in_thread(partial(self._append_to_file, Path(storage.path), layout))
        elif facts.appends and type(storage) is FTPFeedStorage:
            await in_thread(partial(self._append_by_ftp, storage, layout))
        else:
            if facts.last_size is not None:  # A kill may leave the file at any size.
                facts.last_size = None
                self.save()
            file = storage.open(spider)
            await in_thread(partial(layout.write, file, self._chunks(layout, continues=False)))
            await ensure_awaitable(storage.store(file))
            facts.last_size = Path(storage.path).stat().st_size if is_file else None
        if not facts.stays:
            self.discard()
        elif facts.appends:
            facts.size = 0
            facts.start = None
            self.save()
            self.path.unlink(missing_ok=True)
        else:
            facts.is_delivered = True
            self.save()

    def save(self) -> None:
        make_private_folder(self.path.parent)
        draft, pending, kept = (self.path.with_suffix(each) for each in (".new", _PENDING, _KEPT))
        with open(draft, "w", encoding="ascii", opener=private) as file:
            file.write(json.dumps(asdict(self.facts)))
        # The facts are in just one file at any moment.
        with suppress(FileNotFoundError):
            kept.replace(pending)
        draft.replace(pending)
        if not self.is_pending:
            pending.replace(kept)

    def discard(self) -> None:
        for suffix in (_PENDING, _KEPT, ".items"):
            self.path.with_suffix(suffix).unlink(missing_ok=True)

    def _chunks(self, layout: FeedLayout, *, continues: bool) -> Iterator[bytes]:
        facts = self.facts
        head = facts.head.encode("latin-1") or layout.head
        if continues and not facts.size:
            return
        if not continues:
            yield head
        elif facts.separator is not None:
            yield facts.separator.encode("latin-1")
        else:  # The spool is one of 0.2.0.
            yield layout.separator if layout.foot or facts.head == facts.remote_head else head
        if left := facts.size:
            with self.path.open("rb") as file:
                while chunk := file.read(min(_BLOCK, left)):
                    left -= len(chunk)
                    yield chunk
        yield self._foot(layout)

    def _foot(self, layout: FeedLayout) -> bytes:
        return layout.foot if self.facts.foot is None else self.facts.foot.encode("latin-1")

    def _append_to_file(self, path: Path, layout: FeedLayout) -> None:
        facts = self.facts
        if not facts.size and path.is_file() and path.stat().st_size:
            return
        end = end_of_items(path, layout, facts.last_foot) if facts.start is None else 0
        start = self._start_at(end)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            if path.is_file():
                start = min(start, file.tell())
                file.truncate(start)
            layout.write(file, self._chunks(layout, continues=start > 0))
        # A document with no items is replaced as a whole.
        facts.last_foot = ("" if facts.size else facts.head) + self._foot(layout).decode("latin-1")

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
                self.save()
        return self.facts.start


def end_of_items(path: Path, layout: FeedLayout, last_foot: str | None) -> int:
    """Where more items can be added to a local file. Raise OSError if that cannot be done."""
    size = path.stat().st_size if path.is_file() else 0
    if not (size and layout.foot):
        return size
    feet = [last_foot.encode("latin-1"), layout.foot] if last_foot else [layout.foot]
    with path.open("rb") as file:
        start = file.seek(max(0, size - _BLOCK))
        end = file.read()
    for foot in () if layout.plugins else feet:
        if end.endswith(foot):
            items = end.removesuffix(foot)
        elif foot.strip() and end.rstrip().endswith(foot.strip()):  # It has been reformatted.
            items = end.rstrip().removesuffix(foot.strip()).removesuffix(b"\n")
        else:
            continue
        return 0 if not start and items.strip() == layout.head.strip() else start + len(items)
    raise OSError(f"{path} already has a document that cannot be added to")
