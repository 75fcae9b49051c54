"""The store of a shared crawl that has no workers, opened to carry out orders."""

from __future__ import annotations

from collections.abc import Sequence

from ...core.snapshots import keep_pace
from ...core.store import SavedHost
from .location import Location
from .queries import Queries
from .store import PostgresStore

#: The seconds that an editor waits for a server that has gone away.
PATIENCE = 10.0


class EditedStore(PostgresStore):
    def __init__(self, location: Location, queries: Queries) -> None:
        self._queries = queries
        super().__init__(location, patience=PATIENCE, is_editor=True)

    def save(self, hosts: Sequence[SavedHost]) -> None:
        earlier = self._queries.censuses([host.name for host in hosts])
        for name, state, _ in hosts:
            keep_pace(state, earlier[name].host.saved.state)
        super().save(hosts)
