"""``report``: the crawl log summed up, as text, JSON or a page."""

from ...common.text import plural
from ..job.job import open_job
from ..job.report import Report, Traffic, read_report
from .export import new_file
from .filters import log_filter
from .report_page import Section, render
from .terminal import Call, Cell, Terminal


def report(call: Call) -> None:
    options = call.options
    with open_job(call.backend) as job, call.terminal.progress("Reading the log"):
        chosen = log_filter(options, job)
        if options.html:
            with new_file(options.html, overwrite=options.overwrite) as file:
                found = read_report(job, chosen, options.limit)
                file.write(render(found, headline(found), sections(found)))
        else:
            found = read_report(job, chosen, options.limit)
    call.answer(
        found, f"Wrote {options.html}." if options.html else lambda: _show(call.terminal, found)
    )


def headline(found: Report) -> str:
    requests = plural(sum(found.outcomes.values()), "request")
    return f"{requests} ended, and {plural(found.bytes, 'byte')} were downloaded."


def sections(found: Report) -> list[Section]:
    """Those that have rows."""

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
        counts("Statuses", "Status", found.statuses),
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
            [*map(_durations, found.slowest_hosts)],
            "slowest_hosts" in found.cut,
            charted=2,
        ),
        audit("Politeness by host", "Host", "hosts"),
        audit("Politeness by address", "Address", "addresses"),
    ]
    return [section for section in every if section.rows]


def _show(terminal: Terminal, found: Report) -> None:
    terminal.say(f"{headline(found)} {found.note}".strip())
    for section in sections(found):
        terminal.say()
        terminal.say(section.title, "bold")
        terminal.table(section.headings, section.rows)
        if section.is_cut:
            terminal.say("There are more. --limit 0 shows all.", "dim")


def _durations(traffic: Traffic) -> tuple[Cell, ...]:
    times = traffic.mean_duration, traffic.longest_duration
    return traffic.name, traffic.fetches, *(round(1000 * each) for each in times)


def _time(seconds: float | None) -> str | None:
    return None if seconds is None else f"{seconds:.3f} s"


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())
