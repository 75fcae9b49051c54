"""What a site's huge sitemaps cost a crawl: in memory, in another site's speed, and at its stop.

python -m benchmarks.sitemaps
python -m benchmarks.sitemaps index --latency 0

Both sites answer a page after the same latency. With none, the crawl is bound by its processor, and
any second site takes half of that. The case "links" shows this: there the big site has endless
links in place of its sitemaps. Speed and memory are compared with a crawl of the other site alone.
"""

from __future__ import annotations

import argparse
import asyncio
import gzip
import json
import re
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

from scrapy import Request, Spider
from scrapy.crawler import AsyncCrawlerProcess

from benchmarks.floods import story
from benchmarks.loopback import address_of, one_port
from benchmarks.sides import SETTINGS

OTHER, BIG = address_of(0, 2), address_of(1, 2)
#: Single files that are small to fetch and large to parse. Each ends in an entry for this page.
LAST_PAGE = "/last"
ODD_FILES = {
    "ampersands": lambda: "&" * 10 * 2**20,
    "huge-entry": lambda: f"<url><loc>/first</loc>{'<a>b</a>' * 2**20}</url>",
}
CASES = "index", "links", *ODD_FILES
#: So many chains of links keep a site's downloads busy, and its queue short.
CHAINS = 32


class Chains(Spider):
    name = "chains"

    def parse(self, response):
        for link in re.findall('href="(.*?)"', response.text):
            yield Request(response.urljoin(link))


def crawl(settings: str, *urls: str) -> None:
    quiet = {"TELNETCONSOLE_ENABLED": False, "REMOTE_CONTROL_ENABLED": False, "LOG_LEVEL": "ERROR"}
    process = AsyncCrawlerProcess(SETTINGS["ours"] | quiet | json.loads(settings))
    process.crawl(Chains, start_urls=urls)
    process.start()


class Sites:
    def __init__(self, case: str, job: argparse.Namespace) -> None:
        self._case = case
        self._job = job
        self.pages: Counter[str] = Counter()
        self.files = 0
        self.has_served_last = False

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        address, port = writer.get_extra_info("sockname")
        try:
            while True:
                path = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
                kind, body = await self._answer(address, f"http://{address}:{port}", path)
                head = f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}"
                writer.write(f"{head}\r\n\r\n".encode() + body)
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    async def _answer(self, address: str, origin: str, path: str) -> tuple[str, bytes]:
        has_links = address == OTHER or self._case == "links"
        if path == "/robots.txt":
            return "text/plain", b""
        if path.startswith("/sitemap"):
            self.files += not has_links
            text = "<urlset/>" if has_links else await asyncio.to_thread(self._file, origin, path)
            return "application/gzip", await asyncio.to_thread(gzip.compress, text.encode())
        await asyncio.sleep(self._job.latency)
        self.pages[address] += 1
        self.has_served_last |= path == LAST_PAGE
        numbers = []
        if has_links:
            numbers = range(CHAINS) if path == "/" else [int(path[1:]) + CHAINS]
        links = "".join(f'<a href="/{number}">Next</a>' for number in numbers)
        return "text/html", f"{story(path).body}{links}".encode()

    def _file(self, origin: str, path: str) -> str:
        if self._case in ODD_FILES:
            return f"<urlset>{ODD_FILES[self._case]()}<url><loc>{LAST_PAGE}</loc></url></urlset>"
        if path == "/sitemap.xml":
            urls = (f"{origin}/sitemap/{number}" for number in range(self._job.files))
            entries = "".join(f"<sitemap><loc>{url}</loc></sitemap>" for url in urls)
            return f"<sitemapindex>{entries}</sitemapindex>"
        folder, lastmod = path.rpartition("/")[2], "<lastmod>2020-01-01</lastmod>"
        urls = (f"{origin}/products/{folder}/{number}" for number in range(self._job.urls))
        return (
            f"<urlset>{''.join(f'<url><loc>{url}</loc>{lastmod}</url>' for url in urls)}</urlset>"
        )


def peak_mb(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


async def run(case: str, job: argparse.Namespace, *, on_disk: bool) -> dict[str, float]:
    """Crawl for the given time, and until what the case is about has happened."""
    sites = Sites(case, job)
    listen = partial(asyncio.start_server, sites.serve)
    async with one_port(listen, 2) as port:
        with tempfile.TemporaryDirectory() as folder:
            settings = {
                "JOBDIR": folder if on_disk else None,
                "VISITSTATE_SITEMAPS": True,
                "VISITSTATE_MEMORY_MB": job.budget,
            }
            hosts = [OTHER] if case == "alone" else [OTHER, BIG]
            urls = (f"http://{host}:{port}/" for host in hosts)
            command = sys.executable, "-m", __spec__.name, "--crawl", json.dumps(settings), *urls
            process = await asyncio.create_subprocess_exec(*command)

            async def until(condition) -> None:
                while not condition():
                    assert process.returncode is None, "The crawl has ended by itself"
                    await asyncio.sleep(0.02)

            await until(lambda: sites.pages)
            began, at_start = time.monotonic(), peak_mb(process.pid)
            if case in ODD_FILES:
                await until(lambda: sites.has_served_last)
            else:
                await asyncio.sleep(job.seconds)
                await until(lambda: min(sites.pages[host] for host in hosts) > 1)
            stopped, pages, peak = time.monotonic(), sites.pages.copy(), peak_mb(process.pid)
            process.terminate()
            await process.wait()
    return {
        "seconds": round(stopped - began, 1),
        "other_pages_a_second": round(pages[OTHER] / (stopped - began), 1),
        "big_pages": pages[BIG],
        "files": sites.files,
        "growth_mb": round(peak - at_start, 1),
        "seconds_to_stop": round(time.monotonic() - stopped, 2),
    }


async def measure(job: argparse.Namespace, *, on_disk: bool) -> dict[str, dict[str, float]]:
    figures = {case: await run(case, job, on_disk=on_disk) for case in ("alone", *job.cases)}
    for each in figures.values():
        share = each["other_pages_a_second"] / figures["alone"]["other_pages_a_second"]
        each["share_of_speed"] = round(share, 2)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=CASES, metavar="|".join(CASES))
    parser.add_argument("--files", type=int, default=200)
    parser.add_argument("--urls", type=int, default=50_000, help="in each file")
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--latency", type=float, default=0.02)
    parser.add_argument("--budget", type=int, default=32, help="VISITSTATE_MEMORY_MB")
    parser.add_argument("--crawl", nargs="+", help=argparse.SUPPRESS)
    job = parser.parse_args()
    if job.crawl:
        crawl(*job.crawl)
        return
    stores = {"memory": False, "jobdir": True}
    print(json.dumps({name: asyncio.run(measure(job, on_disk=stores[name])) for name in stores}))


if __name__ == "__main__":
    main()
