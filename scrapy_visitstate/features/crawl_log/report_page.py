"""A report as one HTML file, which has no script and loads nothing."""

import html
from collections.abc import Iterator, Sequence

from ...common.masking import masked
from ...common.text import duration, printable
from ...control.cli.terminal import Cell, local_time
from .report import Report
from .report_text import Section, headline, sections

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Crawl report: {job}</title>
<style>
:root {{ color-scheme: light dark; }}
body {{ max-width: 70em; margin: 2em auto; padding: 0 1em; font: 14px/1.45 system-ui, sans-serif; }}
h2 {{ margin: 2em 0 .5em; font-size: 16px; }}
table {{ width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; }}
th, td {{ padding: 3px 8px; border-bottom: 1px solid #8884; text-align: left; }}
td {{ vertical-align: top; }}
h1, p {{ overflow-wrap: anywhere; }}
td.short {{ white-space: nowrap; }}
.long {{ min-width: 16em; overflow-wrap: anywhere; }}
.number {{ text-align: right; }}
.chart {{ width: 20%; vertical-align: middle; }}
.chart div {{ height: 12px; min-width: 1px; background: #4a84e0; }}
svg {{ width: 100%; height: 160px; border-bottom: 1px solid #888; }}
.axis {{ display: flex; flex-wrap: wrap; justify-content: space-between; gap: 0 1em; }}
.succeeded {{ color: #2f9e62; }} .failed {{ color: #d9484d; }} .other {{ color: #8793a6; }}
rect {{ fill: currentColor; }}
/* No table fits, so each row becomes a block with a line for each cell. */
@media (max-width: 880px) {{
  tr:first-child, td:empty {{ display: none; }}
  tr {{ display: block; padding: 6px 0; border-bottom: 1px solid #8884; }}
  td:not(:empty) {{ display: flex; min-width: 0; padding: 1px 0; border: 0; text-align: left; }}
  td[class] {{ width: auto; white-space: normal; overflow-wrap: anywhere; }}
  td[data-label]::before {{ content: attr(data-label); flex: 0 0 8em; opacity: .7; }}
}}
</style>
<h1>Crawl report: {job}</h1>
<p>{headline}</p>
{body}
</html>
"""
_SHORT = 30
_KINDS = "succeeded", "failed", "other"


def render_page(report: Report) -> str:
    parts = list(_timeline(report))
    for section in sections(report):
        parts.extend(_table(section))
    summary = _text(f"{headline(report)} {report.note}".strip())
    return _PAGE.format(job=_text(report.job), headline=summary, body="\n".join(parts))


def _timeline(report: Report) -> Iterator[str]:
    if not (steps := report.timeline):
        return
    first = steps[0].start
    end = steps[-1].start + report.step
    tallest = max(step.succeeded + step.failed + step.other for step in steps)
    yield f"<h2>Entries in each {duration(report.step)}, up to {tallest:,}</h2>"
    box = f"0 0 {(end - first) / report.step} {tallest}"
    yield f'<svg viewBox="{box}" preserveAspectRatio="none" role="img" aria-label="Timeline">'
    for step in steps:
        x = (step.start - first) / report.step
        top = tallest
        for kind in _KINDS:
            if count := getattr(step, kind):
                top -= count
                yield (
                    f'<rect class="{kind}" x="{x}" y="{top}" width="0.9" height="{count}">'
                    f"<title>{local_time(step.start)}: {count:,} {kind}</title></rect>"
                )
    legend = " ".join(f'<b class="{kind}">■</b> {kind}' for kind in _KINDS)
    labels = "".join(
        f"<span>{each}</span>" for each in (local_time(first), legend, local_time(end))
    )
    yield f'</svg><p class="axis">{labels}</p>'


def _table(section: Section) -> Iterator[str]:
    columns = list(zip(*section.rows, strict=True))
    styles = [_style(column) for column in columns]
    lengths = [] if section.charted is None else [int(n or 0) for n in columns[section.charted]]
    longest = max(lengths, default=0) or 1

    def row(tag: str, cells: Sequence[Cell]) -> str:
        return "<tr>" + "".join(
            f'<{tag} class="{style}" data-label="{_text(heading)}">{_text(cell)}</{tag}>'
            for style, heading, cell in zip(styles, section.headings, cells, strict=True)
        )

    yield f"<h2>{section.title}</h2><table>{row('th', section.headings)}"
    if lengths:
        yield "<th>"
    for number, cells in enumerate(section.rows):
        yield row("td", cells)
        if lengths:
            yield f'<td class="chart"><div style="width: {lengths[number] / longest:.1%}"></div>'
    yield "</table>"
    if section.is_cut:
        yield "<p>There are more. --limit 0 shows all.</p>"


def _style(column: Sequence[Cell]) -> str:
    """A column of short texts is never broken, and one of long texts is never squeezed."""
    if any(isinstance(cell, int) for cell in column):
        return "number"
    return "long" if any(len(str(cell or "")) > _SHORT for cell in column) else "short"


def _text(cell: Cell) -> str:
    return (
        f"{cell:,}" if isinstance(cell, int) else html.escape(printable(masked(cell or ""), 4000))
    )
