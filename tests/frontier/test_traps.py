"""The order of a site's shapes and the end of its traps, on generated sites with no network."""

import json
import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import trap_sites
from benchmarks.trap_sites import LOOKALIKES, TRAPS
from scrapy_visitstate.common.patterns import matches, spell_url_pattern
from scrapy_visitstate.features.traps.memory import Memory
from scrapy_visitstate.features.traps.shapes import Parts
from scrapy_visitstate.features.traps.site import DOUBTFUL, PATIENCE, Site, Trail
from scrapy_visitstate.features.traps.text import SeenText
from tests.frontier.trap_crawl import Pages, crawl

ORDERS = pytest.mark.parametrize(("seed", "newest_first"), [(1, True), (5, False)])
BOTH_WAYS = pytest.mark.parametrize("newest_first", [True, False])


def word(number):
    return "".join(chr(ord("g") + int(digit)) for digit in str(number))


def number_in(path):
    return int(re.findall(r"\d+", path)[-1])


def measures(*pages, is_html=True):
    """Whether each page, given as its path and its markup, has anything new."""
    text = SeenText(Memory(2**20), "site.test")
    return [
        text.measure(body.encode(), Parts.of(f"http://site.test{path}"), is_html=is_html) > 0
        for path, body in pages
    ]


def shapes(*urls):
    site = Site("site.test")
    return [site.shape_of(url, Parts.of(url)).pattern for url in urls]


@ORDERS
@pytest.mark.parametrize(
    "kinds",
    [*((kind,) for kind in TRAPS), pytest.param(TRAPS, marks=pytest.mark.slow)],
    ids=[*TRAPS, "all"],
)
def test_the_real_pages_come_first_and_the_crawl_ends(kinds, seed, newest_first):
    result = crawl(trap_sites.Site(kinds, seed), newest_first=newest_first, most=6000)
    assert (result.lost, result.has_ended) == (set(), True)
    assert result.last_real <= 2 * 500


@ORDERS
@pytest.mark.parametrize("kind", LOOKALIKES)
def test_what_only_looks_like_a_trap_loses_nothing(kind, seed, newest_first):
    assert crawl(trap_sites.Site((kind,), seed), newest_first=newest_first).lost == set()


@pytest.mark.slow
@BOTH_WAYS
@pytest.mark.parametrize("seed", range(2, 8))
def test_a_calendar_is_followed_both_ways_across_its_empty_years(seed, newest_first):
    assert crawl(trap_sites.Site(("events",), seed), newest_first=newest_first).lost == set()


@pytest.mark.slow
@BOTH_WAYS
def test_a_site_that_wastes_nothing_keeps_its_order(newest_first):
    pages = trap_sites.Site((), seed=2, size=1000)
    ordered, plain = (crawl(pages, newest_first=newest_first, orders=o) for o in (True, False))
    assert ordered.fetched == plain.fetched


@pytest.mark.slow
@BOTH_WAYS
@pytest.mark.parametrize(
    "markup",
    [
        '<script>window.product = {{"price": {price}, "stock": 3}}</script>',
        '<script type="application/ld+json">{{"name": "{name}"}}</script>',
        '<div id="app" data-price="{price}"></div>',
        '<div id="app" data-product="{{&quot;name&quot;: &quot;{name}&quot;}}"></div>',
        '<img src="/pictures/{name}.jpg">',
    ],
)
def test_products_whose_data_is_in_no_text_are_all_fetched(markup, newest_first):
    """Each leads only to the next, so that nothing but its data tells them from a trap."""
    size = 2 * PATIENCE

    def answer(path):
        if path == "/":
            return "<h1>Welcome</h1>", ["/product/0"]
        n = number_in(path)
        data = markup.format(price=10_000 + 37 * n, name=word(n + 100))
        return f"<h1>Product</h1>{data}", [f"/product/{(n + 1) % size}"]

    real = [f"/product/{n}" for n in range(size)]
    assert crawl(Pages(answer, real), newest_first=newest_first).lost == set()


@BOTH_WAYS
@pytest.mark.parametrize(("size", "down_for"), [(600, 50), (3000, 2500)])
def test_pages_that_say_down_for_maintenance_cost_no_others(size, down_for, newest_first):
    """The lists have only links, so nothing but their draining speaks for the pages."""
    served = []

    def answer(path):
        if path == "/":
            return "<h1>Welcome</h1>", [f"/list/{n}" for n in range(0, size, 100)]
        if path.startswith("/list/"):
            return "", [f"/page/{number_in(path) + n}" for n in range(100)]
        served.append(path)
        return "Down for maintenance" if len(served) <= down_for else word(len(served)), ["/"]

    real = [f"/page/{n}" for n in range(size)]
    assert crawl(Pages(answer, real), newest_first=newest_first).lost == set()


@BOTH_WAYS
def test_an_endless_flood_of_new_pages_gives_a_poor_shape_some_turns(newest_first):
    def answer(path):
        if path == "/":
            return "Welcome", [*(f"/view?id={n}&as=list" for n in range(40)), "/quote/1"]
        n = number_in(path)
        return ("", []) if "view" in path else (word(n), [f"/quote/{2 * n}", f"/quote/{2 * n + 1}"])

    fetched = crawl(Pages(answer, ["/"]), newest_first=newest_first, most=3000).fetched
    assert 1 <= sum("view" in url for url in fetched) < 40


@BOTH_WAYS
def test_lists_with_nothing_but_links_count_for_what_they_lead_to(newest_first):
    def answer(path):
        if path.startswith("/story/"):
            return word(number_in(path) + 100), []
        n = 0 if path == "/" else number_in(path)
        return "", [f"/list?page={n + 1}"] * (n < 1500) + [f"/story/{n}"] * (n % 100 == 0)

    real = [f"/story/{n}" for n in range(0, 1501, 100)]
    assert crawl(Pages(answer, real), newest_first=newest_first).lost == set()


@pytest.mark.parametrize(
    ("path", "markup", "is_new"),
    [
        ("/blog?page={n}", "<p>Showing {first}-{last} of 300</p>", False),
        ("/blog?page={n}", "<h1>Page {n}</h1>", False),
        ("/search?q={name}&sort=up", "<h1>Nothing was found for {name}</h1>", False),
        ("/item/{n}", '<a href="/item/{first}?token={token}">Next</a>', False),
        ("/item/{n}", '<input type="hidden" name="csrf" value="{token}">', False),
        ("/item/{n}", "<p>Served in 0.{first} s</p>", False),
        ("/item/{n}", '<script>page = {{"requestId": "{token}"}}</script>', False),
        ("/item/{n}", "<p>This lot weighs {first} g</p>", True),
        ("/blog?page={n}", "<p>{name}</p>", True),
        ("/blog?page={n}", "<td>{first}1<td>{first}2<td>{first}3<td>{first}4<td>{first}5", True),
        ("/item/{n}", "<p>{chinese}</p>", True),
    ],
)
def test_what_is_new(path, markup, is_new):
    pick = random.Random(1)
    home = '<p>Served in 0.5 s</p><script>page = {"requestId": "7f3a"}</script>'
    pages = [("/", home)]
    for n in range(100, 130):
        fields = {"n": n, "first": 100 * n - 99, "last": 100 * n, "name": word(n)}
        fields |= {"token": f"{pick.getrandbits(128):x}", "chinese": chr(0x4E00 + n) * 3}
        pages.append((path.format(**fields), markup.format(**fields)))
    assert measures(*pages)[10:] == [is_new] * 21


def test_known_rows_in_another_order_are_not_new():
    rows = [{"id": n, "name": f"{word(n + 10)} and {word(n + 500)}"} for n in range(30)]
    pages = [
        (f"/rows.json?sort={n}&size=9", json.dumps(random.Random(n).sample(rows, 9)))
        for n in range(20)
    ]
    first = "/rows.json", json.dumps(rows)
    assert measures(first, *pages, is_html=False) == [True] + [False] * 20


def test_one_sites_text_is_new_on_another():
    memory, parts = Memory(2**16), Parts.of("http://a.test/")
    counts = [SeenText(memory, s).measure(b"Hello", parts, is_html=True) for s in "aba"]
    assert [count > 0 for count in counts] == [True, True, False]


def test_the_memory_keeps_what_comes_again_and_forgets_the_rest():
    memory, pick = Memory(2**14), random.Random(1)
    again, once = ([pick.getrandbits(63) for _ in range(100)] for _ in range(2))
    assert memory.take(again + once, 0) == again + once
    fresh = 0
    for _ in range(200):
        assert memory.take(again, 0) == []
        fresh += len(memory.take([pick.getrandbits(63) for _ in range(100)], 0))
    assert fresh > 0.98 * 200 * 100
    assert len(memory.take(once, 0)) > 95


@pytest.mark.parametrize(
    ("url", "pattern"),
    [
        ("http://site.test/shop/{name}", "http://site.test/shop/{any}"),
        ("http://site.test:81/{n}/{name}.json", "http://site.test:81/{any}/{any}.json"),
        ("https://site.test/w?title={name}&do=edit", "https://site.test/w?do=edit&title={any}"),
        ("http://site.test/wiki/Talk:{name}", "http://site.test/wiki/Talk:{any}"),
        ("http://{name}.site.test/", "http://{any}.site.test/"),
        ("http://site.test/a;sid={n}", "http://site.test/a?sid={any}"),
        ("http://site.test/a?b=1&c=2&d=3&e=4&f={n}", "http://site.test/a?*"),
        (
            "http://me:pw@site.test/a?api_key=hunter&n={n}",
            "http://site.test/a?api_key={any}&n={any}",
        ),
    ],
)
def test_shapes_read_as_patterns_that_match_their_urls(url, pattern):
    urls = [url.format(n=n, name=word(n)) for n in range(100, 130)]
    assert shapes(*urls)[-1] == pattern
    assert all(map(matches, map(spell_url_pattern, shapes(*urls)), urls))


def test_a_site_is_stored_whole():
    site = crawl(trap_sites.Site(("filters",), seed=1, size=20)).site
    again = Site.from_json("site.test", json.loads(json.dumps(site.to_json())))
    assert (again.shapes, again.to_json()) == (site.shapes, site.to_json())
    assert again.is_flooded


def test_a_sites_memory_is_bounded():
    site = Site("site.test")
    for number in range(20_000):
        name = word(number // 5)
        url = f"http://{name}.site.test/{name}/{word(number % 7)}?{name}={number}"
        site.note_queued(shape := site.shape_of(url, Parts.of(url)), Trail(shape.pattern), 0)
    assert site.weight < 2**20
    assert len(json.dumps(site.to_json())) < 100_000


@settings(derandomize=True, deadline=None)
@given(st.text("/?&=;:%{}*aé1²٣.", max_size=30), st.binary(max_size=60), st.booleans())
def test_one_odd_page_is_read_and_proves_nothing(target, body, is_html):
    site, text = Site("site.test"), SeenText(Memory(2**12), "site.test")
    parts = Parts.of(url := f"http://site.test/{target}")
    text.measure(body, parts, is_html=is_html)
    assert text.measure(body, parts, is_html=is_html) == 0
    shape = site.shape_of(url, parts)
    trail = Trail(shape.pattern, 9, DOUBTFUL)
    assert site.note_barren(shape, trail, is_disowned=True, is_spared=False) == []
    assert site.place(shape, trail) == 0
