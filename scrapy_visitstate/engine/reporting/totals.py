"""Counts how a run's requests have ended, and sums that up in the log's closing lines."""

import logging
import shlex
from collections import Counter

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.settings import SETTINGS_PRIORITIES

from ...common.logs import get_logger
from ...common.origins import target_of_url
from ...common.text import plural
from ...frontier import shortfall
from ...frontier.crawl_log import PageChange, cause_of
from ...frontier.frontier import Frontier
from ...frontier.outcomes import FAILED, FETCHED, KEPT, RETRYABLE, SENT_BACK, Outcome
from ...frontier.records import Place, Record
from ...stores.backend import Backend
from ..compat.stats import stat_counter
from ..download.download import Download, Owner
from ..download.processors import Processor
from .losses import counter_of, is_due_again

logger = get_logger(__name__)

#: The hosts whose losses are counted for the summary, and those that it names.
COUNTED_HOSTS = 10_000
NAMED_HOSTS = 5
_COUNTERS = {each: (f"outcomes/{each}", f"visitstate/outcomes/{each}") for each in Outcome}
_FAILED = frozenset(FAILED)


class RunTotals(Processor):
    def __init__(self, crawler: Crawler, frontier: Frontier, backend: Backend | None) -> None:
        self._crawler = crawler
        self._frontier = frontier
        self._store = frontier.store
        self._backend = backend
        self._log = logging.LoggerAdapter(logger, {"spider": crawler.spider})
        self._count_stats = stat_counter(crawler)
        self._before = self._store.counters.copy()
        self._outcomes: Counter[Outcome] = Counter()
        self._causes: Counter[str] = Counter()
        self._losses: Counter[str] = Counter()
        self._changes: Counter[PageChange] = Counter()
        #: How many of the failed requests the next run tries again by itself.
        self._kept = 0

    def finishing(self, download: Download) -> None:
        """Count a queued request that is done, and have a job keep one that its site has lost."""
        if download.owner is not Owner.SPIDER or download.ending is SENT_BACK:
            return
        outcome = download.ending.outcome
        self._count(outcome)
        if download.change is not None:
            self._changes[download.change] += 1
        if outcome not in _FAILED:
            return
        if self._store.durable and is_due_again(download) and not download.is_taken_over:
            download.ending = download.ending._replace(kept_in=Place.NEXT_RUN)
        decision = download.lease.decision
        status = download.response.status if download.response else download.status
        self._count_failure(
            download.record.queue.host,
            cause_of(outcome, status, decision.kind if decision else None),
            counter_of(download, self._crawler),
            is_kept=download.ending.kept_in is Place.NEXT_RUN,
        )

    def count_unstorable(self, request: Request, cause: str) -> None:
        self._count(Outcome.LOST)
        host = target_of_url(request.url).host
        self._count_failure(host, Outcome.LOST.value, shortfall.SET_ASIDE, is_kept=False)

    def count_set_aside(self, record: Record) -> None:
        """Count a request that cannot be made again from what was stored."""
        self._count(Outcome.SET_ASIDE)
        cause = Outcome.SET_ASIDE.value
        self._count_failure(record.queue.host, cause, shortfall.SET_ASIDE, is_kept=True)

    def _count(self, outcome: Outcome) -> None:
        self._outcomes[outcome] += 1
        counter, stat = _COUNTERS[outcome]
        self._store.counters[counter] += 1
        self._count_stats([stat])

    def _count_failure(self, host: str, cause: str, counter: str, *, is_kept: bool) -> None:
        """Count it under one of ``shortfall``'s counters. The next run tries one that is kept."""
        self._store.counters[counter] += 1
        if is_kept and self._store.durable:
            self._kept += 1
        self._causes[cause] += 1
        self._losses[host or "no host"] += 1
        if len(self._losses) > COUNTED_HOSTS:
            self._losses = Counter(dict(self._losses.most_common(COUNTED_HOSTS // 2)))

    def note_lost(self) -> None:
        """Count the requests that are only in memory. Call just before the store closes."""
        if lost := self._store.count_lost():
            self._causes[Outcome.LOST.value] += lost

    def sum_up(self, reason: str) -> None:
        outcomes, log = self._outcomes, self._log.info
        log(
            "In this run, %s succeeded, %s were redirected, and %s failed",
            plural(outcomes[Outcome.SUCCEEDED], "page"),
            f"{outcomes[Outcome.REDIRECTED]:,}",
            f"{self._causes.total():,}",
        )
        if excluded := outcomes[Outcome.EXCLUDED]:
            log("Excluded by rules: %s", plural(excluded, "request"))
        if counts := self._changes:
            log("Recurring pages: %s", ", ".join(f"{counts[each]:,} {each}" for each in PageChange))
        if skipped := outcomes[Outcome.TRAP]:
            log("Skipped as crawler traps: %s", plural(skipped, "request"))
        if self._causes:
            self._log_failures()
        if self._frontier.queued:
            self._log_what_is_left(reason)
        elif reason == "finished":
            self._warn_if_nothing_was_due()
        if reason in shortfall.EXPLANATIONS:
            self._log.error(
                "The crawl is incomplete (%s): %s.", reason, shortfall.EXPLANATIONS[reason]
            )

    def _log_failures(self) -> None:
        log, outcomes = self._log.info, self._outcomes
        log("Failed by cause: %s", _listed(self._causes.most_common()))
        if self._losses:
            log("Hosts that lost most: %s", _listed(self._losses.most_common(NAMED_HOSTS)))
        if self._kept:
            log("To try %s again: run the same command", plural(self._kept, "request"))
        if self._backend is None:
            log("To list the failed pages and retry them after a crawl, set JOBDIR")
        elif not self._store.keeps_log:
            log("To list the failed pages and retry them after a crawl, keep VISITSTATE_LOG on")
        else:
            log("To list them: %s", self._command("log --outcome failed"))
            if any(outcomes[each] for each in RETRYABLE):
                log("To queue them for the next run: %s", self._command("retry"))
            elif any(outcomes[each] for each in KEPT if each in FAILED):
                log("To queue them anyway: %s", self._command("retry --outcome failed"))

    def _log_what_is_left(self, reason: str) -> None:
        store, left = self._store, self._frontier.queued
        frozen = store.counters["frozen_visit_states"]
        hosts = self._frontier.parked_hosts
        if reason in shortfall.RUN_OUT and frozen and not hosts:
            self._crawler.stats.set_value("visitstate/frozen_requests", left)
            if not store.durable:
                then = "Without JOBDIR, they end with the crawl."
            elif reason == "login_failed":
                then = "They stay in the job, and the same command tries the login again."
            else:
                then = f"They stay in the job. To release them: {self._command('unfreeze HOST')}"
            self._log.warning("%d requests are left in %d frozen queues. %s", left, frozen, then)
        elif not store.durable:
            self._log.info("Still queued: %s. To keep them, set JOBDIR", plural(left, "request"))
        else:
            self._log.info(
                "Still queued: %s. To fetch them: run the same command", plural(left, "request")
            )
        if store.durable and hosts:
            self._log.warning(
                "The job keeps the requests of %s that asked for a long wait. A later run fetches "
                "them once the wait is over.",
                plural(hosts, "host"),
            )

    def _warn_if_nothing_was_due(self) -> None:
        counters = self._store.counters
        if self._backend is None or self._store.run == 1:
            return
        if counters[FETCHED] > self._before[FETCHED]:
            return
        if any(map(self._crawler.stats.get_value, ("scheduler/dequeued", "visitstate/logins"))):
            return
        revisit = "To have its recurring pages checked now, run scrapy visitstate revisit. "
        self._log.warning(
            "There was nothing to do: the job in %s has nothing due, and has had all these "
            "start requests before. %sTo crawl again from the start, use a new %s, run "
            "scrapy visitstate reset, or set VISITSTATE_RESTART_FINISHED.",
            self._backend.name,
            revisit if counters["revisit_pages"] else "",
            self._backend.setting,
        )

    def _command(self, words: str) -> str:
        assert self._backend is not None
        command = f"scrapy visitstate {words} {shlex.join(self._backend.options)}"
        if self._crawler.settings.getpriority("VISITSTATE_STORE") == SETTINGS_PRIORITIES["cmdline"]:
            command += " -s VISITSTATE_STORE=..."
        return command


def _listed(counts: list[tuple[str, int]]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts)
