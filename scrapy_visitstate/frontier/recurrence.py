"""What the frontier asks of whoever makes records recur. In this base class, none does."""

from .store import RowKey


class Recurrence:
    def rows_of(self, key: bytes) -> list[RowKey]:
        """The rows that the other methods read for the recurring record with this key."""
        return []

    def opens(self, key: bytes) -> float | None:
        """From when its next visit may be made, or None if it recurs no more."""
        return None

    def end(self, key: bytes) -> None:
        """The record has been deleted."""
