"""Keeps the last version of each recurring page, and compares a response with it."""

from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass, field, replace
from functools import partial
from typing import Any
from urllib.parse import urljoin

from scrapy import Request
from scrapy.http import HtmlResponse, Response
from scrapy.linkextractors import IGNORED_EXTENSIONS
from scrapy.utils.url import url_has_any_extension

from ...common.containers import RecentCache
from ...common.logs import get_logger
from ...common.text import digest_of
from ...engine.download.download import Download
from ...engine.page_text import is_html, page_digest
from ...engine.runtime import Runtime
from ...frontier.records import seen_key
from ...frontier.store import RowKey
from ...frontier.tables import Table
from .boilerplate import Boilerplate
from .choice import WANTS_UNCHANGED
from .comparison import Difference, Finding, Visitor, compare, unexplained
from .lines import DATA, MARK_BYTES, Line, kind_of, lines_of, place_of
from .noise import LIFETIME, Noise
from .record import VERSION_TABLE, RevisitRecord
from .settings import Settings

logger = get_logger(__name__)

SELECTOR = "visitstate_revisit_selector"
SITE_TABLE = "boilerplate"
#: A page with more lines is compared by its digest alone.
MOST_LINES = 20_000
#: Begins a basis that is a function's name, as no selector can.
_FUNCTION = "()"


@dataclass(frozen=True, slots=True)
class Version:
    """What is kept of a page. The order of the fields is stored."""

    digest: str
    #: The selector or the function that has picked out what counts, if any.
    basis: str = ""
    packed_marks: str = ""
    #: Whether a later visit has left it to the next to say if the page has changed, and whether
    #: that next one is in the same run.
    is_undecided: bool = False
    is_put_off: bool = False
    #: Whether the page is being fetched again, to see if it has noise.
    is_asked_again: bool = False
    #: The marks of the new lines that the last visit has taken for noise.
    passed_over: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, lines: list[Line], basis: str) -> "Version":
        marks = b"".join(line.mark.to_bytes(MARK_BYTES, "big") for line in lines)
        packed = b64encode(marks).decode() if len(lines) <= MOST_LINES else ""
        return cls(digest_of("\n".join(line.said for line in lines)), basis, packed)

    @property
    def marks(self) -> list[int]:
        marks = b64decode(self.packed_marks)
        starts = range(0, len(marks), MARK_BYTES)
        return [int.from_bytes(marks[start : start + MARK_BYTES], "big") for start in starts]


@dataclass(frozen=True, slots=True)
class Comparison:
    #: What to keep once the page's callback has ended well.
    version: Version
    is_changed: bool
    finding: Finding = field(default_factory=Finding)
    #: Why it counts as changed, where no lines can show that.
    reason: str = ""


class Changes:
    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        self._selector = settings.revisit_selector or ""
        self._content_of = settings.revisit_content
        self._store = runtime.store
        self._maker = runtime.maker
        self._versions = Table(runtime.store, VERSION_TABLE)
        self._sites = Table(runtime.store, SITE_TABLE)
        self._may_put_off = not settings.revisit_forever
        #: The keys that a store across a network has turned out to have.
        self._found = RecentCache[bytes, bool](1000)
        self._noises = RecentCache[str, Noise](5000)
        self._has_warned = False

    def rows(self, key: bytes, download: Download) -> list[RowKey]:
        return [self._versions.row(key.hex()), self._sites.row(download.record.queue.host)]

    def needs_body(self, key: bytes, entry: RevisitRecord, url: str) -> bool:
        """Whether a page has no lines to compare yet, as in a job of format 2."""
        lacks_lines = not (entry.is_sitemap or self._last(key, entry))
        return lacks_lines and not url_has_any_extension(url, IGNORED_EXTENSIONS)

    def compare(
        self, key: bytes, entry: RevisitRecord, download: Download, response: Response
    ) -> Comparison:
        request = response.request or download.request
        new, lines = self._read(request, response)
        old = self._last(key, entry)
        if old is None:
            self._learn(download, new, lines, None)
            # A job of format 2 has the plain digest.
            selector = "" if new.basis.startswith(_FUNCTION) else new.basis
            is_same = entry.digest and entry.digest in (new.digest, page_digest(response, selector))
            return Comparison(new, not is_same)
        visitor = self._visitor(key, entry, download, old)
        if old.basis == new.basis:
            return self._like_with_like(old, new, lines, visitor, download)
        if old.basis.startswith(_FUNCTION):
            return self._incomparable(new, response)
        # What counts has been changed since the last visit, so compare what counted then.
        then, lines = _selected(response, old.basis)
        found = self._like_with_like(old, then, lines, visitor, download)
        is_settled = not (found.version.is_undecided or found.finding.is_put_off)
        return replace(found, version=new) if is_settled else found

    def note_unmodified(self, key: bytes, entry: RevisitRecord, download: Download) -> None:
        if (old := self._last(key, entry)) is not None:
            self._learn(download, old, [], old)

    def keep(self, key: bytes, version: Version) -> None:
        row = list(astuple(version))
        if self._versions.get(key.hex()) != row:
            self._versions.put(key.hex(), row)

    def _last(self, key: bytes, entry: RevisitRecord) -> Version | None:
        """A version that the record has left behind, as when the page was gone, does not count."""
        row = self._versions.get(key.hex())
        return Version(*row) if row and row[0] == entry.digest else None

    def _read(self, request: Request, response: Response) -> tuple[Version, list[Line]]:
        selector = request.meta.get(SELECTOR)
        try:
            if self._content_of is not None and not selector:
                # The engine has yet to tie the response to its request, which response.meta needs.
                response.request = request
                content = self._content_of(response)
                if isinstance(content, str | bytes):
                    name = getattr(self._content_of, "__qualname__", "")
                    return Version(digest_of(content), _FUNCTION + name), []
                if content is not None:
                    raise TypeError(
                        f"text, bytes or None was expected, not {type(content).__name__}"
                    )
            return _selected(response, selector or self._selector)
        except Exception:
            logger.exception("Could not pick out what matters in %s, so all of it counts", response)
            return _selected(response, "")

    def _visitor(
        self, key: bytes, entry: RevisitRecord, download: Download, old: Version
    ) -> Visitor:
        request = download.request
        callback, depth = getattr(request.callback, "__name__", "parse"), request.meta.get("depth")
        must_go_on = (
            request.meta.get(WANTS_UNCHANGED) or old.is_put_off or not download.record.recurs
        )
        return Visitor(
            key=key,
            callback=f"{callback} {request.meta.get('rule')}",
            depth=depth if isinstance(depth, int) else 0,
            is_new_link=partial(self._is_new_link, request.url),
            may_wait=self._may_put_off and not must_go_on,
            is_second_look=old.is_undecided,
            may_ask_again=not (must_go_on or old.is_asked_again),
            is_announced=entry.is_announced,
        )

    def _incomparable(self, new: Version, response: Response) -> Comparison:
        reason = "VISITSTATE_REVISIT_CONTENT no longer picks out what it did at the last visit"
        if not self._has_warned:
            self._has_warned = True
            logger.warning("%s, so pages such as %s count as changed once.", reason, response)
        return Comparison(new, True, reason=reason)

    def _like_with_like(
        self, old: Version, new: Version, lines: list[Line], visitor: Visitor, download: Download
    ) -> Comparison:
        if old.is_asked_again:  # It shows noise also by being back to the old version.
            self._noise(download.record.queue.host).take_second_answer(visitor.key, lines)
        if old.digest == new.digest:
            self._learn(download, new, lines, old)
            return Comparison(new, False)
        if not (old.packed_marks and new.packed_marks):
            return Comparison(new, True)
        if new.basis:
            difference = Difference.between(old.marks, lines, is_boilerplate=False)
            return Comparison(new, True, Finding(difference))
        return self._by_lines(old, new, lines, visitor, download)

    def _by_lines(
        self, old: Version, new: Version, lines: list[Line], visitor: Visitor, download: Download
    ) -> Comparison:
        noise = self._noise(download.record.queue.host)
        before, now = old.marks, new.marks
        marks, kept = noise.without(visitor.key, before, lines, old.passed_over)
        if before != now and marks == [line.mark for line in kept]:
            with self._site(download) as site:
                site.check(marks, marks)
            # The old lines stay, so a change that was taken for noise is found at the next visit.
            # That must not wait for a sitemap to announce it once more.
            version = Version(old.digest, old.basis, old.packed_marks, visitor.is_announced)
            return Comparison(replace(version, passed_over=sorted({*now} - {*before})), False)
        with self._site(download) as site:
            changed = unexplained(site, marks, kept)
            noise.in_vain += old.is_asked_again and bool(changed)
            if visitor.may_ask_again and noise.asks_again(visitor.key, lines, changed):
                finding = Finding(is_put_off=True, is_asked_again=True)
                return Comparison(replace(old, is_asked_again=True), False, finding)
            finding = compare(site, marks, kept, visitor)
        if finding.is_put_off or finding.is_in_doubt:
            old = replace(old, is_undecided=True, is_put_off=finding.is_put_off)
            return Comparison(replace(old, is_asked_again=False), False, finding)
        return Comparison(new, finding.difference is not None, finding)

    def _noise(self, host: str) -> Noise:
        now = self._store.clock()
        if (noise := self._noises.get(host)) is None or noise.expires < now:
            self._noises.put(host, noise := Noise(now + LIFETIME))
        return noise

    def _learn(
        self, download: Download, new: Version, lines: list[Line], old: Version | None
    ) -> None:
        if new.packed_marks and not new.basis and not (old and old.is_undecided):
            with self._site(download) as site:
                marks = new.marks
                site.check(marks, marks)
                if old is None or old.packed_marks != new.packed_marks:
                    site.take(lines, None)

    @contextmanager
    def _site(self, download: Download) -> Iterator[Boilerplate]:
        host = download.record.queue.host
        row: dict[str, Any] = self._sites.get(host, {})
        site = Boilerplate.from_json(row)
        yield site
        if site.to_json() != row:
            self._sites.put(host, site.to_json())

    def _is_new_link(self, page: str, link: str) -> bool:
        with suppress(ValueError):
            url = urljoin(page, link)
            if url.startswith(("http://", "https://")):
                key = seen_key(self._maker.fingerprint(Request(url)))
                if self._found.get(key) or self._store.has_seen(key):
                    return False
                if self._store.is_shared:  # The answer comes in time for a page that is put off.
                    self._store.find(key, lambda found: self._found.put(key, found is not None))
                return True
        return False


def _selected(response: Response, selector: str) -> tuple[Version, list[Line]]:
    if not (response.body and isinstance(response, HtmlResponse) and is_html(response)):
        return Version(page_digest(response)), []
    lines = lines_of(response, selector)
    if not selector and all(kind_of(place_of(line.mark)) == DATA for line in lines):
        return Version(digest_of(response.body)), []  # A script draws it from data in the page.
    return Version.of(lines, selector), lines
