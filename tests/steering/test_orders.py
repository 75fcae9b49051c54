"""Orders that change a queue's state, and live changes of limits."""

from scrapy_visitstate.engine.loop import sleep
from tests.steering.scripts import (
    ONE_AT_A_TIME,
    mark,
    note,
    once_noted,
    rows,
    scripted,
    until,
    until_downloading,
    until_status,
    urls,
)
from tests.support.behaviours import endless, failing, hang, page, slow, status, when
from tests.support.runner import on_every_reactor
from tests.support.settings import short_waits
from tests.support.traffic import assert_paced, paths, peak_overlap
from tests.support.web import urls_of


def states(queues):
    return [queue["state"] for queue in queues]


async def freeze_while_busy(spider, frontier):
    site = spider.site
    spider.queue(*urls(site, 3))
    await until_downloading(spider)
    note(ordered=await frontier.freeze(site.origin))
    await until_status(frontier, f"{site.origin}/0", "fetched")
    note(settled=await frontier.queues(site.name), media=await spider.download(site.origin))
    await sleep(0.3)
    mark("unfrozen")
    await frontier.unfreeze(site.origin)


def test_freeze_takes_effect_when_the_fetch_ends_and_holds_until_unfreeze(web, crawl, store):
    site = web.site(routes={"/0": once_noted(crawl, "ordered")})
    result = crawl(**scripted(freeze_while_busy, site=site), **ONE_AT_A_TIME, **store)
    noted = rows(result)
    assert (states(noted["ordered"]), states(noted["settled"])) == (["busy"], ["frozen"])
    assert noted["media"] == "HostFrozen"
    assert paths(site.visits) == ["/0", "/1", "/2"]
    assert site.visits[1].start > noted["unfrozen"]


async def freeze(spider, frontier):
    await frontier.freeze(spider.host)


async def unfreeze(spider, frontier):
    await frontier.unfreeze(spider.host)


def test_frozen_name_covers_later_origins_and_does_not_keep_the_crawl_open(web, crawl, store):
    frozen, other = [web.site("a.test"), web.site("a.test")], web.site("sub.a.test")
    seeds = urls_of([*frozen, other], 2)
    result = crawl(seeds, **scripted(freeze, host="A.test"), ROBOTSTXT_OBEY=True, **store)
    assert {visit.host for visit in web.visits} == {"sub.a.test"}
    assert (result.reason, result.failed) == ("finished", {})
    assert result.stats["visitstate/frozen_requests"] == 4
    assert result.logged("4 requests are left in 2 frozen queues", level="WARNING")


def test_frozen_work_waits_in_the_job_for_a_later_run(web, crawl, job):
    site = web.site()
    crawl(site.urls(3), **scripted(freeze, host=site.name), **job)
    assert crawl(**job).logged("3 requests are left in 1 frozen queues")
    assert not site.visits
    assert crawl(**scripted(unfreeze, host=site.name), **job).fetched == site.urls(3)


async def snooze_and_wake(spider, frontier):
    mark("snoozed")
    await frontier.snooze(spider.short.name, 0.6)
    note(long=await frontier.snooze(spider.long.origin, 3600))
    spider.queue(*urls(spider.short, 1), *urls(spider.long, 1), *urls(spider.broken, 1))
    await until_status(frontier, f"{spider.short.origin}/0", "fetched")
    await until(lambda: frontier.queues(spider.broken.name), lambda queues: queues[0].broken)
    mark("woken")
    await frontier.wake(spider.long.name)
    await frontier.wake(spider.broken.name)


def test_snooze_ends_by_itself_or_by_wake_which_also_ends_a_backoff(web, crawl, store):
    short, long = web.sites(2)
    broken = web.site(default=failing(1, status(500)))
    failures = {"server": {"wait": 200, "purge": True}}
    script = scripted(snooze_and_wake, short=short, long=long, broken=broken)
    result = crawl(**script, VISITSTATE_FAILURES=failures, **store)
    noted = rows(result)
    [queue] = noted["long"]
    assert (queue["state"], queue["waits_for"]) == ("snoozed", "snooze")
    assert 3600 - result.duration <= queue["due_in"] < 3601
    assert short.visits[0].start >= noted["snoozed"] + 0.59
    assert min(long.visits[0].start, broken.visits[1].start) > noted["woken"]
    assert len(result.fetched) == 3


async def deactivate_two(spider, frontier):
    note(ordered=await frontier.deactivate(spider.last.origin))
    await frontier.deactivate(spider.recalled.name)
    spider.queue(*urls(spider.other, 3), *urls(spider.last, 2), *urls(spider.recalled, 1))
    await until_status(frontier, f"{spider.other.origin}/0", "fetched")
    mark("activated")
    await frontier.activate(spider.recalled.name)


def test_deactivated_host_waits_for_all_other_work_or_for_activate(web, crawl, store):
    last, recalled = web.sites(2)
    other = web.site(routes={"/1": when(lambda: recalled.visits)})
    script = scripted(deactivate_two, last=last, recalled=recalled, other=other)
    noted = rows(crawl(**script, **ONE_AT_A_TIME, **store))
    assert states(noted["ordered"]) == ["inactive"]
    assert recalled.visits[0].start > noted["activated"]
    assert [visit.host for visit in web.visits[4:]] == [last.name] * 2


async def deactivate(spider, frontier):
    await frontier.deactivate(spider.host)


def test_deactivated_host_waits_for_the_rest_of_the_start_requests(web, crawl, store):
    last, other = web.sites(2)
    crawl(urls_of([last, other], 3), **scripted(deactivate, host=last.name), **store)
    assert [visit.host for visit in web.visits] == [other.name] * 3 + [last.name] * 3


async def fill_a_deactivated_queue(spider, frontier):
    await frontier.deactivate(spider.site.name)
    for url in urls(spider.site, 5):
        await frontier.wait_for_room(2)
        spider.queue(url)


def test_deactivated_host_makes_room_for_a_lazy_start(web, crawl):
    site = web.site()
    assert crawl(**scripted(fill_a_deactivated_queue, site=site)).fetched == site.urls(5)


async def purge_while_busy(spider, frontier):
    site = spider.site
    spider.queue(*urls(site, 6), f"{spider.sibling.origin}/")
    await until_downloading(spider, 4)
    await sleep(0.3)
    await frontier.purge(site.origin)
    await until(lambda: frontier.in_process(site.origin), lambda found: not found)
    mark("purged")
    spider.queue(f"{site.origin}/later")


@on_every_reactor
def test_purge_cuts_off_the_downloads_of_that_origin_only(web, crawl):
    site = web.site(routes={"/0": page(), "/1": endless(chunk=b"#")}, default=hang())
    hung_up = when(lambda: "purged" in rows(crawl.crawls[0]) and all(v.end for v in site.visits))
    sibling = web.site(default=hung_up)
    script = scripted(purge_while_busy, site=site, sibling=sibling)
    result = crawl(**script, **ONE_AT_A_TIME | {"CONCURRENT_REQUESTS_PER_DOMAIN": 4})
    assert sorted(paths(site.visits)) == ["/0", "/1", "/2", "/3"]
    assert result.failed == dict.fromkeys([*site.urls(6)[1:], site.url("/later")], "HostPurged")
    assert result.fetched == sorted([site.url("/0"), sibling.url()])
    assert result.stats_under("visitstate/failures/") == {}
    assert not result.logged(level="ERROR")


async def purge_and_revive(spider, frontier):
    site = spider.site
    await frontier.purge(site.name)
    spider.queue(*urls(site, 3))
    await until(frontier.count, lambda count: not count)
    await until(frontier.in_process, lambda found: not found)
    note(purged=await frontier.queues(site.name))
    await frontier.revive(site.name)
    spider.queue(f"{site.origin}/new")


def test_revive_takes_new_requests_and_on_disk_queues_the_old_again(web, crawl, store):
    site = web.site()
    result = crawl(**scripted(purge_and_revive, site=site), **store)
    assert states(rows(result)["purged"]) == ["purged"]
    assert result.failed == dict.fromkeys(site.urls(3), "HostPurged")
    assert sorted(paths(site.visits)) == (["/0", "/1", "/2", "/new"] if store else ["/new"])


async def revive(spider, frontier):
    await frontier.revive(spider.host)


def test_site_that_was_dead_is_revived_in_a_later_run(web, crawl, job):
    site = web.site(up=False)
    assert len(crawl(site.urls(3), VISITSTATE_FAILURES=short_waits(0.01), **job).failed) == 3
    site.up()
    assert crawl(**scripted(revive, host=site.origin), **job).fetched == site.urls(3)


async def give_orders(spider, frontier):
    snoozed, purged, last, other = spider.names
    await frontier.snooze(snoozed, 3600)
    await frontier.purge(purged)
    await frontier.deactivate(last)
    await frontier.snooze(other, 1)


async def queue_and_wake(spider, frontier):
    spider.queue(*spider.queued)
    await until_status(frontier, spider.queued[-1], "fetched")
    mark("woken")
    await frontier.wake(spider.names[0])


def test_orders_outlast_a_restart(web, crawl, job):
    snoozed, purged, last, _ = sites = web.sites(4)
    names = [site.name for site in sites]
    crawl(**scripted(give_orders, names=names), **job)
    result = crawl(**scripted(queue_and_wake, names=names, queued=urls_of(sites)), **job)
    assert result.failed == {purged.url("/0"): "HostPurged"}
    assert rows(result)["woken"] < snoozed.visits[0].start < last.visits[0].start


async def slow_down(spider, frontier):
    await frontier.set_delay(spider.host, 0.2)


def test_autothrottle_does_not_undercut_a_delay_that_was_ordered(web, crawl):
    site = web.site()
    settings = {"AUTOTHROTTLE_ENABLED": True, "AUTOTHROTTLE_START_DELAY": 0.01}
    crawl(site.urls(7), **scripted(slow_down, host=site.name), **settings)
    assert_paced(site.visits, 0.2)


async def change_delays(spider, frontier):
    spider.queue(*urls(spider.sped, 4))
    await until_status(frontier, f"{spider.sped.origin}/0", "fetched")
    note(sped=await frontier.set_delay(spider.sped.name, 0))
    await frontier.set_delay(spider.slowed.name, 0.3)
    spider.queue(*urls(spider.slowed, 4))


def test_delay_changes_at_once_and_lasts_for_the_run(web, crawl, job):
    sped, slowed = web.sites(2)
    settings = {"VISITSTATE_HOSTS": {sped.name: {"delay": 3600}}, **ONE_AT_A_TIME, **job}
    result = crawl(**scripted(change_delays, sped=sped, slowed=slowed), **settings)
    assert rows(result)["sped"][0]["delay"] == 0
    assert len(sped.visits) == len(slowed.visits) == 4
    assert_paced(slowed.visits, 0.3)
    result = crawl(**scripted(look_at, host=slowed.origin), **settings)
    assert rows(result)["queues"][0]["delay"] == 0


async def look_at(spider, frontier):
    note(queues=await frontier.wake(spider.host))


async def change_concurrencies(spider, frontier):
    spider.queue(*urls(spider.wide, 8), *urls(spider.narrow, 6))
    await frontier.set_concurrency(spider.narrow.name, 1)
    await until_downloading(spider, 2)
    await frontier.set_concurrency(spider.wide.name, 5)


def test_concurrency_of_a_host_changes_both_ways(web, crawl):
    narrow = web.site("narrow.test", default=slow(0.1))
    wide = web.site(routes={"/0": page()}, default=when(lambda: len(wide.visits) > 5, slow(0.1)))
    script = scripted(change_concurrencies, wide=wide, narrow=narrow)
    crawl(**script, **ONE_AT_A_TIME | {"CONCURRENT_REQUESTS_PER_DOMAIN": 2})
    assert (peak_overlap(wide.visits), peak_overlap(narrow.visits)) == (5, 1)


async def change_total(spider, frontier):
    spider.queue(*spider.first)
    await until_downloading(spider)
    await frontier.set_total_concurrency(4)
    for url in spider.first:
        await until_status(frontier, url, "fetched")
    await frontier.set_total_concurrency(2)
    spider.queue(*spider.second)


def test_total_concurrency_changes_both_ways(web, crawl):
    first = web.sites(6, default=when(lambda: len(web.visits) >= 4, slow(0.1)))
    second = web.sites(6, prefix="later", default=when(lambda: len(web.visits) >= 8, slow(0.1)))
    script = scripted(change_total, first=urls_of(first), second=urls_of(second))
    crawl(**script, CONCURRENT_REQUESTS=1)
    assert (peak_overlap(web.visits[:6]), peak_overlap(web.visits[6:])) == (4, 2)
