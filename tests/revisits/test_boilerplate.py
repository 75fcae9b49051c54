"""Which pages of a site count as changed, with no crawl."""

import json
import random
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scrapy import Request
from scrapy.http import HtmlResponse

from scrapy_visitstate.engine.page_text import page_digest
from scrapy_visitstate.features.revisits import boilerplate, changes
from scrapy_visitstate.features.revisits.changes import Changes
from scrapy_visitstate.features.revisits.noise import MOST_IN_VAIN, WITNESSES
from scrapy_visitstate.features.revisits.record import RevisitRecord
from scrapy_visitstate.frontier.outcomes import Ending, Outcome
from scrapy_visitstate.frontier.records import seen_key
from scrapy_visitstate.stores.memory import MemoryStore

ROOT = "http://a.test"
LAYOUTS = {
    "landmarks": """<header>Shop{banner}</header><main><h1>{name}</h1>{text}{stock}</main>
        <aside><h2>Latest</h2><ul>{menu}</ul></aside><footer>{footer}</footer>""",
    "named": """<div id="header">Shop{banner}</div><h1>{name}</h1>{text}{stock}
        <div class="sidebar"><ul>{menu}</ul></div><div class="footer">{footer}</div>""",
    "nameless": """<div class="a">Shop{banner}</div><div class="b"><ul>{menu}</ul></div>
        <div class="c"><h1>{name}</h1>{text}{stock}</div><div class="d">{footer}</div>""",
    "stock apart": """<nav>Shop{banner}<ul>{menu}</ul></nav><div class="c"><h1>{name}</h1>{text}
        </div><div class="buy">{stock}</div><div class="d">{footer}</div>""",
}
SURE = [name for name in LAYOUTS if name != "stock apart"]


def links(paths):
    return "".join(f'<li><a href="{path}">See {path}</a></li>' for path in paths)


class Job:
    """Does with ``Changes`` what a run does. Its callback follows all links within the site."""

    def __init__(self, layout="landmarks", size=12):
        self.layout, self.store, self.entries = LAYOUTS.get(layout, layout), MemoryStore(), {}
        self.shared = {"banner": "", "footer": "Call 555", "menu": links(f"/{n}" for n in range(5))}
        self.pages = {
            n: {"name": f"Item {n}", "text": f"<p>About {n}</p>", "stock": "<p id=s>In stock</p>"}
            for n in range(size)
        }
        self.callbacks, self.depths, self.deaf, self.findings = {}, {}, set(), {}
        self.fetches = 0
        self.noise = lambda: self.fetches

    def response(self, n):
        self.fetches += 1
        body = self.layout.format(**self.shared | self.pages[n]).replace("<N>", str(self.noise()))
        request = Request(f"{ROOT}/{n}", self.callbacks.get(n), meta={"depth": self.depths.get(n)})
        return HtmlResponse(request.url, body=body, encoding="utf-8", request=request)

    def night(self, order=None, failing=(), selector=None, content=None):
        """Return the pages that have come to the callback."""
        maker = SimpleNamespace(fingerprint=lambda request: request.url.encode())
        chosen = SimpleNamespace(
            revisit_selector=selector, revisit_content=content, revisit_forever=False
        )
        compared = Changes(SimpleNamespace(store=self.store, maker=maker), chosen)
        record = SimpleNamespace(queue=SimpleNamespace(host="a.test"), recurs=True)
        queue, delivered = list(order or self.pages), set()
        put_off, asked_again = set(), set()
        for turn, n in enumerate(queue):
            response, key = self.response(n), b"%d" % n
            self.see(response.url)
            entry = self.entries.setdefault(n, RevisitRecord(1, 1))
            download = SimpleNamespace(request=response.request, record=record)
            found = compared.compare(key, entry, download, response)
            if found.is_changed:
                delivered.add(n)
                self.findings[n] = found
                if n in failing:
                    continue
                for link in () if n in self.deaf else response.css("a::attr(href)").getall():
                    self.see(ROOT + link)
            compared.keep(key, found.version)
            entry.digest = found.version.digest
            if found.finding.is_put_off:
                again = asked_again if found.finding.is_asked_again else put_off
                assert n not in again
                again.add(n)
                queue.insert(turn + 1 if again is asked_again else len(queue), n)
        return delivered

    def see(self, url):
        self.store.mark_seen(seen_key(url.encode()), Ending(Outcome.SUCCEEDED))

    def knows(self, path):
        return self.store.has_seen(seen_key(f"{ROOT}{path}".encode()))


def crawled(*arguments):
    job = Job(*arguments)
    assert job.night() == set(job.pages)
    return job


SITE_WIDE = {
    "new link": {"menu": links(["/new", "/0", "/1", "/2", "/3"])},
    "all links": {"menu": links(f"/new{n}" for n in range(5))},
    "link gone": {"menu": links(f"/{n}" for n in range(4))},
    "known link": {"menu": links(f"/{n}" for n in range(6))},
    "text": {"footer": "Call 556"},
    "text gone": {"footer": ""},
    "banner": {"banner": "<p>Sale</p>"},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("change", SITE_WIDE)
@pytest.mark.parametrize("edited", [(), (3, 11)])
def test_change_of_the_boilerplate_is_reported_once(layout, change, edited):
    job = crawled(layout)
    before = dict(job.shared)
    for shared in (before | SITE_WIDE[change], before):
        job.shared = shared
        for n in edited:
            job.pages[n]["text"] += "<p>More</p>"
        job.findings.clear()
        assert job.night() == (set(edited) or {0})
        assert [n for n, each in job.findings.items() if each.finding.news] == [min(job.findings)]
        assert job.night() == set()
    assert job.knows("/new") == (change == "new link")


@pytest.mark.parametrize("layout", SURE)
@pytest.mark.parametrize("stock", ["<p id=s>Sold out</p>", "", "<p id=s>In stock</p><h3>New</h3>"])
@pytest.mark.parametrize("count", [1, 6, 12])
def test_same_change_in_the_content_of_many_pages_is_reported_for_each(layout, stock, count):
    job = crawled(layout)
    for n in range(count):
        job.pages[n]["stock"] = stock
    assert job.night() == set(range(count))


@pytest.mark.parametrize("stock", ["<p id=s>Sold out</p>", "", "<p id=s>In stock</p><h3>New</h3>"])
def test_pages_that_were_taken_for_the_whole_site_are_reported_at_their_next_visit(stock):
    job = crawled("stock apart")
    for n in (0, 1, 2, 7):
        job.pages[n]["stock"] = stock
    assert (job.night(), job.night(), job.night()) == ({0, 7}, {1, 2}, set())


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.sampled_from(list(LAYOUTS)), st.integers(0, 10**6))
def test_no_change_of_a_page_is_missed_and_few_are_false(layout, seed):
    job, rng = Job(layout, 10), random.Random(seed)
    job.night(rng.sample(range(10), 10))
    for night in range(4):
        edited = set(rng.sample(range(10), rng.randrange(4)))
        for n in edited:
            stock = "In stock" if "Sold" in job.pages[n]["stock"] else "Sold out"
            job.pages[n] |= rng.choice(
                [{"text": f"<p>{night}</p>"}, {"stock": f"<p id=s>{stock}</p>"}]
            )
        menu = {"menu": links(f"/n{n}" for n in range(night, night + 5))}
        shared = rng.choice([{}, menu, {"footer": f"Day {night}"}])
        job.shared |= shared
        delivered = job.night(rng.sample(range(10), 10)) | job.night(rng.sample(range(10), 10))
        assert edited <= delivered
        assert delivered or not shared
        if layout in SURE:  # In the other, nothing tells the footer from the stock beside it.
            assert len(delivered) <= len(edited) + bool(shared)


SIDEBAR = "<main><h1>{name}</h1>{text}</main><aside>{stock}</aside>"


@pytest.mark.parametrize("layout", ["stock apart", SIDEBAR])
def test_price_that_has_had_two_values_is_content_wherever_it_stands(layout):
    job = Job(layout, 20)
    for n in job.pages:
        job.pages[n]["stock"] = f"<p>${9 if n < 6 else 19}</p>"
    job.night()
    for n in range(6):
        job.pages[n]["stock"] = "<p>$19</p>"
    assert job.night() == set(range(6))


def test_change_that_a_sitemap_announces_is_believed_outside_of_menus_and_footers():
    job = crawled("stock apart")
    job.shared |= SITE_WIDE["new link"]
    for n in job.pages:
        job.entries[n].is_announced = True
    for n in range(4):
        job.pages[n]["stock"] = "<p id=s>Sold out</p>"
    assert job.night() == set(range(4))


def test_links_in_a_sidebar_that_change_on_some_pages_are_content():
    job = Job(SIDEBAR, 30)

    def offer(words, pages):
        for n in pages:
            job.pages[n]["stock"] = (
                f'<ul><li><a href="/0">{words}</a></li>{links(["/1", "/2"])}</ul>'
            )
        return job.night() | job.night()

    offer("Add to cart", job.pages)
    for pages in ({5, 6}, {20}, {28, 29}):
        assert offer("Sold out", pages) == pages


def test_few_stale_copies_do_not_make_a_menu_content():
    job = crawled()
    for n in (4, 8):
        job.pages[n]["menu"] = job.shared["menu"]
    job.shared |= SITE_WIDE["new link"]
    assert len(job.night()) == 1
    for n in (4, 8):
        del job.pages[n]["menu"]
    assert job.night() == set()


def test_random_posts_in_a_sidebar_are_no_change():
    job = Job(SIDEBAR, 20)
    for night in range(3):
        for n in job.pages:
            job.pages[n]["stock"] = (
                f"<ul>{links(f'/{(n + 4 * night + m) % 20}' for m in range(4))}</ul>"
            )
        assert job.night() == (set() if night else set(job.pages))


NOISY = {
    "count": "<footer><p>{footer}</p><p>Visitor <N></p></footer>",
    "advertisement": '<aside><a href="http://ads.test/<N>"><img src="/ad/<N>.png"></a></aside>',
    "quotation": "<div><p>{footer}</p><blockquote>Saying <N></blockquote></div>",
}


@pytest.mark.parametrize("noise", NOISY)
@pytest.mark.parametrize("size", [1, 12])
def test_line_beside_the_content_that_differs_in_each_response_is_no_change(noise, size):
    job = crawled("<main><h1>{name}</h1>{text}</main>" + NOISY[noise], size)
    assert (job.night(), job.fetches) == (set(), 2 * size + min(size, WITNESSES))
    job.pages[size - 1]["text"] = "<p>Edited</p>"
    assert (job.night(), job.night()) == ({size - 1}, set())


def test_change_next_to_noise_is_reported():
    job = crawled(SIDEBAR.replace("{stock}", "{stock}<p>Seen <N> times</p>"))
    for n in job.pages:
        job.pages[n]["stock"] = f"<p>${n}</p>"
    job.night()
    job.pages[4]["stock"] = "<p>$99</p>"
    job.pages[7]["stock"] += "<p>Sold out</p>"
    assert job.night() == {4, 7}
    assert job.findings[4].finding.difference.added == ["$99"]


def test_prices_in_a_sidebar_that_all_change_every_night_are_no_noise():
    job = Job(SIDEBAR, 20)
    for night in range(3):
        for n in job.pages:
            job.pages[n]["stock"] = f"<p>${n}.{night}</p>"
        assert job.night() == set(job.pages)
    assert job.fetches == 3 * 20 + 2 * MOST_IN_VAIN


def test_noise_does_not_lift_the_limit_on_second_fetches():
    job = Job(SIDEBAR.replace("{stock}", "{stock}<p>Seen <N> times</p>"), 20)
    for night in range(2):
        for n in job.pages:
            job.pages[n]["stock"] = f"<p>${n}.{night}</p>"
        assert job.night() == set(job.pages)
    assert job.fetches == 2 * 20 + MOST_IN_VAIN


def test_two_advertisements_that_take_turns_are_no_change():
    job = Job("<main><h1>{name}</h1>{text}</main><aside>Buy <N></aside>", 11)
    job.noise = lambda: job.fetches % 2
    job.night()
    assert job.night() == set()


@pytest.mark.parametrize(
    ("noisy", "nights"), [(1, [{5}, set()]), (WITNESSES, [set(), {5}])], ids=["one", "several"]
)
def test_price_where_other_pages_have_noise_is_reported(noisy, nights):
    job = Job(SIDEBAR)
    for n in job.pages:
        job.pages[n]["stock"] = f"<p>{n} left</p>"
    job.night()
    for n in range(noisy):
        job.pages[n]["stock"] = "<p>Tip <N></p>"
    job.pages[5]["stock"] = "<p>None left</p>"
    assert [job.night(), job.night()] == nights


def test_content_that_differs_in_each_response_is_a_change():
    job = crawled("<main><h1>{name}</h1><p>Bid: <N></p></main>")
    assert (job.night(), job.fetches) == (set(job.pages), 24)


def test_page_that_only_a_script_draws_counts_byte_for_byte():
    job = crawled('<div id="app"></div><script type="application/json">{name}</script>')
    job.pages[3]["name"] = "Renamed"
    assert job.night() == {3}


def test_text_that_comes_and_goes_each_night_stays_boilerplate():
    job = crawled()
    for footer in ["Closed", "Call 555"] * 3:
        job.shared["footer"] = footer
        assert len(job.night(range(11, -1, -1))) == 1


def test_lists_that_show_a_new_page_are_reported_beside_a_menu_that_does():
    job = Job("nameless")
    for n in (4, 5, 6):
        job.pages[n]["text"] = f"<ul>{links(f'/{m}' for m in range(n))}</ul>"
    job.night()
    job.shared |= SITE_WIDE["new link"]
    for n in (5, 6):
        job.pages[n]["text"] = job.pages[n]["text"].replace("<ul>", f"<ul>{links(['/new'])}")
    job.pages[4]["text"] = job.pages[4]["text"].replace(links(["/1"]), "")
    assert job.night() == {4, 5, 6}


def test_sorted_copies_of_the_only_list_are_each_reported():
    job = Job("landmarks", 20)
    for new in ([], ["/new"]):
        for n in range(6):
            job.pages[n]["text"] = f"<ul>{links([*new, '/7', '/8', '/9'])}</ul>"
        delivered = job.night()
    assert delivered == set(range(6))


@pytest.mark.parametrize(
    ("markup", "is_change"),
    [
        ('<a rel="next" href="/{}">Next</a>', False),
        ('<nav><a rel="next" href="/{0}"><p>Next</p><p>Item {0}</p></a></nav>', False),
        ('<p>It costs {} <a rel="next" href="/1">Next</a></p>', True),
        ('<a rel="next" href="/new{}">Next</a>', True),
        ('<nav><a href="/1">Small: ${}</a></nav>', True),
        ("<nav><ul>" + '<li><a href="/{0}">Part {0}</a></li>' * 9 + "</ul></nav>", True),
    ],
)
def test_links_to_neighbours_are_no_change_unless_new_or_all_there_is(markup, is_change):
    job = Job()
    job.pages[3]["text"] = markup.format(4)
    job.night()
    job.pages[3]["text"] = markup.format(5)
    assert job.night() == ({3} if is_change else set())


def test_new_link_reaches_each_callback_and_the_least_depth_until_it_is_followed():
    def product(response):
        pass

    job = crawled()
    job.callbacks = dict.fromkeys(range(4), product)
    job.depths = dict.fromkeys(range(12), 2) | {9: 0}
    job.deaf = set(range(12)) - {9}
    job.shared |= SITE_WIDE["new link"]
    job.pages[5]["text"] = "<p>Edited</p>"
    assert job.night() == {0, 5, 9}
    assert job.knows("/new")


def test_report_is_repeated_if_its_callback_fails():
    job = crawled()
    job.shared["footer"] = "Call 556"
    assert (job.night(failing=[0]), job.night(), job.night()) == ({0}, {0}, set())


def test_new_page_that_shows_a_change_first_does_not_hide_it():
    job = crawled()
    job.shared["footer"] = "Call 556"
    job.pages[12] = job.pages[0] | {"name": "New"}
    assert job.night([12, *range(12)]) == {12, 0}


def test_pages_with_nothing_but_the_same_text_have_no_boilerplate():
    job = crawled("<p>{footer}</p>")
    job.shared["footer"] = "Call 556"
    assert job.night() == set(job.pages)


def test_difference_says_what_is_new_and_counts_what_is_gone():
    job = crawled()
    job.pages[1] |= {"text": '<p>Now <a href="/x?token=abc">\x1b9</a></p>', "stock": ""}
    job.night()
    difference = job.findings[1].finding.difference
    added = ["Now \x1b9 </x?token=abc>"]
    assert difference.to_meta() == {"added": added, "removed": 2, "boilerplate": False}
    assert str(difference) == "1 line added and 2 removed: Now \\x1b9 </x?token=***>"


def test_another_selector_compares_like_with_like():
    job = crawled()
    for n, selector in enumerate(["main", "h1", None]):
        job.pages[n]["name"] = "Renamed"
        assert job.night(selector=selector) == {n}
    assert job.night(content=lambda response: response.css("h1").get()) == set()


def test_another_function_says_why_all_pages_have_changed(caplog):
    job = Job()
    job.night(content=lambda response: response.css("h1").get())
    assert job.night() == set(job.pages)
    assert caplog.text.count("VISITSTATE_REVISIT_CONTENT") == 1
    assert "VISITSTATE_REVISIT_CONTENT" in job.findings[3].reason
    assert job.night() == set()


@pytest.mark.parametrize("selector", [None, "main"])
def test_digests_of_format_2_still_count(selector):
    job = Job()
    for n in job.pages:
        job.entries[n] = RevisitRecord(1, 1, digest=page_digest(job.response(n), selector))
    job.pages[2]["name"] = "Renamed"
    assert job.night(selector=selector) == {2}
    job.shared["footer"] = "Call 556"
    assert job.night(selector=selector) == (set() if selector else {0})


def test_what_is_kept_is_bounded(monkeypatch):
    monkeypatch.setattr(boilerplate, "MOST_PLACES", 20)
    monkeypatch.setattr(changes, "MOST_LINES", 50)
    job = Job("nameless", 40)
    for n in range(5, 40):
        name = "".join(chr(97 + int(digit)) for digit in str(n))
        job.pages[n]["text"] += f'<p class="{name}">{n}</p>'
    job.pages[39]["text"] += "<p>Long</p>" * 50
    job.night()
    assert len(json.loads(job.store.read_row("boilerplate", "a.test"))["places"]) == 20
    assert len(job.store.read_row("versions", b"39".hex())) < 100
    job.shared["footer"] = "Call 556"
    assert job.night() == {0, 39}
