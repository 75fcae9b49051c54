"""``start()`` runs every time, and the job takes from it what is new."""

import asyncio

import pytest

from tests.disk.job import COMMITTED, die
from tests.support.behaviours import page, redirect, respond
from tests.support.spiders import LinkSpider, seed
from tests.support.traffic import paths

EVERY_RUN = {"visitstate_every_run": True}


class DyingSeeder(LinkSpider):
    """Dies with 10 seeds committed, and 10 more that a commit may or may not have caught."""

    async def start(self):
        for number, each in enumerate(self.seeds):
            if number == 10:
                await asyncio.sleep(COMMITTED)
            elif number == 20:
                die()
            yield self.request(**each)


class RefreshingSpider(LinkSpider):
    def parse(self, response):
        yield from super().parse(response)
        if not response.meta.get("again"):
            yield self.request(response.url, dont_filter=True, meta=response.meta | {"again": True})


class HeirSpider(LinkSpider):
    def parse(self, response):
        yield self.request(response.urljoin("/child"), meta=response.meta)


def test_kill_while_seeding_loses_no_seed(web, job):
    site = web.site()
    seeds = [seed(url, dont_filter=bool(n % 2)) for n, url in enumerate(site.urls(30))]
    killed = job.crash(seeds, spider=DyingSeeder)
    resumed = job(seeds)
    assert {*killed.fetched, *resumed.fetched} == set(site.urls(30))
    assert len(set(resumed.fetched)) == len(resumed.fetched)
    assert sorted(set(job.delivered)) == sorted(site.urls(30))


def test_unfiltered_seed_runs_as_often_as_one_run_yields_it(web, job):
    site = web.site()
    same = seed(site.url(), dont_filter=True)
    job.queue([same] * 2)
    assert [len(job([same] * times).items) for times in (3, 1, 2)] == [3, 1, 2]


def test_unfiltered_children_of_seeds_are_kept(web, job):
    site = web.site()
    seeds = [seed(site.url(), dont_filter=True)] * 2
    assert [len(job(seeds, spider=RefreshingSpider).items) for _ in range(2)] == [4, 4]


@pytest.mark.parametrize("dont_filter", [False, True])
def test_login_runs_every_time_and_before_the_stored_queue(web, job, dont_filter):
    site = web.site(routes={"/login": respond(headers={"Set-Cookie": "session=1"})})
    login = seed(site.url("/login"), meta=EVERY_RUN, dont_filter=dont_filter)
    job([login])
    job.queue([seed(url, priority=100) for url in site.urls(5)])
    job([login])
    assert paths(site.visits)[:2] == ["/login", "/login"]
    assert [visit.headers.get("cookie") for visit in site.visits[2:]] == ["session=1"] * 5


def test_redirect_of_a_login_is_followed_every_time(web, job):
    site = web.site(routes={"/login": redirect("/home"), "/home": page("/0")})
    for _ in range(2):
        job([seed(site.url("/login"), meta=EVERY_RUN)])
    assert paths(site.visits) == ["/login", "/home", "/0", "/login", "/home"]


def test_child_that_copies_a_logins_meta_is_filtered_as_usual(web, job):
    site = web.site()
    for _ in range(2):
        job([seed(site.url("/login"), meta=EVERY_RUN)], spider=HeirSpider)
    assert paths(site.visits) == ["/login", "/child", "/login"]
