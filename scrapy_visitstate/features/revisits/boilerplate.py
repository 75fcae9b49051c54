"""Learns which places in a site's pages say the same on all of them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from itertools import takewhile
from typing import Any

from .lines import DATA, LINKS, TEXT, Line, kind_of, place_of

#: A page that agrees on a place adds 1 to its score, and one that differs takes off the penalty.
#: A place is boilerplate from ``ENOUGH`` on, and then starts from ``MOST``.
ENOUGH, MOST, PENALTY = 3, 9, 3
#: A place with so many links is a menu. Two pages agree on one if they share so much of it.
MENU_LINKS, MENU_OVERLAP = 3, 0.6
#: What is kept for one site.
MOST_PLACES, MOST_LINES, MOST_FOLLOWERS = 400, 3000, 50

#: The marks of a page's lines, by their place.
Places = dict[int, frozenset[int]]
_NOTHING = frozenset[int]()


@dataclass(slots=True)
class Place:
    """A place that may be boilerplate. The order of the fields is stored."""

    marks: list[int]
    is_menu: bool
    #: Whether it is in a header, footer, navigation or sidebar, and in one of the first three.
    is_in_landmark: bool
    is_at_edge: bool
    #: Whether some pages do without it.
    is_optional: bool
    #: Whether it has stood apart from a page's content. Only a menu may do without that.
    is_apart: bool = False
    score: int = 0
    #: The sum of the marks that it had before.
    former: int | None = None
    #: The page that is to report its last change, and whether that has been done.
    reporter: str = ""
    is_reported: bool = False

    def agrees_with(self, marks: frozenset[int]) -> bool:
        """A menu may differ a little, as when the present page is no link in it."""
        is_loose = self.is_menu and (self.is_in_landmark or self.is_apart)
        if not is_loose or sum(marks) == self.former:
            return marks == frozenset(self.marks)
        return len(marks.intersection(self.marks)) >= MENU_OVERLAP * len(marks.union(self.marks))

    def confirm(self) -> None:
        self.score = MOST if self.score + 1 == ENOUGH else min(self.score + 1, MOST)

    def replace(self, marks: frozenset[int]) -> None:
        self.former, self.marks = sum(self.marks), sorted(marks)
        self.reporter, self.is_reported = "", False


@dataclass(slots=True)
class Boilerplate:
    """What is known of one site.

    Being repeated is not enough, since "In stock" is too. A place must also be a menu or stand
    apart from the content, and must not show one thing on some pages and another on others.
    """

    places: dict[int, Place] = field(default_factory=dict)
    #: The places that have proved to be content, oldest first.
    content: list[int] = field(default_factory=list)
    #: For a new link and a callback, the page that is to bring it the link, and that page's depth.
    followers: dict[str, tuple[str, int]] = field(default_factory=dict)

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> "Boilerplate":
        places = {int(place): Place(*facts) for place, facts in row.get("places", {}).items()}
        return cls(places, list(row.get("content", [])), dict(row.get("followers", {})))

    def to_json(self) -> dict[str, Any]:
        names = [each.name for each in fields(Place)]
        places = {str(p): [getattr(each, n) for n in names] for p, each in self.places.items()}
        followers = {link: list(follower) for link, follower in self.followers.items()}
        return {"places": places, "content": self.content, "followers": followers}

    def has(self, place: int) -> bool:
        return place in self.places and self.places[place].score >= ENOUGH

    def take(self, lines: list[Line], before: list[int] | None) -> dict[int, Place]:
        """Learn from a page, given its marks at the last visit, if any.

        Return the places of the boilerplate in which it has changed.
        """
        page: defaultdict[int, list[Line]] = defaultdict(list)
        for line in lines:
            page[place_of(line.mark)].append(line)
        old, new = _by_place(before or ()), _by_place(line.mark for line in lines)
        moved = {p for p in old.keys() | new.keys() if old.get(p) != new.get(p)}
        is_first, has_any = not self.places, any(map(self.has, self.places))
        apart = self._sort_out(page)

        changed = {}
        for place in sorted(moved.difference(self.content)):
            if place not in self.places and place in page:
                known = self._add(place, page[place], is_optional=not is_first)
                if known is None or before is None or place in old:
                    continue
                if has_any and place in apart:  # As a banner. Other pages may yet disprove it.
                    known.marks, known.is_optional, known.score = [], False, MOST
            if before is not None and self._changes(place, old.get(place), new.get(place)):
                changed[place] = self.places[place]
            elif place in self.places and place in new:
                known = self.places[place]
                known.is_apart = place in apart
                if known.agrees_with(new[place]):
                    if known.is_menu or place in apart:
                        known.confirm()
                elif known.is_menu or known.is_at_edge:  # The site may have changed meanwhile.
                    known.replace(new[place])
                    self._lower(place, PENALTY)
                else:
                    self._make_content(place)
        for place, known in list(self.places.items()) if before is None else ():
            # A menu among the content that most pages lack is a list, with its sorted copies.
            if known.is_menu and not (known.is_in_landmark or known.is_apart or place in new):
                self._lower(place, 1)
        self._shrink()
        return changed

    def check(self, before: list[int], marks: list[int]) -> None:
        """A page that stays behind when a place has changed shows that the place is its own."""
        old, new = _by_place(before), _by_place(marks)
        for place, known in list(self.places.items()):
            kept = new.get(place, _NOTHING)
            if kept != old.get(place, _NOTHING):
                continue
            if sum(kept) == known.former and (kept or any(map(self.has, new))):
                may_be_stale = known.is_menu and known.is_in_landmark  # As from a cache.
                self._lower(place, 1 if may_be_stale else 2 * MOST)
            elif known.marks and not kept:
                known.is_optional = True

    def is_to_follow(self, link: str, page: str, depth: int) -> bool:
        """Whether this page is to bring its callback the link. A spider may stop at some depth."""
        if link not in self.followers or depth < self.followers[link][1]:
            self.followers[link] = page, depth
            self.followers = dict(list(self.followers.items())[-MOST_FOLLOWERS:])
        return self.followers[link][0] == page

    def _changes(self, place: int, old: frozenset[int] | None, new: frozenset[int] | None) -> bool:
        """Take a page's change, and return whether it is one of the boilerplate."""
        if not self.has(place):
            return False
        known = self.places[place]
        if known.is_optional and not (old and new) and not known.is_menu:  # As a badge.
            return False
        old, new = old or _NOTHING, new or _NOTHING
        if (new - old).issubset(known.marks) and (old - new).isdisjoint(known.marks):
            known.confirm()
            return True
        if known.reporter and not known.is_reported:  # It changes faster than it is reported.
            known.score -= PENALTY
        known.replace(new)
        return self.has(place)

    def _lower(self, place: int, amount: int) -> None:
        self.places[place].score -= amount
        if self.places[place].score < -PENALTY:
            self._make_content(place)

    def _sort_out(self, page: dict[int, list[Line]]) -> set[int]:
        """What shares a block with the page's own text is content. Return what stands apart."""
        content = set(self.content)
        spots = {
            place: lines[0].spot for place, lines in page.items() if not lines[0].spot.is_in_main
        }
        # Own text in a footer says nothing of what is outside that footer.
        own = defaultdict(list)
        for place, spot in spots.items():
            if place in content and kind_of(place) in (TEXT, LINKS):
                own[spot.landmark].append(spot.path[:-1])
        blocks = {landmark: _common_start(paths) for landmark, paths in own.items()}
        is_found = () in blocks or len(spots) < len(page)

        apart = set()
        for place, spot in spots.items():
            block = blocks.get(spot.landmark)
            if block is None or spot.path[: len(block)] != block:
                if is_found or spot.landmark:
                    apart.add(place)
            elif place in self.places and not self.places[place].is_menu:
                self._make_content(place)
        return apart

    def _add(self, place: int, lines: list[Line], *, is_optional: bool) -> Place | None:
        spot = lines[0].spot
        labels = [line for line in lines if line.is_label or spot.landmark]
        is_menu = len({link for line in labels for link in line.links if "/" in link}) >= MENU_LINKS
        if kind_of(place) == DATA or (spot.is_in_main and not is_menu):
            return None
        marks = sorted({line.mark for line in lines})
        self.places[place] = Place(
            marks, is_menu, bool(spot.landmark), spot.is_at_edge, is_optional
        )
        return self.places[place]

    def _make_content(self, place: int) -> None:
        del self.places[place]
        self.content = [*self.content[1 - MOST_PLACES :], place]

    def _shrink(self) -> None:
        """Keep the likeliest places, and among those the latest."""
        room, kept = MOST_LINES, set[int]()
        for place in sorted(self.places, key=lambda each: self.places[each].score)[::-1]:
            if len(kept) < MOST_PLACES and len(self.places[place].marks) <= room:
                room -= len(self.places[place].marks)
                kept.add(place)
        self.places = {place: known for place, known in self.places.items() if place in kept}


def _common_start(paths: list[tuple[str, ...]]) -> tuple[str, ...]:
    steps = takewhile(lambda each: len(set(each)) == 1, zip(*paths, strict=False))
    return tuple(step[0] for step in steps)


def _by_place(marks: Iterable[int]) -> Places:
    places = defaultdict(set)
    for mark in marks:
        places[place_of(mark)].add(mark)
    return {place: frozenset(each) for place, each in places.items()}
