"""Finds the lines beside a page's content that differ in each response, as a visitor count does.

Such a line cannot be told from a price that changes every night, except by asking twice in a row.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from .lines import DATA, Line, kind_of, place_of

#: What is found holds for so many seconds, so a line that has come to matter is not missed later.
LIFETIME = 3600
#: In that time, a site is asked for so many pages again in vain, at most.
MOST_IN_VAIN = 5
#: Noise on so many pages is taken to be the site's. One page alone may have a tip of the day there.
WITNESSES = 2

#: A line's place, its number in that place, and how many lines the place has.
Slot = tuple[int, int, int]


@dataclass(slots=True)
class Noise:
    """What is known of one site."""

    expires: float
    #: The pages that have had noise in each slot, and the lines that were seen to come and go.
    pages: dict[Slot, set[bytes]] = field(default_factory=dict)
    marks: set[int] = field(default_factory=set)
    in_vain: int = 0
    #: For each page that is being fetched again, the first answer's lines in the doubted places.
    first_answers: dict[bytes, dict[Slot, int]] = field(default_factory=dict)

    def without(
        self, page: bytes, old: list[int], new: list[Line], passed_over: list[int]
    ) -> tuple[list[int], list[Line]]:
        """Return both versions of a page with its noise left out.

        A line that the last visit has passed over, and that is still there, was no noise.
        """
        beside, lasting = _beside_content(new), set(passed_over) - self.marks
        before, now = _slots(old), _slots([line.mark for line in new])
        noise = {
            slot
            for slot, pages in self.pages.items()
            if slot[0] in beside and (page in pages or len(pages) >= WITNESSES)
        } - {slot for line, slot in zip(new, now, strict=True) if line.mark in lasting}
        return (
            [mark for mark, slot in zip(old, before, strict=True) if slot not in noise],
            [line for line, slot in zip(new, now, strict=True) if slot not in noise],
        )

    def asks_again(self, page: bytes, lines: list[Line], changed: Collection[int]) -> bool:
        """Whether to fetch a page again that has changed in these places and no others."""
        if self.in_vain >= MOST_IN_VAIN or not changed:
            return False
        if not _beside_content(lines).issuperset(changed):
            return False
        self.first_answers[page] = _in_places(lines, changed)
        return True

    def take_second_answer(self, page: bytes, lines: list[Line]) -> None:
        first = self.first_answers.pop(page, {})
        second = _in_places(lines, {place for place, _, _ in first})
        steady = set(first.values()).intersection(second.values())
        for slot, mark in (*first.items(), *second.items()):
            if mark not in steady:
                self.pages.setdefault(slot, set()).add(page)
                self.marks.add(mark)


def _beside_content(lines: list[Line]) -> set[int]:
    has_main = any(line.spot.is_in_main for line in lines)
    places = (
        place_of(line.mark)
        for line in lines
        if not line.spot.is_in_main and (has_main or line.spot.landmark)
    )
    return {place for place in places if kind_of(place) != DATA}


def _in_places(lines: list[Line], places: Collection[int]) -> dict[Slot, int]:
    marks = [line.mark for line in lines if place_of(line.mark) in places]
    return dict(zip(_slots(marks), marks, strict=True))


def _slots(marks: list[int]) -> list[Slot]:
    places = list(map(place_of, marks))
    sizes, passed, slots = Counter(places), Counter[int](), []
    for place in places:
        slots.append((place, passed[place], sizes[place]))
        passed[place] += 1
    return slots
