"""Stands in front of a site for one crawl, and notes every request that arrives."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException

from benchmarks.real_sites.programs import Handler, thread_server


@dataclass
class Fetch:
    method: str
    path: str
    #: 0 until it is answered.
    status: int = 0


@contextmanager
def relay(site_port: int) -> Iterator[tuple[str, list[Fetch]]]:
    """Give the origin to crawl, and its fetches in the order of their arrival."""
    fetches: list[Fetch] = []

    class Relay(Handler):
        def do_GET(self) -> None:
            fetch = Fetch(self.command, self.path)
            fetches.append(fetch)
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            try:
                with closing(HTTPConnection("127.0.0.1", site_port, timeout=120)) as site:
                    site.request(self.command, self.path, sent or None, dict(self.headers))
                    response = site.getresponse()
                    fetch.status, headers = response.status, response.getheaders()
                    body = response.read()
            except (OSError, HTTPException):
                fetch.status, headers, body = 502, [], b""
            self.answer(fetch.status, headers, body)

        do_HEAD = do_POST = do_GET

    with thread_server(Relay) as port:
        yield f"http://127.0.0.1:{port}", fetches
