"""Which addresses a worker has claimed, and how many it should have."""

from collections.abc import Sequence
from math import ceil

from ...common.containers import PAST
from ..answers import Claim
from ..hosts.visit_state import Host
from ..lease import Lease
from ..scheduling.waits import Ownership
from ..shared_store import SharedStore

#: An entry is left to the workers with the least work for this many seconds, and then to any.
FIRST_REFUSAL = 2.0
#: A difference of less than this share of a workload is not worth a handover.
TOLERANCE = 0.1


def quota(own: int | None, others: Sequence[int], waiting: int) -> int:
    """How many of the entries that wait for an owner are this worker's to claim."""
    if own is None or not others:
        return waiting
    return max(0, min(waiting, ceil((own + sum(others) + waiting) / (len(others) + 1)) - own))


def surplus(own: int, others: Sequence[int]) -> int:
    """How many of its entries a worker should give up."""
    if not others or own - min(others) < max(2, TOLERANCE * own):
        return 0
    mean = (own + sum(others)) / (len(others) + 1)
    return max(1, own - ceil(mean)) if own > mean else 0


class WorkerOwnership(Ownership):
    """A worker's claims, by workbench entry: an address, or the name of a host that has none."""

    def __init__(self, store: SharedStore) -> None:
        self._store = store
        self.entries: dict[str, set[Host]] = {}
        self._entry_of: dict[Host, str] = {}
        #: For an entry that has not been used yet, when its last owner can last have fetched.
        self._quiet_since: dict[str, float] = {}
        #: The entries that are being handed over, and since when.
        self.leaving: dict[str, float] = {}
        #: The hosts whose address is not their entry's, and whether the store has been told.
        self.moving: dict[Host, bool] = {}
        #: The hosts whose address has proved to be another worker's.
        self.strays: set[Host] = set()
        #: How many entries have work to do.
        self.workload = 0

    @property
    def waits_for_store(self) -> bool:
        return self._store.claim_time_left <= 0 or self._store.is_congested

    def owns(self, host: Host) -> bool:
        entry = self._entry_of.get(host)
        if entry is None or entry in self.leaving or host in self.moving:
            return False
        return host.entry is None or (host.entry.key == entry and entry not in self._quiet_since)

    def settle(self, host: Host) -> bool:
        entry = self._entry_of.get(host)
        if entry is None or entry in self.leaving or host in self.moving or host.entry is None:
            return False
        if host.entry.key != entry:
            self.moving[host] = False
            return False
        host.entry.assume_fetches_until(self._quiet_since.pop(entry))
        return True

    def may_fetch(self, lease: Lease) -> bool:
        host = lease.visit.host
        entry = self._entry_of.get(host)
        if entry is None or host in self.moving or self._store.claim_time_left <= 0:
            return False
        return lease.entry is None or lease.entry.key == entry

    def add(self, host: Host, claim: Claim) -> None:
        if claim.entry not in self.entries:
            self.entries[claim.entry] = set()
            self.workload += 1
            if claim.quiet_since > PAST:
                self._quiet_since[claim.entry] = claim.quiet_since
        self.entries[claim.entry].add(host)
        self._entry_of[host] = claim.entry

    def remove(self, host: Host) -> None:
        self.moving.pop(host, None)
        self.strays.discard(host)
        if (entry := self._entry_of.pop(host, None)) is None:
            return
        self.entries[entry].remove(host)
        if not self.entries[entry]:
            del self.entries[entry]
            self._quiet_since.pop(entry, None)
            if entry in self.leaving:  # It has been taken off the workload already.
                del self.leaving[entry]
            else:
                self.workload = max(0, self.workload - 1)
