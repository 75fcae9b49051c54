"""Crawls a generated site with the rules for shapes alone, as the Scrapy side drives them."""

import heapq
from collections import Counter
from itertools import count
from types import SimpleNamespace
from urllib.parse import urljoin

from benchmarks.trap_sites import HOST, Page, links_of
from scrapy_visitstate.features.traps.memory import Memory
from scrapy_visitstate.features.traps.shapes import Parts
from scrapy_visitstate.features.traps.site import VARIANTS, Site, lineage, trail_for
from scrapy_visitstate.features.traps.text import SeenText

START = f"http://{HOST}/"


class Pages:
    """A site from a function, which gives a path's markup, its links, and whether it is real."""

    def __init__(self, answer, real):
        self._answer, self.real = answer, set(real)

    def page(self, url):
        path = url.removeprefix(START[:-1])
        markup, links = self._answer(path)
        anchors = "".join(f'<a href="{link}">More</a>' for link in links)
        return Page(f"<html><body>{markup}{anchors}</body></html>", path)


def crawl(pages, *, newest_first=True, most=20_000, orders=True):
    site, text = Site("site.test"), SeenText(Memory(2**22), "site.test")
    order = count(0, -1 if newest_first else 1)
    queue, seen = [(0, next(order), START, None)], {START}
    fetched, set_aside, found_at = [], [], {}
    while queue and len(fetched) < most:
        level, place, url, trail = heapq.heappop(queue)
        parts = Parts.of(url)
        shape = site.shape(trail.pattern, url) if trail else site.shape_of(url, parts)
        if trail and orders:
            if (due := site.place(shape, trail, level)) > level:
                heapq.heappush(
                    queue, (due, abs(next(order)) if trail.ancestors else place, url, trail)
                )
                continue
            site.note_dequeued(shape, trail, level)
            if shape.sets_aside(trail):
                set_aside.append(url)
                continue

        page = pages.page(url)
        fetched.append(url)
        found_at.setdefault(page.real, len(fetched))
        is_new = text.measure(page.body.encode(), parts, is_html=page.content_type == "text/html")
        ancestors, siblings = () if is_new or not trail else lineage(shape, trail), Counter()
        for link in (urljoin(url, each) for each in links_of(page.body)):
            if link not in seen and len(link) < 2084:
                seen.add(link)
                its = site.shape_of(link, parts := Parts.of(link))
                way = trail_for(its, parts, ancestors, text.is_new, is_nofollow=False)
                site.note_queued(its, way, siblings[its.pattern])
                siblings[its.pattern] += 1
                level, place = site.place(its, way) * orders, next(order)
                heapq.heappush(
                    queue, (level, abs(place) if level and ancestors else place, link, way)
                )
        if is_new:
            site.note_new(shape, trail)
        else:
            is_variant = trail is not None and trail.lane == VARIANTS
            is_entry = not (siblings or is_variant) and Parts.of(url).names_an_item
            site.note_barren(shape, trail, is_disowned=False, is_spared=is_entry)
    return SimpleNamespace(
        fetched=fetched,
        set_aside=set_aside,
        has_ended=not queue,
        lost=pages.real - set(found_at),
        last_real=max(found_at.get(each, 0) for each in pages.real),
        site=site,
    )
