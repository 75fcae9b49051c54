"""Looking into queues, and editing them."""

from scrapy import Request

from tests.steering.scripts import (
    ONE_AT_A_TIME,
    note,
    once_noted,
    rows,
    scripted,
    until_downloading,
    until_status,
    urls,
)
from tests.support.traffic import paths


async def listed(requests):
    return [request.url async for request in requests]


async def look(spider, frontier):
    site = spider.site
    spider.queue(*urls(site, 4))
    await until_downloading(spider)
    spider.queue(f"{site.origin}/urgent", priority=5, meta={"label": "kept"})
    head = await frontier.peek(site.name)
    note(head=[head.url, head.priority, head.meta.pop("label")])
    note(
        label_after=(await frontier.peek(site.origin)).meta.get("label"),
        order=await listed(frontier.iterate(site.name)),
        order_in_memory=await listed(frontier.iterate(site.origin, in_memory=True)),
        counts=[
            await frontier.count(host, in_memory=in_memory)
            for host in (None, site.name)
            for in_memory in (False, True)
        ],
        in_process=[await frontier.in_process(), await frontier.in_process(site.name)],
        queues=await frontier.queues(site.name),
        unknown=[
            await frontier.queues("unknown.test"),
            await frontier.count("unknown.test"),
            await frontier.peek("unknown.test"),
            await listed(frontier.iterate("unknown.test")),
        ],
    )
    await until_status(frontier, f"{site.origin}/3", "fetched")
    note(drained=await frontier.queues(site.name))


def test_questions_about_a_busy_queue(web, crawl, store):
    site = web.site(routes={"/0": once_noted(crawl, "queues")})
    noted = rows(crawl(**scripted(look, site=site), **ONE_AT_A_TIME, **store))
    order = [site.url(path) for path in paths(site.visits)[1:]]
    assert order == [site.url("/urgent"), *site.urls(4)[1:]]
    assert noted["order"] == noted["order_in_memory"] == order
    assert (noted["head"], noted["label_after"]) == ([order[0], 5, "kept"], "kept")
    assert noted["counts"] == [4, 4, 4, 4]
    assert noted["in_process"] == [[site.url("/0")]] * 2
    assert noted["unknown"] == [[], 0, None, []]
    [busy], [drained] = noted["queues"], noted["drained"]
    expected = {
        "origin": site.origin,
        "host": site.name,
        "state": "busy",
        "queued": 4,
        "last_queued": site.url("/urgent"),
        "last_dequeued": site.url("/0"),
        "address": site.address,
        "concurrency": 1,
        "pages": 1,
        "responses": 0,
        "rate": None,
    }
    assert {key: busy[key] for key in expected} == expected
    assert (drained["state"], drained["responses"], drained["pages"]) == ("empty", 5, 5)
    assert drained["rate"] > 0


async def look_at_a_long_queue(spider, frontier):
    site = spider.site
    await frontier.snooze(site.name, 3600)
    spider.queue(*urls(site, 1500))
    note(
        order=await listed(frontier.iterate(site.name)),
        front=await listed(frontier.iterate(site.name, in_memory=True)),
        counts=[await frontier.count(site.name), await frontier.count(site.name, in_memory=True)],
        position=(await frontier.why(f"{site.origin}/1200")).position,
        deleted=await frontier.delete(lambda request: not request.url.endswith("499")),
    )
    await frontier.wake(site.name)


def test_long_queue_is_mostly_on_disk_and_is_still_listed_and_edited(web, crawl, job):
    site = web.site()
    noted = rows(crawl(**scripted(look_at_a_long_queue, site=site), **ONE_AT_A_TIME, **job))
    total, in_memory = noted["counts"]
    assert 0 < in_memory < total == 1500
    assert noted["order"] == site.urls(1500)
    assert noted["front"] == site.urls(in_memory)
    assert (noted["position"], noted["deleted"]) == (1201, 1498)
    assert paths(site.visits) == ["/499", "/1499"]


def ends_with(*endings):
    return lambda request: request.url.endswith(endings)


async def edit(spider, frontier):
    site, other = spider.site, spider.other
    await frontier.freeze(other.name)
    spider.queue(*urls(site, 6), *urls(other, 3))
    spider.queue(f"{site.origin}/waits/1", meta={"visitstate_delay": 3600})
    await until_downloading(spider)
    moved = [
        await frontier.delete(ends_with("/0", "/1"), site.name),
        await frontier.set_aside(ends_with("/2", "/3")),
    ]
    [queue] = await frontier.queues(site.name)
    note(moved=moved, counts=[queue.queued, queue.set_aside, await frontier.count()])
    spider.queue(f"{site.origin}/1")
    await frontier.unfreeze(other.name)
    await until_status(frontier, f"{site.origin}/5", "fetched")
    note(restored=await frontier.restore(ends_with("/2"), site.name))


async def restore_all(spider, frontier):
    note(restored=await frontier.restore())


def test_delete_set_aside_and_restore(web, crawl, store):
    site, other = web.site(routes={"/0": once_noted(crawl, "moved")}), web.site("other.test")
    result = crawl(**scripted(edit, site=site, other=other), **ONE_AT_A_TIME, **store)
    assert rows(result) == {"moved": [2, 3], "counts": [2, 2, 4], "restored": 1}
    assert paths(site.visits) == ["/0", "/4", "/5", "/2"]
    assert paths(other.visits) == ["/0", "/1"]
    assert (result.reason, result.failed) == ("finished", {})
    if store:
        result = crawl(**scripted(restore_all), **store)
        assert result.fetched == sorted([site.url("/3"), other.url("/2")])


async def forget(spider, frontier):
    fetched, kept, queued, posted = urls(spider.site, 4)
    post = {"method": "POST", "body": b"data"}
    spider.queue(fetched, kept)
    spider.queue(posted, **post)
    spider.queue(queued, meta={"visitstate_delay": 3600})
    await until_status(frontier, Request(posted, **post), "fetched")
    asked = [fetched, queued, posted, Request(posted, **post)]
    note(known=[await frontier.forget(each) for each in asked])
    note(status=(await frontier.why(fetched)).status)
    spider.queue(fetched, kept)
    spider.queue(posted, **post)


def test_forgotten_url_leaves_its_queue_and_may_be_fetched_again(web, crawl, store):
    site = web.site()
    result = crawl(**scripted(forget, site=site), **ONE_AT_A_TIME, **store)
    assert rows(result) == {"known": [True, True, False, True], "status": "never_seen"}
    assert paths(site.visits) == ["/0", "/1", "/3", "/0", "/3"]


async def edit_with_a_bug(spider, frontier):
    await frontier.freeze(spider.site.name)
    spider.queue(*urls(spider.site, 3))
    try:
        await frontier.delete(lambda request: request.meta["missing"])
    except KeyError as error:
        note(error=str(error))
    await frontier.unfreeze(spider.site.name)


def test_error_in_a_predicate_reaches_the_caller_and_loses_nothing(web, crawl):
    site = web.site()
    result = crawl(**scripted(edit_with_a_bug, site=site))
    assert (rows(result), result.fetched) == ({"error": "'missing'"}, site.urls(3))
