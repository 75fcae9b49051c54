"""Refuses the requests that the rules keep out, and keeps up with changes to the rules."""

from dataclasses import replace

from scrapy import Request

from ...common.origins import Target
from ...engine.download.download import Download
from ...engine.download.processors import Processor
from ...engine.loop import in_background
from ...engine.meta import IS_LOGIN
from ...engine.runtime import Runtime
from ...frontier.outcomes import Ending
from ...frontier.records import Place, Record
from ...frontier.shared_store import News, SharedStore
from .rules import CHANGES, TABLE, Rules, ask_for_rules


class Enforcer(Processor):
    def __init__(self, runtime: Runtime) -> None:
        self._frontier = runtime.frontier
        self._driver = runtime.driver
        self._executor = runtime.executor
        self._kept_open = runtime.kept_open
        self._store = store = runtime.store
        self._rules = Rules()
        self._changes = 0
        #: How many readings of the rules are under way, each with what it has to queue again.
        self._busy = 0
        #: What was refused before the last commit of a shared crawl, and since.
        self._earlier: list[Record] = []
        self._latest: list[Record] = []
        runtime.other_work.append(lambda: self._busy > 0)
        runtime.executor.table_changed.add(self._table_changed)
        if isinstance(store, SharedStore):
            store.committed.add(self._committed)
        self._read()  # A store answers in order, so the rules come before any request does.

    def refusal(self, record: Record) -> Ending | None:
        if not self._rules.patterns:
            return None
        is_login = isinstance(record.payload, Request) and IS_LOGIN in record.payload.meta
        return None if is_login else self._rules.refusal(record)

    def finishing(self, download: Download) -> None:
        if download.ending.kept_in is not Place.EXCLUDED or not download.is_from_queue:
            return
        record = download.record
        if not self._rules.excludes(record):
            # Its rule was undone while its errback ran, and the kept ones have been queued.
            download.ending = download.ending._replace(kept_in=None)
            if download.entry is not None:
                download.entry.final = False
            number = self._store.new_id()
            self._frontier.add(replace(record, id=number, sequence=number, unique=False))
            self._driver.sync_soon()
        elif self._store.is_shared:
            self._latest.append(record)

    def _table_changed(self, table: str) -> None:
        if table == TABLE:
            self._read()

    def _committed(self, news: News) -> None:
        if self._store.counters[CHANGES] != self._changes:
            self._read()
        elif not self._busy:
            self._earlier, self._latest = self._latest, []

    def _read(self) -> None:
        self._changes = self._store.counters[CHANGES]
        self._busy += 1
        ask_for_rules(self._store, self._adopt)

    def _adopt(self, rules: Rules) -> None:
        self._rules = rules
        # Another worker's undo has missed what this one refused before it heard of that.
        if freed := [each for each in self._earlier + self._latest if not rules.excludes(each)]:
            in_background(self._restore(freed))
        else:
            self._busy -= 1
            if self._store.is_shared:  # The worker may have stayed open only for this.
                self._driver.sync_soon()

    async def _restore(self, records: list[Record]) -> None:
        ids = {record.id for record in records}
        with self._kept_open():
            try:
                for target in {Target(record.queue.host) for record in records}:
                    await self._executor.restore(target, lambda r: r.id in ids, [Place.EXCLUDED])
            finally:
                self._busy -= 1
