"""A long crawl with a JOBDIR, to see whether memory, open files or speed drift.

python -m benchmarks.endurance --pages 1000000

Each host has 50 pages, and its last page links to a new host, so 40 are alive at a time. One host
in 50 refuses connections, one page in 50 answers 500 once, one in 200 has its connection dropped
once, and each host's first page is revisited each minute, until it has been gone three times.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import os
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

from scrapy import Request
from scrapy.crawler import AsyncCrawlerProcess
from scrapy.http import Response

from benchmarks.loopback import crawl_settings, host_name, host_number, process_status
from benchmarks.server import Server
from benchmarks.sides import SETTINGS, Links
from benchmarks.throughput import running
from benchmarks.workloads import Workload

ALIVE, PAGES, ADDRESSES = 40, 50, 250
CLOSED_PORT = 1


class Endless(Links):
    port: int

    async def start(self) -> AsyncIterator[Request]:
        for number in range(ALIVE):
            yield self.first_page(number)

    def first_page(self, number: int, port: int | None = None) -> Request:
        url = f"http://{host_name(number)}:{port or self.port}/0"
        return Request(url, meta={"visitstate_revisit": port is None}, errback=self.ignore)

    def parse(self, response: Response) -> Iterator[Request]:
        yield from super().parse(response)
        name, _, rest = response.url.removeprefix("http://").partition(":")
        if rest.endswith(f"/{PAGES - 1}"):
            yield self.first_page(number := host_number(name) + ALIVE)
            if number % 50 == 0:
                yield self.first_page(10**9 + number, CLOSED_PORT)

    def ignore(self, failure: object) -> None:
        pass


class FlakyServer(Server):
    def page(self, host: int, path: bytes) -> bytes:
        path = path if path.isdigit() else b"0"  # An outage probe asks for robots.txt.
        response, number = super().page(host, path), host * PAGES + int(path)
        is_first = self.pages[host, path] == 1
        if path == b"0" and not is_first:
            return response.replace(b"200 OK", b"410 Gone")
        if is_first and number % 200 == 13:
            return b""
        return (
            response.replace(b"200 OK", b"500 Oops") if is_first and number % 50 == 7 else response
        )


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


async def measure(pages: int) -> list[dict[str, float]]:
    workload, tenths = Workload(ALIVE, ADDRESSES, pages_per_host=PAGES), []
    async with FlakyServer(workload).listening() as server:
        with tempfile.TemporaryDirectory() as folder:
            options = f"--port={server.port}", f"--folder={folder}"
            with running(sys.executable, "-m", "benchmarks.endurance", *options) as process:
                await server.first_request.wait()
                for tenth in range(1, 11):
                    began, cpu = time.monotonic(), cpu_seconds(process.pid)
                    before, files = server.answered, 0
                    while server.answered < max(before + 1, pages * tenth / 10):
                        await asyncio.sleep(0.1)
                        if process.poll() is not None:
                            raise SystemExit("The crawl ended early")
                        files = max(files, len(os.listdir(f"/proc/{process.pid}/fd")))  # noqa: PTH208
                    count = server.answered - before
                    tenths.append(
                        {
                            "pages": server.answered,
                            "pages_per_s": round(count / (time.monotonic() - began)),
                            "cpu_ms_per_page": round(
                                (cpu_seconds(process.pid) - cpu) / count * 1e3, 2
                            ),
                            "rss_mb": round(process_status(process.pid, "VmRSS") / 1024),
                            "most_open_files": files,
                        }
                    )
                    print(tenths[-1], file=sys.stderr)
    return tenths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pages", type=int, default=1_000_000)
    for name in ("port", "folder"):
        parser.add_argument(f"--{name}", help=argparse.SUPPRESS)
    job = parser.parse_args()
    if not job.port:
        print(json.dumps(asyncio.run(measure(job.pages)), indent=2))
        return
    own: dict[str, Any] = {
        "JOBDIR": job.folder,
        "CONCURRENT_REQUESTS_PER_DOMAIN": 1,
        "COOKIES_ENABLED": False,
        "DOWNLOADER_STATS": False,
        "LOG_LEVEL": "CRITICAL",
        "METAREFRESH_ENABLED": False,
        "REFERER_ENABLED": False,
        "VISITSTATE_MEMORY_MB": 16,
        "VISITSTATE_MAX_IDLE_CONNECTIONS": 200,
        "VISITSTATE_REVISIT_FOREVER": True,
        "VISITSTATE_REVISIT_INTERVAL": 60,
        "VISITSTATE_REVISIT_MIN": 60,
    }
    process = AsyncCrawlerProcess(crawl_settings(ADDRESSES) | SETTINGS["ours"] | own)
    process.crawl(Endless, port=job.port)
    process.start()


if __name__ == "__main__":
    main()
