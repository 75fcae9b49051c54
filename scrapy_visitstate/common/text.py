"""Helpers for text: escaping, durations and words."""

import re
import unicodedata
from hashlib import blake2b


def printable(text: str, limit: int) -> str:
    """Cut the text to the limit, and escape what a terminal would act on."""
    cut = text if len(text) <= limit else text[: limit - 1] + "…"
    if cut.isprintable():
        return cut
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in cut)


def defuse_formula(cell: str) -> str:
    """Mark a CSV cell as text if a spreadsheet might run it."""
    is_formula = cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


MAX_TERM_LENGTH = 40
# Python's \w leaves out the combining marks that many scripts need inside a word.
_TERM = re.compile(r"[^\W_](?:[^\W_]|[\u0300-\u036f\u0900-\u0963\u0966-\u0eff])*")


def terms_of(text: str) -> list[str]:
    """The runs of letters and digits, in one case and one Unicode form."""
    found = _TERM.findall(unicodedata.normalize("NFKC", text).casefold())
    return [term for term in found if len(term) <= MAX_TERM_LENGTH]


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def digest_of(content: str | bytes) -> str:
    data = content if isinstance(content, bytes) else content.encode(errors="surrogatepass")
    return blake2b(data, digest_size=12).hexdigest()
