"""Finds the addresses in an HTML page."""

import re
from collections.abc import Iterator
from typing import Any

from .css import css_links

#: An address as it is written, its text, its tag, whether it is nofollow, and its kind.
Found = tuple[str, str, str, bool, str]

#: For each tag, the attributes that hold addresses, with their kinds.
_PAGES = {
    "a": {"href": "page"},
    "area": {"href": "page"},
    "frame": {"src": "frame"},
    "iframe": {"src": "frame"},
}
_EVERYTHING = _PAGES | {
    "audio": {"src": "media"},
    "embed": {"src": "object"},
    "form": {"action": "form"},
    "image": {"href": "image", "xlink:href": "image"},
    "img": {"src": "image", "srcset": "image"},
    "input": {"src": "image"},
    "link": {"href": "related", "imagesrcset": "image"},
    "object": {"data": "object"},
    "script": {"src": "script"},
    "source": {"src": "media", "srcset": "image"},
    "track": {"src": "media"},
    "use": {"href": "image", "xlink:href": "image"},
    "video": {"src": "media", "poster": "image"},
}
#: What a <link> is, by a word of its "rel", or by its "as". A hint names a server, and no file.
_RELATIONS = {
    "apple-touch-icon": "image",
    "dns-prefetch": None,
    "font": "font",
    "icon": "image",
    "image": "image",
    "modulepreload": "script",
    "preconnect": None,
    "script": "script",
    "style": "stylesheet",
    "stylesheet": "stylesheet",
}
#: An address may have commas in it. One at its end, or after its size, ends the candidate.
_CANDIDATE = re.compile(r"([^\s,](?:\S*[^\s,])?)(?:,+|[^,]*)", re.ASCII)
_WHITE_SPACE = " \t\n\r\f"
_MAX_TEXT = 200


def html_links(root: Any, *, with_resources: bool) -> Iterator[Found]:
    """Yield the links of elements in the page's order, and then those of its styles."""
    tags = _EVERYTHING if with_resources else _PAGES
    for element in root.iter(*tags):
        tag = element.tag
        rel = element.get("rel", "").lower()
        for attribute, usual_kind in tags[tag].items():
            value = element.get(attribute)
            if value is None or not (value or tag in _PAGES):  # An empty address loads nothing.
                continue
            kind = _kind_of_link(element, rel) if usual_kind == "related" else usual_kind
            if kind is None:
                continue
            text = _text_of(element) if tag in _PAGES else element.get("alt", "")
            text = " ".join(text.split())[:_MAX_TEXT]
            for address in _CANDIDATE.findall(value) if "srcset" in attribute else (value,):
                yield address.strip(_WHITE_SPACE), text, tag, "nofollow" in rel, kind
    if with_resources:
        for element in root.iter("style"):
            yield from style_links(element.text or "")
        for style in root.xpath("descendant-or-self::*/@style", smart_strings=False):
            yield from style_links(style)


def style_links(css: str) -> Iterator[Found]:
    for address, kind in css_links(css):
        yield address.strip(_WHITE_SPACE), "", "style", False, kind


def base_of(root: Any) -> str:
    """The address in the page's <base>, or nothing."""
    addresses = (element.get("href") for element in root.iter("base"))
    return next((each.strip(_WHITE_SPACE) for each in addresses if each is not None), "")


def _text_of(element: Any) -> str:
    return "".join(element.itertext()) if len(element) else element.text or ""


def _kind_of_link(element: Any, rel: str) -> str | None:
    words = [*rel.split(), element.get("as", "").lower()]
    return next((_RELATIONS[word] for word in words if word in _RELATIONS), "related")
