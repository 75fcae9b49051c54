"""Passwords, pickles, and what a shared crawl refuses."""

from datetime import date
from decimal import Decimal

import pytest
from scrapy import Request

from tests.shared.cluster import pause
from tests.stores.test_values import Colour, Offer, Point, Product
from tests.support.postgres_server import PASSWORD
from tests.support.spiders import LinkSpider
from tests.support.traffic import paths


class Bomb:
    """Leaves a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


class Awkward(LinkSpider):
    async def start(self):
        if self.seeds:
            meta = {"bomb": Bomb(self.path), "day": date(2026, 1, 2)}
            yield self.request(self.seeds[0], meta=meta)
            yield self.request(self.seeds[1])


class Laden(LinkSpider):
    cargo = (Point(1, 2), {Colour.BLUE}, {date(2026, 1, 2): Product(offer=Offer(Decimal("1.10")))})

    async def start(self):
        for url in self.seeds:
            yield Request(url, self.unload, cb_kwargs={"cargo": self.cargo})

    def unload(self, response, cargo):
        yield {"cargo": repr(cargo)}


class Unstorable(LinkSpider):
    async def start(self):
        [url] = self.seeds
        yield self.request(url + "lambda", callback=lambda response: None)
        yield self.request(url + "large", method="POST", body=b"x" * 17 * 2**20)
        yield self.request(url + "slot", meta={"download_slot": "x" * 2000})
        yield self.request(url + "odd", meta={"download_slot": "\0'\"%s", "text": "\0"})


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda url: url.replace(PASSWORD, PASSWORD + "x"), "password authentication failed"),
        (lambda url: url + "x", '"postgresx" does not exist'),
        (lambda url: url + "?nonsense=1", "not a valid PostgreSQL URL"),
        (lambda url: url.replace(PASSWORD, f"{PASSWORD}%zz"), "not a valid PostgreSQL URL"),
        (lambda url: url.replace(PASSWORD, f"a@{PASSWORD}"), "write @ as %40"),
        (lambda url: url.replace(PASSWORD, f"a/{PASSWORD}"), "write @ as %40"),
        (lambda url: url.partition("@")[0], "port in VISITSTATE_STORE is not a number"),
        (lambda url: url.replace("postgresql", "mysql"), "must be a URL such as"),
    ],
)
def test_a_bad_url_is_named_without_its_password(cluster, command, spoil, cause):
    url = spoil(cluster.server.url)
    worker = cluster.add(VISITSTATE_STORE=url, LOG_LEVEL="DEBUG").wait(check=False)
    assert worker.error.name == "ConfigurationError"
    assert cause in worker.error.message
    assert PASSWORD not in worker.log
    result = command.run("status", VISITSTATE_STORE=url)
    assert result.code == 1
    assert cause in result.err


@pytest.mark.parametrize("option", ["--jobdir", "--crawl"])
def test_a_url_in_the_wrong_option_is_not_shown(cluster, command, option):
    result = command.run("status", option, cluster.server.url)
    assert result.code
    assert "belongs in VISITSTATE_STORE" in result.err


def test_a_password_among_the_options_is_not_logged(web, cluster):
    url = cluster.server.url.replace(f":{PASSWORD}", "") + f"?password={PASSWORD}"
    [worker] = cluster([web.site().url()], VISITSTATE_STORE=url, LOG_LEVEL="DEBUG")
    assert worker.fetched
    assert PASSWORD not in worker.log + str(worker.stats)


def test_the_crawl_is_named_after_the_spider(web, fragile_cluster):
    fragile_cluster([web.site().url()], VISITSTATE_CRAWL=None)
    assert fragile_cluster.server.run("SELECT count(*) FROM visitstate_links.seen") == [(1,)]


def test_common_values_need_no_pickle(web, cluster):
    cluster([site.url() for site in web.sites(4)], count=2, spider=Laden)
    assert cluster.items == [{"cargo": repr(Laden.cargo)}] * 4


def test_a_pickle_waits_for_a_run_that_allows_it(web, cluster, tmp_path):
    site, path = web.site(), tmp_path / "unpickled"
    options = {"spider": Awkward, "arguments": {"path": path}}
    [first] = cluster([site.url("/pickled"), site.url("/plain")], **options)
    assert first.logged("meta['bomb'], of type Bomb", "VISITSTATE_ALLOW_PICKLE", level="ERROR")
    path.unlink()  # The writer has tried out its own pickle.
    [second] = cluster(**options)
    assert second.stats["visitstate/set_aside"] == 1
    assert (paths(site.visits), path.exists()) == (["/plain"], False)
    cluster(**options, VISITSTATE_ALLOW_PICKLE=True)
    assert (paths(site.visits), path.exists()) == (["/plain", "/pickled"], True)


def test_a_request_that_cannot_be_stored_is_dropped_with_its_cause(web, cluster):
    site = web.site()
    [worker] = cluster([site.url()], spider=Unstorable)
    assert sorted(paths(site.visits)) == ["/odd", "/slot"]
    assert worker.stats["scheduler/unserializable"] == len(worker.signals("request_dropped")) == 2
    assert worker.failed == {site.url(path): "RequestUnstorable" for path in ("/lambda", "/large")}
    for cause in ("lambda", "over 16 MB"):
        assert worker.logged("is dropped", cause, level="ERROR")


def test_a_worker_gives_up_on_a_database_that_stays_away(web, fragile_cluster):
    cluster, site = fragile_cluster, web.site()
    options = {"DOWNLOAD_DELAY": 0.1, "VISITSTATE_CLAIM_TIME": 2}
    first = cluster.add(site.urls(20), VISITSTATE_PATIENCE=2, **options)
    first.wait_until(lambda: len(site.visits) > 3)
    cluster.server.crash()
    assert first.wait().reason == "store_error"
    assert PASSWORD not in first.log
    cluster.server.start()
    cluster(**options)
    assert sorted(set(cluster.fetched)) == sorted(site.urls(20))


def test_ctrl_c_ends_a_worker_that_waits_for_the_database(web, fragile_cluster):
    cluster, site = fragile_cluster, web.site()
    worker = cluster.add(site.urls(99), VISITSTATE_CLAIM_TIME=2, DOWNLOAD_DELAY=0.1)
    worker.wait_until(lambda: site.visits)
    cluster.server.crash()
    pause(worker, 0.5)
    assert worker.stop().reason == "shutdown"


@pytest.mark.slow
@pytest.mark.parametrize("crashes", [False, True])
def test_a_database_with_no_room_is_a_full_disk(web, fragile_cluster, crashes):
    cluster, site = fragile_cluster, web.site()
    options = {"DOWNLOAD_DELAY": 0.1, "VISITSTATE_CLAIM_TIME": 2}
    first = cluster.add(site.urls(40), VISITSTATE_PATIENCE=4, **options)
    first.wait_until(lambda: site.visits)
    fill = """
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN RAISE disk_full; END $$;
        CREATE TRIGGER full_disk BEFORE UPDATE ON workers EXECUTE FUNCTION refuse()
    """
    cluster.server.run(fill, crawl=cluster.location)
    if crashes:
        first.wait_until(lambda: cluster.server.log.count("ERROR:  disk_full") > 5)
        cluster.server.crash()
    assert first.wait().reason == "disk_full"
    assert first.logged("once there is room", level="ERROR")
    if crashes:
        cluster.server.start()
    cluster.server.run("DROP FUNCTION refuse CASCADE", crawl=cluster.location)
    cluster(**options)
    assert sorted(set(cluster.fetched)) == sorted(site.urls(40))
