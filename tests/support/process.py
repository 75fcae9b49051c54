"""The main function of a crawl's process."""

import gc
import io
import os
import signal
import sys
import traceback

from scrapy.crawler import AsyncCrawlerProcess, CrawlerProcess
from scrapy.settings import Settings

from tests.support.isolation import isolate
from tests.support.recorder import Recorder, exception_fields, record, record_to

# No crawl outlives this, even if the test process is killed.
MAX_LIFETIME = 600


def main(spider, arguments, settings, environment, names, records_path, log_path):
    # Full collections of all that was imported would pause the crawl and blur its timing.
    gc.freeze()
    signal.alarm(MAX_LIFETIME)
    log = os.open(log_path, os.O_WRONLY | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    # Scrapy logs from its signal handler. In the midst of a buffered write, that loses the signal.
    sys.stderr = io.TextIOWrapper(
        io.FileIO(2, "w", closefd=False), errors="backslashreplace", write_through=True
    )
    os.chdir(log_path.parent)
    record_to(records_path)
    isolate(names)
    os.environ.update(environment)
    try:
        _crawl(spider, arguments, Settings(settings))
    except Exception as error:
        record("error", **exception_fields(error))
        traceback.print_exc()
        sys.exit(1)


def _crawl(spider, arguments, settings):
    settings["EXTENSIONS"][Recorder] = 0
    on_asyncio = "asyncio" in settings["TWISTED_REACTOR"]
    process = (AsyncCrawlerProcess if on_asyncio else CrawlerProcess)(settings)
    crawler = process.create_crawler(spider)
    crawling = process.crawl(crawler, **arguments)
    failures = []
    if not on_asyncio:
        crawling.addErrback(failures.append)
    process.start()
    if on_asyncio and crawling.done() and not crawling.cancelled():
        crawling.result()
    if failures:
        failures[0].raiseException()
    record("stats", stats=crawler.stats.get_stats())
