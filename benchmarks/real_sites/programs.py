"""Installs and runs the programs behind the sites."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks.real_sites.site import SetupError

HERE = Path(__file__).resolve().parent
#: PHP with no means to call out, whatever the program's own settings say.
PHP = (
    "php",
    "-dallow_url_fopen=0",
    "-ddisable_functions=mail,fsockopen,pfsockopen,stream_socket_client,curl_exec,curl_multi_exec",
    "-ddisplay_errors=0",
    "-dlog_errors=1",
)


def run(*command: str | Path, cwd: Path | None = None, **variables: str) -> str:
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise SetupError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def install_debian(packages: Sequence[str]) -> None:
    if not packages:
        return
    states = run("dpkg-query", "--show", "--showformat=${Package} ${db:Status-Status}\n")
    if missing := [name for name in packages if f"{name} installed" not in states.splitlines()]:
        apt = "apt-get", "-o", "DPkg::Lock::Timeout=600", "install", "-y", "--no-install-recommends"
        run(*apt, *missing, DEBIAN_FRONTEND="noninteractive")


def install_python(folder: Path, *requirements: str) -> None:
    run(sys.executable, "-m", "venv", folder / "venv")
    run(python_of(folder), "-m", "pip", "install", "--no-compile", *requirements, PYTHONPATH="")


def python_of(folder: Path) -> Path:
    return folder / "venv/bin/python"


@contextmanager
def daemon(
    *command: str | Path, cwd: Path, address: int | Path, **variables: str
) -> Iterator[None]:
    """Run a server, which is ready once it listens at `address`: a port or a socket's file."""
    log = cwd / f"{Path(command[0]).name}.log"
    with log.open("w") as output:
        # A group of its own, so that its workers can be stopped with it.
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + 120
        while not _listens(address):
            if process.poll() is not None or time.monotonic() > deadline:
                raise SetupError(f"{command[0]} did not start. See {log}")
            time.sleep(0.1)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
        process.wait()


def _listens(address: int | Path) -> bool:
    local = isinstance(address, Path)
    with socket.socket(socket.AF_UNIX if local else socket.AF_INET) as client:
        return client.connect_ex(str(address) if local else ("127.0.0.1", address)) == 0


def php_server(
    folder: Path, port: int, root: Path, *router: Path, **variables: str
) -> AbstractContextManager[None]:
    command = *PHP, "-dopcache.enable_cli=1", "-S", f"127.0.0.1:{port}", "-t", root, *router
    return daemon(*command, cwd=folder, address=port, PHP_CLI_SERVER_WORKERS="2", **variables)


class DjangoProject:
    """A package in projects/, run by a site's own Python with the site's folder as its own."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._variables = {
            "PYTHONPATH": str(HERE / "projects"),
            "DJANGO_SETTINGS_MODULE": f"{name}.settings",
        }

    def manage(self, folder: Path, *arguments: str) -> str:
        return run(python_of(folder), "-m", "django", *arguments, cwd=folder, **self._variables)

    def fill(self, folder: Path, content: str) -> list[str]:
        """Give `content`, which is JSON, to the project's `fill`. Return its pages' paths."""
        (folder / "content.json").write_text(content, encoding="utf-8")
        self.manage(folder, "migrate", "--run-syncdb")
        code = f"from {self._name}.fill import fill; from common import run_fill; run_fill(fill)"
        return self.manage(folder, "shell", "--verbosity=0", "--command", code).splitlines()

    def serve(self, folder: Path, port: int) -> AbstractContextManager[None]:
        command = python_of(folder), "-m", "django", "runserver", "--noreload", f"127.0.0.1:{port}"
        return daemon(*command, cwd=folder, address=port, **self._variables)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self, status: int, headers: Sequence[tuple[str, str]], body: bytes) -> None:
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("connection", "content-length", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def handle(self) -> None:
        # A crawl that is stopped drops its connections.
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *arguments: object) -> None:
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def thread_server(handler: type[Handler], port: int = 0) -> Iterator[int]:
    with _Server(("127.0.0.1", port), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
