"""Starts the workers, restarts those that die, and decides how the run has ended."""

import signal
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ...frontier.shortfall import RUN_OUT
from ...stores.errors import STORE_ERRORS
from ...stores.folders import SERVER, SERVER_ROOM, WorkerFolder, has_room, has_undelivered_items
from .plan import Plan
from .process import WorkerProcess
from .progress import RunProgress

_POLL = 0.1
_ROOM_INTERVAL = 1.0
#: So that the ``%(time)s`` in a feed's URI differs, it is at least a second.
RESTART_DELAY = 1.0
#: The run ends when a worker dies so many times in a row, each within so many seconds.
MAX_DEATHS, SHORT_LIFE = 3, 60.0
#: The reasons for closing that concern only the one process.
_LIKE_DEATH = ("shutdown", "memusage_exceeded")


class Supervisor:
    def __init__(self, plan: Plan, lock: int, progress: RunProgress) -> None:
        self._plan = plan
        self._lock = lock
        self._progress = progress
        self._alive: list[WorkerProcess] = []
        #: When each worker that is not running is to start.
        self._due: dict[WorkerFolder, float] = {}
        self._deaths: Counter[WorkerFolder] = Counter()
        self._room_checked_at = time.monotonic()
        self._signals = 0
        self._is_stopping = False
        self.restarts = 0
        #: Why the run has ended: "finished", "worker_died", or the first other reason of a worker.
        self.reason = "finished"
        #: The first worker that has failed, and what is to be said of it.
        self.failure: tuple[WorkerProcess, str] | None = None

    @property
    def is_interrupted(self) -> bool:
        return self._signals > 0

    def run(self) -> None:
        plan = self._plan
        spare = [each for each in WorkerFolder.all_in(plan.folder) if each.number > plan.workers]
        with self._counting_signals():
            try:
                # An earlier run had more workers. These start only to deliver their items.
                self._watch([each for each in spare if has_undelivered_items(each.path)])
                self._watch([WorkerFolder(plan.folder, n + 1) for n in range(plan.workers)])
            finally:
                for worker in self._alive:
                    worker.ask_to_stop()

    def _watch(self, folders: list[WorkerFolder]) -> None:
        self._due = dict.fromkeys(folders, 0.0)
        while self._alive or (self._due and not self._is_stopping):
            self._obey_signals()
            self._start_due()
            time.sleep(_POLL)
            for worker in [each for each in self._alive if each.exit_code is not None]:
                self._alive.remove(worker)
                self._ended(worker)
            self._watch_room()
            self._progress.update(self._alive)

    def _obey_signals(self) -> None:
        if self._signals and not self._is_stopping:
            self._progress.tell("Stopping when the downloads have ended. Ctrl-C again stops now.")
            self._stop("shutdown")
        if self._signals > 1:
            for worker in self._alive:
                worker.kill()

    def _start_due(self) -> None:
        for folder, due in list(self._due.items()):
            if due <= time.monotonic() and not self._is_stopping:
                del self._due[folder]
                if due > 0:
                    self.restarts += 1
                self._alive.append(worker := WorkerProcess(self._plan, folder, self._lock))
                if self._is_spare(folder):
                    worker.ask_to_stop()

    def _watch_room(self) -> None:
        """Stop the run when a disk is full. Workers would only wait, or go on without logs."""
        if self._alive and time.monotonic() >= self._room_checked_at + _ROOM_INTERVAL:
            self._room_checked_at = time.monotonic()
            self._check_room(self._alive[0])  # The folders of all are side by side.

    def _check_room(self, worker: WorkerProcess) -> None:
        needs = {
            self._plan.folder / SERVER: SERVER_ROOM,
            worker.folder.path: 0,
            worker.log.parent: 0,
        }
        for folder, needed in needs.items():
            if not has_room(folder, needed):
                self._fail(worker, "disk_full", f"cannot go on, since the disk of {folder} is full")

    def _ended(self, worker: WorkerProcess) -> None:
        worker.ask_to_stop()  # It closes the pipe.
        stats, code = worker.stats(), worker.exit_code or 0
        self._progress.add(stats)
        reason = stats.get("finish_reason")
        if code or reason is None:  # With a full disk, it can neither log why nor leave its stats.
            self._check_room(worker)
        if reason is None or code < 0:
            with suppress(*STORE_ERRORS):  # Then its claims run out by themselves.
                self._plan.backend.end_claims(worker.pid)
            self._died(worker, has_started=bool(stats))
        elif code and reason in RUN_OUT:
            # The whole crawl has run out of work, so the others end by themselves.
            if self.failure is None:
                self.failure, self.reason = (worker, f"has closed with {reason}"), reason
        elif code:
            self._fail(worker, reason, f"has failed, and closed with {reason}")
        elif reason in _LIKE_DEATH and not self._is_spare(worker.folder):
            self._died(worker, has_started=True, how=f"has closed with {reason}")
        elif reason != "finished" and not self._is_spare(worker.folder):
            self._stop(reason)

    def _died(self, worker: WorkerProcess, *, has_started: bool, how: str = "") -> None:
        folder, how = worker.folder, how or worker.ending()
        is_first = folder not in self._deaths
        self._deaths[folder] = self._deaths[folder] + 1 if worker.age < SHORT_LIFE else 0
        if self._is_stopping or self._signals:
            return
        if is_first and not has_started and (worker.exit_code or 0) >= 0:
            self._fail(worker, "worker_died", "cannot start")
        elif self._deaths[folder] >= MAX_DEATHS:
            self._fail(worker, "worker_died", f"has died {MAX_DEATHS} times in a row, and {how}")
        else:
            self._progress.tell(f"Worker {folder.number} {how}, and is started again.")
            self._due[folder] = time.monotonic() + RESTART_DELAY

    def _fail(self, worker: WorkerProcess, reason: str, what: str) -> None:
        if self.failure is None:
            self.failure, self.reason = (worker, what), reason
        self._stop(reason)

    def _stop(self, reason: str) -> None:
        if not self._is_stopping:
            self._is_stopping, self.reason = True, reason
            for worker in self._alive:
                worker.ask_to_stop()

    def _is_spare(self, folder: WorkerFolder) -> bool:
        return folder.number > self._plan.workers

    @contextmanager
    def _counting_signals(self) -> Iterator[None]:
        def count(*_: object) -> None:
            self._signals += 1

        numbers = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
        # One that is ignored, as under nohup, stays so.
        heard = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
        before = {number: signal.signal(number, count) for number in heard}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
