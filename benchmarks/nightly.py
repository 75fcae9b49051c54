"""Re-crawls a changing site each night, and counts requests and changes in the server's log.

python -m benchmarks.nightly honest --pages 10000 --nights 10
python -m benchmarks.nightly none now never --pages 2000 --nights 14

The words say what the sitemaps give as lastmod. Each run is a real crawl whose date is moved on by
a day, give or take 5 %. Freshness is the share of pages whose latest version has been delivered
when a run ends.
"""

from __future__ import annotations

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from datetime import datetime, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from scrapy import Spider
from scrapy.crawler import AsyncCrawlerProcess

from benchmarks.sides import SETTINGS
from scrapy_visitstate.stores import clock

DAY = 86400
LASTMODS = "honest", "now", "never", "none"
#: The links of a page, and the entries of a sitemap.
BRANCHES, PER_SITEMAP = 20, 1000


class Site:
    """A tree of pages. Adding one changes its parent."""

    def __init__(self, pages: int, lastmod: str = "honest") -> None:
        self.lastmod = lastmod
        self.now = self.founded = time.time() - DAY
        self.versions = [0] * pages
        self._edited = [self.founded] * pages

    def edit(self, pages: list[int]) -> None:
        for page in pages:
            self.versions[page] += 1
            self._edited[page] = self.now

    def add(self, count: int) -> None:
        new = range(len(self.versions), len(self.versions) + count)
        self.versions += [0] * count
        self._edited += [self.now] * count
        self.edit(list({(page - 1) // BRANCHES for page in new}))

    def answer(self, origin: str, path: str, etag: str | None) -> tuple[int, dict[str, str], bytes]:
        if (body := self._body(origin, path)) is None:
            return 404, {}, b""
        headers = {"ETag": f'"{zlib.crc32(body.encode())}"'}
        kinds = {"p": "text/html", "robots.txt": "text/plain"}
        headers["Content-Type"] = kinds.get(path.split("/")[1], "application/xml")
        return (304, headers, b"") if etag == headers["ETag"] else (200, headers, body.encode())

    def _body(self, origin: str, path: str) -> str | None:
        kind, _, number = path[1:].partition("/")
        size = len(self.versions)
        if kind == "p":
            first = int(number) * BRANCHES + 1
            links = (f'<a href="/p/{n}">{n}</a>' for n in range(first, min(first + BRANCHES, size)))
            return f"<h1>{self.versions[int(number)]}</h1>{''.join(links)}"
        if kind == "robots.txt":
            return f"Sitemap: {origin}/index\n"
        if kind == "index":
            starts = range(0, size, PER_SITEMAP)
            files = (f"<sitemap><loc>{origin}/map/{n}</loc></sitemap>" for n in starts)
            return f"<sitemapindex>{''.join(files)}</sitemapindex>"
        if kind == "map":
            pages = range(int(number), min(int(number) + PER_SITEMAP, size))
            urls = (f"<url><loc>{origin}/p/{n}</loc>{self._lastmod(n)}</url>" for n in pages)
            return f"<urlset>{''.join(urls)}</urlset>"
        return None

    def _lastmod(self, page: int) -> str:
        moment = {"now": self.now, "never": self.founded}.get(self.lastmod, self._edited[page])
        return f"<lastmod>{datetime.fromtimestamp(moment, timezone.utc).isoformat()}</lastmod>"


class Later:
    """An extension that moves the process's date on by BENCH_LATER seconds."""

    @classmethod
    def from_crawler(cls, crawler):
        real, seconds = time.time, crawler.settings.getfloat("BENCH_LATER")
        time.time = lambda: real() + seconds
        clock._BOOT = ""  # Or the job would go by the machine's uptime.
        return cls()


class Versions(Spider):
    name = "versions"

    def parse(self, response):
        print(response.url.rpartition("/")[2], response.css("h1::text").get())
        yield from response.follow_all(css="a")


def crawl(url: str, settings: str) -> None:
    quiet = {"TELNETCONSOLE_ENABLED": False, "REMOTE_CONTROL_ENABLED": False, "LOG_LEVEL": "ERROR"}
    process = AsyncCrawlerProcess(
        SETTINGS["ours"] | quiet | {"EXTENSIONS": {Later: 0}} | json.loads(settings)
    )
    process.crawl(Versions, start_urls=[url])
    process.start()


def serve(site: Site, log: list[str]) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            log.append(self.path)
            origin, etag = f"http://{self.headers['Host']}", self.headers["If-None-Match"]
            status, headers, body = site.answer(origin, self.path, etag)
            self.send_response(status)
            for name, value in (headers | {"Content-Length": str(len(body))}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def measure(lastmod: str, job: argparse.Namespace) -> dict[str, object]:
    site, rng, log = Site(job.pages, lastmod), random.Random(job.seed), list[str]()
    delivered: dict[int, int] = {}
    requests, freshness, repeats = [], [], 0
    with serve(site, log) as server, tempfile.TemporaryDirectory() as folder:
        url = f"http://127.0.0.1:{server.server_port}/p/0"
        for night in range(job.nights + 1):
            later = (night + rng.uniform(-0.05, 0.05)) * DAY
            site.now = time.time() + later - 3600
            site.edit(rng.sample(range(job.pages), round(job.pages * job.changing)))
            settings = {
                "JOBDIR": folder,
                "BENCH_LATER": later,
                "ROBOTSTXT_OBEY": True,
                "VISITSTATE_SITEMAPS": lastmod != "none",
                "VISITSTATE_REVISIT_PATTERNS": {".": True},
                "VISITSTATE_REVISIT_POLICY": f"scrapy_visitstate.revisits.{job.policy}",
            }
            log.clear()
            command = [sys.executable, "-m", __spec__.name, "--crawl", url, json.dumps(settings)]
            for line in subprocess.check_output(command, text=True).splitlines():
                page, version = map(int, line.split())
                repeats += delivered.get(page) == version
                delivered[page] = version
            requests.append(len(log))
            fresh = sum(delivered.get(page) == v for page, v in enumerate(site.versions))
            freshness.append(fresh / job.pages)
        server.shutdown()
    return {
        "requests": requests,
        "most_percent": round(100 * max(requests[1:]) / requests[0], 2),
        "freshness": round(statistics.mean(freshness[1:]), 4),
        "delivered_twice": repeats,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("lastmods", nargs="*", default=["honest"], metavar="|".join(LASTMODS))
    parser.add_argument("--pages", type=int, default=10_000)
    parser.add_argument("--nights", type=int, default=10)
    parser.add_argument("--changing", type=float, default=0.01, help="the share in a day")
    parser.add_argument("--policy", default="BalancedInterval")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--crawl", nargs=2, help=argparse.SUPPRESS)
    job = parser.parse_args()
    if job.crawl:
        crawl(*job.crawl)
    else:
        print(json.dumps({lastmod: measure(lastmod, job) for lastmod in job.lastmods}))


if __name__ == "__main__":
    main()
