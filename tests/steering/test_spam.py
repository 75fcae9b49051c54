"""Hosts that are frozen for their words."""

import pytest

from tests.steering.scripts import ONE_AT_A_TIME, note, rows, scripted, until_status, urls
from tests.support.behaviours import respond
from tests.support.traffic import paths
from tests.support.web import urls_of


def html(body, status=200):
    return respond(body, status=status, headers={"Content-Type": "text/html; charset=utf-8"})


@pytest.fixture
def detecting(tmp_path):
    terms = tmp_path / "terms.txt"
    terms.write_text("casino 2\nlibrary -1\n")
    return {
        "VISITSTATE_SPAM_DETECTOR": "scrapy_visitstate.spam.WeightedTerms",
        "VISITSTATE_SPAM_TERMS": str(terms),
        "VISITSTATE_SPAM_PAGES": 3,
        "VISITSTATE_SPAM_THRESHOLD": 0.5,
        **ONE_AT_A_TIME,
    }


def test_host_above_the_threshold_is_frozen_after_its_pages(web, crawl, detecting, store):
    spam = web.site("spam.test", default=html("<p>Our CASINO, <b>casino</b> wins"))
    level = web.site("level.test", default=html("<p>the casino is shut"))
    coded = web.site("coded.test", default=html("<script>casino</script><p class=casino>news"))
    result = crawl(urls_of([spam, level, coded], 8), **detecting, **store)
    # The next request may leave its queue while a page is on its way through the middlewares.
    assert len(spam.visits) in (3, 4)
    assert len(level.visits) == len(coded.visits) == 8
    assert result.logged("Froze spam.test", "score of 1 ", level="WARNING")
    assert result.stats_under("visitstate/spam/") == {"scored": 3, "frozen": 1}
    assert result.stats["visitstate/frozen_requests"] == 8 - len(spam.visits)


async def pardon(spider, frontier):
    note(why=await frontier.why(f"{spider.site.origin}/7"))
    await frontier.unfreeze(spider.site.name)


def test_counts_and_verdict_survive_restarts_and_unfreeze_is_final(web, crawl, detecting, job):
    site = web.site(default=html("casino"))
    crawl(site.urls(2), **detecting, **job)
    crawl(site.urls(12), DOWNLOAD_DELAY=0.5, **detecting, **job)
    assert paths(site.visits) == ["/0", "/1", "/2"]
    result = crawl(**scripted(pardon, site=site), **detecting, **job)
    assert "spam score" in rows(result)["why"]["queue"]["reason"]
    assert len(site.visits) == 12


class Telling:
    def score(self, host, terms, total):
        note(**{host: [len(terms), terms.get("often"), total]})
        return 0


async def visit(spider, frontier):
    for url in urls(spider.site, 5):
        spider.queue(url)
        await until_status(frontier, url, "fetched")


def test_detector_gets_bounded_counts_of_good_text_pages_only(web, crawl):
    words = " ".join(f"w{number}" for number in range(5000))
    routes = {
        "/robots.txt": respond("# often", headers={"Content-Type": "text/plain"}),
        "/0": html("often", status=404),
        "/1": respond(b"\x89PNG\x01\x02 often", headers={"Content-Type": "image/png"}),
        "/2": html(f"{words} often Often"),
        "/3": html(f"often {'x' * 41}"),
    }
    site = web.site(routes=routes)
    settings = {"VISITSTATE_SPAM_DETECTOR": Telling, "VISITSTATE_SPAM_PAGES": 2}
    result = crawl(**scripted(visit, site=site), ROBOTSTXT_OBEY=True, **settings)
    assert rows(result) == {site.name: [2000, 3, 5003]}


class Faulty:
    def score(self, host, terms, total):
        raise RuntimeError("a bug")


def test_faulty_detector_is_logged_once_and_stops_nothing(web, crawl):
    site = web.site()
    result = crawl(
        site.urls(4), check=False, VISITSTATE_SPAM_DETECTOR=Faulty, VISITSTATE_SPAM_PAGES=1
    )
    assert result.fetched == site.urls(4)
    assert len(result.logged("could not score a.test", level="ERROR")) == 1


def test_pages_that_are_hard_to_parse_stop_nothing(web, crawl, detecting):
    bodies = ["", "[" * 100_000, '{"a": 1}', "\x00", "<div>" * 5000, "<!-- -->", "<?xml ?>"]
    site = web.site(routes={f"/{number}": html(body) for number, body in enumerate(bodies)})
    settings = detecting | {"VISITSTATE_SPAM_PAGES": 20}
    result = crawl(site.urls(8), check=False, **settings)
    assert (result.fetched, result.reason) == (site.urls(8), "finished")
