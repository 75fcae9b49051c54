"""Builds each site once, and lets one process at a time serve it."""

from __future__ import annotations

import fcntl
import shutil
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from benchmarks.real_sites.programs import install_debian
from benchmarks.real_sites.site import RealPage, SetupError
from benchmarks.real_sites.sites import SITES


class Home:
    """A site's folder in the cache. The lock beside it holds the port of a shared server."""

    def __init__(self, cache: Path, name: str) -> None:
        cache.mkdir(parents=True, exist_ok=True)
        self.name = name
        self.site = SITES[name]
        self._folder = cache.resolve() / name
        self._lock_file = cache / f"{name}.lock"
        #: Written last, so that it marks a finished build.
        self.list_file = self._folder / "real-pages.tsv"

    def real_pages(self) -> list[RealPage]:
        lines = self.list_file.read_text(encoding="utf-8").splitlines()
        return [RealPage(*line.split("\t")) for line in lines]

    @contextmanager
    def shared(self, port: int, rebuild: bool) -> Iterator[int]:
        """Serve the site for other processes."""
        with self._lock_file.open("a+") as lock:
            if served_at := _take_or_read(lock):
                raise SetupError(f"{self.name} is served already, on port {served_at}")
            with self._served(port, rebuild) as served_at:
                print(served_at, file=lock, flush=True)
                try:
                    yield served_at
                finally:
                    lock.truncate(0)

    @contextmanager
    def visited(self, rebuild: bool) -> Iterator[int]:
        """The port of the shared server, or else of one that is started for this visit."""
        with self._lock_file.open("a+") as lock:
            served_at = _take_or_read(lock)
            if not served_at:
                with self._served(0, rebuild) as port:
                    yield port
            elif rebuild:
                raise SetupError(f"{self.name} cannot be rebuilt while it is served")
            else:
                yield served_at

    @contextmanager
    def _served(self, port: int, rebuild: bool) -> Iterator[int]:
        install_debian(self.site.debian_packages)
        if rebuild or not self.list_file.exists():
            self._build()
        # A port that is taken would pass for the site's own.
        try:
            with socket.create_server(("127.0.0.1", port)) as trial:
                port = trial.getsockname()[1]
        except OSError as error:
            raise SetupError(f"Cannot serve on port {port}: {error.strerror}") from error
        with self.site.serve(self._folder, port):
            yield port

    def _build(self) -> None:
        began = time.monotonic()
        if self._folder.exists():
            shutil.rmtree(self._folder)
        self._folder.mkdir()
        lines = [f"{page.path}\t{page.pattern}\n" for page in self.site.build(self._folder)]
        self.list_file.write_text("".join(lines), encoding="utf-8")
        print(f"Built {self.name} in {time.monotonic() - began:.0f} s", file=sys.stderr)


def _take_or_read(lock: IO[str]) -> int | None:
    """Wait until the lock is ours, or until its holder names a port."""
    while True:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.seek(0)
            if port := lock.read():
                return int(port)
            time.sleep(0.5)
        else:
            lock.truncate(0)
            return None
