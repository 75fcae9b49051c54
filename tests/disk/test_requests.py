"""What comes back from the store, and what becomes of the requests that cannot."""

import threading
from datetime import date

from scrapy.http import JsonRequest

from tests.support.behaviours import status
from tests.support.spiders import LinkSpider


class RichSpider(LinkSpider):
    def request(self, url):
        return JsonRequest(
            url,
            method="PUT",
            data={"name": "é"},
            headers={"X-Token": "secret"},
            cookies={"session": "1"},
            meta={"since": date(2020, 1, 2)},
            cb_kwargs={"pair": (1, b"2")},
            flags=["rich"],
            priority=7,
            callback=self.inspect,
            errback=self.failed,
        )

    def inspect(self, response, pair):
        request = response.request
        facts = type(request).__name__, request.meta["since"], pair, request.flags, request.priority
        yield {"facts": repr(facts)}


class OldSpider(LinkSpider):
    def request(self, url):
        return super().request(url, callback=self.product if "product" in url else None)

    def product(self, response):
        yield {"url": response.url, "product": True}


class AwkwardSpider(LinkSpider):
    def request(self, url, **options):
        if url.endswith("/lambda"):
            options["callback"] = lambda response: [{"url": response.url}]
        elif url.endswith("/lock"):
            options["meta"] = {"lock": threading.Lock()}
        return super().request(url, **options)


def test_request_comes_back_whole_in_another_process(web, job):
    site = web.site(routes={"/missing": status(404)})
    job.queue([site.url(), site.url("/missing")], spider=RichSpider)
    result = job(spider=RichSpider)
    facts = "JsonRequest", date(2020, 1, 2), (1, b"2"), ["rich"], 7
    assert result.items == [{"facts": repr(facts)}]
    assert result.failed == {site.url("/missing"): "HttpError"}
    (visit,) = site.visits_to("/")
    assert (visit.method, visit.body) == ("PUT", b'{"name": "\\u00e9"}')
    assert (visit.headers["x-token"], visit.headers["cookie"]) == ("secret", "session=1")


def test_request_with_a_renamed_callback_waits_for_its_return(web, job):
    site = web.site()
    products = [site.url(f"/product/{number}") for number in range(3)]
    job.queue([*products, site.url()], spider=OldSpider)
    for expected in ([site.url()], []):
        renamed = job()
        assert (renamed.fetched, renamed.reason) == (expected, "requests_set_aside")
        assert renamed.stats["visitstate/set_aside"] == 3
        assert renamed.logged("and 3 failed")
        assert len(renamed.logged("has no method 'product'", "set aside", level="ERROR")) == 1
    restored = job(spider=OldSpider)
    assert restored.fetched == products
    assert [bool(item["product"]) for item in restored.items] == [True] * 3
    assert len(site.visits) == 4


def test_unstorable_requests_run_from_memory_or_can_be_yielded_again(web, job):
    site = web.site()
    urls = [site.url(path) for path in ("/lambda", "/lock", "/plain")]
    first = job.queue(urls, spider=AwkwardSpider)
    assert first.stats["scheduler/unserializable"] == 2
    assert first.stats_under("scheduler/enqueued/") == {"memory": 2, "disk": 1}
    assert len(first.logged("cannot be stored", level="WARNING")) == 1
    second = job(urls, spider=AwkwardSpider)
    assert second.logged("2 requests", "are lost", level="WARNING")
    assert second.fetched == urls
    assert job(urls, spider=AwkwardSpider).fetched == []
