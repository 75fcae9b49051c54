"""The pages on steering say what the source does."""

import re
from dataclasses import fields
from itertools import product

from scrapy_visitstate.frontier.outcomes import STATUSES
from scrapy_visitstate.frontier.states import CRAWL_TRANSITIONS, QueueState
from scrapy_visitstate.frontier.status.explanation import Explanation
from scrapy_visitstate.frontier.status.snapshots import QueueSnapshot
from scrapy_visitstate.handle import FrontierHandle
from tests.frontier.simulation import STATE_ORDERS
from tests.support.settings import read_settings
from tests.test_docs import DOCS, read, rows

PAGE = read(DOCS / "steering.md")


def names_under(heading):
    """The names in the first columns of the tables under a third-level heading."""
    section = PAGE.split(f"\n### {heading}\n")[1].split("\n#")[0]
    first_cells = re.findall(r"^\| (`.*?) \|", section, flags=re.MULTILINE)
    return set(re.findall(r"`(\w+)`", " ".join(first_cells)))


def test_the_diagram_is_the_table_of_transitions():
    diagram = PAGE.split("```mermaid")[1].split("```")[0]
    box, members = re.search(r"subgraph (\w+)(.*?)\bend\n", diagram, flags=re.DOTALL).groups()
    drawn = set()
    for sources, cause, targets in re.findall(r"(.+) -->\|(\w+)\| (.+)", diagram):
        ends = (re.findall(r"\w+", side.replace(box, members)) for side in (sources, targets))
        drawn |= set(product([cause], *ends))
    orders = {name: order.transition for name, order in STATE_ORDERS.items()}
    assert drawn == {
        (cause, source.value, target.value)
        for cause, transition in (CRAWL_TRANSITIONS | orders).items()
        for source, target in product(*transition)
    }


def test_every_state_is_listed():
    assert set(rows("steering.md", "Queue states")) == {state.value for state in QueueState}


def test_every_field_and_status_is_listed():
    assert names_under("Snapshots") == {field.name for field in fields(QueueSnapshot)}
    statuses = {"never_seen", "queued", "under_way", *STATUSES} - {
        "robots_txt",
        "check",
        "direct",
        "sitemap",
    }
    assert names_under("Why") == statuses | {field.name for field in fields(Explanation)}


def test_every_method_is_described():
    pages = "".join(map(read, DOCS.glob("*.md")))
    methods = [name for name in vars(FrontierHandle) if not name.startswith("_")]
    assert "freeze" in methods
    assert [name for name in methods if not re.search(rf"[`.]{name}\(", pages)] == []


def test_example_settings_are_valid():
    pages = PAGE + read(DOCS / "bad-hosts.md")
    examples = re.findall(r"```python\n(VISITSTATE_.*?)```", pages, flags=re.DOTALL)
    assert examples
    for example in examples:
        chosen = {}
        exec(example, {}, chosen)
        assert read_settings(chosen) != read_settings({})
