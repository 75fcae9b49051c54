"""Locks a job's folder, for a crawl or for a command that edits it."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from ...common.logs import get_logger
from ..errors import StoreRefused

logger = get_logger(__name__)

LOCK = "visitstate.lock"
#: Held, around the other lock, by a command that edits a stopped crawl.
EDIT_LOCK = "visitstate-edit.lock"
_is_editing = ContextVar("is_editing", default=False)


class FolderInUse(StoreRefused):
    """A crawl is running on the folder."""


def lock(folder: Path, timeout: float = 1.0) -> sqlite3.Connection:
    """Take the folder for this crawl. The system lets go of the lock if the process dies.

    If a command is editing the job, wait for it.
    """
    holder = _hold(folder / LOCK, timeout)
    if holder is None and not _is_editing.get() and (folder / EDIT_LOCK).exists():
        if is_held(folder / EDIT_LOCK):
            logger.info("Waiting for a scrapy visitstate command to finish with %s", folder)
        with editing(folder):
            holder = _hold(folder / LOCK, timeout)
    if holder is None:
        raise FolderInUse(
            f"Another crawl is running on {folder}. Stop it, or set JOBDIR to another folder."
        )
    return holder


@contextmanager
def editing(folder: Path) -> Iterator[None]:
    """Hold the edit lock, however long it takes to get."""
    while (holder := _hold(folder / EDIT_LOCK, 0.5)) is None:
        pass
    token = _is_editing.set(True)
    try:
        yield
    finally:
        _is_editing.reset(token)
        holder.close()


def is_held(path: Path, timeout: float = 0.0) -> bool:
    """Whether anyone holds the lock. This test is too brief to keep anyone from taking it."""
    if not path.exists():
        return False
    with closing(
        sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", timeout=timeout, uri=True)
    ) as db:
        try:
            db.execute("PRAGMA schema_version")
        except sqlite3.OperationalError as error:
            if "locked" not in str(error):
                raise
            return True
    return False


def show_life(folder: Path) -> None:
    """Renew the lock's date, which shows that the crawl runs even while it commits nothing."""
    with suppress(OSError):
        os.utime(folder / LOCK)


def touch(path: Path) -> None:
    """Make a file for the folder's owner alone, even if it is root who asks."""
    if not path.exists():
        path.touch(0o600)
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            owner = path.parent.stat()
            with suppress(OSError):  # Some file systems have no owners.
                os.chown(path, owner.st_uid, owner.st_gid)


def _hold(path: Path, timeout: float) -> sqlite3.Connection | None:
    touch(path)
    holder = sqlite3.connect(path, timeout=timeout, isolation_level=None, check_same_thread=False)
    try:
        holder.execute("PRAGMA journal_mode = OFF")
        holder.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        holder.close()
        if "locked" not in str(error):
            raise
        return None
    return holder
