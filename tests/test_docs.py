"""The docs name what the source has, and nothing that it lacks."""

import ast
import re
from dataclasses import fields
from pathlib import Path

import pytest

import scrapy_visitstate
from scrapy_visitstate import exceptions, signals
from scrapy_visitstate.engine.config.settings import PREFIX, setting_groups
from scrapy_visitstate.frontier.crawl_log import LogEntry
from scrapy_visitstate.frontier.outcomes import FAILED, LOGGED, RETRYABLE
from scrapy_visitstate.frontier.policy import DEFAULT_RULES
from scrapy_visitstate.frontier.states import QueueState
from scrapy_visitstate.handle import FrontierHandle

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PACKAGE = ROOT / "scrapy_visitstate"
PAGES = [ROOT / "README.md", ROOT / "sample_project/README.md", ROOT / "CHANGELOG.md"]
PAGES += sorted(DOCS.rglob("*.md"))
SETTINGS = {
    name: option.default_factory()
    for group in setting_groups()
    for name, option in group.options().items()
}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def read(path):
    return path.read_text(encoding="utf-8")


def prose(page):
    return re.sub(r"```.*?```", "", read(page), flags=re.DOTALL)


def rows(page, heading=None):
    """Map each name in a table's first column to the other cells of its row."""
    text = prose(DOCS / page)
    if heading:
        text = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    found = {}
    for first, rest in re.findall(r"^\| (`.*?) \|(.*)\|$", text, flags=re.MULTILINE):
        cells = [cell.strip(" `") for cell in rest.split("|")]
        found.update(dict.fromkeys(re.findall(r"`(.+?)`", first), cells))
    return found


def strings_in_source(pattern):
    """The string literals, and the fixed parts of f-strings, that match."""
    return {
        node.value
        for path in (ROOT / "scrapy_visitstate").rglob("*.py")
        for node in ast.walk(ast.parse(read(path)))
        if isinstance(node, ast.Constant) and re.fullmatch(pattern, str(node.value))
    }


def links(page):
    """The file and the anchor of each relative link."""
    for target in re.findall(r"\]\((?!\w+:)([^)]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path if path else page), anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_setting_is_listed_with_its_default():
    listed = {
        name: ast.literal_eval(cells[0])
        for name, cells in rows("reference/settings.md").items()
        if name.startswith(PREFIX)
    }
    assert listed == SETTINGS


def test_every_kind_of_failure_is_listed_with_its_rule():
    assert {
        kind: cells[1:4] for kind, cells in rows("reference/crawl.md", "Kinds of failure").items()
    } == {
        kind: [f"{rule.wait:g}", str(rule.retries), "yes" if rule.purge else "no"]
        for kind, rule in DEFAULT_RULES.items()
    }


def test_the_crawl_logs_fields_and_outcomes_are_listed():
    assert set(rows("reference/log.md", "Entries")) == {field.name for field in fields(LogEntry)}
    assert {name: cells[1:] for name, cells in rows("reference/log.md", "Outcomes").items()} == {
        each.value: ["yes" * (each in FAILED), "yes" * (each in RETRYABLE)] for each in LOGGED
    }


def test_every_public_name_is_in_the_api_reference():
    listed = re.findall(r":: scrapy_visitstate\.(\w+)(?![\w.])", read(DOCS / "reference/api.md"))
    assert set(listed) == set(scrapy_visitstate.__all__)


def test_what_the_api_reference_draws_on_has_docstrings():
    methods = [method for name, method in vars(FrontierHandle).items() if name[0] != "_"]
    errors = [each for each in vars(exceptions).values() if isinstance(each, type)]
    public = [getattr(scrapy_visitstate, name) for name in scrapy_visitstate.__all__]
    assert [each for each in (*methods, *errors, *public) if not each.__doc__] == []


def test_every_queue_state_is_listed():
    assert set(rows("reference/crawl.md", "Queue states")) == {state.value for state in QueueState}


def test_the_sample_project_imports_only_public_names():
    """People copy it."""
    imported = {
        f"{node.module}.{alias.name}".split(".")[1]
        for path in (ROOT / "sample_project").rglob("*.py")
        for node in ast.walk(ast.parse(read(path)))
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("scrapy_visitstate")
        for alias in node.names
    }
    assert imported
    assert imported <= set(scrapy_visitstate.__all__)


def test_every_meta_key_is_listed():
    listed = {
        key for key in rows("reference/crawl.md", "Meta keys") if key.startswith("visitstate_")
    }
    metrics = set(re.findall(r"visitstate_\w*", read(PACKAGE / "control/dashboard/metrics.py")))
    assert listed == strings_in_source(r"visitstate_\w+") - metrics - {"visitstate_logins"}


def test_every_stat_is_listed():
    listed = {stat.partition("<")[0] for stat in rows("reference/crawl.md", "Stats")}
    written = strings_in_source(r"visitstate/[\w/]*")
    if "visitstate/" in written:  # The counts of a visit state's signals are named after them.
        written.remove("visitstate/")
        written |= {
            name.replace("visit_state_", "visitstate/")
            for name in vars(signals)
            if name.startswith("visit_state_")
        }
    assert listed == written


@each_page
def test_settings_that_a_page_names_exist(page):
    assert set(re.findall(rf"\b{PREFIX}\w+", read(page))) - set(SETTINGS) == set()


@each_page
def test_links_resolve(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_manual_has_every_page_in_its_contents():
    trees = re.findall(r"```\{toctree\}.*?\n\n(.*?)```", read(DOCS / "index.md"), flags=re.DOTALL)
    listed = {DOCS / f"{name}.md" for name in ["index", *"".join(trees).split()]}
    assert listed == set(DOCS.rglob("*.md"))


def test_the_architecture_page_names_real_modules():
    paths = re.findall(r"`([\w/]+/(?:\w+\.py)?)`", read(DOCS / "architecture.md"))
    assert paths
    assert [p for p in paths if not ((ROOT / p).exists() or (PACKAGE / p).exists())] == []


def test_the_architecture_page_shows_every_folder():
    tree = re.search(r"```text\n(.*?)```", read(DOCS / "architecture.md"), flags=re.DOTALL)[1]
    folders = {path.parent.name for path in PACKAGE.glob("*/**/__init__.py")}
    assert set(re.findall(r"(\w+)/(?!\w)", tree)) == folders
