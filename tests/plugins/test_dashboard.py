"""The dashboard in a real Chromium."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.control.command import (
    HOSTILE,
    dashboard_of,
    make_job,
    pages,
    plant_tasks_and_revisits,
    troubled,
)
from tests.plugins.test_playwright import QUIET
from tests.support.settings import short_waits

expect.set_options(timeout=30_000)


@contextmanager
def page_at(url, **options):
    """The browser can look up no name. The page may ask only its own server, and have no errors."""
    executable = shutil.which("chromium")
    assert executable, "These tests need chromium on PATH"
    flags = [*QUIET, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=flags)
        page, asked, logged = browser.new_page(**options), [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: logged.append(str(error)))
        page.on("console", lambda message: logged.append(message.text))
        page.goto(url)
        yield page
        browser.close()
    assert [each for each in asked if not each.startswith(url)] == []
    assert [each for each in logged if not each.startswith("Failed to load resource")] == []


def ask(page, question):
    page.get_by_label("A URL or a host").fill(question)
    page.get_by_role("button", name="Ask").click()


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
        expect(page.locator("#troubled tr", has_text="purged")).to_contain_text("connect:")
        expect(page.locator("#states")).to_contain_text("1 purged")
        for chart in "#speed", "#backlog":
            line = page.locator(f"{chart} polyline")
            expect(line).not_to_have_attribute("points", line.get_attribute("points"))

        page.locator("#bounds").get_by_role("link", name="live.test").click()
        expect(page.locator("#detail")).to_contain_text(site.address)
        expect(page.locator("#detail")).to_contain_text("Next requests")
        ask(page, running.fetched[0])
        expect(page.locator("#detail")).to_contain_text(f"{running.fetched[0]} is fetched")
        page.get_by_role("button", name="Close").click()
        expect(page.locator("#detail")).to_be_hidden()

        running.stop()
        expect(page.locator("#state")).to_contain_text("stopped")
        dashboard.process.kill()
        expect(page.get_by_role("alert")).to_contain_text("does not answer")


def test_text_from_the_web_stays_text_in_a_dark_narrow_window(tmp_path):
    markup = "<img src=x onerror=alert(1)>"
    urls = [f"https://a.test/{markup}", *pages("a.test", 1)]
    make_job(tmp_path, urls, troubled("dead.test", "purged", HOSTILE))
    plant_tasks_and_revisits(tmp_path)
    window = {"color_scheme": "dark", "viewport": {"width": 420, "height": 800}}
    with dashboard_of(tmp_path) as dashboard, page_at(dashboard.url, **window) as page:
        expect(page.locator("#troubled")).to_contain_text(markup)
        expect(page.locator("#task-panel")).to_contain_text("1 running, 1 finished")
        expect(page.locator("#figures")).to_contain_text("Revisited pages1,20048 a day")
        for question in "a.test", "dead.test", f"{markup}/", markup:
            ask(page, question)
            expect(page.locator("#detail-title")).to_have_text(
                "Why" if "/" in question else question
            )
            expect(page.locator("#detail-body")).to_contain_text(markup)
            assert page.locator("main img").count() == 0
        expect(page.locator("body")).to_have_css("background-color", "rgb(16, 19, 24)")
        assert page.locator("html").evaluate("page => page.scrollWidth") <= 420
