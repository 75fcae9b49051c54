"""Tells whether a page has changed by itself, or only with its site's boilerplate, and in what."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from ...common.masking import masked
from ...common.text import digest_of, plural, printable
from .boilerplate import MENU_LINKS, Boilerplate
from .lines import NAVIGATION, Line, kind_of, place_of

#: How much of what has been added to a page is passed on.
MOST_SHOWN, LONGEST_SHOWN = 20, 200


@dataclass(frozen=True, slots=True)
class Difference:
    """Only hashes are kept of a page, so what has gone from it can only be counted."""

    added: list[str] = field(default_factory=list)
    removed: int = 0
    is_boilerplate: bool = False

    @classmethod
    def between(cls, old: list[int], new: list[Line], *, is_boilerplate: bool) -> "Difference":
        left, added = Counter(old), []
        for line in new:
            left[line.mark] -= 1
            if left[line.mark] < 0:
                added.append(line.said)
        return cls(added, (+left).total(), is_boilerplate)

    def to_meta(self) -> dict[str, object]:
        added = [said[:LONGEST_SHOWN] for said in self.added[:MOST_SHOWN]]
        return {"added": added, "removed": self.removed, "boilerplate": self.is_boilerplate}

    def __str__(self) -> str:
        if not (self.added or self.removed):
            return "its lines are in another order"
        where = " in the boilerplate" if self.is_boilerplate else ""
        counts = f"{plural(len(self.added), 'line')} added and {self.removed:,} removed{where}"
        shown = masked(" | ".join(said[: 5 * LONGEST_SHOWN] for said in self.added[:MOST_SHOWN]))
        return printable(f"{counts}: {shown}" if shown else counts, LONGEST_SHOWN)


@dataclass(frozen=True, slots=True)
class Finding:
    #: What the page reports. With None, it counts as unchanged.
    difference: Difference | None = None
    #: What has changed in the boilerplate, if no page has reported that before.
    news: Difference | None = None
    #: Whether to look again once the site's other pages have had their turn, as one may report it.
    is_put_off: bool = False
    #: Whether the next visit is to judge it again, when more is known of the site.
    is_in_doubt: bool = False
    #: Whether a page that is put off is to be fetched again at once, to see if it has noise.
    is_asked_again: bool = False


@dataclass(frozen=True, slots=True)
class Visitor:
    """Says which page is compared, and what its callback could do with it."""

    key: bytes
    callback: str
    depth: int
    is_new_link: Callable[[str], bool]
    #: Whether it may be put off, and whether its last visit has left it undecided.
    may_wait: bool
    is_second_look: bool
    may_ask_again: bool
    #: Whether a sitemap says that it has changed.
    is_announced: bool

    @property
    def page(self) -> str:
        return self.key.hex()[-12:]


def compare(site: Boilerplate, old: list[int], new: list[Line], visitor: Visitor) -> Finding:
    """Compare a page that differs somewhere from its last version."""
    marks = [line.mark for line in new]
    if not visitor.is_second_look:  # Else it may have changed and changed back.
        site.check(old, marks)
    shared = site.take(new, old)
    if visitor.is_announced:
        shared = {n: place for n, place in shared.items() if place.is_menu or place.is_at_edge}
    turns_pages, rotating = _navigation_is_minor(site, new), _rotating(old, new)

    def is_own(mark: int) -> bool:
        place = place_of(mark)
        if place in shared or place in rotating or (turns_pages and kind_of(place) == NAVIGATION):
            return False
        return not site.has(place) or place in moved

    def part(has: Callable[[int], bool], *, is_boilerplate: bool) -> Difference:
        lines = [line for line in new if has(line.mark)]
        return Difference.between(list(filter(has, old)), lines, is_boilerplate=is_boilerplate)

    moved = set(map(place_of, set(marks).symmetric_difference(old)))
    has_changed = list(filter(is_own, old)) != list(filter(is_own, marks)) or old == marks
    for place in shared.values():
        if not place.is_reported and (has_changed or not place.reporter):
            place.reporter = visitor.page
    to_report = {number for number, place in shared.items() if place.reporter == visitor.page}
    if not has_changed:
        known = set(old)
        links = {link for line in new if line.mark not in known for link in line.links}
        to_follow = [
            link
            for link in sorted(links)
            if visitor.is_new_link(link)
            and site.is_to_follow(
                digest_of(f"{visitor.callback} {link}"), visitor.page, visitor.depth
            )
        ]
        if not (to_report or to_follow):
            is_unsure = not all(place.is_menu and place.is_at_edge for place in shared.values())
            return Finding(is_in_doubt=is_unsure and not visitor.is_second_look)
        if visitor.may_wait:
            return Finding(is_put_off=True)

    fresh = {number for number in to_report if not shared[number].is_reported}
    for number in fresh:
        shared[number].is_reported = True
    news = part(lambda mark: place_of(mark) in fresh, is_boilerplate=True) if fresh else None
    if has_changed:
        return Finding(part(is_own, is_boilerplate=False), news)
    return Finding(news or part(lambda mark: not is_own(mark), is_boilerplate=True), news)


def unexplained(site: Boilerplate, old: list[int], new: list[Line]) -> set[int]:
    """Return the places that have changed, except those that ``compare`` is likely to pass over."""
    moved = set(map(place_of, {line.mark for line in new}.symmetric_difference(old)))
    moved -= _rotating(old, new)
    return {place for place in moved if not site.has(place) and kind_of(place) != NAVIGATION}


def _rotating(old: list[int], new: list[Line]) -> set[int]:
    """Return the lists of links in a sidebar that are mostly new, as "Random posts" always are."""
    known, lists = set(old), defaultdict(list)
    for line in new:
        if line.spot.landmark and not line.spot.is_in_main and line.spot.path[-1] == "li":
            lists[place_of(line.mark)].append(line)
    sizes = Counter(map(place_of, old))
    return {
        place
        for place, lines in lists.items()
        if len(lines) == sizes[place] >= MENU_LINKS
        and all(line.links and line.is_label for line in lines)
        and 2 * sum(line.mark in known for line in lines) <= len(lines)
    }


def _navigation_is_minor(site: Boilerplate, lines: list[Line]) -> bool:
    """Whether the page's own navigation only leads to its neighbours, and is not what it is for."""
    count = Counter(
        kind_of(place_of(line.mark)) == NAVIGATION
        for line in lines
        if not site.has(place_of(line.mark))
    )
    return count[True] <= max(4, count[False] // 2)
