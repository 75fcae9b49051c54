"""Serves the page, and the data behind it, on the loopback interface."""

import os
import re
import secrets
import sys
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl

from ...stores.errors import STORE_ERRORS
from ..errors import CommandError
from ..job.answers import to_json
from . import metrics
from .views import Views

ADDRESS = "127.0.0.1"
#: An environment variable, since any user can read a process's arguments.
METRICS_TOKEN = "SCRAPY_VISITSTATE_METRICS_TOKEN"
_GOOD_TOKEN = re.compile(r"[!-~]{16,}")
_NO_TOKEN = (
    "The token is missing or out of date. Open the whole URL that scrapy visitstate dashboard "
    f"printed. For Prometheus, set {METRICS_TOKEN}."
)
#: Any other name may be a site's own, pointed at this machine to read the page (DNS rebinding).
#: The port is free, for tunnels.
_OUR_NAME = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_OTHER_NAME = f"Open this page at {ADDRESS} or localhost."
#: These are the same for every job, so they need no token.
_ASSETS = {
    "/style.css": ("style.css", "text/css"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
    **{
        f"/{name}.js": (f"{name}.js", "text/javascript")
        for name in ("page", "overview", "lists", "chart", "text", "orders")
    },
}
_VIEWS = {f"/api/{name}" for name in ("overview", "hosts", "host", "failed", "why", "find")}
_ORDER = "/api/order"
_LONGEST_ORDER = 64 * 1024
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def read_metrics_token() -> str | None:
    token = os.environ.get(METRICS_TOKEN)
    if token is not None and not _GOOD_TOKEN.fullmatch(token):
        raise CommandError(f"{METRICS_TOKEN} must be 16 or more ASCII characters, with no spaces.")
    return token


class Dashboard(ThreadingTCPServer):
    """The server. It is no ``HTTPServer``, since that looks its own address up in DNS."""

    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # There it would let two servers share a port.

    def __init__(self, views: Views, port: int, metrics_token: str | None) -> None:
        super().__init__((ADDRESS, port), _Handler)
        self.views = views
        self.token = secrets.token_hex(24)
        self.url = f"http://{ADDRESS}:{self.server_address[1]}/?token={self.token}"
        self._metrics_token = metrics_token

    def admits(self, token: str, path: str) -> bool:
        known = [self.token]
        # This one lasts, and a scraper sends it to whoever has the port. So it opens nothing else.
        if path == "/metrics" and self._metrics_token is not None:
            known.append(self._metrics_token)
        return any(secrets.compare_digest(token.encode(), each.encode()) for each in known)


def _fields_of(text: str) -> dict[str, str]:
    return {name: value.replace("\0", "") for name, value in parse_qsl(text)}


class _Handler(BaseHTTPRequestHandler):
    server: Dashboard
    timeout = 30

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        question = _fields_of(query)
        token = question.pop("token", None) or self._bearer_token()
        if not self._is_our_name():
            self._fail(HTTPStatus.FORBIDDEN, _OTHER_NAME)
        elif path in _ASSETS:
            self._send_file(HTTPStatus.OK, *_ASSETS[path])
        elif not self.server.admits(token, path):
            self._ask_for_token(path)
        elif path == "/":
            self._send_file(HTTPStatus.OK, "index.html", "text/html")
        elif path in _VIEWS or path == "/metrics":
            self._answer(path, question)
        else:
            self._fail(HTTPStatus.NOT_FOUND, "There is no such page.")

    def do_POST(self) -> None:
        """Take an order. No other site's page can send the header, even if it knows the token."""
        own_origin = f"http://{self.headers.get('Host')}"
        length = self.headers.get("Content-Length", "")
        if not re.fullmatch(r"[0-9]{1,9}", length) or int(length) > _LONGEST_ORDER:
            self._fail(HTTPStatus.BAD_REQUEST, f"An order has up to {_LONGEST_ORDER:,} bytes.")
            return
        body = self.rfile.read(int(length)).decode(errors="replace")
        if not self._is_our_name():
            self._fail(HTTPStatus.FORBIDDEN, _OTHER_NAME)
        elif self.headers.get("Origin", own_origin) != own_origin:
            self._fail(HTTPStatus.FORBIDDEN, "Only the dashboard's own page may give orders.")
        elif not self.server.admits(self._bearer_token(), _ORDER):
            self._fail(HTTPStatus.UNAUTHORIZED, _NO_TOKEN)
        elif self.path != _ORDER:
            self._fail(HTTPStatus.NOT_FOUND, "There is no such page.")
        else:
            self._answer(_ORDER, _fields_of(body))

    def log_message(self, *arguments: Any) -> None:
        pass

    def _is_our_name(self) -> bool:
        names = self.headers.get_all("Host", [])
        return len(names) == 1 and _OUR_NAME.fullmatch(names[0]) is not None

    def _bearer_token(self) -> str:
        scheme, _, token = self.headers.get("Authorization", "").partition(" ")
        return token.strip() if scheme.lower() == "bearer" else ""

    def _ask_for_token(self, path: str) -> None:
        if path == "/":
            self._send_file(HTTPStatus.UNAUTHORIZED, "locked.html", "text/html")
        else:
            self._fail(HTTPStatus.UNAUTHORIZED, _NO_TOKEN)

    def _answer(self, path: str, question: dict[str, str]) -> None:
        views = self.server.views
        try:
            if path == "/metrics":
                kind, body = metrics.CONTENT_TYPE, metrics.render(views.status())
            else:
                answer = getattr(views, path.removeprefix("/api/"))(question)
                kind, body = "application/json", to_json(answer).encode()
        except CommandError as error:
            self._fail(HTTPStatus.BAD_REQUEST, str(error))
        except STORE_ERRORS as error:
            self._fail(HTTPStatus.SERVICE_UNAVAILABLE, f"The job is out of reach: {error}")
        else:
            self._send(HTTPStatus.OK, kind, body)

    def _fail(self, status: HTTPStatus, message: str) -> None:
        self._send(status, "application/json", to_json({"error": message}).encode())

    def _send_file(self, status: HTTPStatus, name: str, kind: str) -> None:
        self._send(status, kind, (files(__package__) / "static" / name).read_bytes())

    def _send(self, status: HTTPStatus, kind: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        if status == HTTPStatus.UNAUTHORIZED:
            self.send_header("WWW-Authenticate", "Bearer")
        for name, value in _HEADERS.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
