"""Connects tasks to a crawl. A TaskSpider has this done when it opens, and no other spider does."""

from typing import NamedTuple

from ..engine.runtime import Runtime
from ..engine.scheduler import DownloaderMiddleware
from ..workers.worker import Worker
from .limits import PageLimits
from .locks import SharedTaskLocks, TaskLocks
from .pages import Pages
from .reconciler import Reconciler
from .repeats import ReportJournal, StartItems
from .runner import Runner
from .sender import Callbacks, Sender


class TaskParts(NamedTuple):
    """The parts that the spider and its callbacks work with."""

    runtime: Runtime
    runner: Runner
    pages: Pages
    journal: ReportJournal
    #: None if the crawl is only in memory.
    start_items: StartItems | None


def install(runtime: Runtime, callbacks: Callbacks) -> TaskParts:
    """Raise ConfigurationError if the job's tasks use a function that is gone."""
    crawler, driver, internals = runtime.crawler, runtime.driver, runtime.internals
    for callback in callbacks:
        runtime.storage.codec.internal_callbacks[callback.__name__] = callback

    sender = Sender(crawler, driver, internals, runtime.maker, runtime.intake, callbacks)
    worker = runtime.find(Worker)
    if worker is None:
        locks = TaskLocks()
    else:
        locks = SharedTaskLocks(driver, internals, runtime.downloads, worker)
    runner = runtime.add(Runner(runtime, sender, locks))
    runtime.add(Reconciler(crawler, driver, runtime.executor, runtime.storage, runner))

    journal = ReportJournal(crawler, runtime.store)
    start_items = StartItems(crawler, runtime.store) if runtime.store.durable else None

    pages = Pages(runtime.spider, runtime.downloads, runner)
    runtime.add(PageLimits(crawler, internals, runtime.downloads))
    # It comes just before the frontier's middleware, so that a cache hit does not wait its turn.
    internals.place_nearest_downloader(pages)
    internals.place_nearest_downloader(crawler.get_downloader_middleware(DownloaderMiddleware))
    return TaskParts(runtime, runner, pages, journal, start_items)
