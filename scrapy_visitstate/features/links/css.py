"""Finds the addresses in a stylesheet, or in a ``style`` attribute."""

import re
from collections.abc import Iterator
from typing import Any

from tinycss2 import parse_component_value_list

#: Most ``style`` attributes have no address, and parsing is slow.
_MAY_HAVE_LINKS = re.compile(r"url\(|@import|image-set\(", re.IGNORECASE)
#: The functions in which a string is an address.
_FUNCTIONS = "url", "image-set", "-webkit-image-set"
#: What the addresses in an at-rule are. Those with None are names or tests, and nothing is loaded.
_KINDS = {
    "import": "stylesheet",
    "font-face": "font",
    "namespace": None,
    "document": None,
    "-moz-document": None,
}


def css_links(text: str) -> Iterator[tuple[str, str]]:
    """Yield each address with its kind. One such as ``url(#id)`` names no file, and is left out."""
    if not _MAY_HAVE_LINKS.search(text):
        return
    # Not recursive, since a stylesheet may nest blocks to any depth.
    waiting = [_in_block(parse_component_value_list(text, skip_comments=True), "image", False)]
    while waiting:
        token, kind, takes_string = next(waiting[-1], (None, None, False))
        if token is None:
            waiting.pop()
        elif token.type == "url" or (token.type == "string" and takes_string):
            if kind and token.value.strip()[:1] not in ("", "#"):
                yield token.value, kind
        elif token.type == "function":
            waiting.append(_in_block(token.arguments, kind, token.lower_name in _FUNCTIONS))
        elif token.type == "{} block":
            waiting.append(_in_block(token.content, kind or "image", False))


def _in_block(
    tokens: list[Any], kind: str | None, takes_string: bool
) -> Iterator[tuple[Any, str | None, bool]]:
    """Yield each token, the kind of an address there, and whether a string there is an address."""
    rule = ""
    for token in tokens:
        if token.type == "at-keyword":
            rule = token.lower_value
        yield token, _KINDS.get(rule, kind), takes_string or rule == "import"
        if token.type == "{} block" or token == ";":
            rule = ""
