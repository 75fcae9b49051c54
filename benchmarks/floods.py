"""The memory of a crawl with a JOBDIR, whose queue is flooded by one host or by very many.

python -m benchmarks.floods one-host --size 1000000
python -m benchmarks.floods many-hosts --size 100000
"""

from __future__ import annotations

import argparse
import json
import random
import resource
import tempfile
from itertools import count

from scrapy import Request, Spider
from scrapy.crawler import AsyncCrawlerProcess

from benchmarks.sides import SETTINGS
from benchmarks.trap_sites import Page
from benchmarks.traps import proxy_for

#: So many that the queue has its size before the shape proves to be a trap.
LINKS = 2000
_numbers = count()


def filters(url: str) -> Page:
    """Has nothing new, and links to ever more filters."""
    links = (f"/shop?colour={n % 997}&size={n // 997}" for n in map(next, [_numbers] * LINKS))
    return Page("Nothing was found" + "".join(f'<a href="{link}">More</a>' for link in links))


def story(url: str) -> Page:
    """Has text of its own."""
    pick = random.Random(url)
    lines = (" ".join("".join(pick.choices("abcdefgh", k=6)) for _ in range(9)) for _ in range(9))
    return Page("".join(f"<p>{line}</p>" for line in lines))


class Flooded(Spider):
    name = "flooded"

    async def start(self):
        self.rss_at_start = peak_rss()
        for number in range(self.hosts):
            yield Request(f"http://www.site{number}.test/", meta={"proxy": self.proxy})

    def parse(self, response):
        yield from response.follow_all(css="a", meta={"proxy": self.proxy})


def peak_rss() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("flood", choices=["one-host", "many-hosts"])
    parser.add_argument("--size", type=int, required=True, help="queued URLs, or hosts")
    job = parser.parse_args()
    is_one = job.flood == "one-host"
    settings = dict.fromkeys(("TELNETCONSOLE_ENABLED", "REMOTE_CONTROL_ENABLED"), False)
    if is_one:
        settings |= {"CLOSESPIDER_PAGECOUNT": job.size // LINKS}
    with tempfile.TemporaryDirectory() as folder, proxy_for(filters if is_one else story) as proxy:
        settings |= {"JOBDIR": folder, "LOG_LEVEL": "ERROR"}
        process = AsyncCrawlerProcess(SETTINGS["ours"] | settings)
        crawler = process.create_crawler(Flooded)
        process.crawl(crawler, proxy=proxy, hosts=1 if is_one else job.size)
        process.start()
    stats = crawler.stats.get_stats()
    figures = {
        "pages": stats["response_received_count"],
        "requests": stats["scheduler/enqueued"],
        "rss_at_start_mb": crawler.spider.rss_at_start,
        "peak_rss_mb": peak_rss(),
        "seconds": round(stats["elapsed_time_seconds"]),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
