"""Crawls sites with traps, sites that look like them, and folders of real pages.

python -m benchmarks.traps calendar all products --seeds 100,101
python -m benchmarks.traps /usr/share/doc/git-doc --rounds 3

The server is the crawl's proxy, so that it can answer for any subdomain with no DNS.
"""

from __future__ import annotations

import argparse
import json
import mimetypes
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

from scrapy import Request, Spider
from scrapy.crawler import AsyncCrawlerProcess
from scrapy.http import HtmlResponse

from benchmarks.sides import SETTINGS
from benchmarks.trap_sites import HOST, LOOKALIKES, TRAPS, Page, Site, links_of

#: A crawl that has not ended by then never will.
MOST_FETCHES = 10_000


class Everything(Spider):
    name = "everything"
    allowed_domains = ("site.test",)

    async def start(self):
        yield Request(f"http://{HOST}/", meta={"proxy": self.proxy})

    def parse(self, response):
        if isinstance(response, HtmlResponse):
            links = response.css("a::attr(href)").getall()
        else:
            links = links_of(response.body.decode(errors="replace"))
        for url in {response.urljoin(link.partition("#")[0]): None for link in links}:
            if url.startswith("http://") and ".site.test" in url:
                yield Request(url, meta={"proxy": self.proxy})


def crawl(proxy: str, mode: str) -> None:
    settings = {"VISITSTATE_TRAPS": mode, "CLOSESPIDER_PAGECOUNT": MOST_FETCHES}
    settings |= dict.fromkeys(("TELNETCONSOLE_ENABLED", "REMOTE_CONTROL_ENABLED"), False)
    process = AsyncCrawlerProcess(SETTINGS["ours"] | settings | {"LOG_LEVEL": "ERROR"})
    process.crawl(Everything, proxy=proxy)
    began = time.process_time()
    process.start()
    print(time.process_time() - began)


def folder_page(folder: Path, url: str) -> Page:
    file = folder / (unquote(urlsplit(url).path[1:]) or "index.html")
    if not file.is_file():
        return Page("")
    kind = mimetypes.guess_type(file)[0] or "text/plain"
    return Page(file.read_text(encoding="utf-8", errors="replace"), file, kind)


@contextmanager
def proxy_for(answer: Callable[[str], Page]) -> Iterator[str]:
    """Serve the pages, and yield the address to use as a proxy."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            page = answer(self.path)
            self.send_response(200 if (body := page.body.encode()) else 404)
            self.send_header("Content-Type", page.content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def measure(answer: Callable[[str], Page], mode: str) -> tuple[list[object], float]:
    """Return the real page that each fetch has found, if any, and the crawl's CPU time."""
    found: list[object] = []

    def noted(url: str) -> Page:
        found.append((page := answer(url)).real)
        return page

    with proxy_for(noted) as proxy:
        command = [sys.executable, "-m", "benchmarks.traps", "--crawl", proxy, mode]
        seconds = float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return found, seconds


def generated(kind: str, seeds: list[int]) -> dict[str, list[int]]:
    sites = [Site(TRAPS if kind == "all" else (kind,), seed) for seed in seeds]
    runs = [measure(site.page, "skip")[0] for site in sites]
    lost = [len(site.real - set(found)) for site, found in zip(sites, runs, strict=True)]
    return {"fetches": [*map(len, runs)], "lost": lost}


def real(folder: Path, modes: list[str], rounds: int) -> dict[str, object]:
    runs: dict[str, list[tuple[list[object], float]]] = {mode: [] for mode in modes}
    for mode in modes * rounds:
        runs[mode].append(measure(lambda url: folder_page(folder, url), mode))
    return {
        mode: {
            "files": min(len(set(found) - {None}) for found, _ in results),
            "cpu_s": round(statistics.median(seconds for _, seconds in results), 2),
        }
        for mode, results in runs.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sites", nargs="*", default=[*TRAPS, "all", *LOOKALIKES])
    parser.add_argument("--seeds", default="100,101,102")
    parser.add_argument("--modes", default="off,skip")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--crawl", nargs=2, help=argparse.SUPPRESS)
    job = parser.parse_args()
    if job.crawl:
        crawl(*job.crawl)
        return
    for name in job.sites:
        if name in (*TRAPS, "all", *LOOKALIKES):
            figures = generated(name, [*map(int, job.seeds.split(","))])
        elif Path(name).is_dir():
            figures = real(Path(name), job.modes.split(","), job.rounds)
        else:
            parser.error(f"{name} is neither a kind of site nor a folder")
        print(json.dumps({name: figures}), flush=True)


if __name__ == "__main__":
    main()
