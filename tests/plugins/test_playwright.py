"""scrapy-playwright with a real Chromium. A page is one fetch, however much the browser loads."""

import shutil

import pytest
from scrapy_playwright.page import PageMethod

from tests.support.behaviours import failing, respond, robots, slow, status
from tests.support.settings import short_waits
from tests.support.spiders import LinkSpider, seed
from tests.support.traffic import paths, peak_overlap, rests

RULES = {"/robots.txt": robots("Disallow: /private")}
HANDLER = "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler"
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
]


class BrowserSpider(LinkSpider):
    def request(self, url, meta=None, **options):
        return super().request(url, meta={"playwright": True, **(meta or {})}, **options)

    async def parse(self, response):
        if (browser_page := response.meta.get("playwright_page")) is not None:
            await browser_page.close()
        for result in super().parse(response):
            yield result


@pytest.fixture
def browser():
    """The options for a crawl whose browser can reach these sites and nothing else."""
    executable = shutil.which("chromium")
    assert executable, "These tests need chromium on PATH"

    def options(*sites):
        rules = [*(f"MAP {site.name} {site.address}" for site in sites), "MAP * ~NOTFOUND"]
        flags = [*QUIET, f"--host-resolver-rules={','.join(rules)}"]
        return {
            "spider": BrowserSpider,
            "DOWNLOAD_HANDLERS": {"http": HANDLER, "https": HANDLER},
            "PLAYWRIGHT_LAUNCH_OPTIONS": {"executable_path": executable, "args": flags},
        }

    return options


def html(body=""):
    # An icon of its own keeps the browser from asking for one.
    head = '<head><link rel="icon" href="data:,"></head>'
    return respond(f"<html>{head}<body>{body}</body></html>", headers={"Content-Type": "text/html"})


def scripted_links(*links):
    anchors = "".join(f"<a href={link}>link</a>" for link in links)
    return html(f"<script>document.write('{anchors}')</script>")


def test_same_crawl_as_in_scrapy(web, both, browser):
    dead, unlisted = web.site("dead.test", up=False), web.site("unlisted.test")
    site = web.site(routes=RULES | {"/": scripted_links("/0", "/private")}, default=html())
    unreachable = [
        seed(each.url(), meta={"dont_obey_robotstxt": True}) for each in (dead, unlisted)
    ]
    _, ours = both(
        [site.url(), *unreachable],
        ROBOTSTXT_OBEY=True,
        CONCURRENT_REQUESTS=1,
        except_stats=["playwright/"],
        check=False,  # The plugin logs a traceback for each page that fails.
        **browser(site, dead),
    )
    assert ours.fetched == [site.url(), site.url("/0")]
    assert ours.failed == {
        site.url("/private"): "ForbiddenByRobots",
        dead.url(): "Error",
        unlisted.url(): "Error",
    }
    assert not unlisted.connections
    assert ours.reason == "finished"


def test_pages_keep_the_limits_and_their_resources_do_not_count(web, crawl, browser, tmp_path):
    site = web.site(default=html('<img src="/private/picture">'))
    site.routes |= RULES | {"/private/picture": status(404)}
    site.routes["/1"] = failing(1, respond("Later", status=429, headers={"Retry-After": 2}), html())
    # A retry then has the browser's page in its meta, which no store on disk can hold.
    seeds = [seed(url, meta={"playwright_include_page": True}) for url in site.urls(3)]
    result = crawl(
        seeds,
        ROBOTSTXT_OBEY=True,
        CONCURRENT_REQUESTS_PER_DOMAIN=1,
        VISITSTATE_HOST_REST=1,
        VISITSTATE_FAILURES=short_waits(),
        JOBDIR=str(tmp_path / "job"),
        **browser(site),
    )
    assert result.fetched == site.urls(3)
    pages = [visit for visit in site.page_visits if visit.path[1:].isdigit()]
    assert paths(pages) == ["/0", "/1", "/1", "/2"]
    assert min(rests(pages)) >= 1
    assert rests(pages)[1] >= 2
    assert site.visits_to("/private/picture")


def test_bypass_lifts_the_limits(web, crawl, browser):
    site = web.site(default=slow(3, html()))
    seeds = [seed(url, meta={"visitstate_bypass": True}) for url in site.urls(3)]
    result = crawl(seeds, DOWNLOAD_DELAY=300, CONCURRENT_REQUESTS_PER_DOMAIN=1, **browser(site))
    assert result.fetched == site.urls(3)
    assert peak_overlap(site.visits) > 1


def test_selector_that_never_appears_is_not_held_against_the_site(web, crawl, browser):
    site = web.site(default=html())
    waiting = {"playwright_page_methods": [PageMethod("wait_for_selector", "#no", timeout=50)]}
    seeds = [*(seed(url, meta=waiting) for url in site.urls(4)), site.url("/last")]
    result = crawl(
        seeds,
        CONCURRENT_REQUESTS_PER_DOMAIN=1,
        VISITSTATE_FAILURES=short_waits(),
        check=False,
        **browser(site),
    )
    assert result.failed == dict.fromkeys(site.urls(4), "TimeoutError")
    assert result.fetched == [site.url("/last")]
    assert not result.signals("visit_state_broken")
