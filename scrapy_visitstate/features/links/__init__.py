"""Takes the links from pages, and drops the known ones before any Request is built."""

from ...engine.runtime import Runtime
from .crawl_spider import speed_up
from .known import KnownLinks


def install(runtime: Runtime) -> None:
    runtime.add(KnownLinks(runtime.crawler, runtime.config, runtime.store, runtime.intake))
    if runtime.config.tune:
        speed_up(runtime.spider)
