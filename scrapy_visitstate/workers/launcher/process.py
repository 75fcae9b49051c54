"""One worker's process: a ``scrapy crawl``, with its log and its stats."""

import json
import os
import re
import signal
import subprocess
import time
from typing import Any

from ...stores.errors import hide_database_urls
from ...stores.folders import (
    LAUNCH_NAME,
    STATS,
    WORKER_COUNT,
    WorkerFolder,
    make_private_folder,
    private,
)
from .plan import Plan

_TAIL_LINES, _TAIL_BYTES = 15, 50_000
_RECORD_START = re.compile(r"(?m)^(?=.*\b(?:DEBUG|INFO|WARNING|ERROR|CRITICAL): |Traceback \()")
_ERROR = re.compile(r".*\b(ERROR|CRITICAL): |Traceback \(")


class WorkerProcess:
    def __init__(self, plan: Plan, folder: WorkerFolder, lock: int) -> None:
        self.folder = folder
        self.log = plan.log(folder)
        self._stats = folder.path / STATS
        make_private_folder(folder.path)
        self.log.parent.mkdir(parents=True, exist_ok=True)
        self._stats.unlink(missing_ok=True)
        self._began = time.monotonic()
        # The user's own LOG_FILE has the mode that Scrapy would give it.
        with open(self.log, "ab", opener=None if plan.settings["LOG_FILE"] else private) as log:
            self._log_start = log.tell()
            # In a session of its own, it gets one request to stop, and not also the terminal's.
            self._process = subprocess.Popen(
                plan.command(folder),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=os.environ | {WORKER_COUNT: str(plan.workers), LAUNCH_NAME: plan.name},
                pass_fds=[lock],
                start_new_session=True,
            )
        self.pid = self._process.pid

    @property
    def exit_code(self) -> int | None:
        """The process's exit code: negative for a signal, and None while it runs."""
        return self._process.poll()

    @property
    def age(self) -> float:
        return time.monotonic() - self._began

    def stats(self) -> dict[str, Any]:
        """Read its stats, which are empty until its crawl has started."""
        try:
            return dict(json.loads(self._stats.read_bytes()))
        except (FileNotFoundError, ValueError):
            return {}

    def ask_to_stop(self) -> None:
        assert self._process.stdin is not None
        self._process.stdin.close()

    def kill(self) -> None:
        self._process.kill()

    def ending(self) -> str:
        if (code := self._process.returncode) < 0:
            return f"was killed by signal {-code} ({signal.strsignal(-code)})"
        return f"exited with code {code}"

    def last_words(self) -> list[str]:
        """Return the last error that it has logged, or else the end of a log that breaks off."""
        with self.log.open("rb") as log:
            log.seek(max(self._log_start, self.log.stat().st_size - _TAIL_BYTES))
            text = log.read(_TAIL_BYTES).decode(errors="replace").strip()
        errors = [record for record in _RECORD_START.split(text) if _ERROR.match(record)]
        if errors and self._process.returncode >= 0:  # A signal leaves no error.
            text = errors[-1].strip()
        elif self._process.returncode == 0 and "finish_reason" in self.stats():
            return []
        return [hide_database_urls(line) for line in text.splitlines()[-_TAIL_LINES:]]
