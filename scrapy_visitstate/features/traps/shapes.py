"""Groups a site's URLs by what they look like."""

import re
from collections import Counter
from typing import NamedTuple
from urllib.parse import urlsplit

from ...common.masking import ANY, masked

#: A part of a URL is a fixed name once so many URLs have had it, if that is one in SHARE of them.
COMMON = 4
SHARE = 12
#: A site has so many fixed names at most, and counts so many candidates.
MOST_NAMES = 200
MOST_COUNTED = 400
#: The rest of a longer path is not told apart, and neither are longer queries.
MOST_SEGMENTS = 6
MOST_PARAMETERS = 4
_NAME = re.compile(r"(?=.*[A-Za-z])[^{}*]{1,40}")
_EXTENSION = re.compile(r"\.[a-z]{2,5}$")
_PLAIN_URL = re.compile(r"(https?)://([\w.:-]+)(/[\w./%~-]*)", re.ASCII)
_PATH_PARAMETER = re.compile(r";([^/;=]+)=([^/;]*)")
_TOKEN = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w.,-]{16,}")
_PLACE_IN_A_LIST = re.compile(
    r"(?<![\da-z])[12]\d{3}[-/_.](?:0?[1-9]|1[0-2])(?![\da-z])"
    r"|(?:pag(?:e|ed|ina)|\bpg?|offset|start|skip|year|month|date|day|week)[-=/_]?\d"
)


class Parts(NamedTuple):
    scheme: str
    #: With its port.
    host: str
    #: With no parameters.
    path: str
    #: Those of the query, and those such as ;jsessionid= in the path, in order of name.
    parameters: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, url: str) -> "Parts":
        if plain := _PLAIN_URL.fullmatch(url):  # Each link comes here, and urlsplit is slow.
            return cls(plain[1], plain[2], plain[3], ())
        scheme, host, path, query, _ = urlsplit(url)
        pairs = [pair.partition("=")[::2] for pair in query.split("&") if pair]
        if ";" in path:
            pairs += _PATH_PARAMETER.findall(path)
            path = _PATH_PARAMETER.sub("", path)
        return cls(scheme, host.rpartition("@")[2], path or "/", tuple(sorted(pairs)))

    def without_tokens(self) -> "Parts":
        """Leave out the parameters whose values look random, as a session's id does."""
        kept = tuple(pair for pair in self.parameters if not _TOKEN.fullmatch(pair[1]))
        return self._replace(parameters=kept)

    @property
    def may_name_an_item(self) -> bool:
        """Whether it may be one item's URL, and not a date, a place in a list or some filters."""
        target = " ".join([self.path, *map("=".join, self.parameters)]).lower()
        return len(self.parameters) < 2 and not _PLACE_IN_A_LIST.search(target)

    @property
    def names_an_item(self) -> bool:
        """Whether it is likely to be one: it has a path of its own, or a number for its query."""
        return self.may_name_an_item and all(value.isdigit() for _, value in self.parameters)


class Names:
    """Learns which parts of a site's URLs are fixed names, such as /shop or action=edit."""

    def __init__(self, domain: str, fixed: list[str]) -> None:
        self._domain = domain
        #: Each is the pattern up to the name, and the name.
        self.fixed = set(fixed)
        self._counts: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self.fixed) + len(self._counts)

    def pattern(self, parts: Parts) -> str:
        """Learn from a URL, and return its shape."""
        if len(self._counts) > MOST_COUNTED:
            self._counts = Counter(dict(self._counts.most_common(MOST_COUNTED // 2)))
        pattern = f"{parts.scheme}://"
        subdomain, found, port = parts.host.rpartition(f".{self._domain}")
        if found:
            pattern += self._name(pattern, subdomain, is_first_fixed=True) + found + port
        else:
            pattern += parts.host

        segments = parts.path.split("/")[1:]
        for segment in segments[:MOST_SEGMENTS]:
            pattern += "/"
            name = segment and self._name(pattern, segment)
            if name == ANY and ":" in segment:  # A wiki's namespace.
                prefix = self._name(f"{pattern}:", segment.partition(":")[0])
                name = ANY if prefix == ANY else f"{prefix}:{ANY}"
            if "." in segment and name.endswith(ANY) and (extension := _EXTENSION.search(segment)):
                name += extension[0]
            pattern += name
        if len(segments) > MOST_SEGMENTS:
            pattern += "/*"

        if not parts.parameters:
            return pattern
        values = dict(parts.parameters)
        if len(values) > MOST_PARAMETERS or not all(map(_NAME.fullmatch, values)):
            return f"{pattern}?*"
        query = (f"{key}={self._name(f'{pattern}?{key}=', value)}" for key, value in values.items())
        return f"{pattern}?{'&'.join(query)}"

    def _name(self, place: str, text: str, *, is_first_fixed: bool = False) -> str:
        self._counts[place] += 1
        if text.isdigit():
            return ANY
        if (key := f"{place} {text}") in self.fixed:
            return text
        if len(self.fixed) >= MOST_NAMES or not _NAME.fullmatch(text):
            return ANY
        self._counts[key] += 1
        count, total = self._counts[key], self._counts[place]
        is_common = count >= COMMON and count * SHARE >= total
        if not (is_common or (is_first_fixed and total == 1)):
            return ANY
        # A pattern is shown and stored, so it must not have a secret.
        if _TOKEN.fullmatch(text) or masked(place + text) != place + text:
            return ANY
        self.fixed.add(key)
        return text
