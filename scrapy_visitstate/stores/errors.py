"""What can go wrong with a store."""

from __future__ import annotations


class StoreRefused(Exception):
    """The store cannot be opened. Nothing in it has been changed."""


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
