"""Makes and parses WARC records, each as a gzip member of its own."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timezone
from http.client import responses as reasons
from importlib.metadata import distributions
from io import BytesIO
from typing import Any, NamedTuple

import scrapy
from isal import igzip
from scrapy import Request
from scrapy.http import Headers, Response
from scrapy.settings import BaseSettings
from w3lib.http import headers_raw_to_dict
from warcio.recordloader import ArcWarcRecordLoader
from warcio.statusandheaders import StatusAndHeaders, StatusAndHeadersParser
from warcio.utils import Digester
from warcio.warcwriter import WARCWriter

from ...engine.meta import IS_LOGIN
from . import privacy
from .privacy import Header

#: Fields of our own, by which a replay finds a response: the fingerprint of its request, the name
#: of its callback, and why the crawl did not take it for the page, if it did not.
KEY = "Visitstate-Fingerprint"
CALLBACK = "Visitstate-Callback"
REJECTED = "Visitstate-Rejected"
#: Begins the name of the callback for a login's steps and checks, which may see what a guest sees.
OF_A_LOGIN = "login/"
#: For each of Scrapy's flags that says that a body is incomplete, the value of WARC-Truncated.
TRUNCATIONS = {"dataloss": "disconnect", "download_stopped": "length"}
_PROFILE = "http://netpreserve.org/warc/1.1/revisit/"


class Original(NamedTuple):
    """The record that has a page's body, for revisit records to refer to. The order is stored."""

    file: str
    record_id: str
    date: str
    digest: str
    #: The values of ETag and Last-Modified that are known to stand for that body.
    validators: list[str]


@dataclass(slots=True)
class Capture:
    """A request and its response, before any middleware has changed that."""

    request: Request
    response: Response
    key: str
    date: str
    #: Made at once, since middlewares and features go on to change the headers in place.
    sent: list[Header]
    received: list[Header]
    digest: str
    record_id: str

    @classmethod
    def of(cls, request: Request, response: Response, key: str, time: float) -> "Capture":
        digest = Digester("sha1")
        digest.update(response.body)
        return cls(
            request,
            response,
            key,
            datetime.fromtimestamp(time, timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            privacy.request_headers(request),
            privacy.response_headers(request, response.headers),
            str(digest),
            StatusAndHeadersParser.make_warc_id(),
        )

    @property
    def truncation(self) -> str | None:
        return next(filter(None, map(TRUNCATIONS.get, self.response.flags)), None)


class Parsed(NamedTuple):
    """A record: its WARC fields, and the HTTP head and body in its block."""

    fields: dict[str, str]
    head: bytes
    body: bytes

    @property
    def status(self) -> int:
        return int(self.head.split(None, 2)[1])

    @property
    def headers(self) -> Headers:
        return Headers(headers_raw_to_dict(self.head.partition(b"\r\n")[2]))


class _HttpHead(StatusAndHeaders):  # type: ignore[misc]
    def compute_headers_buffer(self, header_filter: object = None) -> None:
        """Keep the bytes, where warcio would percent-encode a whole value that is not ASCII."""
        self.headers_buff = self.to_bytes(encoding="latin-1")


class RecordEncoder:
    def __init__(self, spider_name: str, settings: BaseSettings) -> None:
        self._buffer = BytesIO()
        # Its own gzip is zlib's slowest level, which takes many times as long as ISA-L.
        self._writer = WARCWriter(self._buffer, gzip=False, warc_version="1.1")
        self._info_id = ""
        ours = next((each.version for each in distributions(name="scrapy-visitstate")), "unknown")
        self._info = {
            "software": f"scrapy-visitstate/{ours} Scrapy/{scrapy.__version__}",
            "format": "WARC File Format 1.1",
            "isPartOf": spider_name,
            "robots": "obey" if settings.getbool("ROBOTSTXT_OBEY") else "ignore",
            "http-header-user-agent": settings["USER_AGENT"],
        }

    def warcinfo(self, filename: str) -> bytes:
        """Return the first record of a file. The records that follow refer to it."""
        record = self._writer.create_warcinfo_record(filename, self._info)
        self._info_id = record.rec_headers["WARC-Record-ID"]
        return self._member(record)

    def exchange(self, capture: Capture, notes: dict[str, str], same_as: Original | None) -> bytes:
        """Return a response or revisit record with the fields ``notes``, and its request."""
        url = privacy.target_url(capture.request)
        shared = {"WARC-Date": capture.date, "WARC-Warcinfo-ID": self._info_id}
        fields = shared | notes | {"WARC-Record-ID": capture.record_id, KEY: capture.key}
        if same_as is None:
            answer = self._response(capture, url, fields)
        else:
            answer = self._revisit(capture, url, fields, same_as)
        return self._member(answer) + self._member(self._request(capture, url, shared))

    def _response(self, capture: Capture, url: str, fields: dict[str, str]) -> Any:
        fields["WARC-Payload-Digest"] = capture.digest
        if capture.truncation:
            fields["WARC-Truncated"] = capture.truncation
        return self._record(url, "response", fields, _response_head(capture), capture.response.body)

    def _revisit(self, capture: Capture, url: str, fields: dict[str, str], first: Original) -> Any:
        is_304 = capture.response.status == 304
        profile = "server-not-modified" if is_304 else "identical-payload-digest"
        fields |= {
            "WARC-Profile": _PROFILE + profile,
            "WARC-Refers-To": first.record_id,
            "WARC-Refers-To-Target-URI": url,
            "WARC-Refers-To-Date": first.date,
            "WARC-Payload-Digest": first.digest,
        }
        # Given the head of a 304, pywb would replay that in place of the page.
        return self._record(url, "revisit", fields, None if is_304 else _response_head(capture))

    def _request(self, capture: Capture, url: str, fields: dict[str, str]) -> Any:
        fields["WARC-Concurrent-To"] = capture.record_id
        if capture.request.body:  # No rule could tell every credential in it.
            fields["WARC-Truncated"] = "unspecified"
        host, _, path = url.partition("://")[2].partition("/")
        headers = [("Host", host), *capture.sent]
        head = _HttpHead(f"/{path} HTTP/1.1", headers, protocol=capture.request.method)
        return self._record(url, "request", fields, head)

    def _record(
        self, url: str, kind: str, fields: dict[str, str], head: _HttpHead | None, body: bytes = b""
    ) -> Any:
        return self._writer.create_warc_record(
            url, kind, BytesIO(body), len(body), warc_headers_dict=fields, http_headers=head
        )

    def _member(self, record: Any) -> bytes:
        try:
            self._writer.write_record(record)
            return igzip.compress(self._buffer.getvalue(), mtime=0)
        finally:
            self._buffer.seek(0)
            self._buffer.truncate()


def parse(content: bytes) -> Parsed:
    record = ArcWarcRecordLoader().parse_record_stream(
        BytesIO(content), known_format="warc", no_record_parse=True
    )
    head, _, body = record.raw_stream.read().partition(b"\r\n\r\n")
    return Parsed(dict(record.rec_headers.headers), head, body)


def validators_in(headers: Iterable[Header]) -> list[str]:
    return [value for name, value in headers if name in ("Etag", "Last-Modified")]


def is_web(request: Request) -> bool:
    return request.url.startswith(("http://", "https://"))


def callback_name(request: Request) -> str:
    name = str(getattr(request.callback, "__name__", "parse"))
    return OF_A_LOGIN + name if IS_LOGIN in request.meta else name


def _response_head(capture: Capture) -> _HttpHead:
    """Describe the body as it is stored: its chunks have been joined, and it may be cut short."""
    response, status = capture.response, capture.response.status
    headers = [each for each in capture.received if each[0] != "Transfer-Encoding"]
    if capture.request.method != "HEAD" and status not in (204, 304):
        headers = [each for each in headers if each[0] != "Content-Length"]
        headers.append(("Content-Length", str(len(response.body))))
    protocol = "HTTP/1.0" if response.protocol == "HTTP/1.0" else "HTTP/1.1"  # WARC has no other.
    return _HttpHead(f"{status} {reasons.get(status, '')}", headers, protocol=protocol)
