"""Puts a report in tables, for the terminal and for the HTML page."""

from typing import NamedTuple

from ...common.text import plural
from ...control.cli.terminal import Cell, Terminal
from .report import Report, Traffic


class Section(NamedTuple):
    title: str
    headings: tuple[str, ...]
    rows: list[tuple[Cell, ...]]
    is_cut: bool = False
    #: The column to draw as bars.
    charted: int | None = None


def headline(found: Report) -> str:
    requests = plural(sum(found.outcomes.values()), "request")
    return f"{requests} ended, and {plural(found.bytes, 'byte')} were downloaded."


def sections(found: Report) -> list[Section]:
    """Return the report's tables, without the empty ones."""

    def counts(title: str, heading: str, counted: dict[str, int]) -> Section:
        return Section(title, (heading, "Requests"), list(counted.items()), charted=1)

    def audit(title: str, heading: str, name: str) -> Section:
        headings = heading, "Fetches", "Shortest gap", "Most in a second", "Most in a minute"
        rows: list[tuple[Cell, ...]] = [
            (t.name, t.fetches, _time(t.shortest_gap), t.peak_per_second, t.peak_per_minute)
            for t in getattr(found, name)
        ]
        return Section(title, headings, rows, name in found.cut, charted=3)

    every = [
        counts("Outcomes", "Outcome", found.outcomes),
        counts("Recurring pages", "Found", found.changes),
        Section(
            "New, changed and gone pages",
            ("URL", "Found"),
            [(each.url, each.change) for each in found.differences],
            "differences" in found.cut,
        ),
        Section(
            "Statuses",
            ("Status", "All responses", "Requests that ended with it"),
            [(status, n, found.statuses.get(status, 0)) for status, n in found.responses.items()],
            charted=1,
        ),
        counts("Content types", "Type", found.content_types),
        Section(
            "Hosts that lost pages",
            ("Host", "Lost", "Causes", "For example"),
            [(h.host, h.lost, _listed(h.causes), h.detail) for h in found.losses],
            "losses" in found.cut,
            charted=1,
        ),
        Section(
            "Broken links",
            ("URL", "Cause", "Found on"),
            [(link.url, link.cause, link.found_on) for link in found.broken_links],
            "broken_links" in found.cut,
        ),
        Section(
            "Redirects",
            ("URL", "Status", "Target"),
            [(each.url, each.status, each.target) for each in found.redirects],
            "redirects" in found.cut,
        ),
        Section(
            "Slowest hosts",
            ("Host", "Fetches", "Mean ms", "Longest ms"),
            [_durations(each) for each in found.slowest_hosts],
            "slowest_hosts" in found.cut,
            charted=2,
        ),
        *(Section(p.title, p.headings, list(p.rows), p.is_cut) for p in found.parts),
        audit("Politeness by host", "Host", "hosts"),
        audit("Politeness by address", "Address", "addresses"),
    ]
    return [section for section in every if section.rows]


def show_report(terminal: Terminal, found: Report) -> None:
    terminal.say(f"{headline(found)} {found.note}".strip())
    for section in sections(found):
        terminal.say()
        terminal.say(section.title, "bold")
        terminal.table(section.headings, section.rows)
        if section.is_cut:
            terminal.say_there_are_more()


def _durations(traffic: Traffic) -> tuple[Cell, ...]:
    mean, longest = round(1000 * traffic.mean_duration), round(1000 * traffic.longest_duration)
    return traffic.name, traffic.fetches, mean, longest


def _time(seconds: float | None) -> str | None:
    return None if seconds is None else f"{seconds:.3f} s"


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())
