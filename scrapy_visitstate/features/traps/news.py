"""Acts on what is found out about a shape: tells the user, and brings back what was set aside."""

from contextlib import ExitStack

from ...common.logs import get_logger
from ...engine.loop import in_background
from ...engine.runtime import Runtime
from ...frontier.crawl_log import LogFilter
from ...frontier.orders.catalog import failed_requests, retry_filter
from ...frontier.outcomes import Outcome
from .site import Shape, Site
from .stored import Pattern, id_of, rule_name

logger = get_logger(__name__)


class News:
    def __init__(self, runtime: Runtime, *, acts: bool) -> None:
        self._stats = runtime.crawler.stats
        self._executor = runtime.executor
        self._kept_open = runtime.kept_open
        self._acts = acts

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
        if shapes:
            logger.warning("%s has brought something new, so it is no trap.", shapes[0].pattern)
        # A task may have ended by now, and its report is final.
        if site.key == site.domain and (skipped := [shape for shape in shapes if shape.skipped]):
            for shape in skipped:
                logger.info("The requests of %s that were set aside return.", shape.pattern)
                shape.skipped = 0
            held = ExitStack()  # From now on, since this page may be the crawl's last.
            held.enter_context(self._kept_open())
            rules = tuple(f"rule {id_of(shape.pattern)}," for shape in skipped)
            in_background(self._bring_back(rules, held))

    async def _bring_back(self, rules: tuple[str, ...], held: ExitStack) -> None:
        store, wait = self._executor.reader
        chosen = retry_filter(LogFilter(outcomes=(Outcome.TRAP,)), store.date())
        with held:
            async for batch in failed_requests(store, wait, chosen):
                records = [each for entry, each in batch if (entry.detail or "").startswith(rules)]
                await self._executor.queue_again(records, afresh=False)
