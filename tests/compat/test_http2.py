"""Scrapy's HTTP/2 download handler, against nginx."""

from pathlib import Path

import pytest

from tests.support.runner import scrapy_has
from tests.support.settings import short_waits
from tests.support.spiders import LinkSpider

HTTP2 = {"DOWNLOAD_HANDLERS": {"https": "scrapy.core.downloader.handlers.http2.H2DownloadHandler"}}

pytestmark = pytest.mark.skipif(
    not scrapy_has("DOWNLOAD_VERIFY_CERTIFICATES"),
    reason="The Twisted that older Scrapy needs cannot negotiate HTTP/2 with current pyOpenSSL",
)


@pytest.fixture
def urls(web, nginx):
    with nginx(listen="ssl http2") as server:
        [path] = server.plant(1)
        for number in range(30):
            web.dns.set(f"site{number}.test", "127.0.0.1")
        yield [f"https://site{number}.test:{server.port}{path}" for number in range(30)]


def test_bad_certificate_is_a_tls_failure(crawl, urls):
    result = crawl(
        urls[:1], DOWNLOAD_VERIFY_CERTIFICATES=True, VISITSTATE_FAILURES=short_waits(), **HTTP2
    )
    assert result.stats_under("visitstate/failures/") == {"tls": 2}
    assert result.failed == {urls[0]: "HostPurged"}


class CountingFiles(LinkSpider):
    def parse(self, response):
        yield {
            "url": response.url,
            "protocol": response.protocol,
            "files": len(list(Path("/dev/fd").iterdir())),
        }


def test_idle_connections_are_bounded(crawl, urls):
    options = {"VISITSTATE_MAX_IDLE_CONNECTIONS": 3, "CONCURRENT_REQUESTS": 1}
    items = crawl(urls, spider=CountingFiles, **HTTP2, **options).items
    assert [item["protocol"] for item in items] == ["h2"] * 30
    assert items[-1]["files"] - items[0]["files"] <= 5
