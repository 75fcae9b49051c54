"""What ``why`` says of each ending and each wait, and what it advises."""

import shlex

import pytest

from scrapy_visitstate.frontier.outcomes import STATUSES
from scrapy_visitstate.frontier.states import Wait
from scrapy_visitstate.frontier.status.explanation import Explanation
from tests.control.places import PLACES, Place
from tests.support.behaviours import page, redirect, robots, sequence, status
from tests.support.runner import slow_after
from tests.support.settings import short_waits
from tests.support.spiders import seed


@pytest.mark.parametrize("name", [*STATUSES[:-4], "never_seen", "under_way"])
def test_every_ending_is_a_sentence_with_no_name_from_the_code(name):
    text = str(Explanation("https://a.test/", name))
    assert text.endswith(".")
    assert "_" not in text
    assert text != f"https://a.test/ is {name}."


def test_every_wait_is_a_sentence_of_its_own():
    waits = [wait.value for wait in Wait if wait is not Wait.NOTHING]
    texts = {str(Explanation("https://a.test/", "queued", waits_for=wait)) for wait in waits}
    assert len(texts) == len(waits)


@pytest.mark.parametrize("kind", slow_after(*PLACES))
def test_answers_say_what_happened_and_their_advice_works(web, request, tmp_path, kind):
    place = Place(kind, request, tmp_path)
    routes = {"/robots.txt": robots("Disallow: /no"), "/old": redirect("/", 301)}
    site = web.site("shop.test", routes | {"/bad": status(500), "/gone": status(404)}, tls=True)
    site.routes["/worse"] = status(500)
    closed = web.site("closed.test", {"/robots.txt": status(500)})
    paths = "/", "/old", "/no", "/bad", "/worse", "/gone"
    options = {"ROBOTSTXT_OBEY": True, "VISITSTATE_FAILURES": short_waits(0.01)}
    place.run([*map(site.url, paths), closed.url()], CONCURRENT_REQUESTS=1, **options)
    expected = {
        site.url(): "was fetched, and the site answered HTTP 200 OK.\n",
        site.url("/old"): f"redirects to {site.url()} (HTTP 301).\n",
        site.url("/no"): "was not fetched, because its site's robots.txt disallows it. If the",
        site.url("/bad"): "failed 3 times with HTTP 500, and was given up. To try it again: scr",
        site.url("/gone"): "was fetched, and the site answered HTTP 404 Not Found. To try it",
        closed.url(): "was not fetched, because its site's robots.txt could not be read (HTTP 500)",
    }
    for url, words in expected.items():
        assert place.command("why", url).startswith(f"{url} {words}")
    [row] = place.command.json("hosts", "--state", "failing", "closed")
    assert row["cause"] == "its robots.txt could not be fetched: HTTP 500"

    advice = place.command.json("why", site.url("/bad"))["note"].partition("scrapy visitstate")[2]
    assert place.command(*shlex.split(advice)).startswith("Queued 1 request again.")
    assert " is queued" in place.command("why", site.url("/bad"))


@pytest.mark.slow
def test_a_recurring_page_that_has_been_deleted(web, job, command):
    site = web.site(routes={"/": sequence(page(), status(404))})
    seeds = [seed(site.url(), meta={"visitstate_revisit": 86400})]
    job(seeds)
    command("revisit")
    job(seeds, check=False)
    text = command("why", site.url())
    assert text.startswith(f"{site.url()} was gone at its last visit (HTTP 404). It is revisited")
    assert "no change seen" not in text
