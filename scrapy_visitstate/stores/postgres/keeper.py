"""Stops a job's own PostgreSQL once nothing uses it, even if all its users were killed.

It also runs as a script, and so imports only the standard library. All that it knows comes from
locks on files in the server's folder, which the system lets go of when their holders die.
"""

import fcntl
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

#: Held by whoever starts the server, stops it or becomes one of its users.
CHANGING = "changing.lock"
#: Shared by the processes that use the server.
USERS = "users.lock"
#: Held by the server's own processes, and by the script.
RUNNING, KEEPER = "running.lock", "keeper.lock"
POLL = 0.02
_INTERVAL = 1.0


@contextmanager
def locked(path: Path, kind: int = fcntl.LOCK_EX) -> Iterator[int]:
    """Lock the file, and yield its descriptor. A process that inherits that holds the lock too."""
    descriptor = os.open(path, os.O_RDWR)  # Making it would get in the way of a deletion.
    try:
        fcntl.flock(descriptor, kind)
        yield descriptor
    finally:
        os.close(descriptor)


def is_locked(path: Path, against: int = fcntl.LOCK_SH) -> bool:
    try:
        with locked(path, against | fcntl.LOCK_NB):
            return False
    except BlockingIOError:
        return True


def server_facts(folder: Path) -> list[str]:
    """Read postmaster.pid. Its first line is the process id, and its last is the state."""
    try:
        return (folder / "data/postmaster.pid").read_text(encoding="latin-1").splitlines()
    except FileNotFoundError:
        return []


def stop_if_unused(folder: Path) -> bool:
    """Stop the server if it has no users, and return whether so. The caller holds ``CHANGING``."""
    if is_locked(folder / USERS, fcntl.LOCK_EX):
        return False
    is_asked = False
    while is_locked(folder / RUNNING):
        if not is_asked and (facts := server_facts(folder)):
            is_asked = True
            with suppress(ProcessLookupError):
                os.kill(int(facts[0]), signal.SIGINT)  # PostgreSQL's fast, clean shutdown.
        time.sleep(POLL)
    return True


def _keep(folder: Path, own_lock: int) -> None:
    # PostgreSQL stops by itself if its folder is deleted.
    with suppress(FileNotFoundError):
        while True:
            time.sleep(_INTERVAL)
            with locked(folder / CHANGING):
                if stop_if_unused(folder):
                    os.close(own_lock)  # The next user must find that there is no keeper.
                    return


if __name__ == "__main__" and os.fork() == 0:
    _keep(Path(sys.argv[1]), int(sys.argv[2]))
