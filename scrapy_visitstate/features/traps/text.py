"""Tells whether a page has anything that its site has not shown before."""

import re
from collections import Counter
from collections.abc import Collection, Hashable
from typing import TypeVar
from urllib.parse import unquote_to_bytes

from .memory import Memory
from .shapes import Parts

T = TypeVar("T", bound=Hashable)

#: A page with more unseen text than this is new, with no closer look.
MOST_EXAMINED = 2**17
#: If so many bytes show that a page is new, the rest is looked into only as a site's allowance
#: lasts. Each barren page adds to that, so a site that wastes nothing costs little.
GLANCE, FOR_EACH_BARREN, MOST_ALLOWANCE = 2**10, 2**15, 2**24
#: A number this near to one in the URL is taken for a link to its neighbour.
NEAR = 12
#: A new word counts as so many new phrases or numbers.
WORD = 5
#: How much must be new on a page of a list or a calendar, whose filters and whose "21 to 30 of 300"
#: come in endless combinations, and on a page that says itself that it is not worth an index.
ENOUGH_FOR_A_LIST, ENOUGH_FOR_ANY = 5, 40
#: A number is a clock if nothing else is new on pages of so many kinds.
CLOCK_KINDS = 3
MOST_LABELS = 50

#: Links count by what they lead to, and the others differ from one response to the next.
_NOT_CONTENT = re.compile(rb""" (?:href|action|nonce)=(?:"[^"<]*"|'[^'<]*')""")
_HIDDEN_FIELD = re.compile(rb"(?:input|meta)\s[^>]*(?:type=.?hidden|csrf)", re.IGNORECASE)
_QUERY = re.compile(rb"""\?[\w.\[\]-]+=[^\s"'<>\0]*""")
_CODE = re.compile(rb"[\w+/~-]{20,}")
#: Where a template may join one text to another: a tag's end, a quotation mark or a dash.
_JOINT = re.compile(rb"""(?:[>":|] *|&#?\w{1,8}; *|\xe2\x80. *)+""")
_DIGIT = re.compile(rb"\d")
_BREAK, _NUMBER = b" \0 \0 ", b"#"
#: Marks the ends of the values in a list, as in JSON, whose order says nothing.
_VALUES = bytes.maketrans(b",{}[]", bytes(5))
#: Makes letters small, and all that is no part of a word a space.
_WORDS = bytes(
    byte if byte > 127 or byte in b"\0>" else ord(chr(byte).lower()) if chr(byte).isalnum() else 32
    for byte in range(256)
)

#: The two words before a number.
_Label = tuple[bytes, bytes]


class SeenText:
    """What a site has shown lately. What it forgets seems new, and so is fetched.

    A page is cut into pieces at its tags, with their attributes and scripts. An unseen piece is
    new for a word, a phrase of three words or a number that is, unless that repeats the URL.
    """

    def __init__(self, memory: Memory, site: str) -> None:
        self._memory = memory
        self._salt = hash(site)
        self._allowance = 0

    def measure(self, body: bytes, parts: Parts, *, is_html: bool) -> int:
        """Remember the text, and return how much of it is new, or 0 if too little is."""
        if is_html:
            pieces = _NOT_CONTENT.sub(b"", body).split(b"<")
        else:
            pieces = body.translate(_VALUES).replace(b"\n", b"\0").split(b"\0")
        text = b"\0".join(piece for piece in self._take(pieces) if not _HIDDEN_FIELD.match(piece))
        # The end comes first, since a clock is mostly at a page's foot.
        rest = text[: max(0, text.rfind(b"\0", 0, max(0, len(text) - GLANCE)))]
        count = self._examine(text[len(rest) :], parts)
        if count < ENOUGH_FOR_ANY:
            count += self._examine(rest, parts)
        elif len(rest) <= self._allowance:
            self._allowance -= len(rest)
            self._examine(rest, parts)
        if count < ENOUGH_FOR_ANY:
            self._allowance = min(self._allowance + FOR_EACH_BARREN, MOST_ALLOWANCE)
        return count if count >= ENOUGH_FOR_A_LIST or parts.may_name_an_item else 0

    def is_new(self, key: Hashable) -> bool:
        """Remember anything else for as long as the text, and return whether it is new."""
        return bool(self._memory.take((hash(key),), self._salt))

    def _examine(self, text: bytes, parts: Parts) -> int:
        if not text or len(text) > MOST_EXAMINED:
            return len(text)
        text = _CODE.sub(_as_one_word, unquote_to_bytes(_QUERY.sub(b"", text)))
        text = (b"\0%b\0" % text).translate(_VALUES).replace(b"\0", _BREAK)
        words = _JOINT.sub(b" > ", text).translate(_WORDS).split()
        masks = dict.fromkeys(filter(_DIGIT.search, set(words)), _NUMBER)
        masked = list(map(masks.get, words, words))
        echoes = _echoes(parts)

        # A word is kept in a tuple, or it would be taken for a piece that is spelled the same.
        new_words = [word for (word,) in self._take(list(zip(masked))) if word not in echoes]
        phrases = self._take(list(zip(masked, masked[1:], masked[2:], strict=False)))
        # Known text is not new for standing in another place.
        count = sum(phrase[1] != b">" and echoes.isdisjoint(phrase) for phrase in phrases)
        count += WORD * len(new_words)
        numbers = [
            ((masked[at - 2], masked[at - 1]), word)
            for at, word in enumerate(words)
            if word in masks and word not in echoes
        ]
        return count + self._count_new(numbers, parts, are_alone=not count)

    def _count_new(
        self, numbers: list[tuple[_Label, bytes]], parts: Parts, *, are_alone: bool
    ) -> int:
        """A number that changes on pages of other kinds too is a clock, or a response's id."""
        kind = parts.host, parts.path.count("/"), parts.path == "/", *dict(parts.parameters)
        if self.is_new("a first page"):
            self.is_new(("first", kind))
            self._take([("clock", label) for label in _single([label for label, _ in numbers])])
        labels = [label for label, _ in self._take(numbers)]
        if len(labels) > MOST_LABELS:
            return len(labels)
        for label in _single(labels) if are_alone else ():
            # Each further kind sets the next of these marks.
            marks = [*((label, count) for count in range(1, CLOCK_KINDS)), ("clock", label)]
            if self.is_new((label, kind)):
                any(map(self.is_new, marks))
        if self._has(("first", kind)):
            return len(labels)
        return sum(not self._has(("clock", label)) for label in labels)

    def _has(self, key: Hashable) -> bool:
        return self._memory.has(hash(key), self._salt)

    def _take(self, values: Collection[T]) -> list[T]:
        """Remember them, and return those that were unseen."""
        hashes = dict(zip(map(hash, values), values, strict=True))
        return [hashes[each] for each in self._memory.take(hashes, self._salt)]


def _single(labels: list[_Label]) -> list[_Label]:
    """Return the last of those that come once."""
    return [label for label, count in Counter(labels).items() if count == 1][-MOST_LABELS:]


def _as_one_word(found: re.Match[bytes]) -> bytes:
    """Keep a token or a cursor from falling into pieces, some of which would look like words."""
    text = found[0]
    is_random = not (text.islower() or text.isupper()) and _DIGIT.search(text)
    return b"0" + text.translate(None, b"+/~_-") if is_random or b"+" in text else text


def _echoes(parts: Parts) -> set[bytes]:
    """Return the words that repeat the URL."""
    url = " ".join([parts.host, parts.path, *map(" ".join, parts.parameters)])
    spelled = unquote_to_bytes(unquote_to_bytes(url.encode(errors="replace")))
    words = set(spelled.translate(_WORDS).split()) - {b"\0", b">"}
    numbers = [int(word) for word in sorted(words) if word.isdigit() and len(word) < 10]
    return words | {b"%d" % (n + step) for n in numbers[:8] for step in range(-NEAR, NEAR + 1)}
