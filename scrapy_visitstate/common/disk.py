"""Waits until files are on the disk, so that a power cut cannot undo what a commit relies on."""

import errno
import os
from collections.abc import Iterable
from pathlib import Path

#: Any other error means that the file is gone, or is not one that can be waited for.
_LOSSES = errno.EIO, errno.ENOSPC, errno.EDQUOT


def sync_files(paths: Iterable[Path]) -> None:
    for path in filter(Path.is_file, paths):
        try:
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        except OSError as error:
            if error.errno in _LOSSES:
                raise OSError(error.errno, error.strerror, str(path)) from None
