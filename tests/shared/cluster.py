"""Workers that share one crawl, and ways to judge them."""

import signal
from collections import Counter, defaultdict
from time import monotonic

import psycopg

from scrapy_visitstate.engine.loop import sleep
from tests.control.command import Command
from tests.support.behaviours import page, slow
from tests.support.postgres_server import PASSWORD
from tests.support.spiders import LinkSpider
from tests.support.traffic import peak_overlap

#: Short enough to wait out, and long enough that a busy machine seldom loses a claim by itself.
SHORT_CLAIM = 4
WORKER_HEADER = "x-worker"


class Signature:
    """A default header would not do: it stays on a request that another worker retries."""

    @classmethod
    def from_crawler(cls, crawler):
        middleware = cls()
        middleware.worker = crawler.settings["WORKER"]
        return middleware

    def process_request(self, request):
        request.headers[WORKER_HEADER] = self.worker


class Cluster:
    def __init__(self, crawl, server):
        self.server = server
        self.location = server.new_crawl()
        self.settings = {"VISITSTATE_STORE": server.url, "VISITSTATE_CRAWL": self.location.crawl}
        self.workers = []
        self._crawl = crawl

    def __call__(self, seeds=(), count=1, **options):
        """Run so many workers to their end."""
        for worker in (started := self.start(seeds, count, **options)):
            worker.wait()
        return started

    def start(self, seeds=(), count=1, **options):
        return [self.add(seeds, **options) for _ in range(count)]

    def add(self, seeds=(), **options):
        """Start a worker. Its requests tell the server its place in ``workers``."""
        own = {"DOWNLOADER_MIDDLEWARES": {Signature: 900}, "WORKER": len(self.workers)}
        light = {"LOG_LEVEL": "INFO", "CONCURRENT_ITEMS": 2}
        self.workers.append(self._crawl.start(seeds, **self.settings | own | light | options))
        return self.workers[-1]

    def wait(self):
        for worker in self.workers:
            if worker.exit_code != -signal.SIGKILL:
                assert worker.wait().reason == "finished"
            assert PASSWORD not in worker.log + str(worker.stats)

    @property
    def items(self):
        return [item for worker in self.workers for item in worker.items]

    @property
    def fetched(self):
        return sorted(url for worker in self.workers for url in worker.fetched)

    @property
    def failed(self):
        return {url: name for worker in self.workers for url, name in worker.failed.items()}

    def total(self, stat):
        return sum(worker.stats.get(stat, 0) for worker in self.workers)

    def one(self, query, *values):
        """The first value of the answer, or None while there is no server or no crawl."""
        try:
            return self.server.run(query, *values, crawl=self.location)[0][0]
        except (psycopg.OperationalError, psycopg.errors.UndefinedTable):
            return None

    def has_members(self, count):
        return (self.one("SELECT count(*) FROM workers") or 0) >= count


class SharedCommand(Command):
    def __init__(self, cluster, capsys):
        super().__init__(None, capsys)
        self._settings = cluster.settings

    def run(self, *words, **settings):
        result = super().run(*words, **self._settings | settings)
        assert PASSWORD not in result.out + result.err
        return result

    def __call__(self, *words):
        result = self.run(*words)
        assert result.code == 0, result.err
        return result.out


class GatedSpider(LinkSpider):
    """Yields its seeds once a file exists, so that all workers can be there from the start."""

    async def start(self):
        while not self.gate.exists():
            await sleep(0.02)
        async for request in super().start():
            yield request


def start_together(cluster, tmp_path, seeds, count, *, spider=GatedSpider, **options):
    gate = tmp_path / "gate"
    arguments = {"gate": gate, **options.pop("arguments", {})}
    workers = cluster.start(seeds, count, spider=spider, arguments=arguments, **options)
    workers[0].wait_until(lambda: cluster.has_members(count))
    gate.touch()
    return workers


def plant_web(web, hosts, addresses, pages, latency=0.02):
    """Each page links within its site, and to another. Return the sites, and all their URLs."""
    sites = [
        web.site(f"site{number}.test", address=f"127.2.0.{number % addresses + 1}")
        for number in range(hosts)
    ]
    for index, site in enumerate(sites):
        for number in range(pages):
            other = sites[(index * 7 + number + 1) % hosts]
            links = [
                f"/{(number + 1) % pages}",
                other.url(f"/{number}"),
                sites[index - 1].url("/0"),
            ]
            site.routes[f"/{number}"] = slow(latency, page(*links))
    return sites, sorted(url for site in sites for url in site.urls(pages))


def grouped(visits, field):
    groups = defaultdict(list)
    for visit in visits:
        groups[getattr(visit, field)].append(visit)
    return groups


def peak(visits, field, rest):
    """The most slots in use at once, at any "host" or "address"."""
    return max(peak_overlap(group, rest) for group in grouped(visits, field).values())


def worker_of(visit):
    return int(visit.headers[WORKER_HEADER])


def shares(visits):
    return Counter(map(worker_of, visits))


def page_urls(visits):
    return sorted(visit.origin + visit.path for visit in visits if visit.path != "/robots.txt")


def pause(worker, seconds):
    """Let time pass, in which the worker must not end."""
    deadline = monotonic() + seconds
    worker.wait_until(lambda: monotonic() > deadline)
