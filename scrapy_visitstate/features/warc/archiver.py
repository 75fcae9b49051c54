"""Writes each response to the archive before its callback runs, and so before it is committed."""

import time
from collections.abc import Callable
from pathlib import Path

from scrapy import Request
from scrapy.http import Response

from ...common.logs import get_logger
from ...engine.compat.internals import Transfer
from ...engine.download.download import Download, Verdict
from ...engine.download.processors import Processor
from ...engine.loop import in_background
from ...engine.runtime import Runtime
from ...frontier.store import RowKey
from ...stores.errors import is_disk_full
from . import privacy
from .files import OpenFile, mend
from .given_urls import GivenUrls, mark_redirect
from .originals import CONDITIONS, Originals
from .records import CALLBACK, REJECTED, Capture, Original, RecordEncoder, callback_name, is_web

logger = get_logger(__name__)

#: With these verdicts, a response only stands in the way of the page.
_REJECTIONS = Verdict.CHALLENGE, Verdict.DECLARED_REFUSAL, Verdict.LOGGED_OUT


def install(runtime: Runtime, folder: Path, file_bytes: int) -> None:
    archiver = runtime.add(Archiver(runtime, folder, file_bytes))
    runtime.add(GivenUrls(runtime))
    runtime.internals.around_handlers.append(archiver.transfer)
    runtime.internals.place_nearest_downloader(_CacheHits(archiver.take_cached))
    runtime.closed.add(archiver.close)


class _CacheHits:
    """A middleware that sees what the HTTP cache answers, while that is still packed."""

    def __init__(self, take: Callable[[Request, Response], None]) -> None:
        self._take = take

    def process_response(self, request: Request, response: Response) -> Response:
        if "cached" in response.flags and "no_source" not in response.flags:
            self._take(request, response)
        return response


class Archiver(Processor):
    """Captures a response as it arrives, and writes it once it has its verdict."""

    def __init__(self, runtime: Runtime, folder: Path, file_bytes: int) -> None:
        self._runtime = runtime
        self._stats = runtime.crawler.stats
        self._folder = folder
        self._file_bytes = file_bytes
        self._encoder = RecordEncoder(runtime.spider.name, runtime.crawler.settings)
        self._file: OpenFile | None = None
        self._files = 0
        self._is_stopped = False
        self._originals = Originals(runtime.store, folder)
        if not runtime.store.is_shared:  # Every worker would write the same rows at once.
            self._originals.read_unknown_files()

    def rows(self, download: Download) -> list[RowKey]:
        request = download.request
        return [self._originals.row(self._key(request))] if is_web(request) else []

    async def transfer(self, handler: Transfer, request: Request) -> Response:
        download = self._runtime.downloads.find(request)
        if download is None or not is_web(request):
            return await handler(request)
        key, began = self._key(request), time.time()
        unmodified = self._originals.standing_for(request, key)
        if unmodified is not None:
            download.keep(unmodified)
        elif download.record.revisit_key or "cached_response" in request.meta:
            for name in CONDITIONS:  # A 304 would leave the archive without the page.
                request.headers.pop(name, None)
        response = await handler(request)
        download.keep(Capture.of(request, response, key, began))
        return response

    def take_cached(self, request: Request, response: Response) -> None:
        """Capture a page from the HTTP cache, unless the archive has it."""
        download = self._runtime.downloads.find(request)
        if download is not None and download.fetch is None and is_web(request):
            fetched = request.meta.get("cache_timestamp") or time.time()
            capture = Capture.of(request, response, self._key(request), fetched)
            if self._originals.same_as(capture) is None:
                download.keep(capture)

    def left_middlewares(self, download: Download) -> None:
        if (capture := download.state(Capture)) is None or self._is_stopped:
            return
        download.drop(Capture)
        if download.successor is not None:
            mark_redirect(capture, download.successor)
        capture = _without_tokens(capture, download.response)
        if capture.response.status == 304:
            same_as = download.state(Original)
        else:
            same_as = self._originals.same_as(capture)
        try:
            name = self._write(capture, _notes(download), same_as)
        except OSError as error:
            self._fail(error)
        else:
            self._originals.note(capture, name, same_as)

    def close(self) -> None:
        self._is_stopped = True
        try:
            self._close_file()
            mend(self._folder)  # A worker that has died may never come back.
        except OSError as error:
            logger.error("A file in %s stays open until the next run: %s", self._folder, error)

    def _key(self, request: Request) -> str:
        return self._runtime.maker.fingerprint(privacy.without_passwords(request)).hex()

    def _write(self, capture: Capture, notes: dict[str, str], same_as: Original | None) -> str:
        """Return the name of the file."""
        file = self._file or self._open_file()
        data = self._encoder.exchange(capture, notes, same_as)
        file.append(data)
        self._runtime.store.sync_later(file.path)
        self._stats.inc_value(
            "visitstate/warc/revisits" if same_as else "visitstate/warc/responses"
        )
        self._stats.inc_value("visitstate/warc/bytes", len(data))
        if file.size >= self._file_bytes:
            self._close_file()
        return file.name

    def _open_file(self) -> OpenFile:
        file = self._file = OpenFile(self._folder, self._runtime.spider.name, self._files)
        self._files += 1
        self._originals.note_file(file.name)
        file.append(self._encoder.warcinfo(file.name))
        return file

    def _close_file(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()

    def _fail(self, error: OSError) -> None:
        """Stop the crawl, and commit no further page as done."""
        runtime, self._is_stopped = self._runtime, True
        if runtime.store.durable:
            named = OSError(f"the archive in {self._folder} cannot be written ({error})")
            named.errno = error.errno
            runtime.store.fail(named)
            return
        logger.error(
            "The archive in %s cannot be written: %s. The crawl stops.", self._folder, error
        )
        reason = "disk_full" if is_disk_full(error) else "store_error"
        runtime.status.fail(reason)
        in_background(runtime.crawler.engine.close_spider_async(reason=reason))


def _notes(download: Download) -> dict[str, str]:
    notes = {CALLBACK: callback_name(download.request)}
    fetch = download.fetch if download.lease.route is None else None
    # An older Scrapy does not say who has sent an empty body.
    if fetch is not None and (address := fetch.peer or fetch.address):
        notes["WARC-IP-Address"] = address
    if download.verdict in _REJECTIONS:
        notes[REJECTED] = download.verdict.name.lower()
    return notes


def _without_tokens(capture: Capture, unpacked: Response | None) -> Capture:
    """If a sign-in's answer grants tokens, capture it again, unpacked and with those masked."""
    if unpacked is None or not privacy.is_sign_in(capture.request):
        return capture
    if (body := privacy.without_tokens(unpacked.body)) == unpacked.body:
        return capture
    return Capture.of(capture.request, unpacked.replace(body=body), capture.key, time.time())
