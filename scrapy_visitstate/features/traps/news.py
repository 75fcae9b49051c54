"""Acts on what is found out about a shape: tells the user, and brings back what was set aside."""

from collections import defaultdict

from ...common.logs import get_logger
from ...engine.loop import in_background
from ...engine.runtime import Runtime
from ...frontier.crawl_log import LogFilter
from ...frontier.orders.catalog import failed_requests
from ...frontier.outcomes import Outcome
from ...frontier.records import Record
from .site import Shape, Site
from .stored import Pattern, id_of, rule_name

logger = get_logger(__name__)


class News:
    def __init__(self, runtime: Runtime, *, acts: bool) -> None:
        self._stats = runtime.crawler.stats
        self._executor = runtime.executor
        self._returning = 0
        self._driver = runtime.driver
        self._acts = acts
        runtime.other_work.append(lambda: self._returning > 0)

    def watch(self, shape: Shape) -> None:
        if not shape.is_announced and shape.is_exploding:
            shape.is_announced = True
            logger.warning(
                "The queue of %s is exploding: %s requests wait, and %s of its %s pages had "
                "anything new. For example: %s.%s",
                shape.pattern,
                f"{shape.queued:,}",
                f"{shape.new:,}",
                f"{shape.fetched:,}",
                shape.example,
                " They wait behind the host's other requests." if self._acts else "",
            )

    def trapped(self, shapes: list[Shape]) -> None:
        """Log one line, since the filters of one list may be a hundred shapes."""
        if not shapes:
            return
        self._stats.inc_value("visitstate/traps", len(shapes))
        shape = max(shapes, key=lambda each: each.queued)
        logger.warning(
            "Found a crawler trap, %s: %s. For example: %s.%s %s",
            rule_name(shape.pattern),
            Pattern.of(shape, "").evidence,
            shape.example,
            f" Shapes like it on that site: {len(shapes) - 1}." if len(shapes) > 1 else "",
            "Its requests are set aside once the host has no others."
            if self._acts
            else 'To set its requests aside, remove VISITSTATE_TRAPS = "warn".',
        )

    def cleared(self, site: Site, shapes: list[Shape]) -> None:
        # A task may have ended by now, and its report is final.
        if site.key == site.domain and (skipped := [shape for shape in shapes if shape.skipped]):
            for shape in skipped:
                logger.info("%s has brought something new, so its requests return.", shape.pattern)
                shape.skipped = 0
            self._returning += 1
            in_background(self._bring_back(tuple(f"rule {id_of(s.pattern)}," for s in skipped)))

    async def _bring_back(self, rules: tuple[str, ...]) -> None:
        store, wait = self._executor.reader
        chosen = LogFilter(outcomes=(Outcome.TRAP,), until=store.date() + 0.001)
        try:
            async for batch in failed_requests(store, wait, chosen):
                by_host: defaultdict[str, list[Record]] = defaultdict(list)
                for entry, record in batch:
                    if (entry.detail or "").startswith(rules):
                        by_host[record.queue.host].append(record)
                for host, records in by_host.items():
                    await self._executor.queue_again(host, records, afresh=False)
        finally:
            self._returning -= 1
            self._driver.attend()
