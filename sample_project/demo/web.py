"""Serve the demo's sites, and log each request as the server sees it."""

from __future__ import annotations

import socket
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from threading import Lock, Thread
from typing import Any

from demo import sites
from demo.sites import SITES, Site

LOOPBACK = "127.0.0.1"
_RESPONSE_TIME = 0.02


@dataclass(frozen=True)
class Hit:
    host: str
    address: str
    path: str
    status: int | None  # None: the connection was dropped
    start: float
    end: float


class DemoWeb(ExitStack):
    """Serves from its creation until it is closed, on ports that the system picks."""

    def __init__(self, *, one_address: bool = False) -> None:
        super().__init__()
        self.log: list[Hit] = []
        self._lock = Lock()
        self._began = time.monotonic()
        self.addresses = {
            site.name: site.address if not one_address and _can_bind(site.address) else LOOPBACK
            for site in SITES.values()
            if site.address
        }
        self._ports = {name: self._open_port(SITES[name]) for name in self.addresses}

    def url(self, site: Site, path: str) -> str:
        return f"http://{site.name}:{self._ports.get(site.name, 80)}{path}"

    def now(self) -> float:
        return time.monotonic() - self._began

    def answer(self, site: Site, path: str, start: float) -> tuple[int | None, str]:
        with self._lock:
            status, body = self._response(site, path)
            # Logged before the answer is sent, so a busy machine cannot make a rest look short.
            address = self.addresses[site.name]
            self.log.append(Hit(site.name, address, path, status, start, self.now()))
        return status, body

    def _response(self, site: Site, path: str) -> tuple[int | None, str]:
        if path == "/robots.txt":
            return (200, f"User-agent: *\n{site.robots}\n") if site.robots else (404, "")
        earlier = [hit for hit in self.log if hit.host == site.name and hit.path != "/robots.txt"]
        if len(earlier) >= sites.GOOD_PAGES_BEFORE_TROUBLE:
            failed = [hit for hit in earlier if hit.status in {None, 429}]
            if site.trouble == "flaky" and len(failed) < sites.DROPPED_CONNECTIONS:
                return None, ""
            if site.trouble == "throttling" and (
                not failed or self.now() < failed[0].end + sites.RETRY_AFTER
            ):
                return 429, ""
        accepted = [hit.start for hit in earlier if hit.status == 200]
        if site.trouble == "limited" and accepted and self.now() < accepted[-1] + sites.LEAST_GAP:
            return 429, ""
        path = path.partition("?")[0]
        paths = site.paths + (sites.PRIVATE_PATHS if "Disallow" in (site.robots or "") else [])
        if path not in paths:
            return 404, ""
        targets = [*paths, self.url(sites.OFFSITE, "/")]
        links = "".join(f'<a href="{to}">{to}</a>' for to in targets)
        if site.trouble == "copies":
            links += f'<a href="{path}?view=print">Print</a>'
        return 200, f"<!doctype html><title>{site.name}{path}</title><h1>This is {path}</h1>{links}"

    def _open_port(self, site: Site) -> int:
        any_port = (self.addresses[site.name], 0)
        if site.trouble == "dead":
            # Bound, so that no other program gets the port, but never listening.
            closed = self.enter_context(socket.socket())
            closed.bind(any_port)
            return int(closed.getsockname()[1])
        # Not HTTPServer, which asks DNS for the name of its address.
        server = self.enter_context(ThreadingTCPServer(any_port, partial(_Handler, self, site)))
        server.daemon_threads = True
        Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        self.callback(server.shutdown)
        return server.server_address[1]


class _Handler(BaseHTTPRequestHandler):
    def __init__(self, web: DemoWeb, site: Site, *args: Any) -> None:
        self.web = web
        self.site = site
        super().__init__(*args)

    def do_GET(self) -> None:
        start = self.web.now()
        time.sleep(_RESPONSE_TIME)
        status, body = self.web.answer(self.site, self.path, start)
        if status is None:
            return
        content = body.encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain" if self.path.endswith("txt") else "text/html")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Connection", "close")
        if status == 429 and self.site.trouble == "throttling":
            self.send_header("Retry-After", str(sites.RETRY_AFTER))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *args: Any) -> None:
        """Stay quiet: `DemoWeb.log` has it all."""


def _can_bind(address: str) -> bool:
    """Linux has all of 127.0.0.0/8 to offer; macOS has only 127.0.0.1 by default."""
    with socket.socket() as probe:
        try:
            probe.bind((address, 0))
        except OSError:
            return False
    return True
