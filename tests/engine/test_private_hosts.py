"""A public page may not lead the crawl to a private address."""

import pytest
from scrapy import Request
from scrapy.http import HtmlResponse

from scrapy_visitstate import Login, Task, TaskSpider
from scrapy_visitstate.engine.config.patterns import PRIVATE, AddressTable
from tests.shared.cluster import Cluster
from tests.support.behaviours import doing, page, redirect, respond, robots
from tests.support.proxy import proxy_site
from tests.support.runner import on_every_reactor, slow_after
from tests.support.settings import short_waits
from tests.support.spiders import LinkSpider
from tests.support.traffic import paths

#: The sites' usual addresses, in 127.1.0.0/16, then play the public web.
WEB = {"VISITSTATE_PRIVATE_IPS": ["127.0.0.0/16", "::1"], "VISITSTATE_FAILURES": short_waits(0.01)}


@pytest.fixture
def inside(web):
    return web.site("inside.test", address="127.0.0.9")


def assert_refused(result, *urls):
    assert result.failed == dict.fromkeys(urls, "HostBlocked")
    assert all("VISITSTATE_HOSTS" in errback.reason for errback in result.errbacks)


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "0.0.0.0", "10.1.2.3", "172.31.0.1", "192.168.0.1", "169.254.1.1"),
        *("100.64.0.1", "::1", "::", "fd00::1", "fe80::1%eth0"),
        *("::ffff:10.0.0.1", "64:ff9b::10.0.0.1", "2002:a00:1::"),
    ],
)
def test_the_default_ranges(address):
    table = AddressTable(dict.fromkeys(PRIVATE, True))
    assert table.matches(address)
    assert not table.matches("192.0.2.1") + table.matches("64:ff9b::192.0.2.1")


@on_every_reactor
@pytest.mark.parametrize("settings", slow_after({}, {"VISITSTATE_IP_ENABLED": False}))
def test_links_and_redirects_are_refused(web, crawl, inside, settings):
    names = "inside.test", "127.0.0.9", "2130706441", "0x7f.9", "::ffff:127.0.0.9", "x.localhost"
    links = [inside.url(f"/{number}", name=name) for number, name in enumerate(names)]
    other = web.site("other.test", {"/hop": redirect(inside.url("/redirected"))})
    site = web.site(routes={"/": page(*links, other.url("/hop"), other.url())})
    result = crawl([site.url()], ROBOTSTXT_OBEY=True, **WEB, **settings)
    assert (result.fetched, result.reason) == (sorted([site.url(), other.url()]), "finished")
    assert (list(result.failed.values()), inside.connections) == (["HostBlocked"] * 7, [])
    assert result.logged("inside.test", "127.0.0.9", "VISITSTATE_HOSTS", level="WARNING")


def test_a_local_file_is_refused(web, crawl, tmp_path):
    (secret := tmp_path / "secret.html").write_text("<p>")
    (index := tmp_path / "index.html").write_text('<a href="other.html">x</a>')
    (other := tmp_path / "other.html").write_text("<p>")
    site = web.site(routes={"/": page(secret.as_uri())})
    result = crawl([site.url(), index.as_uri()], **WEB)
    assert result.failed == {secret.as_uri(): "HostBlocked"}
    assert other.as_uri() in result.fetched


class WithDomains(LinkSpider):
    allowed_domains = ("a.test", "inside.test")


@pytest.mark.parametrize("how", ["seed", "domains", "hosts", "off"])
def test_a_host_that_is_named_is_allowed(web, crawl, inside, how):
    site = web.site(routes={"/": page(inside.url("/linked"))})
    options = {
        "seed": {"seeds": [site.url(), inside.url()]},
        "domains": {"spider": WithDomains},
        "hosts": {"VISITSTATE_HOSTS": {"inside.test": {}}},
        "off": {"VISITSTATE_PRIVATE_IPS": []},
    }[how]
    assert inside.url("/linked") in crawl(**WEB | {"seeds": [site.url()]} | options).fetched


def test_a_private_page_leads_anywhere_and_a_public_one_does_not_lead_back(web, crawl, inside):
    second, third = (web.site(f"inside{n}.test", address=f"127.0.0.{n}") for n in (2, 3))
    public = web.site(routes={"/": page(third.url())})
    inside.routes["/"] = page(second.url(), public.url())
    result = crawl([inside.url()], VISITSTATE_HOSTS={"*": {"delay": 0}}, **WEB)
    assert result.fetched == sorted([inside.url(), second.url(), public.url()])
    assert_refused(result, third.url())


def test_a_url_that_was_refused_is_fetched_when_a_private_page_leads_to_it(web, job, inside):
    wiki = web.site("wiki.test", address="127.0.0.8")
    inside.routes["/"] = link = page(wiki.url())
    assert_refused(job([web.site(routes={"/": link}).url()], **WEB), wiki.url())
    assert job([inside.url()], **WEB).fetched == sorted([inside.url(), wiki.url()])


class Misled(LinkSpider):
    def visitstate_logins(self):
        yield Login(self.seeds[0], Request(f"{self.seeds[0]}login", self.send_form))

    def send_form(self, response):
        yield Request(response.css("a").attrib["href"], method="POST")


def test_a_login_form_leads_nowhere_private(web, crawl, inside):
    site = web.site(routes={"/login": page(inside.url())})
    result = crawl([site.url()], spider=Misled, check=False, ROBOTSTXT_OBEY=True, **WEB)
    assert (result.reason, inside.connections) == ("login_failed", [])


@pytest.mark.parametrize("is_shared", slow_after(False, True))
def test_a_job_remembers_what_has_led_to_a_request(web, crawl, job, inside, request, is_shared):
    run = job
    if is_shared:
        cluster = Cluster(crawl, request.getfixturevalue("postgres"))

        def run(seeds, **options):
            return cluster(seeds, **options)[0]

    named = web.site("named.test", address="127.0.0.8")
    site = web.site(routes={"/": page("/next"), "/next": page(inside.url(), named.url("/late"))})
    run([named.url()], **WEB)
    run([site.url()], CLOSESPIDER_PAGECOUNT=1, DOWNLOAD_DELAY=1, **WEB)
    last = run([], **WEB)
    assert named.url("/late") in last.fetched
    assert_refused(last, inside.url())


def test_a_name_that_turns_private_gives_no_page(web, crawl):
    turning = web.site("turning.test", keep_alive=False)
    web.site("twin.test", address="127.0.0.9", port=turning.port, default=respond("secret"))
    turning.routes["/"] = doing(lambda: web.dns.set("turning.test", "127.0.0.9"), page("/admin"))
    site = web.site(routes={"/": page(turning.url())})
    result = crawl([site.url()], DNSCACHE_ENABLED=False, **WEB)
    assert_refused(result, turning.url("/admin"))


def test_robots_txt_and_sitemaps_lead_nowhere_private(web, crawl, inside):
    lists = robots(f"Sitemap: {inside.url('/map.xml')}", "Sitemap: /own.xml")
    listing = web.site(routes={"/robots.txt": lists})
    moved = web.site("moved.test", {"/robots.txt": redirect(inside.url("/robots.txt"))})
    result = crawl(
        [listing.url(), moved.url()], ROBOTSTXT_OBEY=True, VISITSTATE_SITEMAPS=True, **WEB
    )
    assert (result.failed, inside.connections) == ({moved.url(): "RobotsUnreachable"}, [])
    assert result.stats["visitstate/refused/HostBlocked"] >= 2


class WithImages(LinkSpider):
    def parse(self, response):
        yield {"url": response.url, "file_urls": response.css("a::attr(href)").getall()}


class Indexing:
    def __init__(self, crawler):
        self.crawler = crawler

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)

    async def process_item(self, item):
        await self.crawler.engine.download_async(
            Request(self.crawler.settings["INDEX"], method="PUT")
        )
        return item


@on_every_reactor
def test_a_media_pipeline_is_refused_and_a_pipeline_s_own_service_is_not(
    web, crawl, inside, tmp_path
):
    site = web.site()
    site.routes["/"] = page(inside.url("/a.png"), site.url("/b.png"), site.url("/c.png"))
    site.routes["/c.png"] = redirect(inside.url("/c.png"))
    result = crawl(
        [site.url()],
        spider=WithImages,
        check=False,
        ITEM_PIPELINES={"scrapy.pipelines.files.FilesPipeline": 1, Indexing: 2},
        FILES_STORE=str(tmp_path / "files"),
        MEDIA_ALLOW_REDIRECTS=True,
        INDEX=inside.url("/index"),
        **WEB,
    )
    assert [each["url"] for each in result.items[0]["files"]] == [site.url("/b.png")]
    assert paths(inside.visits) == ["/index"]


class Rendering:
    """Sends each page to a local service, and gives the response the page's own URL."""

    def __init__(self, service):
        self.service = service

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler.settings["SERVICE"])

    def process_request(self, request):
        if "page" not in request.meta:
            meta = request.meta | {"page": request.url}
            return request.replace(url=self.service, method="POST", body=request.url, meta=meta)
        return None

    def process_response(self, request, response):
        return response.replace(url=request.meta["page"], cls=HtmlResponse)


def test_a_service_that_a_middleware_routes_to_works_and_launders_nothing(web, crawl, inside):
    site, literal = web.site(), inside.url("/admin", name="127.0.0.7")
    inside.default = page(site.url("/next"), literal)
    options = {"DOWNLOADER_MIDDLEWARES": {Rendering: 700}, "SERVICE": inside.url("/render")}
    result = crawl([site.url()], **options, **WEB)
    assert result.fetched == [site.url(), site.url("/next")]
    assert_refused(result, literal)


def test_a_local_proxy_works_and_launders_nothing(web, crawl, inside):
    literal = inside.url(name="127.0.0.9")
    other = web.site("other.test")
    site = web.site(routes={"/": page(other.url(), literal)})
    proxy = proxy_site(web)
    private = {"VISITSTATE_PRIVATE_IPS": ["127.0.0.0/16", proxy.address]}
    result = crawl([site.url()], environment={"http_proxy": proxy.origin}, **private)
    assert result.fetched == sorted([site.url(), other.url()])
    assert_refused(result, literal)


class Checking(TaskSpider):
    name = "checking"

    def tasks(self):
        yield Task(self.seeds[0], check_external=True)


def test_a_link_check_is_refused(web, crawl, inside):
    site = web.site(routes={"/": page(inside.url())})
    result = crawl([site.url()], spider=Checking, **WEB)
    assert (result.stats["visitstate/refused/HostBlocked"], inside.connections) == (1, [])
