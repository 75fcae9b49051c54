"""Drives the dashboard in a real Chromium."""

import shutil
from contextlib import contextmanager
from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.plugins.test_playwright import QUIET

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
    assert [each for each in asked if not each.startswith(urljoin(url, "/"))] == []
    assert [each for each in logged if not each.startswith("Failed to load resource")] == []


def ask(page, question):
    page.get_by_label("A URL or a host").fill(question)
    page.get_by_role("button", name="Ask").click()


def tab_to(page, name):
    """Press Tab until the control with this text or label has the focus."""
    describe = "(e => e.labels?.[0]?.firstChild.data ?? e.ariaLabel ?? e.textContent)"
    for _ in range(200):
        page.keyboard.press("Tab")
        if page.evaluate(f"{describe}(document.activeElement)").strip() == name:
            return
    pytest.fail(f"The keyboard cannot reach {name}")


def follow(page, name):
    expect(page.get_by_role("link", name=name, exact=True).first).to_be_visible()
    tab_to(page, name)
    page.keyboard.press("Enter")


def assert_fits(page, width):
    """No cell is off the screen, or squeezed into a strip."""
    boxes = page.evaluate(
        """[...document.querySelectorAll("td")].filter((td) => td.textContent.length > 20)
        .map((td) => td.getBoundingClientRect()).filter((box) => box.width)
        .map((box) => [box.right, box.width])"""
    )
    assert boxes
    assert [box for box in boxes if box[0] > width or box[1] < 120] == []
    assert page.locator("html").evaluate("page => page.scrollWidth") <= width
