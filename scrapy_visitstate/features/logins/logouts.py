"""Works out which of a site's links may end its session, and keeps those that are proven to.

A session may expire at any moment, so the end of one convicts no link. It only raises suspicions,
which ``Session`` puts to the test.
"""

import re
from collections import Counter, deque
from itertools import combinations, count

from ...common.containers import NEVER
from ...common.masking import ANY

#: How many of the latest requests may have ended a session, and over how many sessions.
_RECENT = 64
_SESSIONS = 4
#: The most that are tested after one session.
_MOST_SUSPECTS = 8
_STRIKES = 3
_MOST_HARMLESS = 1000
_MOST_SHAPES = 200

_NAME = re.compile(r"(?:^|[\W_]|user|do)(?:log|sign)[_-]?(?:out|off)(?:\.\w+)?$", re.IGNORECASE)
_ANY_NAME = re.compile(r"(?:log|sign)[_-]?o(?:ut|ff)", re.IGNORECASE)
_TOKEN = r"(?=[\w%-]*\d)[\w%-]{8,}"
#: A URL's texts, with the separators between them at the odd places. ``ANY`` is for any one text.
Shape = tuple[str, ...]


class Logouts:
    def __init__(self) -> None:
        #: Those of the links that end the session.
        self.shapes: list[Shape] = []
        self._ticks = count()
        #: The URLs that may have ended this session, each with the tick at which it was answered.
        self._recent: dict[str, float] = {}
        #: The same for the last sessions, the latest last.
        self._earlier: deque[list[str]] = deque(maxlen=_SESSIONS)
        #: Those that the session has outlived, and those that have been tested in vain.
        self._harmless: dict[Shape, None] = {}
        self._tested: dict[Shape, None] = {}
        #: Those that could not be tested, for want of a way to tell whether the session lives.
        self._passed: dict[Shape, None] = {}
        self._strikes: Counter[Shape] = Counter()

    def ends_session(self, url: str) -> bool:
        if not self.shapes:
            return False
        own = shape_of(url)
        return any(_covers(shape, own) for shape in self.shapes)

    def needs_test_first(self, url: str) -> bool:
        """Whether its name is warning enough to test it before other pages can suffer."""
        if not _ANY_NAME.search(url) or not _is_named(own := shape_of(url)):
            return False
        return not any(
            each in self._tested or each in self._passed for each in (own, _widened(own))
        )

    # What happens in a session.

    def sent(self, url: str) -> int:
        """Return the present tick."""
        self._recent.pop(url, None)
        self._recent[url] = NEVER
        if len(self._recent) > _RECENT:
            self._outlived(next(iter(self._recent)))
        return next(self._ticks)

    def answered(self, url: str) -> None:
        if url in self._recent:
            self._recent[url] = next(self._ticks)

    def was_alive(self, tick: int) -> None:
        """Take note that the session has served a request that was sent at this tick."""
        for url in [url for url, answered in self._recent.items() if answered < tick]:
            self._outlived(url)

    def session_ended(self) -> list[str]:
        """Return the URLs that are worth a test, the likeliest first."""
        urls = [url for url in self._recent if self._is_open_to_doubt(url)]
        self._recent = {}
        earlier = {shape_of(url) for session in self._earlier for url in session}
        self._earlier.append(urls)
        named, alike, again = [], [], []
        for url in urls:
            own = shape_of(url)
            common = filter(None, (_common(own, other) for other in earlier - {own}))
            if _is_named(own):
                named.append(url)
            elif any(map(self._covers_no_page, set(common))):
                alike.append(url)
            elif own in earlier:
                again.append(url)
        return [*named, *alike, *again][:_MOST_SUSPECTS]

    # What the tests find.

    def acquit(self, url: str) -> None:
        own = shape_of(url)
        _remember(self._tested, own)
        if _is_named(own) and _has_token(own):  # Its token may have been spent.
            return
        _remember(self._harmless, own)
        if _is_named(own):
            _remember(self._tested, _widened(own))

    def let_pass(self, url: str) -> None:
        _remember(self._passed, shape_of(url))

    def strike(self, url: str) -> bool:
        """Note an end that could not be repeated, as its token was spent. Return if it convicts."""
        own = shape_of(url)
        if not (_is_named(own) and _has_token(own)):
            return False
        self._strikes[_widened(own)] += 1
        return self._strikes[_widened(own)] >= _STRIKES

    def convict(self, url: str, sent_as: str) -> str:
        """Return the pattern that has been learned. ``sent_as`` has this session's tokens."""
        own = _common(shape_of(url), shape_of(sent_as)) or shape_of(url)
        self._harmless.pop(shape_of(url), None)
        wider = [_widened(own)] if _is_named(own) else []
        # Two links may be two ways to log out. A part that varies in three names a page.
        for first, second in combinations(self.shapes[-10:], 2):
            shared = _common(own, first)
            if shared and shared == _common(own, second) == _common(first, second):
                wider.insert(0, shared)
        shape = next(filter(self._covers_no_page, wider), own)
        kept = [each for each in self.shapes if not _covers(shape, each)]
        self.shapes = [*kept, shape][-_MOST_SHAPES:]
        return "".join(shape)

    def _is_open_to_doubt(self, url: str) -> bool:
        return shape_of(url) not in self._tested and not self.ends_session(url)

    def _outlived(self, url: str) -> None:
        self._recent.pop(url, None)
        # A link that logs out is harmless too, once its token is that of an earlier session.
        if not _has_token(own := shape_of(url)):
            _remember(self._harmless, own)

    def _covers_no_page(self, shape: Shape) -> bool:
        has_a_word = any(text not in ("", ANY) for text in shape[2::2])
        return has_a_word and not any(_covers(shape, each) for each in self._harmless)


def shape_of(url: str) -> Shape:
    """The first text is the origin."""
    page, mark, query = url.partition("#")[0].partition("?")
    scheme, slashes, rest = page.partition("//")
    host, *path = re.split("([/;=])", rest)
    return scheme + slashes + host, *path, *([mark, *re.split("([&=])", query)] if mark else ())


def is_token(text: str) -> bool:
    return re.fullmatch(_TOKEN, text) is not None


def with_tokens_of(page: str, url: str) -> str:
    """Give a link the tokens that it would have in the session in which this HTML was made."""
    texts = list(shape_of(url))
    for place in range(2, len(texts), 2):
        if is_token(texts[place]):
            lead = re.escape(texts[place - 2] + texts[place - 1])
            found = set(re.findall(rf"(?<![\w-]){lead}({_TOKEN})", page))
            if len(found) == 1:
                texts[place] = found.pop()
    return "".join(texts)


def _is_named(shape: Shape) -> bool:
    return any(map(_names_a_logout, shape[2::2]))


def _names_a_logout(text: str) -> bool:
    """A way back, such as ``next=/logout``, does not."""
    return "/" not in text and "%2f" not in text.lower() and _NAME.search(text) is not None


def _has_token(shape: Shape) -> bool:
    return any(map(is_token, shape[2::2]))


def _widened(shape: Shape) -> Shape:
    """Leave out the tokens, and the values of the parameters that do not name the logout."""
    texts = list(shape)
    for place in range(2, len(shape), 2):
        name, separator, text = shape[place - 2 : place + 1]
        is_beside_the_point = separator == "=" and not _names_a_logout(name)
        if (is_beside_the_point or is_token(text)) and not _names_a_logout(text):
            texts[place] = ANY
    return tuple(texts)


def _common(first: Shape, second: Shape) -> Shape | None:
    if first[0] != second[0] or first[1::2] != second[1::2]:
        return None
    return tuple(a if a == b else ANY for a, b in zip(first, second, strict=True))


def _covers(shape: Shape, other: Shape) -> bool:
    return len(shape) == len(other) and _common(shape, other) == shape


def _remember(shapes: dict[Shape, None], shape: Shape) -> None:
    shapes[shape] = None
    if len(shapes) > _MOST_HARMLESS:
        del shapes[next(iter(shapes))]
