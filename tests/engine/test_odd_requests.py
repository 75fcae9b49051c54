"""No request stops or hangs a crawl, whatever it has in it."""

from collections import Counter

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scrapy import Request, Spider

from tests.shared.cluster import Cluster
from tests.support.behaviours import redirect
from tests.support.runner import slow_after

ODD_TEXTS = ["\ud800", "\udc00\ud800", "\ud83d\ude00", "\0", "x" * 5000, "é" * 900, "'\"%s*", ""]
texts = st.sampled_from(ODD_TEXTS) | st.text(st.characters(), max_size=8)
hosts = st.sampled_from(
    [
        *["{site}"] * 12,
        *("", "[", "[::1%25" + "z" * 4000 + "]", "a" * 300 + ".test", "x..test", "{site}:99999"),
    ]
)
values = st.recursive(
    texts | st.none() | st.booleans() | st.floats() | st.integers() | st.binary(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2) | st.tuples(inner) | st.dictionaries(texts, inner, max_size=2)
    ),
    max_leaves=4,
)
KEYS = "download_slot", "own", "cookiejar", "retry_times", "max_retry_times", "visitstate_bypass"
requests = st.fixed_dictionaries(
    {
        "scheme": st.sampled_from(["http"] * 12 + ["x" * 3000, "data", "HTTP"]),
        "host": hosts,
        "path": texts,
        "is_verbatim": st.booleans(),
        "is_unpicklable": st.sampled_from([False] * 9 + [True]),
        "priority": st.integers() | st.booleans() | st.floats() | st.sampled_from([2**70, None]),
        "meta": st.dictionaries(st.sampled_from(KEYS), values | texts, max_size=3),
    }
)


def sample(count):
    found = []

    @settings(
        max_examples=count, derandomize=True, database=None, phases=[Phase.generate], deadline=None
    )
    @given(requests)
    def collect(each):
        found.append(each)

    collect()
    return found


class Odd(Spider):
    name = "odd"

    async def start(self):
        yield Request(f"http://{self.site}/", self.begin)

    def begin(self, response):
        for number, odd in enumerate(self.odd):
            meta = odd["meta"] | ({"function": lambda: None} if odd["is_unpicklable"] else {})
            host = odd["host"].replace("{site}", self.site)
            try:
                request = Request(
                    f"{odd['scheme']}://{host}/{number}/{odd['path']}",
                    errback=self.failed,
                    meta=meta | {"number": number, "verbatim_url": odd["is_verbatim"]},
                    dont_filter=number % 2 == 0,
                )
            except ValueError:
                yield {"number": number, "end": "never made"}
                continue
            request.priority = odd["priority"]
            yield request

    def parse(self, response):
        yield {"number": response.meta["number"], "end": "callback"}

    def failed(self, failure):
        yield {"number": failure.request.meta["number"], "end": type(failure.value).__name__}


@pytest.fixture(params=slow_after("memory", "folder", "database"))
def place(request, crawl, tmp_path):
    if request.param == "database":
        shared = Cluster(crawl, request.getfixturevalue("postgres")).settings
        return shared | {"VISITSTATE_ALLOW_PICKLE": True}
    return {"JOBDIR": str(tmp_path / "job")} if request.param == "folder" else {}


def test_each_ends_in_its_callback_or_errback(web, crawl, place):
    site, odd = web.site(), sample(300)
    # These middlewares of Scrapy's drop some such requests before the scheduler sees them.
    off = dict.fromkeys(
        f"scrapy.spidermiddlewares.{name}"
        for name in ("urllength.UrlLengthMiddleware", "referer.RefererMiddleware")
    )
    result = crawl(
        spider=Odd,
        arguments={"odd": odd, "site": site.origin.partition("//")[2]},
        check=False,
        SPIDER_MIDDLEWARES=off,
        DOWNLOADER_MIDDLEWARES={"scrapy.downloadermiddlewares.offsite.OffsiteMiddleware": None},
        LOG_LEVEL="INFO",
        RETRY_ENABLED=False,
        **place,
    )
    assert result.reason == "requests_set_aside"
    assert sorted(item["number"] for item in result.items) == list(range(len(odd)))
    assert Counter(item["end"] for item in result.items)["callback"] > 50


def test_robots_redirect_to_an_address_that_no_store_could_keep(web, crawl, place):
    site = web.site(routes={"/robots.txt": redirect(f"http://[fe80::1%25{'z' * 4000}]/robots.txt")})
    result = crawl([site.url()], ROBOTSTXT_OBEY=True, **place)
    assert (result.reason, result.fetched) == ("finished", [site.url()])
