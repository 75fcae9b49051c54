"""Crawls a generated site with the trap detector alone, as the Scrapy side drives it."""

import heapq
from itertools import count
from types import SimpleNamespace
from urllib.parse import urljoin

from benchmarks.trap_sites import HOST, links_of
from scrapy_visitstate.features.traps.site import Lineage, SiteTraps
from scrapy_visitstate.features.traps.text import PageText


def crawl(site, *, newest_first=True, most=20_000):
    traps, start, order = (
        SiteTraps("site.test"),
        f"http://{HOST}/",
        count(0, -1 if newest_first else 1),
    )
    queue, seen, variants, found, fetched = [(0, 0, start, Lineage())], {start}, set(), set(), []
    while queue and len(fetched) < most:
        behind, _, url, lineage = heapq.heappop(queue)
        variant = traps.variant(url)
        advice = traps.advise(
            url, lineage, is_known_variant=bool(variant) and variant[0] in variants
        )
        if advice.rule:
            advice.rule.skipped += 1
            if not advice.is_sample:
                continue
        elif advice.is_suspect and not behind:
            heapq.heappush(queue, (1 + lineage.length, next(order), url, lineage))
            continue
        page = site.page(url)
        fetched.append(url)
        found.add(page.real)
        text = PageText.of(
            page.body.encode(), is_html=page.content_type == "text/html", is_text=True
        )
        following, _ = traps.observe(url, text, lineage)
        if variant := traps.variant(url):
            variants.add(variant[0])
        for link in (urljoin(url, each) for each in links_of(page.body)):
            if link not in seen and len(link) < 2084:
                seen.add(link)
                heapq.heappush(queue, (0, next(order), link, following))
    return SimpleNamespace(fetched=fetched, lost=site.real - found, traps=traps)
