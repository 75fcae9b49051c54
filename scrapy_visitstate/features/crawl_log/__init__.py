"""Writes a log entry for each download, and has the sub-commands that list and sum up the log."""

from ...engine.runtime import Runtime
from .entries import CrawlLog


def install(runtime: Runtime) -> None:
    if runtime.store.keeps_log:
        runtime.add(CrawlLog(runtime))
