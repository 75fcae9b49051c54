"""A job, running or stopped, as it is seen from outside. Nothing here unpickles."""

import re
import shlex
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from ...common.origins import Target, parse_target
from ...feature_list import feature_functions
from ...frontier.crawl_log import LogEntry, LogFilter
from ...frontier.hosts.record import HostRecord
from ...frontier.orders.executor import Order, OrderResult
from ...frontier.orders.pause import is_paused
from ...frontier.outcomes import FETCHED
from ...frontier.records import Record
from ...frontier.shared_store import table_of
from ...frontier.status.queries import CrawlQueries
from ...frontier.status.snapshots import QUEUED, QueueSnapshot
from ...frontier.tables import SUMMARY_TABLE, UNLOGGED, ReadOnlyTable
from ...seeds.urls import unquoted
from ...stores.backend import Backend, Inspector, WorkerRow
from ..errors import CommandError, Misuse
from .editor import POLL, Advance, Editor, at_once, complete, each

#: A worker commits several times a second, so after this long it is in some trouble.
_SILENT_AFTER = 3.0
#: A crawl shows that it is alive twice a second.
_UNRESPONSIVE_AFTER = 10.0
_LOG_BATCH = 4096
_STANDS = "The order stands, and will be carried out."


@dataclass(frozen=True, slots=True)
class WorkerStatus:
    #: Its machine's name and its process id.
    name: str
    #: "busy", "idle", "silent" if it has missed its commits, or "gone" if its claims have run out.
    state: str
    #: Seconds since it joined, and since its last commit.
    age: float
    silence: float
    #: The workbench entries that it has claimed.
    addresses: int
    under_way: int
    fetched: int


def _worker_status(row: WorkerRow, summary: dict[str, Any], now: float) -> WorkerStatus:
    silence = max(0.0, now - row.renewed)
    state = "silent" if silence > _SILENT_AFTER else "busy" if row.is_busy else "idle"
    return WorkerStatus(
        name=row.name,
        state=state if row.expires > now else "gone",
        age=max(0.0, now - row.joined),
        silence=silence,
        addresses=row.entries,
        under_way=summary.get("under_way", 0),
        fetched=row.counters[FETCHED],
    )


def _merged(summaries: list[dict[str, Any]]) -> dict[str, Any]:
    """Each history is of the whole crawl, and the oldest worker's is the longest."""
    complete = [one for one in summaries if "states" in one]
    states, conditions = Counter[str](), Counter[str]()
    for one in complete:
        states.update(one["states"])
        conditions.update(one.get("conditions", {}))
    busy = [one for one in complete if one["limit"][0] != "nothing"] or complete
    limits = Counter(tuple(one["limit"]) for one in busy)
    levels = [one["level"] for one in complete if one.get("level") is not None]
    merged = {
        "history": summaries[0]["history"],
        "states": states,
        "conditions": conditions,
        "is_estimate": any(one["is_estimate"] for one in complete),
        "level": min(levels, default=None),
        "under_way": sum(one["under_way"] for one in complete),
        "slow_hosts": [name for one in complete for name in one["slow_hosts"]],
        "addresses": [address for one in complete for address in one["addresses"]],
    }
    return merged | ({"limit": limits.most_common(1)[0][0]} if limits else {})


class Job:
    """Use it for a short time: whether it runs is as it was when it was opened."""

    def __init__(self, backend: Backend, archive: Inspector) -> None:
        self.name = backend.name
        self._is_shared = backend.is_shared
        self._options = backend.options
        self.archive = archive
        self.meta = archive.meta()
        self._published = ReadOnlyTable(archive, SUMMARY_TABLE)
        #: How the last run was set up.
        self.setup: dict[str, Any] = self._published.get("setup", {})
        self.queries = CrawlQueries(archive, at_once)
        self.queries.level = lambda: self.summary.get("level")
        for install in feature_functions("install_in_queries"):
            install(self.queries)

    def give(self, order: Order, timeout: float, advance: Advance) -> OrderResult:
        """Have the crawl carry it out, or if it is not running, this process.

        Return when the effects are committed.
        """
        # A shared crawl is edited in many commits, so there the order must be stored first.
        result = None if self._is_shared else self._edit(order, advance)
        if result is None:
            result = self._post(order, timeout, advance)
        if "error" in result:
            raise CommandError(result["error"])
        return result

    def command(self, *words: str) -> str:
        """Return the line to type for a sub-command on this job."""
        first, *others = words
        return shlex.join(["scrapy", "visitstate", first, *self._options, *others])

    @property
    def is_paused(self) -> bool:
        return is_paused(self.meta["counters"])

    @cached_property
    def summary(self) -> dict[str, Any]:
        """What the crawl last said of itself."""
        now = self.archive.clock()
        if live := [summary for row, summary in self._workers if summary and row.expires > now]:
            return _merged(live)
        last = dict(self._published.get("summary", {}))
        if self._is_shared and (self.meta["running"] or self.archive.is_running):
            last.pop("reason", None)  # It is that of a worker that left earlier.
        return last | {"under_way": 0} if self._is_shared else last

    @cached_property
    def silence(self) -> float:
        return self.archive.silence() if self.archive.is_running else 0.0

    @property
    def condition(self) -> str:
        """A process that is suspended, or stuck in a callback, is "unresponsive"."""
        if not self.archive.is_running:
            return "crashed" if self.meta["running"] else "stopped"
        return "unresponsive" if self.silence > _UNRESPONSIVE_AFTER else "running"

    @property
    def log_gap(self) -> str:
        """What the crawl log lacks, as a sentence, if anything."""
        if self._published.get(UNLOGGED):
            return "The log does not cover this job's earliest pages."
        return "" if self.setup.get("log", True) else "The last run had VISITSTATE_LOG off."

    def log(
        self,
        chosen: LogFilter,
        *,
        after: int | None = None,
        newest_first: bool = False,
        batch: int = 64,
    ) -> Iterator[LogEntry]:
        """Batches grow, so that a reader of a few entries does not wait for many."""
        while True:
            size = min(batch, _LOG_BATCH)
            entries = complete(
                at_once(partial(self.archive.read_log, chosen, size, after, newest_first))
            )
            yield from entries
            if len(entries) < size:
                return
            after, batch = entries[-1].id, 4 * size

    def workers(self) -> list[WorkerStatus]:
        return [
            _worker_status(row, summary, self.archive.clock()) for row, summary in self._workers
        ]

    def host_record(self, name: str) -> HostRecord:
        return HostRecord.from_json(
            complete(at_once(partial(self.archive.census, name))).host.saved.state
        )

    def queues(self, target: Target) -> list[QueueSnapshot]:
        return complete(self.queries.queues(target))

    def listed(self, target: Target) -> list[QueueSnapshot]:
        """A host that has only been given orders has a row under its bare name."""
        queues = self.queues(target)
        return queues if queues or target.origin else complete(self.queries.standing(target.host))

    def resolve(self, text: str) -> Target:
        """It also takes a host and a port, for the origin that the job has there."""
        has_port = re.fullmatch(r"([^/:]+|\[.*\]):\d+/?", text := unquoted(text))
        spellings = [f"{s}://{text}" for s in ("https", "http")] if has_port else [text]
        try:
            targets = [parse_target(each) for each in spellings]
        except ValueError as error:
            raise Misuse(str(error)) from None
        return next(filter(self.queues, targets), targets[0])

    def known_queues(self, target: Target) -> list[QueueSnapshot]:
        if not (queues := self.listed(target)):
            others = ", ".join(queue.origin for queue in self.queues(Target(target.host)))
            hint = f" It has {others}." if others else ""
            raise CommandError(f"The job has had nothing for {target}.{hint}")
        return queues

    def batches(self, scope: Target | None) -> Iterator[list[Record]]:
        """The requests that are queued or under way."""
        for target in each(self.queries.targets(scope)):
            yield from each(self.queries.batches(target, QUEUED))

    @cached_property
    def _workers(self) -> list[tuple[WorkerRow, dict[str, Any]]]:
        return [
            (row, ReadOnlyTable(self.archive, table_of(row.name)).get("summary", {}))
            for row in self.archive.workers()
        ]

    def _edit(self, order: Order | None, advance: Advance) -> OrderResult | None:
        """Do nothing, and return None, if a crawl has the job."""
        with self.archive.editing() as opened:
            if opened is None:
                return None
            opened[0].keeps_log = self.setup.get("log", True)
            return Editor(*opened, advance).edit(order)

    def _post(self, order: Order, timeout: float, advance: Advance) -> OrderResult:
        number = self.archive.post_order(
            order.target.host if order.target else None, order.to_json()
        )
        deadline = time.monotonic() + timeout
        try:
            while (result := self.archive.read_result(number)) is None:
                if time.monotonic() > deadline:
                    raise CommandError(f"The crawl has not answered in {timeout:g} s. {_STANDS}")
                self._edit(None, advance)
                time.sleep(POLL)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(_STANDS) from None
        return result


@contextmanager
def open_job(backend: Backend) -> Iterator[Job]:
    with closing(backend.inspect()) as archive:
        yield Job(backend, archive)
