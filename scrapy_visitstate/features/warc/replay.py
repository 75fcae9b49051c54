"""Answers requests from an archive."""

from collections.abc import Iterator
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.responsetypes import responsetypes

from ...common.logs import get_logger
from ...common.masking import MASK
from ...engine.records import fingerprint_function
from ...engine.runtime import Runtime
from ...engine.storage import is_empty
from ...exceptions import ConfigurationError
from ...frontier.tables import Table
from . import privacy
from .files import files_in, members
from .records import (
    CALLBACK,
    KEY,
    OF_A_LOGIN,
    REJECTED,
    TRUNCATIONS,
    Parsed,
    callback_name,
    is_web,
    parse,
)

logger = get_logger(__name__)

#: How many requests that the archive lacks get a warning.
MOST_WARNINGS = 10


class _Place(NamedTuple):
    path: Path
    offset: int

    def read(self) -> Parsed:
        with closing(members(self.path, self.offset)) as found:
            return parse(next(found).content)


class _Answer(NamedTuple):
    """Of two answers to a request, the greater is replayed."""

    #: A passing failure or a part of a page does not hide a whole page of an earlier date.
    is_sound: bool
    time: float
    head: _Place
    body: _Place


class Replay:
    """An index of the folder. It is also a downloader middleware that lets nothing past it."""

    def __init__(self, crawler: Crawler, folder: Path) -> None:
        self._stats = crawler.stats
        self._fingerprint = fingerprint_function(crawler.request_fingerprinter)
        #: By a request's key and then by its callback, since a login changes what a URL shows.
        self._answers: dict[str, dict[str, _Answer]] = {}
        #: The keys of masked URLs, which only a sign-in's masked redirect can ask for.
        self._masked: dict[str, str] = {}
        try:
            for fields, answer in _answers_in(folder):
                self._add(fields, answer)
        except OSError as error:
            raise ConfigurationError(f"The archive in {folder} cannot be read: {error}") from None
        if not self._answers:
            raise ConfigurationError(
                f"{folder} has nothing to replay. Set VISITSTATE_WARC to the folder that a crawl "
                "has written its WARC files to."
            )
        logger.info("Replaying %d requests from %s", len(self._answers), folder)

    def take_the_crawl_offline(self, runtime: Runtime) -> None:
        """Refuse the job of a live crawl, whose queued pages would all be dropped as missing."""
        table = Table(runtime.store, "replay")
        if not (is_empty(runtime.store) or table.get("is one")):
            none = "VISITSTATE_STORE=None" if runtime.store.is_shared else "JOBDIR="
            raise ConfigurationError(
                f"A replay cannot use the job of a live crawl. Give it another, or add -s {none}"
            )
        table.put("is one", True)
        runtime.lookups.go_offline()
        runtime.internals.place_nearest_downloader(self)

    def process_request(self, request: Request) -> Response | None:
        """Answer what the cache has let through: misses, and requests that skip it."""
        if not is_web(request):
            return None
        if (response := self.response_to(request)) is not None:
            response.flags.append("cached")
            return response
        self._stats.inc_value("visitstate/warc/missing")
        if self._stats.get_value("visitstate/warc/missing", 0) <= MOST_WARNINGS:
            logger.warning("%s is not in the archive, and is dropped.", request)
        raise IgnoreRequest("It is not in the archive")

    def response_to(self, request: Request) -> Response | None:
        url = request.url.partition("#")[0]
        key = self._masked.get(url) or self._fingerprint(privacy.without_passwords(request)).hex()
        if (answers := self._answers.get(key)) is None:
            return None
        pages = [each for name, each in answers.items() if not name.startswith(OF_A_LOGIN)]
        answer = answers.get(callback_name(request)) or max(pages or answers.values())
        record = answer.head.read()
        body = (record if answer.body == answer.head else answer.body.read()).body
        headers = record._replace(head=privacy.restore_echoes(request, record.head)).headers
        truncation = record.fields.get("WARC-Truncated")
        flags = [flag for flag, reason in TRUNCATIONS.items() if reason == truncation]
        request.meta["cache_timestamp"] = answer.time
        kind = responsetypes.from_args(headers=headers, url=url, body=body)
        return kind(url, status=record.status, headers=headers, body=body, flags=flags)

    def _add(self, fields: dict[str, str], answer: _Answer) -> None:
        answers, callback = self._answers.setdefault(fields[KEY], {}), fields[CALLBACK]
        answers[callback] = max(answer, answers.get(callback, answer))
        if MASK in (url := fields["WARC-Target-URI"]):
            self._masked[url] = fields[KEY]


def _answers_in(folder: Path) -> Iterator[tuple[dict[str, str], _Answer]]:
    bodies: dict[str, _Place] = {}
    revisits: list[tuple[dict[str, str], _Place | None]] = []
    for path in files_in(folder):
        for member in members(path):
            record, place = parse(member.content), _Place(path, member.start)
            fields = record.fields
            if fields["WARC-Type"] == "response":
                bodies[fields["WARC-Record-ID"]] = place
                has_failed = record.status >= 500 or record.status in (304, 407, 408, 429)
                # The frontier would wait, to ask again for a robots.txt that has failed.
                stalls = has_failed and fields["WARC-Target-URI"].endswith("/robots.txt")
                if not (stalls or REJECTED in fields):
                    is_sound = not (has_failed or "WARC-Truncated" in fields)
                    yield fields, _Answer(is_sound, _time(fields), place, place)
            elif fields["WARC-Type"] == "revisit" and REJECTED not in fields:
                needed = KEY, CALLBACK, "WARC-Target-URI", "WARC-Date", "WARC-Refers-To"
                revisits.append(
                    ({name: fields[name] for name in needed}, place if record.head else None)
                )
    # Another worker's file, with the original, may have come later.
    for fields, head in revisits:
        if (body := bodies.get(fields["WARC-Refers-To"])) is not None:
            yield fields, _Answer(True, _time(fields), head or body, body)


def _time(fields: dict[str, str]) -> float:
    return datetime.fromisoformat(fields["WARC-Date"].replace("Z", "+00:00")).timestamp()
