"""What can be done to a shared crawl as a whole."""

from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from .backend import Backend


class Copied(NamedTuple):
    #: Those in the queues and the calendar.
    requests: int
    seen: int
    hosts: int
    log_entries: int
    #: The requests that the job's last run had only in memory.
    lost: int
    #: The seconds by which the database's clock is ahead of the job's.
    clock_offset: float


class SharedBackend(Backend):
    is_shared = True

    @abstractmethod
    def exists(self) -> bool:
        """Whether the database has the crawl, even if no worker has run it."""

    @abstractmethod
    def copy_from(self, folder: Path, advance: Callable[[int], None]) -> Copied:
        """Make the crawl from a stopped job, whole or not at all. ``advance`` counts rows."""

    @abstractmethod
    def drop(self) -> bool:
        """Remove the crawl. Return False if a worker or a command is using it."""

    @abstractmethod
    def end_claims(self, pid: int) -> None:
        """A worker on this machine has died, so the others need not wait for its claims."""

    def prepare_launch(self) -> None:
        """Call before starting workers, when none of the job folder's earlier ones is alive."""
        return

    def keep_available(self) -> None:
        """Call now and then while workers run."""
        return
