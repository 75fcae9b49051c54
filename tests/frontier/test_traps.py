"""The trap detector on generated sites, with no network."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.trap_sites import LOOKALIKES, TRAPS, Site
from scrapy_visitstate.features.traps.parameters import TOKEN_PAGES
from scrapy_visitstate.features.traps.rules import CLEARED, CONFIRMED
from scrapy_visitstate.features.traps.site import CHAIN_PROOF, CLEARING, Lineage, SiteTraps
from scrapy_visitstate.features.traps.text import PageText
from tests.frontier.trap_crawl import crawl

ORDERS = pytest.mark.parametrize(("seed", "newest_first"), [(1, True), (5, False)])
BARREN = Lineage(1, [["other", "other"]])


def text(*lines):
    return PageText.of("".join(f"<p>{line}" for line in lines).encode(), is_html=True, is_text=True)


def word(number):
    return "".join(chr(ord("g") + int(digit)) for digit in str(number))


def listing(number):
    return f"http://site.test/blog?page={number}"


@pytest.fixture
def trapped():
    traps = SiteTraps("site.test")
    for number in range(CHAIN_PROOF + 1):
        traps.observe(listing(number), text("No posts"), BARREN)
    assert traps.advise(listing(999), BARREN).rule.pages == CHAIN_PROOF
    return traps


@ORDERS
@pytest.mark.parametrize("kinds", [*((kind,) for kind in TRAPS), TRAPS], ids=[*TRAPS, "all"])
def test_a_crawl_ends_soon_and_has_every_real_page(kinds, seed, newest_first):
    result = crawl(Site(kinds, seed), newest_first=newest_first, most=2000)
    assert result.lost == set()
    assert len(result.fetched) <= (1500 if kinds == TRAPS else 1000)


@ORDERS
@pytest.mark.parametrize("kind", LOOKALIKES)
def test_what_only_looks_like_a_trap_loses_nothing(kind, seed, newest_first):
    assert crawl(Site((kind,), seed), newest_first=newest_first).lost == set()


@pytest.mark.parametrize("path", ["/item?id={n}", "/item/{name}"])
def test_products_whose_only_line_was_on_a_list_are_no_copies(path):
    traps = SiteTraps("site.test")
    traps.observe(listing(1), text(*map(word, range(300))), Lineage())
    for number in range(300):
        url = "http://site.test" + path.format(n=number, name=word(number))
        traps.observe(url, text("Product", word(number)), Lineage())
    assert traps.rules == {}
    assert traps.advise(url, BARREN) == (None, False, False)


@pytest.mark.parametrize(
    ("line", "is_trap"),
    [
        ("Showing {first}-{last} of 300", True),
        ("Request ID: {first:x}c0ffee{last:x}", True),
        ("Lot {first} weighs {last} g", False),
    ],
)
def test_numbers_that_say_nothing_do_not_hide_a_trap(line, is_trap):
    traps = SiteTraps("site.test")
    for number in range(100, 200):
        page = text(line.format(first=10 * number - 9, last=10 * number))
        traps.observe(listing(number), page, BARREN)
    assert bool(traps.rules) == is_trap


def test_a_link_from_a_page_with_new_text_is_followed_into_a_trap(trapped):
    assert trapped.advise(listing(999), Lineage()).rule is None


def test_samples_grow_rare_and_stop_when_the_rule_is_confirmed(trapped):
    [rule], samples = trapped.rules.values(), []
    for rule.skipped in range(200):
        samples += [rule.skipped + 1] * trapped.advise(listing(999), BARREN).is_sample
    assert samples == [16, 32, 64, 128]
    rule.skipped, trapped.judgements = 15, {rule.id: CONFIRMED}
    assert not trapped.advise(listing(999), BARREN).is_sample
    trapped.judgements = {rule.id: CLEARED}
    assert trapped.advise(listing(999), BARREN).rule is None


def test_samples_with_new_text_clear_a_rule(trapped):
    for number in range(CLEARING):
        assert trapped.rules
        trapped.observe(listing(500 + number), text(word(number)), BARREN)
    assert trapped.rules == {}


def test_rules_are_stored_whole(trapped):
    again = SiteTraps.from_json("site.test", json.loads(json.dumps(trapped.to_json())))
    assert again.advise(listing(999), BARREN) == trapped.advise(listing(999), BARREN)


@pytest.mark.parametrize("has_canonical", [True, False])
def test_a_canonical_link_shows_an_idle_parameter_with_no_second_fetch(has_canonical):
    traps = SiteTraps("site.test")
    for number in range(TOKEN_PAGES):
        url = f"http://site.test/item/{number}"
        canonical = url if has_canonical else None
        traps.observe(f"{url}?sid=9f2c77a{number}", text(word(number)), Lineage(), canonical)
    assert [subject for _, subject in traps.rules] == ["sid"] * has_canonical


def test_a_sites_memory_is_bounded():
    traps = SiteTraps("site.test")
    for number in range(3000):
        name = word(number)
        page = text(*(f"{name} {line}" for line in range(130)))
        traps.observe(f"http://{name}.site.test/{name}/{name}x?{name}=v", page, BARREN)
    assert traps.weight < 4 * 2**20
    assert len(json.dumps(traps.to_json())) < 50_000


@settings(derandomize=True, deadline=None)
@given(st.text("/?&=;%aé1²٣.", max_size=30), st.binary(max_size=60), st.booleans())
def test_one_odd_page_proves_nothing(target, body, is_html):
    traps, url = SiteTraps("site.test"), f"http://site.test/{target}"
    page = PageText.of(body, is_html=is_html, is_text=True)
    assert traps.observe(url, page, BARREN)[1] == []
    assert traps.advise(url, BARREN).rule is None
