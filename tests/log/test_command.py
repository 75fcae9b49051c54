"""``log``, ``report`` and ``compact`` on jobs that are made without a crawl."""

import csv
import io
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_visitstate.frontier.crawl_log import LogEntry
from scrapy_visitstate.frontier.outcomes import Outcome
from scrapy_visitstate.stores.log_sums import peak
from scrapy_visitstate.stores.sqlite.store import SQLiteStore
from tests.control.command import HOSTILE, make_job, pages
from tests.log.troubled import entries_of

#: 2026-05-01 12:00 UTC, where one span of the audit ends and the next begins.
NOON = 1_777_636_800


def plant(command, entries):
    store = SQLiteStore(command.folder)
    store.write_log(entries)
    store.close(store.clock())


def fetch(host, start, outcome=Outcome.SUCCEEDED, **fields):
    fields = {"duration": 0.1, "status": 200, "address": "192.0.2.1", "bytes": 10} | fields
    return LogEntry(f"https://{host}/{start}", host, outcome, NOON + start, **fields)


def test_report(command):
    plant(
        command,
        [
            *(fetch("a.test", start, duration=2.0) for start in (0.1, -0.15, -30, 3000)),
            fetch("b.test", 0.12, Outcome.RETRIED, status=500, final=False),
            fetch("b.test", 5, Outcome.GIVEN_UP, status=500, detail="server (HTTP 500)"),
            fetch("b.test", 5, Outcome.FORBIDDEN, duration=None, status=None),
        ],
    )
    report = command.json("report")
    assert report["outcomes"] == {"succeeded": 4, "given_up": 1, "forbidden": 1}
    assert report["statuses"] == {"200": 4, "500": 1}
    assert report["losses"][0]["causes"] == {"given_up (HTTP 500)": 1, "forbidden": 1}
    assert [host["name"] for host in report["slowest_hosts"]] == ["a.test", "b.test"]
    figures = "name", "fetches", "shortest_gap", "peak_per_second", "peak_per_minute"
    assert [[each[name] for name in figures] for each in report["hosts"] + report["addresses"]] == [
        ["a.test", 4, 0.25, 2, 3],
        ["b.test", 2, 4.88, 1, 2],
        ["192.0.2.1", 6, 0.02, 3, 5],
    ]
    assert command.json("report", "--limit", 1)["cut"] == ["slowest_hosts", "hosts"]
    assert command.json("report", "--host", "b.test")["entries"] == 3


@settings(derandomize=True)
@given(st.lists(st.integers(0, 50)).map(sorted), st.integers(1, 20), st.integers(0, 5))
def test_peak(starts, window, least):
    counts = [sum(first <= start < first + window for start in starts) for first in starts]
    assert peak(starts, window, least) == max([least, *counts])


def test_filters_and_limits(command):
    plant(command, [fetch(f"h{n % 2}.test", 60 * n, status=200 + n) for n in range(120)])

    def statuses(*words):
        return [entry["status"] for entry in entries_of(command, *words)]

    assert statuses("--limit", 2) == [318, 319]
    assert statuses("--status", "201,202", "--status", "203", "--host", "h1.test") == [201, 203]
    assert statuses("--since", "2026-05-01T12:01Z", "--until", f"{NOON + 121}") == [201, 202]
    assert statuses("--match", "https://h0.test/12*", "--status", "2XX") == [202, 220]
    assert statuses("--since", "1d") == []
    assert len(command("log").splitlines()) == 1 + 50


@pytest.mark.parametrize(
    "words",
    [["--status", "4x"], ["--outcome", "sad"], ["--since", "yesterday"], ["--until", "1/2/26"]],
)
def test_mistakes(command, words):
    assert repr(words[1]) in command.error("log", *words, code=2)


def test_text_from_the_web_stays_text(command, tmp_path):
    texts = dict.fromkeys(("detail", "content_type", "found_on"), HOSTILE)
    plant(command, [LogEntry(HOSTILE, "<b>", Outcome.GIVEN_UP, NOON, status=500, **texts)])
    for words in (["log"], ["report"], ["log", "--format", "csv"], ["log", "--json"]):
        out = command(*words)
        assert "[bold]x[/nope]" in out
        assert out.replace("\n", "").isprintable()
    [row] = csv.DictReader(io.StringIO(command("log", "--format", "csv")))
    assert (row["url"][:3], row["start"]) == ("'=1", "2026-05-01T12:00:00.000+00:00")

    page = tmp_path / "report.html"
    command("report", "--html", page)
    tags, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.update([tag, *dict(attributes)])
    parser.feed(page.read_text(encoding="utf-8"))
    assert "rect" in tags
    assert not tags & {"img", "script", "src", "href", "onerror"}
    assert "exists" in command.error("report", "--html", page)


def test_an_empty_log(command, tmp_path):
    make_job(command.folder, pages("a.test", 1))
    assert command("report", "--html", tmp_path / "page.html").startswith("Wrote")
    assert command("report").startswith("0 requests ended")


def test_compact(command):
    make_job(command.folder, pages("a.test", 3000), payload=b"x" * 500)
    command("delete", "--regex", "test/[^7]")
    left = command.queued()
    sizes = command.json("compact")
    assert sizes["bytes_after"] < sizes["bytes_before"] / 2
    assert command.queued() == left != []
