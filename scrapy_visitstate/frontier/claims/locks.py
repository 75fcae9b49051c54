"""Named locks across the workers of a crawl. Waiting for one does not stop the event loop."""

from collections import Counter
from collections.abc import Callable, Mapping

from ...common.containers import Hook
from ..shared_store import SharedStore

#: A lock that nobody else wants is kept for this many seconds after its last use.
LINGER = 2.0


class Locks:
    """The locks of one worker, each for any number of users at once. Call ``tend`` before a commit.

    A lock is given up after the writes that were made under it, so in the same commit or a later.
    """

    def __init__(self, store: SharedStore) -> None:
        self._store = store
        #: When each lock that this worker has was last in use.
        self._held: dict[str, float] = {}
        self._wanted_elsewhere: set[str] = set()
        #: Locks under which writes were dropped. They must be gained anew.
        self._spoiled: set[str] = set()
        self._users: Counter[str] = Counter()
        self._waiting: dict[str, list[Callable[[], None]]] = {}
        self._is_asking = False
        #: Called before a lock's users, when others may have had it since this worker did.
        self.gained: Hook[[str]] = Hook()

    def __contains__(self, name: str) -> bool:
        return name in self._held and name not in self._spoiled

    @property
    def is_waiting(self) -> bool:
        return bool(self._waiting)

    def enter(self, name: str, then: Callable[[], None]) -> None:
        """Call ``then`` when the lock is held. It stays so until ``leave``."""
        if name in self._held and not self._must_go(name):
            self._users[name] += 1
            then()
        else:
            self._waiting.setdefault(name, []).append(then)

    def leave(self, name: str) -> None:
        self._users[name] -= 1
        if not self._users[name]:
            del self._users[name]
        if name in self._held:
            self._held[name] = self._store.clock()

    def tend(self) -> None:
        if self._store.is_stale:
            self._spoiled.update(self._held)
        if self._is_asking or not (self._held or self._waiting):
            return
        now = self._store.clock()
        released = [
            name
            for name, used_at in self._held.items()
            if name not in self._users and (self._must_go(name) or now - used_at > LINGER)
        ]
        for name in released:
            del self._held[name]
        self._spoiled &= self._held.keys()
        self._is_asking = True
        wanted = [name for name in self._waiting if name not in self._held]
        self._store.change_locks(wanted, released, self._answered)

    def _must_go(self, name: str) -> bool:
        return name in self._wanted_elsewhere or name in self._spoiled

    def _answered(self, held: Mapping[str, bool]) -> None:
        self._is_asking = False
        gained = held.keys() - self._held.keys()
        self._held = {name: self._held.get(name, self._store.clock()) for name in held}
        self._wanted_elsewhere = {name for name in held if held[name]}
        for name in gained:
            self.gained(name)
        for name in held.keys() & self._waiting.keys():
            if name in gained or not self._must_go(name):
                waiting = self._waiting.pop(name)
                self._users[name] += len(waiting)
                for then in waiting:
                    then()
