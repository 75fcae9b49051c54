"""Many hosts, with few file descriptors and little memory."""

import resource
from collections import defaultdict

import pytest
from scrapy.http import Response

from tests.disk.job import LIGHT
from tests.support.recorder import record
from tests.support.spiders import LinkSpider, seed

PRIORITIES = (0, 2, 1)


class FewFiles:
    """An add-on with the effect of ``ulimit -n 256``."""

    def update_settings(self, settings):
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))


class Answered:
    """A downloader middleware that answers in the server's place, to save the test's time."""

    def process_request(self, request):
        record("item", item={"url": request.url})
        return Response(request.url)


class QuietSpider(LinkSpider):
    def parse(self, response):
        pass


def test_a_thousand_hosts_with_three_priorities_queue_and_resume(job):
    origins = [f"http://host{number}.test" for number in range(1000)]
    seeds = [seed(f"{origin}/{n}", priority=n) for origin in origins for n in PRIORITIES]
    settings = LIGHT | {"ADDONS": {FewFiles: 0}, "VISITSTATE_MEMORY_MB": 8}
    job.queue(seeds, **settings)
    result = job(
        spider=QuietSpider,
        DOWNLOADER_MIDDLEWARES={Answered: 0},
        VISITSTATE_IP_ENABLED=False,
        **settings,
    )
    order = defaultdict(str)
    for item in result.items:
        origin, _, priority = item["url"].rpartition("/")
        order[origin] += priority
    assert order == dict.fromkeys(origins, "210")
    assert result.reason == "finished"


@pytest.mark.slow
def test_more_hosts_than_fit_in_memory_keep_their_pages_and_their_rests(web, job):
    site = web.site(keep_alive=False)
    names = [f"host{number}.test" for number in range(1000)]
    for name in names:
        web.dns.set(name, site.address)
    urls = [site.url(path, name=name) for path in ("/0", "/1") for name in names]
    settings = LIGHT | {
        "ADDONS": {FewFiles: 0},
        "VISITSTATE_MEMORY_MB": 8,
        "VISITSTATE_HOST_REST": 2,
        "CONCURRENT_REQUESTS_PER_DOMAIN": 1,
    }
    assert job(urls, CLOSESPIDER_PAGECOUNT=900, **settings).reason == "closespider_pagecount"
    job(**settings)
    assert job.delivered == sorted(urls)
    assert len(site.visits) == len(urls)
    last_end = {}
    for visit in site.visits:
        assert visit.start - last_end.get(visit.host, -2) >= 2
        last_end[visit.host] = visit.end
