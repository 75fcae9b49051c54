"""What can go wrong with a store."""

import errno
import re
import sqlite3

from ..common.masking import masked

_DATABASE_URL = re.compile(r"(postgres(?:ql)?://)[^'\"]*")


class StoreRefused(Exception):
    """The store cannot be opened. Nothing in it has been changed."""

    def __str__(self) -> str:
        return masked(super().__str__())


class NoSuchCrawl(StoreRefused):
    """No crawl has run there."""


class CrawlNotNamed(StoreRefused):
    """The database has several crawls, or none, and the settings do not choose one."""


class Unstorable(Exception):
    """The request cannot be written to a store."""


class Unreadable(Exception):
    """The stored request cannot be made again by the code as it is now."""


class StoreFailed(Exception):
    """A database server cannot be reached, or has refused a statement."""

    def __init__(self, message: str, *, may_pass: bool) -> None:
        super().__init__(message)
        #: Whether the same request may succeed later.
        self.may_pass = may_pass


class DataRejected(StoreFailed):
    """The server has refused a value."""


class DiskFull(StoreFailed):
    """The server has no room to write."""


#: All that using a store may raise, whichever database it has.
STORE_ERRORS = (StoreRefused, StoreFailed, OSError, sqlite3.Error)


def explain(error: Exception) -> str:
    """Put one of ``STORE_ERRORS`` as a sentence."""
    if isinstance(error, sqlite3.Error):
        return f"The job's files cannot be used: {error}."
    return f"The database cannot be used: {error}" if isinstance(error, StoreFailed) else str(error)


def hide_database_urls(text: str) -> str:
    return _DATABASE_URL.sub(r"\1...", text)


def is_disk_full(error: Exception) -> bool:
    number = getattr(error, "errno", None)
    return (
        isinstance(error, DiskFull)
        or number in (errno.ENOSPC, errno.EDQUOT)
        or "disk is full" in str(error)  # SQLite's words.
    )
