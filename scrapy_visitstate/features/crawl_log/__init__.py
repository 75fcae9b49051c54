"""The crawl log: an entry for each attempt, and the sub-commands that read it."""

from ...engine.runtime import Runtime
from .entries import CrawlLog


def install(runtime: Runtime) -> None:
    if runtime.store.keeps_log:
        runtime.add(CrawlLog(runtime))
