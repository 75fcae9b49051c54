"""A small web on which requests end in every common way, and a spider that fails too."""

import json
from collections import Counter

from scrapy import Request

from tests.support.behaviours import hang, page, redirect, robots, slow, status
from tests.support.settings import short_waits
from tests.support.spiders import LinkSpider

SETTINGS = {
    "ROBOTSTXT_OBEY": True,
    "DOWNLOAD_TIMEOUT": 2,
    "VISITSTATE_FAILURES": short_waits(timeout={"retries": 1}),
    "LOG_LEVEL": "INFO",
}


class Fragile(LinkSpider):
    is_mended = False

    def request(self, url, **options):
        return Request(url, errback=self.failed, cb_kwargs={"label": f"for {url}"}, **options)

    def parse(self, response, label):
        if response.url.endswith("/raises") and not self.is_mended:
            raise ValueError("no price")
        yield {"url": response.url, "label": label, "is_mended": self.is_mended}
        yield from self.follow(response)


class Picky:
    def process_item(self, item):
        if item["url"].endswith("/bad-item") and not item["is_mended"]:
            raise KeyError("sku")
        return item


OPTIONS = {"spider": Fragile, "ITEM_PIPELINES": {Picky: 1}, **SETTINGS}


class TroubledWeb:
    def __init__(self, web, *, sites=1, pages=5, latency=0.0):
        self.dead = web.site("dead.test", up=False)
        self.sites = web.sites(sites, default=slow(latency))
        self.seeds = [site.url() for site in self.sites]
        #: How each request is to end.
        self.outcomes = {self.dead.url("/lost"): "purged"}
        troubles = {
            "/moved": (redirect("/gone"), "redirected"),
            "/gone": (status(404), "http_error"),
            "/error": (status(500), "given_up"),
            "/hangs": (hang(), "given_up"),
            "/private": (page(), "forbidden"),
            "/raises": (page(), "callback_error"),
            "/bad-item": (page(), "pipeline_error"),
        }
        for site in self.sites:
            links = [path for path in troubles if path != "/gone"]
            site.routes |= {path: behaviour for path, (behaviour, _) in troubles.items()}
            site.routes["/robots.txt"] = robots("Disallow: /private")
            site.routes["/"] = page("/list")
            site.routes["/list"] = page(*site.urls(pages), *links, self.dead.url("/lost"))
            good = site.url(), site.url("/list"), *site.urls(pages)
            self.outcomes |= dict.fromkeys(good, "succeeded")
            self.outcomes |= {site.url(path): end for path, (_, end) in troubles.items()}

    @property
    def retryable(self):
        done = "succeeded", "redirected", "http_error"
        return sorted(url for url, outcome in self.outcomes.items() if outcome not in done)

    def mend(self):
        self.dead.up()
        for site in self.sites:
            site.routes |= {"/error": page(), "/hangs": page(), "/robots.txt": status(404)}

    def check(self, entries, *, repeats=0):
        """Each request has ended once, and the server has seen each attempt that got an answer."""
        final = [(entry["url"], entry["outcome"]) for entry in entries if entry["final"]]
        assert sorted(final) == sorted(self.outcomes.items())
        sent = [e for e in entries if e["duration"] is not None and e["host"] != self.dead.name]
        logged = Counter((entry["url"], entry["status"]) for entry in sent)
        seen = Counter((v.origin + v.path, v.status) for site in self.sites for v in site.visits)
        assert not logged - seen
        assert (seen - logged).total() <= repeats


def entries_of(command, *words):
    return [json.loads(line) for line in command("log", "--json", *words).splitlines()]
