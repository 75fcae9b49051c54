"""A connection that comes back when the server does."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

from ...core.agenda import PAST
from ..clock import steady
from ..errors import StoreFailed
from .session import Session

T = TypeVar("T")

FIRST_WAIT, LONGEST_WAIT = 0.02, 1.0


class Link:
    """One thread at a time may use it."""

    def __init__(self, connect: Callable[[], Session], patience: float) -> None:
        self._connect = connect
        self.session = connect()
        #: For how long to keep trying. Any thread may lower it.
        self.patience = patience
        #: On the steady clock.
        self.reconnected_at = PAST
        self.on_trouble: Callable[[StoreFailed], None] = lambda error: None

    def persist(self, attempt: Callable[[Session], T]) -> T:
        """Raise StoreFailed if the error is of a lasting kind, or patience runs out."""
        wait, first_failure = FIRST_WAIT, None
        while True:
            try:
                if self.session.is_broken:
                    self.session = self._connect()
                    self.reconnected_at = steady()
                return attempt(self.session)
            except StoreFailed as error:
                first_failure = first_failure or steady()
                if not error.may_pass or steady() - first_failure >= self.patience:
                    raise
                # Alone, a deadlock or a wait for a lock is no more than a reason to try again.
                if self.session.is_broken or wait >= LONGEST_WAIT / 4:
                    self.on_trouble(error)
            time.sleep(wait)
            wait = min(2 * wait, LONGEST_WAIT)

    def close(self) -> None:
        self.session.close()
