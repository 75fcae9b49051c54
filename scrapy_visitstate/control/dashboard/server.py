"""Serves the page, and the data behind it, on the loopback interface."""

import re
import sys
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from itertools import islice
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qs

from ...core.origins import Target, parse_target
from ...core.status.tasks import TaskState
from ...stores.backend import Backend
from ...stores.errors import STORE_ERRORS
from ..errors import CommandError, Misuse
from ..job.answers import Fingerprints, explained, host_detail, task_facts, tasks_in, to_json
from ..job.job import Job, open_job
from ..job.status import history, read_status

_ROWS = 8
#: The tasks that are read to find some that are not finished.
_TASKS_READ = 2000
#: However many pages are open, overviews take at most this share of the time.
_SHARE = 0.1
_LONGEST_PAUSE = 60.0
ADDRESS = "127.0.0.1"
#: Any other name may be a site's own, pointed at this machine to read the page (DNS rebinding).
#: The port is free, for tunnels.
_OUR_NAME = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_ASSETS = {
    "/": ("index.html", "text/html"),
    "/style.css": ("style.css", "text/css"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
    **{f"/{name}.js": (f"{name}.js", "text/javascript") for name in ("page", "chart", "text")},
}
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


class Answers:
    def __init__(self, backend: Backend, fingerprints: Fingerprints) -> None:
        self._backend = backend
        self._fingerprints = fingerprints
        self._lock = threading.Lock()
        self._overview: dict[str, Any] = {}
        self._expires = 0.0

    def overview(self, _: str) -> dict[str, Any]:
        with self._lock:
            if time.monotonic() >= self._expires:
                began = time.monotonic()  # Not this thread's time: a database may do the work.
                with open_job(self._backend) as job:
                    self._overview = _overview(job)
                self._expires = began + min((time.monotonic() - began) / _SHARE, _LONGEST_PAUSE)
            return self._overview

    def host(self, name: str) -> dict[str, Any]:
        try:
            target = parse_target(name)
        except ValueError as error:
            raise Misuse(str(error)) from None
        with open_job(self._backend) as job:
            return host_detail(job, target, _ROWS)

    def why(self, url: str) -> dict[str, Any]:
        with open_job(self._backend) as job:
            return explained(self._fingerprints.explain(job, url))


def _overview(job: Job) -> dict[str, Any]:
    now = job.archive.clock()
    troubled = [
        queue
        for trouble in ("broken", "purged", "frozen")
        for name in job.archive.newest_troubled(trouble, _ROWS)
        for queue in job.queues(Target(name))
        if queue.reason
    ]
    order = {TaskState.RUNNING: 0, TaskState.WAITING: 1, TaskState.FINISHED: 2}
    tasks = sorted(islice(tasks_in(job, None), _TASKS_READ), key=lambda task: order[task.state])
    return {
        "status": read_status(job),
        "history": [point._replace(time=round(point.time - now, 2)) for point in history(job)],
        "troubled": troubled,
        "tasks": [task_facts(task) for task in tasks[:_ROWS]],
    }


class Dashboard(ThreadingTCPServer):
    """Not ``HTTPServer``, which looks its own address up in DNS."""

    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # There it would let two servers share a port.

    def __init__(self, answers: Answers, port: int) -> None:
        super().__init__((ADDRESS, port), _Handler)
        self.url = f"http://{ADDRESS}:{self.server_address[1]}/"
        self.questions = {
            "/api/overview": answers.overview,
            "/api/host": answers.host,
            "/api/why": answers.why,
        }


class _Handler(BaseHTTPRequestHandler):
    server: Dashboard
    timeout = 30

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        names = self.headers.get_all("Host", [])
        if len(names) != 1 or not _OUR_NAME.fullmatch(names[0]):
            self._fail(HTTPStatus.FORBIDDEN, f"Open this page as {self.server.url}")
        elif path in _ASSETS:
            name, kind = _ASSETS[path]
            self._send(HTTPStatus.OK, kind, (files(__package__) / "static" / name).read_bytes())
        elif path in self.server.questions:
            self._answer(path, parse_qs(query).get("q", [""])[0])
        else:
            self._fail(HTTPStatus.NOT_FOUND, "There is no such page.")

    def log_message(self, *arguments: Any) -> None:
        pass

    def _answer(self, path: str, question: str) -> None:
        try:
            answer = self.server.questions[path](question)
        except CommandError as error:
            self._fail(HTTPStatus.BAD_REQUEST, str(error))
        except STORE_ERRORS as error:
            self._fail(HTTPStatus.SERVICE_UNAVAILABLE, f"The job cannot be read: {error}")
        else:
            self._send(HTTPStatus.OK, "application/json", to_json(answer).encode())

    def _fail(self, status: HTTPStatus, message: str) -> None:
        self._send(status, "application/json", to_json({"error": message}).encode())

    def _send(self, status: HTTPStatus, kind: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        for name, value in _HEADERS.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
