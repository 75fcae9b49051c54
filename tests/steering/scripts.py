"""Runs a test's own coroutine inside a crawl, to give orders and note the answers."""

from dataclasses import asdict, is_dataclass
from time import monotonic
from types import SimpleNamespace

from scrapy_visitstate import get_frontier
from scrapy_visitstate.engine.loop import sleep
from tests.support.behaviours import when
from tests.support.recorder import record
from tests.support.spiders import LinkSpider

FIFO = {
    "SCHEDULER_MEMORY_QUEUE": "scrapy.squeues.FifoMemoryQueue",
    "SCHEDULER_DISK_QUEUE": "scrapy.squeues.PickleFifoDiskQueue",
}
ONE_AT_A_TIME = {"CONCURRENT_REQUESTS_PER_DOMAIN": 1, **FIFO}
PATIENCE = 20


class ScriptedSpider(LinkSpider):
    """Awaits ``script(spider, frontier)`` in ``start()``, which keeps the crawl open."""

    async def start(self):
        await self.script(self, get_frontier(self.crawler))
        async for request in super().start():
            yield request

    def queue(self, *urls, **options):
        for url in urls:
            self.crawler.engine.crawl(self.request(url, **options))

    async def download(self, url):
        """Skip the scheduler, as a media pipeline does. Give a status or an exception's name."""
        try:
            return (await self.crawler.engine.download_async(self.request(url))).status
        except Exception as error:
            return type(error).__name__


def scripted(script, **arguments):
    """Options for ``crawl``. A site becomes an attribute with ``name`` and ``origin``."""
    plain = {
        key: SimpleNamespace(name=value.name, origin=value.origin)
        if hasattr(value, "origin")
        else value
        for key, value in arguments.items()
    }
    return {"spider": ScriptedSpider, "arguments": {"script": script, **plain}}


def urls(site, count):
    return [f"{site.origin}/{number}" for number in range(count)]


def note(**values):
    record("note", values=_plain(values))


def mark(name):
    note(**{name: monotonic()})


def rows(result):
    return {key: value for each in result._read("note") for key, value in each.values.items()}


def once_noted(crawl, name, then=None):
    """A behaviour that answers when the script has made this note."""
    return when(lambda: name in rows(crawl.crawls[-1]), then)


async def until(question, accept=bool):
    """Ask until the answer is accepted, and return it."""
    deadline = monotonic() + PATIENCE
    while not accept(answer := await question()):
        assert monotonic() < deadline, f"The answer is still {answer}"
        await sleep(0.01)
    return answer


async def until_status(frontier, url, status):
    return await until(lambda: frontier.why(url), lambda answer: answer.status == status)


async def until_downloading(spider, count=1):
    """Wait until so many requests have reached the download handler."""

    async def transfers():
        slots = spider.crawler.engine.downloader.slots.values()
        return sum(len(slot.transferring) for slot in slots)

    await until(transfers, lambda found: found >= count)


def _plain(value):
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return asdict(value) if is_dataclass(value) else value
