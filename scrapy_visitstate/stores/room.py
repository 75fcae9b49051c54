"""Tells whether a disk is full."""

import errno
import shutil
from pathlib import Path
from tempfile import TemporaryFile

from .errors import DiskFull

#: PostgreSQL crashes if it cannot begin a new file of its write-ahead log, which takes 16 MB.
SERVER_ROOM = 20 * 2**20
_TRIAL_BYTES = 2**16


def is_disk_full(error: Exception) -> bool:
    number = getattr(error, "errno", None)
    return (
        isinstance(error, DiskFull)
        or number in (errno.ENOSPC, errno.EDQUOT)
        or "disk is full" in str(error)  # SQLite's words.
    )


def has_room(folder: Path, needed: int = 0) -> bool:
    """True unless the folder is known to be full, or to have less than ``needed`` bytes free."""
    try:
        with TemporaryFile(dir=folder) as trial:  # The free space does not show a quota.
            trial.write(bytes(_TRIAL_BYTES))
        return shutil.disk_usage(folder).free >= needed
    except OSError as error:
        return not is_disk_full(error)
