"""What ``why`` says of a URL."""

import pytest
from scrapy.exceptions import IgnoreRequest

from tests.steering.scripts import (
    ONE_AT_A_TIME,
    note,
    once_noted,
    rows,
    scripted,
    until,
    until_downloading,
    until_status,
    urls,
)
from tests.support.behaviours import redirect, robots, slow, status
from tests.support.settings import short_waits


class Ignoring:
    def process_request(self, request):
        if request.url.endswith("/ignored"):
            raise IgnoreRequest("not wanted")


async def ask_when_all_has_ended(spider, frontier):
    spider.queue(*spider.edited, meta={"visitstate_delay": 3600})
    await frontier.delete(lambda request: request.url.endswith("/deleted"))
    await frontier.set_aside(lambda request: request.url.endswith("/aside"))
    spider.queue(*spider.queued)

    async def unfinished():
        return await frontier.count() + len(await frontier.in_process())

    await until(unfinished, lambda count: not count)
    await ask(spider, frontier)


async def ask(spider, frontier):
    for url in spider.asked:
        answer = await frontier.why(url)
        note(**{url: [answer.status, answer.detail]})


def test_every_ending(web, crawl, store):
    routes = {"/robots.txt": robots("Disallow: /no"), "/bad": status(500), "/old": redirect("/new")}
    site = web.site(routes=routes)
    dead, small = web.site("dead.test", up=False), web.site("small.test")
    closed = web.site("closed.test", {"/robots.txt": status(500)})
    blocked = web.site("blocked.test")
    expected = {
        site.url("/never"): ("never_seen", ""),
        site.url("/deleted"): ("deleted", ""),
        site.url("/aside"): ("set_aside", "by order"),
        site.url("/ok"): ("fetched", "200"),
        site.url("/old"): ("replaced", site.url("/new")),
        site.url("/bad"): ("given_up", "failed 3 times with HTTP 500"),
        site.url("/no"): ("forbidden", "disallow"),
        site.url("/ignored"): ("ignored", "not wanted"),
        dead.url(): ("purged", "connect"),
        closed.url(): ("robots_unreachable", "HTTP 500"),
        blocked.url(): ("blocked", "VISITSTATE_BLOCKED_HOSTS"),
        small.url("/0"): ("fetched", "200"),
        small.url("/1"): ("over_budget", "small.test"),
        "http://a..test/": ("malformed", "empty"),
    }
    asked = list(expected)
    results = [
        crawl(
            **scripted(ask_when_all_has_ended, asked=asked, edited=asked[1:3], queued=asked[3:]),
            ROBOTSTXT_OBEY=True,
            DOWNLOADER_MIDDLEWARES={Ignoring: 200},
            VISITSTATE_FAILURES=short_waits(0.01),
            VISITSTATE_BLOCKED_HOSTS=[blocked.name],
            VISITSTATE_HOSTS={small.name: {"max_pages": 1}},
            **ONE_AT_A_TIME,
            **store,
        )
    ]
    if store:
        quick = {"ROBOTSTXT_OBEY": True, "VISITSTATE_FAILURES": short_waits(0.01)}
        results.append(crawl(**scripted(ask, asked=asked), **quick, **store))
    for answers in map(rows, results):
        for url, (ending, detail) in expected.items():
            assert answers[url][0] == ending, url
            assert detail in answers[url][1], url
        for url in (dead.url(), closed.url()):  # The next run tries these again.
            expected.pop(url, None)


async def ask_while_waiting(spider, frontier):
    paced, frozen, busy, flaky = spider.paced, spider.frozen, spider.busy, spider.flaky
    spider.queue(*urls(busy, 2))
    await until_downloading(spider)
    await frontier.freeze(frozen.name)
    spider.queue(*urls(paced, 5), *urls(frozen, 1), *urls(flaky, 1))
    await until_status(frontier, f"{paced.origin}/0", "fetched")
    note(
        retry=await until(
            lambda: frontier.why(f"{flaky.origin}/0"), lambda answer: answer.failures
        ),
        paced=await frontier.why(f"{paced.origin}/3"),
        sentence=str(await frontier.why(f"{paced.origin}/3")),
        frozen=await frontier.why(f"{frozen.origin}/0"),
        under_way=await frontier.why(f"{busy.origin}/0"),
        behind=await frontier.why(f"{busy.origin}/1"),
    )
    await frontier.delete(lambda request: True)


def test_every_wait(web, crawl, store):
    paced, frozen = web.sites(2)
    busy = web.site("busy.test", default=once_noted(crawl, "behind"))
    flaky = web.site("flaky.test", default=status(500))
    result = crawl(
        **scripted(ask_while_waiting, paced=paced, frozen=frozen, busy=busy, flaky=flaky),
        VISITSTATE_HOSTS={paced.name: {"delay": 600}},
        VISITSTATE_FAILURES=short_waits(200),
        **ONE_AT_A_TIME,
        **store,
    )
    noted = rows(result)

    def gist(name):
        return [noted[name][key] for key in ("status", "position", "waits_for", "due_in")]

    assert gist("paced") == ["queued", 3, "host delay", pytest.approx(1800, abs=result.duration)]
    assert gist("frozen") == ["queued", 1, "freeze", None]
    assert gist("under_way") == ["under_way", None, None, None]
    assert gist("behind")[:2] == ["queued", 1]
    assert noted["behind"]["queue"]["state"] == "busy"
    assert gist("retry") == [
        "queued",
        None,
        "a wait of its own",
        pytest.approx(200, abs=result.duration),
    ]
    assert noted["retry"]["failures"] == ["server"]
    assert noted["sentence"] == (
        f"{paced.url('/3')} is queued, at about place 3 on its host. "
        "Its host has a delay between requests. It is due in about 30 min."
    )


async def ask_in_mid_crawl(spider, frontier):
    queued = urls(spider.site, 100)
    spider.queue(*queued)
    await until_status(frontier, queued[3], "fetched")
    note(last=await frontier.why(queued[-1]))
    await frontier.delete(lambda request: True)


def test_estimate_follows_the_pace_of_a_slow_server(web, crawl):
    site = web.site(default=slow(0.1))
    result = crawl(**scripted(ask_in_mid_crawl, site=site), **ONE_AT_A_TIME)
    last = rows(result)["last"]
    assert 0.1 <= last["due_in"] / (last["position"] - 1) < result.duration
