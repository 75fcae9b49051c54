"""Draws the medians of ``benchmarks.throughput`` as bars, with their spread.

python -m benchmarks.chart figures.json > docs/throughput.svg
"""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

OURS = "scrapy-visitstate"
#: The sides that are drawn, with their labels. Of those that share a label, the fastest is drawn.
LABELS = {
    "ours": OURS,
    "ours+crawlspider": OURS,
    "stock": "Scrapy",
    "stock+crawlspider": "Scrapy",
    "stock+items1+gc": "Scrapy, tuned",
    "stock+fifo+1000+items1+gc": "Scrapy, tuned",
    "redis": "scrapy-redis",
    "crawlee": "Crawlee",
}
WORKLOADS = ("flat", "wide", "mixed", "hostile", "dense")
WIDTH, LEFT, BAR, ROW = 720, 210, 450, 20


def bars_of(sides: dict[str, Any]) -> dict[str, list[int]]:
    bars: dict[str, list[int]] = {}
    for side, label in LABELS.items():
        rates = sides.get(side, {}).get("pages_per_s")
        if rates and rates[1] > bars.get(label, [0, 0, 0])[1]:
            bars[label] = rates
    return bars


def shapes(charts: dict[str, dict[str, list[int]]]) -> Iterator[str]:
    scale = BAR / max(rates[2] for bars in charts.values() for rates in bars.values())
    top = 2 * ROW
    for workload, bars in charts.items():
        yield f'<text x="16" y="{top + 12}" font-weight="bold">{workload}</text>'
        for label, rates in bars.items():
            least, median, most = (round(LEFT + rate * scale) for rate in rates)
            colour = "#1f63c6" if label == OURS else "#b4bcc8"
            yield f'<text x="{LEFT - 8}" y="{top + 12}" text-anchor="end">{escape(label)}</text>'
            yield f'<path d="M{LEFT} {top + 8}H{median}" stroke="{colour}" stroke-width="15"/>'
            yield f'<path d="M{least} {top + 8}H{most}" stroke="#1b1f27"/>'
            yield f'<text x="{most + 6}" y="{top + 12}">{rates[1]}</text>'
            top += ROW
        top += ROW


def main(*paths: str) -> None:
    figures: dict[str, Any] = {}
    for path in paths:
        figures |= json.loads(Path(path).read_text(encoding="utf-8"))
    charts = {name: bars_of(figures[name]) for name in WORKLOADS if name in figures}
    height = ROW * (2 + sum(len(bars) + 1 for bars in charts.values()))
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="13" fill="#1b1f27">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="16" y="22">Pages a second: the median, and a line from least to most</text>',
        *shapes(charts),
        "</svg>",
        sep="\n",
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
