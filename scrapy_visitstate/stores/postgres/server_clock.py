"""The database's time, kept on a worker's own steady clock."""

from __future__ import annotations

from ...core.agenda import PAST
from ..clock import steady
from .session import NOW, Session

#: The most seconds by which one reading corrects it, so that no wait is cut short at a stroke.
MAX_STEP = 0.0005


class ServerClock:
    def __init__(self, session: Session, readings: int = 10) -> None:
        # An answer only grows older on its way, so the largest difference is the truest.
        self._offset: float = max(session.one(f"SELECT {NOW}") - steady() for _ in range(readings))
        self._last = PAST

    def __call__(self) -> float:
        self._last = max(self._last, steady() + self._offset)
        return self._last

    def correct(self, asked: float, server_time: float, answered: float) -> None:
        """Take a reading that the server made between two readings of ``steady``."""
        plausible = min(max(self._offset, server_time - answered), server_time - asked)
        self._offset += min(max(plausible - self._offset, -MAX_STEP), MAX_STEP)
