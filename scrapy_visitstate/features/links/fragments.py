"""Tells whether a page has the place that a link's fragment names."""

from collections.abc import Container
from typing import Any
from urllib.parse import unquote

#: A fragment that begins so is a route for the page's script, and names no element.
_ROUTES = "/", "!"
#: What follows this in a fragment is text for the browser to look for.
_DIRECTIVE = ":~:"


def anchors_of(root: Any) -> list[str]:
    """The names by which a fragment can point into the page."""
    # Two queries, since libxml2 takes quadratic time to unite them.
    ids = root.xpath("descendant-or-self::*/@id", smart_strings=False)
    return [*ids, *root.xpath("descendant::a/@name", smart_strings=False)]


def place_named(fragment: str) -> str | None:
    """The name that the page must have, or None if any page will do."""
    name = fragment.partition(_DIRECTIVE)[0]
    return None if name.lower() in ("", "top") or name.startswith(_ROUTES) else name


def has_place(anchors: Container[str], name: str) -> bool:
    """A browser tries the name as it is written, and then decoded."""
    return name in anchors or unquote(name) in anchors
