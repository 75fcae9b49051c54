"""A scheduler accepts the same requests from this CrawlSpider as from Scrapy's."""

import asyncio
import logging
from contextlib import suppress
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scrapy import Request, spiders
from scrapy.http import TextResponse
from scrapy.link import Link
from scrapy.linkextractors import LinkExtractor
from scrapy.settings import Settings
from scrapy.spiders import Rule
from scrapy.utils.request import RequestFingerprinter

from scrapy_visitstate import CrawlSpider
from scrapy_visitstate.common.containers import Hook
from scrapy_visitstate.engine.config.settings import Config
from scrapy_visitstate.engine.intake.requests import EVERY_RUN
from scrapy_visitstate.engine.runtime import OPEN
from scrapy_visitstate.features.links.crawl_spider import speed_up
from scrapy_visitstate.features.links.known import KnownLinks
from scrapy_visitstate.features.revisits.choice import REVISIT
from scrapy_visitstate.frontier.records import seen_key
from tests.rules import pages
from tests.rules.pages import html_page, one, seeded

SETTINGS = Settings()
PAGE = html_page("http://a.test/", '<a href="/a">1</a><a href="/b">2</a>')


class Callbacks:
    name = "rules"
    rules = (Rule(callback="parse_page", follow=True),)

    def __init__(self):
        super().__init__()
        self.calls = []

    def parse_start_url(self, response):
        yield {"start": response.url}

    def parse_page(self, response, **arguments):
        yield {"page": response.url, **arguments}

    def reverse(self, links):
        self.calls.append(repr(links))
        return links[:0:-1]

    def rewrite(self, links):
        for link in links:
            link.url += "/new"
            yield link

    def vary(self, request, response):
        """What it does with a link depends on how many have come before."""
        self.calls.append(request.url)
        changes = [{}, {}, {"dont_filter": True}, {"method": "HEAD"}, {"body": "x"}, None]
        changes += [{"url": f"{request.url}/{len(self.calls)}"}]
        change = changes[len(self.calls) % len(changes)]
        return None if change is None else request.replace(**change)


class Numbered:
    def _build_request(self, rule_index, link):
        return self.vary(super()._build_request(rule_index, link), None)


class FixedExtractor:
    def extract_links(self, response):
        return [Link("http://a.test/a", "next"), Link("http://a.test/z")]


class Crawler:
    """Runs callbacks with no engine, and keeps a seen set as the scheduler does."""

    settings = SETTINGS
    request_fingerprinter = RequestFingerprinter()
    engine = SimpleNamespace(scraper=SimpleNamespace(spidermw=SimpleNamespace(middlewares=())))

    def __init__(self, *bases, is_sped_up=False, **attributes):
        self.seen, self.accepted, self.offered, self.dropped = set(), [], 0, 0
        self.signals = SimpleNamespace(connect=lambda *_: None, sender=self)
        self.stats = self
        self.spider = type("Spider", bases, attributes).from_crawler(self)
        if is_sped_up:
            speed_up(self.spider)

    def inc_value(self, name, count):
        self.dropped += count

    def run(self, responses):
        store = SimpleNamespace(has_seen=self.seen.__contains__, key_forgotten=Hook())
        intake = SimpleNamespace(namespace_of=None, special_meta={EVERY_RUN, REVISIT})
        OPEN[self] = SimpleNamespace(
            find={KnownLinks: KnownLinks(self, Config(), store, intake)}.get
        )
        try:
            asyncio.run(self._parse_each(responses))
        finally:
            del OPEN[self]
        return self

    async def _parse_each(self, responses):
        request = Request("http://a.test/")
        for response in responses:
            callback = request.callback or self.spider._parse
            try:
                async for output in callback(response.replace(request=request)):
                    if isinstance(output, Request):
                        request = output if self._accept(output) else request
                    elif output is not None:
                        self.accepted.append(output)
            except ValueError as error:
                self.accepted.append(str(error))

    def _accept(self, request):
        self.offered += 1
        with suppress(ValueError):
            key = seen_key(self.request_fingerprinter.fingerprint(request))
            if not request.dont_filter:
                if key in self.seen:
                    return False
                self.seen.add(key)
        self.accepted.append(request.to_dict(spider=self.spider))
        return True


def compare(responses, *mixins, **attributes):
    ours, stock = (
        Crawler(*mixins, Callbacks, base, **attributes).run(responses)
        for base in (CrawlSpider, spiders.CrawlSpider)
    )
    quick = Crawler(*mixins, Callbacks, spiders.CrawlSpider, is_sped_up=True, **attributes)
    assert quick.run(responses).accepted == ours.accepted == stock.accepted
    assert quick.spider.calls == ours.spider.calls == stock.spider.calls
    assert quick.dropped == ours.dropped
    assert ours.offered + ours.dropped == stock.offered
    return ours


rules = st.builds(
    Rule,
    pages.options.map(lambda options: LinkExtractor(**options)) | one([None, FixedExtractor()]),
    callback=one([None, "parse_page"]),
    cb_kwargs=one([None, {"kind": "page"}]),
    follow=one([True, True, True, None]),
    process_links=one([None, None, "reverse", "rewrite"]),
    process_request=one([None, "vary"]),
)


@seeded(120)
@given(st.lists(pages.pages, min_size=1, max_size=2), st.lists(rules, min_size=1, max_size=3))
def test_same_requests_and_calls_whatever_the_rules(responses, rules):
    compare(responses * 3, rules=rules)


def test_no_request_is_built_for_a_known_link(monkeypatch):
    built, build = [], spiders.CrawlSpider._build_request

    def _build_request(*arguments):
        built.append(arguments)
        return build(*arguments)

    monkeypatch.setattr(spiders.CrawlSpider, "_build_request", _build_request)
    crawler = Crawler(Callbacks, CrawlSpider).run([PAGE] * 10)
    assert (crawler.offered, crawler.dropped, len(built)) == (2, 18, 4)


def test_a_known_link_is_still_kept_from_later_rules():
    rules = Rule(LinkExtractor(allow="/a$")), Rule(process_request="vary")
    assert set(compare([PAGE] * 4, rules=rules).spider.calls) == {"http://a.test/b"}


def test_an_overridden_build_request_gets_every_link():
    def keep(self, request, response):
        return request

    crawler = compare([PAGE] * 9, Numbered, keep=keep, rules=[Rule(process_request="keep")])
    assert (len(crawler.spider.calls), crawler.dropped > 0) == (18, True)
    assert len(compare([PAGE] * 9, Numbered).spider.calls) == 18


def unfiltered(output):
    return output.replace(dont_filter=True) if isinstance(output, Request) else output


class OwnRequests(spiders.CrawlSpider):
    def _requests_to_follow(self, response):
        return map(unfiltered, super()._requests_to_follow(response))


class OwnParsing(spiders.CrawlSpider):
    async def parse_with_rules(self, *arguments, **options):
        async for output in super().parse_with_rules(*arguments, **options):
            yield unfiltered(output)


@pytest.mark.parametrize("own", [OwnRequests, OwnParsing])
@pytest.mark.parametrize("order", [1, -1], ids=["subclass", "later base"])
def test_a_spider_that_handles_the_requests_gets_them_all(own, order, caplog):
    caplog.set_level(logging.INFO)
    crawler = Crawler(Callbacks, *(own, CrawlSpider)[::order])
    crawler.seen |= Crawler(Callbacks, CrawlSpider).run([PAGE]).seen
    assert crawler.run([PAGE] * 3).offered == 6
    assert caplog.text.count("no faster than Scrapy's CrawlSpider, because it overrides") == 1


def test_a_callback_that_applies_the_rules_itself_gets_every_request():
    async def parse_page(self, response):
        async for output in self.parse_with_rules(response, None, {}):
            yield unfiltered(output)

    assert compare([PAGE] * 4, parse_page=parse_page).offered == 8


def test_links_are_taken_only_from_html():
    text = TextResponse(PAGE.url, body=PAGE.body, encoding="utf-8")
    assert compare([text]).accepted == [{"start": PAGE.url}]
