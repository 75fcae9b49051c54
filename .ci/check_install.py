"""Crawl a small loopback site with the installed package, and fail unless all is as expected."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from tempfile import TemporaryDirectory
from threading import Thread

from scrapy import Request, Spider
from scrapy.crawler import AsyncCrawlerProcess
from scrapy.http import Response

import scrapy_visitstate

SITE = {
    "robots.txt": "User-agent: *\nDisallow: /private.html\n",
    "index.html": '<a href="a.html"></a> <a href="b.html"></a> <a href="private.html"></a>',
    "a.html": '<a href="b.html"></a>',
    "b.html": '<a href="a.html"></a>',
    "private.html": "",
}
SETTINGS = {"SCHEDULER": "scrapy_visitstate.Scheduler", "ROBOTSTXT_OBEY": True, "LOG_LEVEL": "WARN"}

requested: list[str] = []


class Handler(SimpleHTTPRequestHandler):
    def log_message(self, *args: object) -> None:
        requested.append(self.path)


class LinkSpider(Spider):
    name = "links"

    def parse(self, response: Response) -> Iterator[Request]:
        yield from response.follow_all(css="a")


@contextmanager
def serving() -> Iterator[str]:
    with TemporaryDirectory() as root:
        for name, text in SITE.items():
            Path(root, name).write_text(text, encoding="utf-8")
        server = ThreadingTCPServer(("127.0.0.1", 0), partial(Handler, directory=root))
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}/index.html"


def crawl(url: str) -> dict[str, object]:
    process = AsyncCrawlerProcess({**SETTINGS, "CLOSESPIDER_TIMEOUT": 60})
    crawler = process.create_crawler(LinkSpider)
    process.crawl(crawler, start_urls=[url])
    process.start()
    return crawler.stats.get_stats()


def run_command(name: str, url: str) -> subprocess.CompletedProcess[str]:
    with TemporaryDirectory() as out:
        words = ["visitstate", name, url, "--out", out, "--delay", "0", "--json"]
        program = Path(sys.executable).with_name("scrapy")
        return subprocess.run(
            [program, *words], capture_output=True, text=True, timeout=120, check=False
        )


def main(url: str) -> None:
    package = Path(scrapy_visitstate.__file__).resolve().parent
    assert package.is_relative_to(Path(sys.prefix).resolve()), f"not the installed copy: {package}"
    assert (package / "py.typed").exists(), "py.typed was not installed"

    stats = crawl(url)
    assert stats["finish_reason"] == "finished", stats
    assert any(name.startswith("visitstate/") for name in stats), stats
    assert requested[0] == "/robots.txt", requested
    assert sorted(requested[1:]) == ["/a.html", "/b.html", "/index.html"], requested

    changes = run_command("changes", url)
    assert (changes.returncode, json.loads(changes.stdout)["new"]) == (0, 3), changes
    archive = run_command("crawl", url)
    if "--with-extra" in sys.argv:
        assert (archive.returncode, json.loads(archive.stdout)["lines"]) == (0, 3), archive
    else:
        assert (archive.returncode, "[crawl]" in archive.stderr) == (1, True), archive


if __name__ == "__main__":
    with serving() as seed:
        main(seed)
