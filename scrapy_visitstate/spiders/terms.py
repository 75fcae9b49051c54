"""Reads what a site says about the use of its content."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from protego import Protego
from scrapy.http import HtmlResponse, Response

from .plan import AGENT

#: Any other word before a colon names a crawler.
_WITH_VALUES = ("max-image-preview", "max-snippet", "max-video-preview", "unavailable_after")
_SIGNAL = re.compile(r"([\w-]+)\s*=\s*([\w-]+)")
_RESERVED = {"1": True, "0": False}


class _Signals(NamedTuple):
    path: str
    values: dict[str, str]


@dataclass(frozen=True)
class SiteTerms:
    """An origin's ``Content-Signal`` lines, if its robots.txt could be had, and its TDM rules."""

    signals: list[_Signals] | None
    tdm_rules: list[Mapping[str, Any]]
    _patterns: dict[str, Protego] = field(default_factory=dict)

    @classmethod
    def read(cls, robots_txt: bytes | None, tdmrep_json: bytes | None) -> "SiteTerms":
        signals = None if robots_txt is None else _content_signals(robots_txt)
        return cls(signals, _tdm_rules(tdmrep_json or b""))

    def of(self, response: Response) -> dict[str, Any]:
        """The fields for a page's line."""
        directives = robots_directives(response)
        rules = (each for each in self.tdm_rules if self._matches(each["location"], response.url))
        # As TDMRep has it, the first rule holds, a header overrides it, and a meta tag both.
        rule = next(rules, None) or {}
        reservations, policies = (
            [str(rule.get(name, "")), *_headers(response, name), *_metas(response, name)]
            for name in ("tdm-reservation", "tdm-policy")
        )
        reservation = next(filter(None, reversed(reservations)), "")
        return {
            "noindex": "noindex" in directives,
            "robots": sorted(directives),
            "content_signal": self._signals_for(response.url),
            "tdm_reservation": _RESERVED.get(reservation),
            "tdm_policy": next(filter(None, reversed(policies)), None),
        }

    def _signals_for(self, url: str) -> dict[str, str] | None:
        if self.signals is None:
            return None
        matching = (each.values for each in self.signals if self._matches(each.path, url))
        return {name: value for values in matching for name, value in values.items()}

    def _matches(self, pattern: str, url: str) -> bool:
        """Both standards take their patterns of paths from robots.txt."""
        if pattern not in self._patterns:
            self._patterns[pattern] = Protego.parse(f"User-agent: *\nDisallow: {pattern}")
        return not self._patterns[pattern].can_fetch(url, AGENT)


def robots_directives(response: Response) -> set[str]:
    """What meta robots and ``X-Robots-Tag`` say to all crawlers, or to this one."""
    found = set()
    texts = _headers(response, "X-Robots-Tag"), _metas(response, "robots"), _metas(response, AGENT)
    for text in (text.lower() for each in texts for text in each):
        is_for_us = True
        for part in text.split(","):
            name, colon, rest = (each.strip() for each in part.partition(":"))
            if name in _WITH_VALUES or name[:1].isdigit():  # A date may have a comma.
                continue
            if colon:
                is_for_us = name in (AGENT, "*")
            if is_for_us and ":" not in rest:
                found.update(re.findall(r"[\w-]+", rest if colon else name))
    return found - {"none"} | {"noindex", "nofollow"} if "none" in found else found


def _headers(response: Response, name: str) -> list[str]:
    return [each.decode("latin-1").strip() for each in response.headers.getlist(name)]


def _metas(response: Response, name: str) -> list[str]:
    tags = response.selector.root.iter("meta") if isinstance(response, HtmlResponse) else ()
    return [
        each.get("content", "").strip() for each in tags if each.get("name", "").lower() == name
    ]


def _content_signals(robots_txt: bytes) -> list[_Signals]:
    """The lines that hold for this crawler. Each overrides those before it."""
    ranked = []
    for agents, value in _signal_lines(robots_txt.decode("utf-8-sig", "ignore")):
        if not agents or "*" in agents or AGENT in agents:
            path = value.split()[0] if value.startswith("/") else "/"
            values = dict(_SIGNAL.findall(value.removeprefix(path).lower()))
            ranked.append(((AGENT in agents, len(path)), _Signals(path, values)))
    return [signals for _, signals in sorted(ranked, key=lambda each: each[0])]


def _signal_lines(text: str) -> Iterator[tuple[set[str], str]]:
    """Yield the value of each ``Content-Signal``, with the agents of its group."""
    agents, last = set[str](), ""
    for line in text.splitlines():
        name, colon, value = (each.strip() for each in line.partition("#")[0].partition(":"))
        if not colon:
            continue
        name = name.lower()
        if name == "user-agent":
            agents = {value.lower(), *(agents if last == name else ())}
        elif name == "content-signal":
            yield agents, value
        last = name


def _tdm_rules(body: bytes) -> list[Mapping[str, Any]]:
    try:
        rules = json.loads(body)
    except (ValueError, RecursionError):  # Many sites answer any path with a page.
        return []
    return [
        {name: value for name, value in rule.items() if value is not None}
        for rule in (rules if isinstance(rules, list) else ())
        if isinstance(rule, dict) and isinstance(rule.get("location"), str)
    ]
