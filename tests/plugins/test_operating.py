"""An operator watches and steers a crawl in a real Chromium: in a folder, and shared."""

import re
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.control.places import PLACES, Place
from tests.jobs.test_logins import Simple
from tests.plugins.browser import ask, assert_fits, follow, page_at, tab_to
from tests.shared.cluster import pause as let_pass
from tests.support.behaviours import page as html
from tests.support.behaviours import redirect, robots, sequence, status
from tests.support.settings import HOUR, short_waits
from tests.support.spiders import seed
from tests.support.traps import IMPATIENT, Plain


@pytest.fixture(params=PLACES)
def place(request, tmp_path):
    return Place(request.param, request, tmp_path)


@contextmanager
def dashboard(place, **options):
    with place.dashboard() as server, page_at(server.url, **options) as page:
        yield page


def press(page, name, answer="scrapy visitstate"):
    page.get_by_role("button", name=name, exact=True).click()
    expect(page.get_by_role("status")).to_contain_text(answer)


def figure(page, name):
    return page.locator("#figures > div", has=page.get_by_text(name, exact=True)).locator(".figure")


def test_every_host_in_trouble_is_listed_with_its_error_and_its_next_try(web, place):
    healthy = web.site("healthy.test", tls=True)
    dead = web.site("dead.test", up=False)
    busy = web.site("busy.test", default=status(429, retry_after="600"), tls=True)
    broken = web.site("broken.test", default=status(500), tls=True)
    single = web.site("single.test", default=status(500), tls=True)
    closed = web.site("closed.test", default=status(403))
    running = place.start(
        [*healthy.urls(5), dead.url(), *busy.urls(3), *broken.urls(3), single.url(), closed.url()],
        ROBOTSTXT_OBEY=True,
        VISITSTATE_HOSTS={"healthy.test": {"delay": HOUR}},
        VISITSTATE_FAILURES={"connect": {"wait": 250}, "server": {"wait": 0.05}},
        VISITSTATE_PATIENCE=HOUR,
    )
    running.wait_until(lambda: single.url() in running.failed)
    with dashboard(place) as page:
        for site, words in {
            dead: r"broken.*in \d+ (min|s).*no connection could be made",
            busy: r"throttled.*in \d+ min.*it answered HTTP 429",
            broken: r"(failing|broken).*(no more tries|in \d).*it answered HTTP 500",
            single: r"failing.*no more tries.*it answered HTTP 500",
            closed: r"failing.*no more tries.*it answered HTTP 403",
        }.items():
            row = page.locator("#troubled tr", has_text=site.origin)
            expect(row).to_contain_text(re.compile(words))
        expect(page.locator("#troubled tbody tr")).to_have_count(5)
        colours = {
            page.locator(f"#troubled [data-state={name}]").first.evaluate(
                "badge => getComputedStyle(badge).color"
            )
            for name in ("broken", "failing")
        }
        assert len(colours) == 2

        ask(page, healthy.address)
        expect(page.locator("#detail tbody tr")).to_contain_text([healthy.origin])
        running.kill()
        page.get_by_role("link", name="Overview").click()
        expect(page.locator("#state")).to_contain_text("crashed", timeout=90_000)
        expect(page.locator("#troubled tr", has_text=dead.origin)).to_contain_text("the next run")


def test_orders_reach_a_running_crawl(web, place):
    site = web.site("shop.test", tls=True)
    running = place.start(site.urls(3000), DOWNLOAD_DELAY=0.2)
    other = web.site("keeps-it-open.test")
    running.wait_until(lambda: running.items)

    def assert_stands_still():
        let_pass(running, 2)  # For the requests that were under way.
        before = len(site.visits)
        let_pass(running, 2)
        assert len(site.visits) == before

    def wait_for_more():
        before = len(site.visits)
        running.wait_until(lambda: len(site.visits) > before + 2)

    with dashboard(place) as page:
        press(page, "Pause", "scrapy visitstate pause")
        expect(page.locator("#state")).to_have_text("paused")
        assert_stands_still()
        assert running.logged("The crawl is paused")
        assert "To go on: scrapy visitstate resume" in place.command("why", site.url("/1500"))
        place.command("limit", other.name, "--delay", "1h")
        (seeds := running.log_path.with_name("more.txt")).write_text("\n".join(other.urls(2)))
        place.command("add", seeds)
        press(page, "Resume", "no longer paused")
        wait_for_more()
        running.wait_until(lambda: other.visits)

        page.goto(f"{page.url.partition('#')[0]}#host={site.name}")
        press(page, "Freeze", "scrapy visitstate freeze")
        assert_stands_still()
        row = page.locator("#detail tbody tr").first
        expect(row).to_contain_text("frozenafter unfreeze")
        expect(row.locator("[data-label='Pages/s']")).to_be_empty()

        # A row that has the focus must go when its trouble does.
        page.get_by_role("link", name="Overview").click()
        page.locator("#troubled").get_by_role("link", name=site.origin).focus()
        place.command("unfreeze", site.name)
        expect(page.locator("#troubled")).to_have_text("None.")
        expect(page.get_by_role("heading", name="Hosts in trouble")).to_be_focused()
        wait_for_more()

        page.goto(f"{page.url.partition('#')[0]}#host={site.name}")
        page.get_by_label("Delay").fill("soon")
        press(page, "Set limits", "'soon' is not a time")
        page.get_by_label("Delay").fill("1h")
        press(page, "Set limits", "has a delay of 3600 s")
        expect(page.locator("#detail")).to_contain_text("3600 sscrapy visitstate limit")
        assert_stands_still()
        follow(page, "Next")
        expect(page.locator("#detail nav")).to_contain_text("Page 2")
        expect(page.get_by_role("link", name="Next")).to_be_focused()

        page.get_by_role("link", name="Overview").click()
        page.get_by_label("Pattern").fill(site.url("/1*"))
        press(page, "Exclude", "Excluded")
        assert "is excluded by the rule" in place.command("why", site.url("/1500"))
        press(page, "Undo", "Undid")
        expect(page.locator("#exclusions tr")).to_have_count(0)

        page.goto(f"{page.url.partition('#')[0]}#host={site.name}")
        press(page, "Clear limits", "the limits of the settings")
        wait_for_more()
        press(page, "Freeze")
        press(page, "Unfreeze", "scrapy visitstate unfreeze")
        wait_for_more()
    running.stop()


def test_failures_are_filtered_and_retried_and_the_figures_follow(web, place, tmp_path):
    odd, long = "/go?u=http://blog.test/", f"/{'long' * 100}"
    routes = {"/robots.txt": robots("Disallow: /no"), "/": html(), odd: html()}
    routes |= {"/Gone": status(404), long: status(404)}
    site = web.site("shop.test", routes | {f"/{n}": status(500) for n in range(4)}, tls=True)
    held = web.site("held.example.test")
    seeds = [*map(site.url, ["/", odd, "/no", "/Gone", long]), *site.urls(4)]
    options = {"ROBOTSTXT_OBEY": True, "VISITSTATE_FAILURES": short_waits(0.01)}
    place.run(seeds, **options)
    with dashboard(place) as page:
        rows = page.locator("#detail tbody tr")
        expect(figure(page, "Failed")).to_have_text("7")
        expect(page.locator("#legend")).to_have_text("0 queued2 succeeded7 failed")
        expect(page.locator("#progress polyline")).to_have_count(3)
        for text in site.url(odd).removeprefix("https://"), f'"{site.url("/")}"':
            ask(page, text)
            expect(page.locator("#detail")).to_contain_text(f"{text.strip(chr(34))} was fetched")

        page.get_by_role("link", name="Failed URLs").click()
        expect(rows).to_have_count(7)
        page.get_by_label("Outcome").select_option("forbidden")
        expect(rows).to_contain_text([site.url("/no")])
        expect(rows).to_have_count(1)
        page.get_by_label("Outcome").select_option("")
        expect(rows).to_have_count(7)
        page.get_by_label("Search").fill("SHOP.test*/gONE")
        page.keyboard.press("Enter")
        expect(rows).to_have_count(1)
        expect(rows).to_contain_text([site.url("/Gone")])
        page.get_by_label("Search").fill("")
        page.get_by_label("Status").fill("5xx")
        page.keyboard.press("Enter")
        expect(rows).to_have_count(4)
        press(page, "Retry all that match", "Queued 4 requests again")
        expect(rows).to_have_count(0)

        page.get_by_role("link", name="Overview").click()
        expect(page.locator("#state")).to_contain_text("4 requests left for the next run")
        site.routes |= {f"/{n}": html() for n in range(3)}
        place.command("freeze", held.name)
        place.run([*seeds, *held.urls(6)], **options)
        expect(page.locator("#state")).to_contain_text("6 requests left in frozen queues")
        expect(figure(page, "Failed")).to_have_text("4")
        expect(figure(page, "Succeeded")).to_have_text("5")
        figure(page, "Failed").get_by_role("link").click()
        expect(rows).to_have_count(4)

    place.command("report", "--html", report := tmp_path / "report.html")
    for width in 360, 1280:
        with page_at(report.as_uri(), viewport={"width": width, "height": 800}) as page:
            assert_fits(page, width)
            tall = page.locator("td", has_text=re.compile(r"^shop\.test$")).evaluate_all(
                "cells => cells.map((cell) => { const text = new Range(); "
                "text.selectNodeContents(cell); return text.getClientRects().length; })"
            )
            assert set(tall) == {1}
            sent = sum(visit.status == 500 for visit in site.visits)
            expect(page.locator("tr", has_text=re.compile("^500"))).to_have_text(f"500{sent}1")


def test_answers_and_states_are_in_plain_words(web, place):
    routes = {"/robots.txt": robots("Disallow: /no"), "/old": redirect("/", 301)}
    routes |= {"/bad": status(500), "/deleted": sequence(html(), status(404))}
    site = web.site("shop.test", routes, tls=True)
    club = web.site("a.test", {"/in": status(200), "/0": status(401)}, tls=True)
    recurring = seed(site.url("/deleted"), meta={"visitstate_revisit": 86400})
    options = {"ROBOTSTXT_OBEY": True, "VISITSTATE_FAILURES": short_waits(0.01)}
    place.run([recurring], **options)
    place.command("revisit")
    place.run(map(site.url, ["/", "/no", "/old", "/bad"]), **options)
    club.routes["/1"] = club.routes["/2"] = status(401)
    place.run(club.urls(3), spider=Simple, arguments={"login": club.url("/in")}, **options)
    with dashboard(place) as page:
        expect(page.locator("#state")).to_contain_text("incomplete: a login keeps failing")
        expect(page.locator("#troubled")).to_contain_text("after unfreeze, or in the next run")
        for url, words in {
            site.url("/no"): "robots.txt disallows it",
            site.url("/old"): f"redirects to {site.url()} (HTTP 301)",
            site.url("/bad"): "failed 3 times with HTTP 500",
            site.url("/deleted"): "was gone at its last visit",
            club.url("/1"): "Once the login is mended",
        }.items():
            ask(page, url)
            expect(page.locator("#detail")).to_contain_text(words)


def test_a_trap_in_the_log_is_on_the_page_and_in_the_command(web, place):
    def empty_list(exchange):
        return html(f"/list?page={int(exchange.visit.path.partition('=')[2]) + 1}")

    site = web.site(routes={"/": html("/list?page=1")}, default=empty_list, tls=True)
    result = place.run([site.url()], spider=Plain, **IMPATIENT)
    [trap] = place.command.json("traps")
    assert result.logged("Found a crawler trap", trap["name"])
    with dashboard(place) as page:
        expect(page.locator("#traps tbody tr")).to_contain_text([trap["name"]])


def test_a_narrow_page_and_report_fit_and_orders_need_no_mouse(web, place, tmp_path):
    first, second, third = (f"/{letter * 300}" for letter in "abc")
    routes = {"/": html(first), first: html(second, third), second: redirect(f"{third}2", 301)}
    site = web.site("shop.test", routes, default=status(404), tls=True)
    far = web.site("a-long-name.of-some-department.university.example.test", up=False)
    place.run([site.url(), far.url(first)], VISITSTATE_FAILURES=short_waits(0.01))
    with dashboard(place, viewport={"width": 360, "height": 800}) as page:
        follow(page, far.origin)
        expect(page.locator("#detail")).to_contain_text("no connection could be made")
        assert_fits(page, 360)
        for name in "Retry its failed URLs", "Pause", "Resume":
            expect(page.get_by_role("button", name=name)).to_be_visible()
            if name != "Resume":  # It takes the place of Pause, and keeps the focus.
                tab_to(page, name)
            page.keyboard.press("Enter")
            expect(page.get_by_role("status")).to_contain_text(
                f"visitstate {name.split()[0].lower()}"
            )
        follow(page, "Failed URLs")
        expect(page.locator("#detail tbody tr")).to_contain_text([third, third])
        assert_fits(page, 360)

    place.command("report", "--html", report := tmp_path / "report.html")
    with page_at(report.as_uri()) as page:
        for width in 360, 881, 1000, 1280:
            page.set_viewport_size({"width": width, "height": 800})
            assert_fits(page, width)
            assert page.locator("th").first.is_visible() == (width > 360)
