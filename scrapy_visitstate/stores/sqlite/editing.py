"""The store of a stopped crawl, opened to carry out orders."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ...core.snapshots import keep_pace
from ...core.store import SavedHost
from .store import SQLiteStore


class EditedStore(SQLiteStore):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder, new_run=False)

    def save(self, hosts: Sequence[SavedHost]) -> None:
        for name, state, _ in hosts:
            keep_pace(state, self.queries.host(name, 0.0).saved.state)
        super().save(hosts)
