"""The dashboard in a real Chromium."""

import signal
from urllib.parse import urljoin, urlsplit

import pytest
from playwright.sync_api import expect

from tests.control.command import (
    HOSTILE,
    dashboard_of,
    make_job,
    pages,
    plant_tasks_and_revisits,
    troubled,
)
from tests.jobs.test_traps import SKIP, Trapped
from tests.plugins.browser import ask, assert_fits, follow, page_at, tab_to
from tests.support.behaviours import respond, status
from tests.support.settings import short_waits
from tests.support.traps import Plain


def test_the_page_follows_a_crawl_to_its_end(web, job):
    site, dead = web.site("live.test"), web.site("dead.test", up=False)
    running = job.start(
        [*site.urls(900), dead.url()], DOWNLOAD_DELAY=0.2, VISITSTATE_FAILURES=short_waits()
    )
    running.wait_until(lambda: running.items)
    with dashboard_of(job.folder) as dashboard, page_at(dashboard.url) as page:
        expect(page.locator("#state")).to_have_text("running")
        expect(page.locator("#bottleneck")).to_contain_text("host delay on live.test")
        expect(page.locator("#bottleneck")).to_contain_text("DOWNLOAD_DELAY")
        expect(page.locator("#troubled tr", has_text="purged")).to_contain_text("no connection")
        expect(page.locator("#states")).to_contain_text("1 purged")

        link = page.locator("#bounds").get_by_role("link", name="live.test")
        link.focus()
        link.evaluate("link => getSelection().selectAllChildren(link)")
        for changing in "#speed", "#progress":
            line = page.locator(f"{changing} polyline").first
            expect(line).not_to_have_attribute("points", line.get_attribute("points"))
        expect(page.locator("#bounds")).not_to_have_text(page.locator("#bounds").text_content())
        expect(link).to_be_focused()
        assert page.evaluate("String(getSelection())") == "live.test"

        link.click()
        for text in site.address, "Next requests", "0.2 sDOWNLOAD_DELAY", "succeeded":
            expect(page.locator("#detail")).to_contain_text(text)
        expect(page.locator("#pace polyline")).to_be_attached()
        ask(page, running.fetched[0].removeprefix("http://"))
        expect(page.locator("#detail")).to_contain_text(f"{running.fetched[0]} was fetched")

        running.send_signal(signal.SIGSTOP)
        expect(page.locator("#state")).to_contain_text("unresponsive")
        running.kill()
        ask(page, site.url("/899"))
        expect(page.locator("#detail")).to_contain_text("The crawl is not running.")
        page.get_by_role("link", name="Overview").click()
        expect(page.locator("#state")).to_contain_text("crashed")
        expect(page.locator("#figures")).to_contain_text("after it resumes")
        dashboard.process.kill()
        expect(page.get_by_role("alert")).to_contain_text("does not answer")
        expect(page.locator("#state")).to_have_text("unknown")


@pytest.mark.parametrize("width", [400, 1280])
@pytest.mark.parametrize("theme", ["light", "dark"])
def test_every_host_can_be_reached_by_keyboard(web, job, command, theme, width):
    dead = web.sites(30, prefix="dead", up=False)
    failing, held = (
        web.site("failing.test", {"/": respond()}, default=status(500)),
        web.site("held.test"),
    )
    job.queue([*(site.url() for site in dead), *failing.urls(30), *held.urls(40)])
    command("freeze", held.name)
    running = job.start(VISITSTATE_FAILURES={"connect": {"wait": 250}, "server": {"retries": 0}})
    running.wait_until(lambda: len(running.failed) == 30)
    window = {"color_scheme": theme, "viewport": {"width": width, "height": 800}}
    with dashboard_of(job.folder) as dashboard, page_at(dashboard.url, **window) as page:
        rows = page.locator("#detail tbody tr")
        expect(page.locator("#states")).to_have_text("1 frozen30 broken1 failing")
        expect(page.locator("#troubled")).to_contain_text("it answered HTTP 500")
        assert_fits(page, width)
        follow(page, "30 broken")
        expect(rows).to_have_count(25)
        expect(rows.first).to_contain_text("in 4 min")
        assert_fits(page, width)
        follow(page, "Next")
        expect(rows).to_have_count(5)
        page.reload()
        expect(rows).to_have_count(5)

        follow(page, "Hosts")
        expect(rows).to_have_count(25)  # Until the view opens, the form has the last one's filters.
        tab_to(page, "Search")
        page.keyboard.type(f"eld.test:{held.port}\n")
        expect(rows).to_have_count(1)
        follow(page, held.origin)
        expect(page.locator("#detail")).to_contain_text("Queue: 40 waiting")
        follow(page, "Next")
        expect(page.locator("#detail")).to_contain_text(held.url("/39"))
        expect(page.get_by_role("link", name="Previous")).to_be_focused()

        follow(page, "Failed URLs")
        expect(rows).to_have_count(25)
        assert_fits(page, width)
        follow(page, rows.first.get_by_role("link").first.text_content())
        expect(page.locator("#detail")).to_contain_text("was given up")
        background = {"light": "rgb(244, 245, 247)", "dark": "rgb(16, 19, 24)"}[theme]
        expect(page.locator("body")).to_have_css("background-color", background)


def test_a_job_that_has_only_frozen_requests_left(command):
    make_job(command.folder, pages("a.test", 20))
    command("freeze", "a.test")
    command("freeze", "unmet.test")
    with dashboard_of(command.folder) as dashboard, page_at(dashboard.url) as page:
        expect(page.locator("#bottleneck")).to_contain_text("20 requests in frozen queues")
        expect(page.locator("#troubled")).to_contain_text("unmet.test")


def test_the_token_lasts_as_long_as_the_command(tmp_path):
    make_job(tmp_path, pages("a.test", 1))
    with dashboard_of(tmp_path) as first, page_at(first.url) as page:
        with page.expect_request("**/api/hosts?*") as asked:
            page.get_by_role("link", name="Hosts", exact=True).click()
        assert {"referer", "cookie"}.isdisjoint(asked.value.all_headers())
        page.reload()
        link = page.locator("#detail").get_by_role("link", name="a.test")
        with page.context.expect_page() as tab:
            link.click(modifiers=["ControlOrMeta"])
        expect(tab.value.locator("#detail")).to_contain_text("https://a.test/0")
        tab.value.close()
        assert page.context.storage_state() == {"cookies": [], "origins": []}

        first.process.kill()
        first.process.wait()
        with dashboard_of(tmp_path, "--port", str(urlsplit(first.url).port)) as second:
            expect(page.get_by_role("alert")).to_contain_text("token is missing or out of date")
            for url in first.url, urljoin(first.url, "/"):
                page.goto(url)
                expect(page.get_by_role("alert")).to_contain_text("makes a new token")
            page.goto(second.url)
            expect(page.locator("#state")).to_contain_text("stopped")


def test_text_from_the_web_stays_text(tmp_path):
    markup = "<img src=x onerror=alert(1)>"
    urls = [f"https://a.test/{markup}", *pages("a.test", 1)]
    make_job(tmp_path, urls, troubled("dead.test", "purged", HOSTILE))
    plant_tasks_and_revisits(tmp_path)
    with dashboard_of(tmp_path) as dashboard, page_at(dashboard.url) as page:
        expect(page.locator("#troubled")).to_contain_text(markup)
        expect(page.locator("#task-panel")).to_contain_text("1 running, 1 finished")
        expect(page.locator("#figures")).to_contain_text("Revisited pages1,20048 a day")
        for view in "host=a.test", "hosts=dead", f"why={markup}/", f"host={markup}/":
            page.goto(f"{dashboard.url}#{view}")
            expect(page.locator("#detail-body")).to_contain_text("<img src")
            assert page.locator("main img").count() == 0


def test_a_trap_is_shown_with_its_evidence(web, job):
    job(Trapped(web, "pagination").seeds, spider=Plain, **SKIP)
    with dashboard_of(job.folder) as server, page_at(server.url) as page:
        expect(page.locator("#trap-panel")).to_contain_text("pages in a row had nothing new")
        expect(page.locator("#pattern-panel")).to_contain_text("/blog?page={any}")
        expect(page.locator("#trap-panel").get_by_role("link")).to_contain_text("/blog?page=")
