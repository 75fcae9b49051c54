"""A job that resumes if its last run did not finish, and else starts afresh."""

import pytest

from tests.jobs.recipes import code_of
from tests.shared.cluster import Cluster, SharedCommand
from tests.support.runner import slow_after
from tests.support.settings import short_waits

RESTART = {"VISITSTATE_RESTART_FINISHED": True}


@pytest.mark.parametrize("is_shared", slow_after(False, True))
def test_a_fresh_start_keeps_orders_and_forgets_pages(
    web, job, command, crawl, request, capsys, is_shared
):
    run = job
    if is_shared:
        cluster = Cluster(crawl, request.getfixturevalue("postgres"))
        command = SharedCommand(cluster, capsys)

        def run(seeds, **options):
            return cluster(seeds, **options)[0]

    site, dead, held = web.site(), web.site("dead.test", up=False), web.site("held.test")
    seeds = [*site.urls(6), dead.url(), held.url()]
    options = RESTART | {"VISITSTATE_FAILURES": short_waits(), "VISITSTATE_MAX_PAGES_PER_HOST": 6}
    first = run(site.urls(6), CLOSESPIDER_PAGECOUNT=2, DOWNLOAD_DELAY=0.3, **options)
    assert "--force" in command.run("reset", JOBDIR=str(job.folder)).err
    command("purge", held.name)
    command("limit", site.name, "--concurrency", 1)
    assert sorted(first.fetched + run(seeds, **options).fetched) == site.urls(6)

    dead.up()
    third = run(seeds, **options)
    assert (third.fetched, third.failed) == (sorted(seeds[:-1]), {held.url(): "HostPurged"})
    assert command.json("report")["outcomes"] == {"succeeded": 7, "purged": 1}
    status = command.json("status")
    assert (status["run"], status["fetched"], status["conditions"]["purged"]) == (3, 7, 1)
    assert command.json("hosts", site.name)[0]["concurrency"] == 1

    assert run(seeds).fetched == []
    assert command.json("reset") == {"dropped": 0}
    assert run(seeds).fetched == third.fetched


def test_the_recipe_gives_each_spider_a_job(web, crawl, command, tmp_path):
    settings = {}
    exec(code_of("jobs.md", 1), {}, settings)
    settings["JOBDIR"] = f"{tmp_path}/{settings['JOBDIR']}"
    site, feed = web.site(), tmp_path / "items.jsonl"
    for _ in range(2):
        result = crawl(
            site.urls(2), FEEDS={str(feed): {"format": "jl", "overwrite": True}}, **settings
        )
        assert (len(feed.read_text().splitlines()), result.logged(level="WARNING")) == (2, [])
    assert [each.name for each in (tmp_path / "jobs").iterdir()] == ["links"]
    assert (tmp_path / "jobs/links/spider.state").exists()
    assert "run 2" in command.run("status", **settings).out


def test_arguments_in_jobdir(crawl, command, tmp_path):
    template = f"{tmp_path}/jobs/%(shop)s/100%"
    for shop in ("../a/b", "c"):
        crawl(JOBDIR=template, arguments={"shop": shop})
    assert sorted(each.name for each in (tmp_path / "jobs").iterdir()) == ["%2E.%2Fa%2Fb", "c"]
    assert "--jobdir" in command.run("status", JOBDIR=template).err
    assert "-a shop=" in crawl(JOBDIR=template, check=False).error.message


def test_a_job_under_the_literal_name_goes_on_once_it_is_renamed(web, job, crawl, tmp_path):
    site = web.site()
    job.queue(site.urls(2))
    literal = job.folder.rename(tmp_path / "%(shop)s")
    options = {"JOBDIR": str(literal), "arguments": {"shop": "books"}}
    refused = crawl(check=False, **options)
    assert (refused.error.name, refused.fetched) == ("ConfigurationError", [])
    assert refused.error.message.endswith(f"that is {tmp_path / 'books'}.")
    assert not (tmp_path / "books").exists()
    literal.rename(tmp_path / "books")
    assert crawl(**options).fetched == site.urls(2)
