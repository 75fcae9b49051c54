"""How a run ends, and what the next makes of that."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from scrapy import Request, signals
from scrapy.dupefilters import BaseDupeFilter

from scrapy_visitstate.engine.intake import own_filter
from scrapy_visitstate.engine.runtime import runtime_of
from tests.disk.job import LIGHT, QuickCommits, die, plant_tree
from tests.shared.cluster import Cluster
from tests.support.behaviours import doing, page, robots, status
from tests.support.runner import slow_after
from tests.support.settings import HOUR, short_waits
from tests.support.spiders import LinkSpider, seed
from tests.support.traffic import paths

HASTY = {"VISITSTATE_FAILURES": short_waits(0.02), "VISITSTATE_PATIENCE": 0.3}


@pytest.fixture(params=slow_after("disk", "shared"))
def run(request, job, crawl):
    if request.param == "disk":
        return job
    cluster = Cluster(crawl, request.getfixturevalue("postgres"))
    return lambda seeds, check=True, **options: cluster.add(seeds, **options).wait(check=check)


@pytest.fixture
def reason(command):
    """The reason of a run of ``job``, on which all must agree."""

    def agreed(result):
        assert result.signals("spider_closed")[0].reason == result.reason
        assert result.logged(f"Spider closed ({result.reason})")
        assert command.json("status")["finish_reason"] == result.reason
        return result.reason

    return agreed


def links(count):
    return [f"/{number}" for number in range(count)]


def test_a_finished_job_sends_its_unfiltered_seeds_again(web, run):
    site, dead = web.site(routes={"/": page(*links(9))}), web.site("dead.test", up=False)
    seeds = [seed(url, dont_filter=True) for url in (site.url(), dead.url())]
    assert len(run(seeds, VISITSTATE_FAILURES=short_waits(0.02)).fetched) == 10
    site.routes["/"] = page(*links(14))
    second = run(seeds, VISITSTATE_FAILURES=short_waits(0.02))
    assert second.fetched == sorted([site.url(), *site.urls(14)[9:]])
    assert (second.failed, len(second.dials(dead))) == ({dead.url(): "HostPurged"}, 1)
    dead.up()
    assert run(seeds, VISITSTATE_FAILURES=short_waits(0.02)).fetched == sorted(
        [site.url(), dead.url()]
    )


@pytest.mark.parametrize("limits", slow_after({}, {"RETRY_TIMES": 1}))
@pytest.mark.parametrize("trouble", ["port", "robots"])
def test_a_site_that_was_down_is_tried_in_the_next_run(web, run, trouble, limits):
    routes = {"/": page(*links(10)), "/robots.txt": status(500)}
    site = web.site(routes=routes, up=trouble == "robots")
    options = {"ROBOTSTXT_OBEY": trouble == "robots", "VISITSTATE_FAILURES": short_waits(0.02)}
    assert run([site.url()], **options, **limits).reason == "nothing_fetched"
    site.up()
    site.routes["/robots.txt"] = robots()
    second = run([site.url()], **options, **limits)
    assert (len(second.fetched), second.reason) == (11, "finished")


class TakesErrors(LinkSpider):
    handle_httpstatus_list = (404,)


@pytest.mark.parametrize(
    ("spider", "expected"), slow_after((LinkSpider, "nothing_fetched"), (TakesErrors, "finished"))
)
def test_a_crawl_of_one_missing_page(web, job, reason, spider, expected):
    seeds = [web.site(default=status(404)).url()]
    assert [reason(job(seeds, spider=spider)) for _ in range(2)] == [expected] * 2


def test_a_seed_that_is_sent_again_spends_no_budget(web, job):
    site = web.site(routes={"/": page(*links(2))})
    for _ in range(2):
        result = job([seed(site.url(), dont_filter=True)], VISITSTATE_MAX_PAGES_PER_HOST=3)
    assert (result.fetched, result.failed) == ([site.url()], {})


def test_dead_seeds_are_no_failure_in_any_run(web, job, reason):
    seeds = [web.site().url(), *(site.url() for site in web.sites(5, up=False))]
    assert [reason(job(seeds, **HASTY)) for _ in range(2)] == ["finished"] * 2


def test_a_dead_site_that_is_purged_by_order_is_tried_no_more(web, job, command):
    site, dead = web.site(), web.site("dead.test", up=False)
    job([site.url(), dead.url()], **HASTY)
    command("purge", dead.origin)
    later = [job(**HASTY) for _ in range(2)]
    assert [(len(each.failed), each.dials(dead)) for each in later] == [(1, []), (0, [])]
    assert command.json("status")["conditions"]["purged"] == 1


@pytest.mark.parametrize(("others", "expected"), slow_after((20, "pages_lost"), (30, "finished")))
def test_a_tenth_of_the_pages_may_be_lost(web, job, reason, others, expected):
    dying, alive = web.site("dying.test"), web.site()
    dying.routes["/"] = doing(dying.down, page(*links(3)))
    first = job([dying.url(), *alive.urls(others)], **HASTY)
    assert (reason(first), len(first.failed)) == (expected, 3)
    assert first.logged("To try 3 requests again: run the same command")
    dying.up()
    second = job(**HASTY)
    assert (reason(second), second.fetched) == ("finished", dying.urls(3))


def test_pages_that_wait_are_counted(web, job, reason):
    site = web.site(routes={"/": page(*links(4)), "/1": status(503, retry_after=HOUR)})
    result = job([site.url()], VISITSTATE_FAILURES=short_waits())
    assert (reason(result), len(result.fetched)) == ("pages_waiting", 4)
    assert result.logged("Still queued: 1 request. To fetch them: run the same command")


class BrokenFingerprinter:
    def fingerprint(self, request):
        raise KeyError("tenant")


def test_a_fingerprinter_that_raises(web, job, reason):
    result = job(web.site().urls(2), REQUEST_FINGERPRINTER_CLASS=BrokenFingerprinter)
    assert reason(result) == "requests_set_aside"
    assert result.logged("0 pages succeeded, 0 were redirected, and 2 failed")


def test_a_failed_upload_is_resumed_and_not_crawled_afresh(web, run, command):
    site, closed = web.site(), web.site("ftp.test", up=False)
    feeds = {f"ftp://{closed.address}:{closed.port}/%(batch_id)d.jl": {"format": "jl"}}
    options = {"VISITSTATE_RESTART_FINISHED": True, "JOBDIR": str(command.folder), "FEEDS": feeds}
    for _ in range(2):
        assert run(site.urls(3), check=False, **options).reason == "feed_error"
    assert sorted(paths(site.visits)) == links(3)


class FailsWhileClosing:
    """As an upload does that fails after the reason is chosen, and before the stats have it."""

    @classmethod
    def from_crawler(cls, crawler):
        extension = cls()
        extension.crawler = crawler
        crawler.signals.connect(extension.opened, signals.spider_opened)
        crawler.signals.connect(extension.closed, signals.spider_closed)
        return extension

    def opened(self):
        self.status = runtime_of(self.crawler).status

    def closed(self):
        self.status.fail("feed_error")


def test_a_failure_while_the_spider_closes_is_in_the_stats(web, job):
    assert job([web.site().url()], EXTENSIONS={FailsWhileClosing: -1}).reason == "feed_error"


def test_one_broken_site_does_not_keep_the_others_from_a_fresh_start(web, job):
    site, broken = web.site(), web.site("broken.test", default=status(429, retry_after=HOUR))
    options = {"VISITSTATE_RESTART_FINISHED": True, **HASTY}
    runs = [job([*site.urls(2), broken.url("/a")], **options) for _ in range(4)]
    assert {each.reason for each in runs} == {"pages_waiting"}
    assert [len(each.fetched) for each in runs] == [2, 0, 0, 2]


class WritesAtOnce(BaseDupeFilter):
    """It ignores queries, and dies just after it has written a certain key."""

    def __init__(self, settings):
        own_filter._MOST_LINES = 20
        self.fatal = settings["FATAL"]
        self.file = Path(settings["JOBDIR"], "keys").open("a+", buffering=1)  # noqa: SIM115
        self.file.seek(0)
        self.keys = set(self.file.read().split())

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler.settings)

    def request_seen(self, request):
        if (key := request.url.partition("?")[0]) in self.keys:
            return True
        self.keys.add(key)
        self.file.write(f"{key}\n")
        if len(self.keys) == self.fatal:
            die()
        return False


class WithVariants(LinkSpider):
    def follow(self, response):
        for request in super().follow(response):
            yield from (request, request.replace(url=f"{request.url}?session=1"))


def test_a_filter_that_writes_at_once_loses_nothing_in_a_crash(web, job):
    urls = plant_tree([web.site()], 300)
    options = {"DUPEFILTER_CLASS": WritesAtOnce, "EXTENSIONS": {QuickCommits: 0}, **LIGHT}
    for fatal in (1, 100, 101, 200):
        job.crash(urls[:1], spider=WithVariants, FATAL=fatal, **options)
    job(urls[:1], spider=WithVariants, **options)
    assert set(job.delivered) == set(urls)


def test_keys_are_owed_until_they_are_committed_however_slow_the_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(own_filter, "_MOST_LINES", 1)
    keys, committed, waiting = [bytes([number] * 12) for number in range(3)], set(), []
    store = SimpleNamespace(
        has_seen=committed.__contains__, find=lambda _, then: waiting.append(then)
    )
    request = Request("http://a.test/")
    journal = own_filter.OwnFilter(BaseDupeFilter(), store, tmp_path)
    for key in keys:
        journal.has_seen(request, key)
        journal.trim()
    for key, then in zip(keys[:2], waiting, strict=False):
        committed.add(key)
        then(None)
    journal.close()

    resumed = own_filter.OwnFilter(SimpleNamespace(request_seen=lambda _: True), store, tmp_path)
    assert [resumed.has_seen(request, key) for key in keys] == [True, True, False]
    resumed.close()
