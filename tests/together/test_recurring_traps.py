"""Traps on a site whose pages recur."""

from collections import Counter

import pytest

from tests.disk.job import LIGHT, ONE_AT_A_TIME
from tests.support.behaviours import status
from tests.support.runner import slow_after
from tests.support.traffic import paths
from tests.support.traps import IMPATIENT, Plain
from tests.together.pages import REVISITS, html, listing

SKIP = {"spider": Plain, "CLOSESPIDER_PAGECOUNT": 150, **IMPATIENT, **LIGHT}
REAL = {"/": "Welcome", "/apples": "Apples are crisp", "/pears": "Pears are soft"}
#: Two pages of the trap.
LISTED, UNLISTED = "/list?page=900", "/list?page=800"


@pytest.fixture
def site(web):
    """Its list has no last page, and nothing on any."""

    def empty_list(exchange):
        number = int(exchange.visit.path.rpartition("=")[2])
        return html("<p>Nothing was found</p>", f"/list?page={number + 1}")

    routes = {path: html(f"<p>{text}</p>", *REAL, "/list?page=1") for path, text in REAL.items()}
    return web.site(routes=routes | {"/sitemap.xml": listing()}, default=empty_list)


def visited(site, run, *seeds, **settings):
    """Run a crawl, and count its visits to each path."""
    before = len(site.visits)
    result = run(seeds, **SKIP | settings)
    return result, Counter(paths(site.visits[before:]))


def test_a_trap_is_found_among_pages_that_recur(site, crawl):
    result = crawl([site.url()], **REVISITS, **SKIP)
    assert result.logged("Found a crawler trap", "/list?page=", level="WARNING")


@pytest.mark.slow
def test_a_request_that_waits_behind_others_is_not_counted_as_replaced(site, job, command):
    result = job([site.url()], **SKIP)
    assert result.stats["scheduler/enqueued"] == len(site.visits) + 1
    assert command.json("status")["outcomes"] == {"succeeded": len(site.visits), "trap": 1}
    assert "replaced" not in command("status")


@pytest.mark.slow
def test_real_pages_recur_and_what_is_skipped_does_not(site, job, command):
    result, first = visited(site, job, site.url(), **REVISITS)
    [(url, failure)] = result.failed.items()
    assert (result.reason, failure, set(first.values())) == ("finished", "CrawlerTrap", {1})
    assert set(REAL) <= set(first)
    assert command.json("status")["outcomes"] == {"succeeded": len(first), "trap": 1}

    result, second = visited(site, job, site.url(), **REVISITS)
    assert (result.reason, result.failed, second) == ("finished", {}, first)

    assert command.json("retry", "--outcome", "trap") == {"retried": 1}
    for _ in ("it is brought back", "it recurs"):
        _, later = visited(site, job, **REVISITS)
        assert {later[path] for path in [*first, url.removeprefix(site.origin)]} == {1}


def test_a_page_that_is_brought_back_has_the_interval_of_its_pattern(site, job, command):
    settings = SKIP | {"VISITSTATE_REVISIT_PATTERNS": {".": 7200}}
    [url] = job([site.url()], **settings).failed
    command("retry", "--outcome", "trap")
    job(**settings)
    assert command.json("why", url)["revisit"]["interval"] == 7200


@pytest.mark.parametrize("is_linked", [False, True], ids=["only listed", "linked first"])
@pytest.mark.parametrize(
    "settings", slow_after(REVISITS, {"VISITSTATE_REVISIT_PATTERNS": {".": False}})
)
def test_a_page_that_a_sitemap_lists_is_never_set_aside(site, job, settings, is_linked):
    job([site.url()], **SKIP)
    site.routes["/sitemap.xml"] = listing(LISTED)
    # It must not be new, which would clear its shape. The gone pages give the sitemap its time.
    gone = [f"/gone/{number}" for number in range(40)]
    site.routes |= dict.fromkeys([LISTED, *gone], status(404))
    trap = "".join(f'<a rel="nofollow" href="{to}">' for to in [UNLISTED, *[LISTED] * is_linked])
    site.routes["/plums"] = html(f"<p>Plums are sweet</p>{trap}", *gone)
    settings = settings | ONE_AT_A_TIME | {"VISITSTATE_SITEMAPS": True}
    _, visits = visited(site, job, site.url("/plums"), **settings)
    assert (visits[LISTED], visits[UNLISTED]) == (1, 0)
