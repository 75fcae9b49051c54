"""The sample project's link checker beside LinkChecker, on a folder of pages that nginx serves.

python -m benchmarks.links --site /usr/share/doc/python3/html

That folder is from Debian's python3-doc. Links to other sites are left out on all sides, and the
server hides some files so that more links are broken. The side "files" reads the folder itself.
"""

from __future__ import annotations

import argparse
import csv
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from scrapy.crawler import AsyncCrawlerProcess

from benchmarks.sides import SETTINGS
from sample_project.broadcrawl.spiders.links import LinksSpider
from tests.support.nginx import nginx

THREADS = 10  # LinkChecker's default.
HIDDEN = "^/(_images/|_static/pygments|library/[a-e])"
Pairs = set[tuple[str, str]]


def crawl(url: str, output: str) -> None:
    settings = {"FEEDS": {output: {"format": "jsonlines"}}, "LOG_LEVEL": "ERROR"}
    settings |= {"CONCURRENT_REQUESTS_PER_DOMAIN": THREADS, "TELNETCONSOLE_ENABLED": False}

    class Offline(LinksSpider):
        def tasks(self):
            for task in super().tasks():
                task.check_external = False
                yield task

    process = AsyncCrawlerProcess(SETTINGS["ours"] | settings | {"REMOTE_CONTROL_ENABLED": False})
    process.crawl(Offline, url=url)
    process.start()


def ours(url: str, folder: Path) -> Pairs:
    output = folder / "ours.jsonl"
    subprocess.run([sys.executable, "-m", "benchmarks.links", "--crawl", url, output], check=True)
    rows = map(json.loads, output.read_text().splitlines())
    return {_pair(row["page"], row["link"]) for row in rows}


def linkchecker(url: str, folder: Path) -> Pairs:
    (folder / "rc").write_text("[checking]\nmaxrequestspersecond=100000\n")
    options = f"--config={folder}/rc", "--no-status", "--no-warnings", "--no-robots", "--output=csv"
    text = subprocess.run(
        ["linkchecker", *options, url], capture_output=True, text=True, check=False
    ).stdout
    lines = (line for line in text.splitlines() if not line.startswith("#"))
    rows = csv.DictReader(lines, delimiter=";")
    return {_pair(row["parentname"], row["urlname"]) for row in rows if row["valid"] == "False"}


def files(url: str, site: Path) -> Pairs:
    """The true answer, by the standard library's parser and with no server."""
    root, seen, waiting, broken = urljoin(url, "/"), {url}, [url], set()

    def tag(name: str, attributes: list[tuple[str, str | None]]) -> None:
        link = dict(attributes).get("src" if name in ("img", "script") else "href")
        if link is None or name == "use" or not (target := _pair(page, link)[1]).startswith(root):
            return
        path = unquote(urlsplit(target).path)
        if re.search(HIDDEN, path) or not (site / path[1:]).exists():
            broken.add((page, target))
        elif path.endswith(".html") and target not in seen:
            seen.add(target)
            waiting.append(target)

    while waiting:
        page, parser = waiting.pop(), HTMLParser()
        parser.handle_starttag = tag
        parser.feed((site / urlsplit(page).path[1:]).read_text(encoding="utf-8"))
    return broken


def _pair(page: str, link: str) -> tuple[str, str]:
    return urldefrag(page).url, urldefrag(urljoin(page, link)).url


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--site", type=Path, default=Path("/usr/share/doc/python3/html"))
    parser.add_argument("--sides", default="ours,linkchecker,files")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--crawl", nargs=2, help=argparse.SUPPRESS)
    job = parser.parse_args()
    if job.crawl:
        crawl(*job.crawl)
        return
    every = {"ours": ours, "linkchecker": linkchecker, "files": lambda url, _: files(url, job.site)}
    sides = {name: every[name] for name in job.sides.split(",")}
    times: dict[str, list[float]] = {name: [] for name in sides}
    pairs: dict[str, Pairs] = {}
    types = "types { text/html html; } default_type application/octet-stream;"
    # Without this header, LinkChecker keeps to ten requests a second.
    server = f"location / {{ root {job.site.resolve()}; {types} add_header LinkChecker on; }}"
    server += f' location ~ "{HIDDEN}" {{ add_header LinkChecker on always; return 404; }}'
    with nginx(server=server) as site:
        for name, side in [*sides.items()] * job.rounds:
            with tempfile.TemporaryDirectory() as folder:
                began = time.monotonic()
                pairs[name] = side(f"http://127.0.0.1:{site.port}/index.html", Path(folder))
                times[name].append(time.monotonic() - began)
    figures = {
        name: {
            "seconds": round(statistics.median(times[name]), 1),
            "pairs": len(found),
            "targets": len({target for _, target in found}),
            "pairs_that_ours_lacks": len(found - pairs["ours"]),
            "examples": sorted(found - pairs["ours"])[:5],
        }
        for name, found in pairs.items()
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
