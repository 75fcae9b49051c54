"""Groups a site's URLs by what they look like."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple
from urllib.parse import unquote_plus, urlsplit

#: Beyond so many, a site's first segments and subdomains are not told apart.
MOST_SECTIONS, MOST_SUBDOMAINS = 48, 12
#: A last segment that so many folders have, such as /print, is a shape of its own.
COMMON_ENDING = 4
REPEATS = "a part that repeats"
_MOST_ENDINGS = 500
_MOST_SEGMENTS = 6
_VARIES = re.compile(r"\d|(?:[-_].*){2}|.{20}")
_DATE = re.compile(
    r"(?<![\da-z])[12]\d{3}(?:[-/_.]|&\w+=)(?:0?[1-9]|1[0-2])(?![\da-z])"
    r"|(?:year|month|date|day|week|\by)=|(?:cal|event|agenda).*\d{4}"
)
_PAGE_NUMBER = re.compile(r"(?:pag(?:e|ed|ina)|\bpg?|offset|start|skip)[-=/_]?\d")
_PATH_PARAMETER = re.compile(r";([^/;=]+)=([^/;]*)")


class Parts(NamedTuple):
    host: str
    #: With no parameters.
    path: str
    #: Those of the query, and those such as ;jsessionid= in the path.
    parameters: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, url: str) -> "Parts":
        _, host, path, query, _ = urlsplit(url)
        pairs = [pair.partition("=")[::2] for pair in query.split("&") if pair]
        if ";" in path:
            pairs += _PATH_PARAMETER.findall(path)
            path = _PATH_PARAMETER.sub("", path)
        return cls(host.rpartition("@")[2], path, tuple(sorted(pairs)))

    def without(self, names: Collection[str]) -> "Parts":
        return self._replace(parameters=tuple(p for p in self.parameters if p[0] not in names))

    @property
    def has_date(self) -> bool:
        return _DATE.search(self._target) is not None

    @property
    def has_page_number(self) -> bool:
        return _PAGE_NUMBER.search(self._target) is not None

    @property
    def may_name_an_item(self) -> bool:
        """Whether it may be one item's URL, and not a date, a place in a list or some filters."""
        return len(self.parameters) < 2 and not (self.has_date or self.has_page_number)

    @property
    def _target(self) -> str:
        return str(self).removeprefix(self.host).lower()

    def __str__(self) -> str:
        return f"{self.host}{self.path}?{'&'.join(map('='.join, self.parameters))}"


class Shape(NamedTuple):
    #: A part of the site, such as all under /shop, and the URLs of one pattern in it.
    family: str
    pattern: str
    is_dated: bool = False


class Shapes:
    """Gives URLs their shapes. It learns a bounded number of names as the fixed parts of URLs."""

    def __init__(
        self, domain: str, sections: list[str], subdomains: list[str], endings: Iterable[str] = ()
    ) -> None:
        self._domain = domain
        self.sections = sections
        self.subdomains = subdomains
        self._endings = Counter(dict.fromkeys(endings, COMMON_ENDING))

    @property
    def endings(self) -> list[str]:
        return [name for name, count in self._endings.most_common(20) if count >= COMMON_ENDING]

    def learn(self, parts: Parts) -> None:
        """Call once for each page that is fetched."""
        segments = _segments(parts)
        if len(segments) > 1 and not _VARIES.search(segments[-1]):
            self._endings[segments[-1]] += 1
            if len(self._endings) > _MOST_ENDINGS:
                self._endings = Counter(dict(self._endings.most_common(_MOST_ENDINGS // 10)))

    def of(self, parts: Parts) -> Shape:
        segments = _segments(parts)
        host = self._host(parts.host.partition(":")[0])
        names = [name[:20] for name, _ in parts.parameters]
        if len(set(segments)) < len(segments) - sum(map(str.isdigit, segments)) or _grows(parts):
            return Shape(f"{host} with {REPEATS}", f"{host} with {REPEATS} {min(len(segments), 9)}")
        first = _known(segments[0], self.sections, MOST_SECTIONS) if segments else ""
        query = f"?{'&'.join(dict.fromkeys(names[:8]))}" if names else ""
        if len(segments) > 1 and self._endings[segments[-1]] >= COMMON_ENDING:
            path = f"/…/{segments[-1]}"
        else:
            path = f"/{first}" + "/*" * len(segments[1:_MOST_SEGMENTS])
        if parts.has_date:  # Empty days say nothing about the months.
            return Shape(f"{host}{path}{query} by date", f"{host}{path}{query}", is_dated=True)
        family = f"{host}/…" if host.startswith("*") else f"{host}/{first}…"
        return Shape(family, f"{host}{path}{query}")

    def _host(self, host: str) -> str:
        subdomain = host.removesuffix(self._domain)
        is_one_of_many = subdomain and _known(subdomain, self.subdomains, MOST_SUBDOMAINS) == "*"
        return f"*.{self._domain}" if is_one_of_many else host


def _segments(parts: Parts) -> list[str]:
    return [segment for segment in parts.path.split("/") if segment]


def _known(name: str, known: list[str], most: int) -> str:
    if name not in known and len(known) < most and not _VARIES.search(name):
        known.append(name)
    return name if name in known else "*"


def _grows(parts: Parts) -> bool:
    """Whether a parameter has been escaped once more, or holds a URL that has it again."""
    return any(
        name.startswith("amp;") or f"{name}=" in unquote_plus(unquote_plus(value))
        for name, value in parts.parameters
        if name
    )
