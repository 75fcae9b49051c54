"""Tells whether a page has any text that its site has not shown before."""

import re
from collections import Counter
from enum import IntEnum
from typing import NamedTuple
from urllib.parse import unquote_plus

from .shapes import Parts

#: The blocks in each of the two generations that a site remembers.
GENERATION = 20_000
#: A page with more unseen blocks than this is new, with no closer look.
MOST_EXAMINED = 120
#: A closer look ends at so many new blocks. The echoes among the rest are learned later.
ENOUGH_NEW = 6
#: A number in the text this near to one in the URL is taken for a link to its neighbour.
NEAR = 12
#: The first pages of so many shapes show what all of a site's pages have.
TEMPLATE_PAGES = 8
_HIDDEN = re.compile(rb"<[sS](?i:tyle|cript(?![^<>]*json))\b[^<]*(?:<(?!/(?i:script|style))[^<]*)*")
_BLOCK = re.compile(rb">\s*([^<\s][^<]*)")
_PICTURE = re.compile(rb"<(?:img|source|video|iframe)\s[^<>]*?src=.?([^\s\"'<>;]+)", re.IGNORECASE)
_VALUE = re.compile(rb"[^\s{}\[\],][^\n{}\[\],]*")
_WORD = re.compile(r"[^\W_]+")
_DIGIT = re.compile(rb"\d")
_DIGITS = b"0123456789"
_REQUEST_ID = re.compile(r".{0,20}(?:request|trace|ray|correlation|incident)[ _-]?id\b.{0,50}$")
#: As in "Showing 21-30 of 300".
_RANGE = re.compile(r"\b\d[\d,.]{0,12} ?(?:[^\w\s]|&\w+;|to) ?\d[\d,.]{0,12} [^\W\d]{2,3} \d")
_DATES = re.compile(
    r"(?:jan|febr?|ma[ry]|apr|ju[nl]|aug|sept?|oct|nov|dec)(?:uary|ch|il|[ey]|ust|[eo]m?ber)?"
    r"|(?:mon|tues?|wed|wednes|thu|thurs|fri|sat|satur|sun)(?:day)?|\d\d?(?:st|nd|rd|th)"
)


class Novelty(IntEnum):
    #: It is a copy of an earlier page.
    NONE = 0
    #: Its lines have all been seen, but not together, as when a list has named each product.
    MIX = 1
    #: What is new only repeats its URL, as "March 2417" or "Page 9001" does.
    ECHO = 2
    NEW = 3


class PageText(NamedTuple):
    """A page's text as blocks. A block is what is between two tags, or one value of other text."""

    blocks: set[bytes]
    is_html: bool = False

    @classmethod
    def of(cls, body: bytes, *, is_html: bool, is_text: bool) -> "PageText":
        if is_html:
            shown = _HIDDEN.sub(b"", body)
            return cls({*_BLOCK.findall(shown), *_PICTURE.findall(shown)}, is_html=True)
        return cls(set(_VALUE.findall(body)) if is_text else {b"%d" % hash(body)})

    def signature(self) -> int:
        """Hash the blocks that have no digits, which leaves out clocks and counters."""
        return hash(frozenset(block for block in self.blocks if not _DIGIT.search(block)))


class SeenText:
    """The text that a site has shown lately. What it forgets seems new, and so is fetched."""

    def __init__(self) -> None:
        self._young: set[int] = set()
        self._old: set[int] = set()
        self._shapes: set[str] = set()
        self._templates: Counter[bytes] = Counter()
        self._clocks: set[bytes] = set()

    def __len__(self) -> int:
        return len(self._young) + len(self._old) + len(self._templates)

    def take(self, page: PageText, parts: Parts, shape: str) -> Novelty:
        if page.is_html and len(self._shapes) < TEMPLATE_PAGES and shape not in self._shapes:
            self._learn_clocks(page, shape)
        blocks, clocks = page.blocks, self._clocks
        if clocks:
            blocks = {block for block in blocks if block.translate(None, _DIGITS) not in clocks}
        hashes = dict(zip(map(hash, blocks), blocks, strict=True))
        unseen = hashes.keys() - self._young - self._old
        novelty = Novelty.NEW if unseen else Novelty.NONE
        forms = set[int]()
        noise = set[int]()
        if 0 < len(unseen) <= MOST_EXAMINED:
            novelty, forms, noise = self._examine(sorted(hashes[each] for each in unseen), parts)
        whole = hash(frozenset(hashes.keys() - noise))
        if novelty is Novelty.NONE and not self._has(whole):
            novelty = Novelty.MIX
        self._young.update(hashes.keys() - noise, forms, [whole])
        if len(self._young) > GENERATION:
            self._old = self._young
            self._young = set()
        return novelty

    def is_known(self, *key: str) -> bool:
        """Remember a key for as long as the text, and say whether it was there already."""
        is_known = self._has(hash(key))
        self._young.add(hash(key))
        return is_known

    def _learn_clocks(self, page: PageText, shape: str) -> None:
        """Find the lines that pages of most shapes have once, each with other numbers."""
        self._shapes.add(shape)
        numbered = sorted(block for block in page.blocks if _DIGIT.search(block))[:MOST_EXAMINED]
        counts = Counter(block.translate(None, _DIGITS) for block in numbered if len(block) < 200)
        self._templates.update(t for t, count in counts.items() if count == 1 and t.strip(b"., "))
        least = max(2, 0.75 * len(self._shapes))
        self._clocks = {template for template, count in self._templates.items() if count >= least}

    def _examine(self, blocks: list[bytes], parts: Parts) -> tuple[Novelty, set[int], set[int]]:
        """Rate unseen blocks. Also return their forms without the URL, and which are noise."""
        novelty = Novelty.NONE
        echo = _Echo(parts)
        new = 0
        forms, noise = set[int](), set[int]()
        for block in sorted(blocks, key=len):
            text = _decoded(block)
            plain = echo.without_url(text)
            if _REQUEST_ID.match(text) or self._has(hash(plain)):
                noise.add(hash(block))
                continue
            bare = echo.without_words(plain)
            forms |= {hash(plain), hash(bare)}
            if not self._has(hash(bare)):
                new += 1
            novelty = Novelty.NEW if new else Novelty.ECHO
            if new == ENOUGH_NEW:
                break
        return novelty, forms, noise

    def _has(self, form: int) -> bool:
        return form in self._young or form in self._old


class _Echo:
    """Takes out of a text what it repeats of its page's URL."""

    def __init__(self, parts: Parts) -> None:
        values = [unquote_plus(value).lower() for _, value in parts.parameters]
        path = unquote_plus(parts.path).lower()
        # A path or a token says where the page is, but a plain number or word may be its subject.
        quoted = [
            text for text in (path, *values) if len(text) > 1 and ("/" in text or len(text) > 15)
        ]
        self._has_date = parts.has_date
        self._has_page_number = parts.has_page_number
        self._quoted = sorted(quoted, key=len, reverse=True)
        names = [name.lower() for name, _ in parts.parameters]
        self._words = set(
            _WORD.findall(" ".join([parts.host.partition(":")[0], path, *names, *values]))
        )
        runs = re.findall(r"\d{1,9}", " ".join([path, *values]))
        self._numbers = {
            int(run[:length]) for run in runs for length in (9, 4 if len(run) in (6, 8) else 9)
        }

    def without_url(self, text: str) -> str:
        for quoted in self._quoted:
            text = text.replace(quoted, "")
        return text

    def without_words(self, text: str) -> str:
        words = _WORD.findall(_RANGE.sub("", text) if self._has_page_number else text)
        kept = [word for word in words if not self._is_echo(word)]
        if len(kept) < len(words):  # The rest of a date varies with it.
            kept = [w for w in kept if not (_DATES.fullmatch(w) or (len(w) < 3 and w.isdigit()))]
            if self._has_date and len(kept) == 1 and len(words) < 4:
                kept = []  # The name of a month, in any language.
        return "\0" + " ".join(kept)

    def _is_echo(self, word: str) -> bool:
        if word in self._words:
            return True
        is_number = word.isascii() and word.isdigit() and len(word) < 10
        return is_number and any(abs(int(word) - number) <= NEAR for number in self._numbers)


def _decoded(block: bytes) -> str:
    text = block[:2000].decode(errors="replace").lower().strip()
    return f"{text} x{hash(block):x}" if len(block) > 2000 else text
