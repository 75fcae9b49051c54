"""What each shape of a site's URLs has brought, and from that, how far back its requests wait.

A page is *barren* if it has nothing new. A request waits at a *level*: all of a host's requests at
one level go before those at the next. A shape's level rises each time its waste doubles, so shapes
take turns, and those that bring something new have more of them.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, NamedTuple

from ...common.masking import ANY
from ...frontier.crawl_log import for_log
from .shapes import MOST_PARAMETERS, Names, Parts

#: A site keeps Scrapy's order until it has had so many barren pages, or until one shape has had
#: BURYING pages while another waits for its first.
WASTEFUL, BURYING = 16, 1000
#: The levels that a hint is worth: each parameter, nofollow, a link on a barren page, and a URL
#: that only combines the parts of earlier ones.
PARAMETER, NOFOLLOW, BARREN, VARIANT = 2, 1, 2, 3
#: A shape's lanes. Only the requests in the last two, to which a page really links, are set aside.
SURE, DOUBTFUL, VARIANTS = range(3)
#: A shape's waste is shared among its new pages, up to so many.
CREDIT = 7
#: A page with more links than this into one shape is a list, which gives the shape a new chance.
LIST = 3
#: The level of the requests that are set aside when their turn comes.
LAST = 32
#: A shape rises two levels for each doubling of its fetches over FLOOD, and one for each doubling
#: of its waiting requests over CROWD.
FLOOD, CROWD = 256, 128
#: A shape that does not drain is a trap if it has brought nothing during so many barren pages of
#: its site. That is looked into at each REVIEW of them.
PATIENCE, REVIEW = 600, 100
#: Its own must be at least TRIES over the length of its queue, within these bounds. So a chain,
#: which costs little, is followed far.
TRIES, LEAST_TRIES, MOST_TRIES = 1000, 3, 150
#: A shape's queue explodes when it has so many requests, and that many for each new page.
EXPLOSION, FOR_EACH_NEW = 1000, 100
#: With so many shapes, a site's new queries are not told apart, and with twice that, nothing is.
MOST_SHAPES = 150
#: A page with something new gives credit to the shapes of so many barren pages that led to it.
ANCESTORS = 3


class Trail(NamedTuple):
    """How a request was found. It is stored with the request."""

    pattern: str
    #: The levels that its URL and its link are worth.
    hints: int = 0
    lane: int = SURE
    #: The shapes of the barren pages that have led to it.
    ancestors: tuple[str, ...] = ()

    @property
    def is_promising(self) -> bool:
        """Whether it is a new place that a page with something new has led to."""
        return self.lane != VARIANTS and not self.ancestors

    def to_json(self) -> list[Any]:
        return [*self[:3], *self.ancestors]

    @classmethod
    def from_json(cls, stored: list[Any]) -> "Trail":
        return cls(stored[0], stored[1], stored[2], tuple(stored[3:]))


@dataclass(slots=True)
class Lane:
    """Some of a shape's requests, alike in promise. Many poor ones must not bury the others."""

    queued: int = 0
    fetched: int = 0
    new: int = 0
    #: Its barren pages. Most are forgiven when one is new.
    waste: int = 0
    #: Its requests that have been put behind others.
    behind: int = 0


@dataclass(slots=True)
class Shape:
    pattern: str
    example: str
    fetched: int = 0
    new: int = 0
    #: Its barren pages since its last new one.
    streak: int = 0
    #: The site's count of barren pages at that time, or when the shape was first seen.
    dry_since: int = 0
    is_trap: bool = False
    #: Its requests that have been set aside, and have not come back by themselves.
    skipped: int = 0
    is_announced: bool = False
    #: Since the last review: its pages, the doubtful requests that it got, and those that it gave.
    tried: int = 0
    got: int = 0
    gave: int = 0
    lanes: list[Lane] = field(default_factory=lambda: [Lane(), Lane(), Lane()])

    @property
    def queued(self) -> int:
        return sum(lane.queued for lane in self.lanes)

    @property
    def is_named_by_path(self) -> bool:
        """Whether its pages differ in their paths, so that a query gives only a view of one."""
        return ANY in self.pattern.partition("?")[0]

    @property
    def is_filtered(self) -> bool:
        return "&" in self.pattern or self.pattern.endswith("?*")

    @property
    def is_exploding(self) -> bool:
        enough = max(EXPLOSION, FOR_EACH_NEW * self.new)
        return (
            self.queued >= enough
            and self.streak >= LEAST_TRIES
            and self.queued > 2 * self.lanes[SURE].queued
        )

    @property
    def is_flooded(self) -> bool:
        return self.is_trap or self.is_exploding or self.skipped > 0

    @property
    def drains(self) -> bool:
        """Whether fetching it shortens the queues. A chain of single requests does not."""
        return max(self.got, self.gave) < max(1, 0.9 * self.tried)

    def sets_aside(self, trail: Trail) -> bool:
        """Endless variants say nothing of a shape's new places, so each lane must be tried."""
        return self.is_trap and trail.lane != SURE and self.lanes[trail.lane].waste >= LEAST_TRIES


# These are much quicker than astuple.
_OF_LANE = attrgetter(*(each.name for each in fields(Lane)))
_OF_SHAPE = attrgetter(*(each.name for each in fields(Shape) if each.name != "lanes"))


class Site:
    """The shapes of one registered domain, since a trap may be made of subdomains."""

    def __init__(self, key: str, fixed_names: list[str] | None = None) -> None:
        #: The domain, and for a task's own site, a space and the task's group.
        self.key = key
        self.domain = key.partition(" ")[0]
        self.shapes: dict[str, Shape] = {}
        self._names = Names(self.domain, fixed_names or [])
        self.fetched = self.barren = self._queued = 0
        #: How many of its pages in a row have been new.
        self.run = 0
        #: Whether its shapes take turns.
        self.is_ordered = False
        #: The directives for robots of its first page. On other pages they say nothing.
        self.directives: list[str] = []

    @property
    def weight(self) -> int:
        """About the bytes that it takes."""
        return 1500 + 800 * len(self.shapes) + 170 * len(self._names)

    @property
    def is_wasteful(self) -> bool:
        return 4 * self.barren > self.fetched

    @property
    def is_flooded(self) -> bool:
        return self.is_ordered and any(shape.is_flooded for shape in self.shapes.values())

    def to_json(self) -> dict[str, Any]:
        shapes = [(*_OF_SHAPE(s), [*map(_OF_LANE, s.lanes)]) for s in self.shapes.values()]
        state = [self.fetched, self.barren, self.run, self.is_ordered, self.directives]
        return {"shapes": shapes, "names": sorted(self._names.fixed), "state": state}

    @classmethod
    def from_json(cls, key: str, stored: dict[str, Any]) -> "Site":
        site = cls(key, stored["names"])
        site.fetched, site.barren, site.run, site.is_ordered, site.directives = stored["state"]
        for *values, lanes in stored["shapes"]:
            shape = site.shapes[values[0]] = Shape(*values)
            shape.lanes = [Lane(*lane) for lane in lanes]
            site._queued += shape.queued
        return site

    def shape_of(self, url: str, parts: Parts) -> Shape:
        pattern = self._names.pattern(parts)
        if pattern not in self.shapes and len(self.shapes) >= MOST_SHAPES and parts.parameters:
            pattern = pattern.partition("?")[0] + "?*"
        if pattern not in self.shapes and len(self.shapes) >= 2 * MOST_SHAPES:
            host = "/".join(pattern.split("/")[:3])
            pattern = f"{host}/*?*" if parts.parameters else f"{host}/*"
        return self.shape(pattern, url)

    def shape(self, pattern: str, url: str) -> Shape:
        if pattern not in self.shapes:
            self.shapes[pattern] = Shape(pattern, for_log(url, 200), dry_since=self.barren)
        return self.shapes[pattern]

    def note_queued(self, shape: Shape, trail: Trail, siblings: int) -> None:
        """Count a request. Its page has had so many ``siblings`` of that shape queued before it."""
        lane = shape.lanes[trail.lane]
        lane.queued += 1
        self._queued += 1
        if trail.is_promising and siblings >= LIST:
            lane.waste //= 2
        if trail.lane != SURE:
            shape.got += 1
            if trail.ancestors and (source := self.shapes.get(trail.ancestors[-1])):
                source.gave += 1

    def note_dequeued(self, shape: Shape, trail: Trail, level: int) -> None:
        lane = shape.lanes[trail.lane]
        if lane.queued:  # A crash or a retry may leave the counts off.
            lane.queued -= 1
            self._queued -= 1
        lane.behind = min(max(0, lane.behind - bool(level)), lane.queued)

    def place(
        self, shape: Shape, trail: Trail, level: int | None = None, *, gives_way: bool = True
    ) -> int:
        """Return the level of a new request, or of one whose turn has come at ``level``.

        With ``gives_way``, even a shape that wastes nothing goes back as it grows.
        """
        if not self.is_ordered:
            return level or 0
        if shape.sets_aside(trail):
            return LAST
        lane = shape.lanes[trail.lane]
        if level and lane.queued == self._queued:  # It would make way for nothing.
            return level
        # What the shape has shown counts for more than any hint. Variants must show their own.
        shown = lane if trail.lane == VARIANTS else shape
        due = 0 if shown.fetched < 3 * shown.new else trail.hints
        if level is not None or not trail.is_promising:
            due += (lane.waste // (1 + min(shown.new, CREDIT))).bit_length()
        if level is not None and due <= level:
            return level
        # Those at the end of a long queue go further back at once, which spares moving them often.
        due += (lane.behind // CROWD).bit_length() if due else 0
        if gives_way:
            due = max(due, 2 * (shape.fetched // FLOOD).bit_length())
        due = min(due, LAST - 1)
        lane.behind += bool(due and not level)
        return due

    def note_new(self, shape: Shape, trail: Trail | None) -> list[Shape]:
        """Count a page with something new. Return the shapes that prove to be no traps."""
        self._count(shape)
        shape.new += 1
        shape.tried += 1
        own = shape.lanes[trail.lane if trail else SURE]
        own.fetched += 1
        own.new += 1
        cleared = []
        for each in self._credited(shape, trail):
            each.streak = 0
            each.dry_since = self.barren
            for lane in each.lanes:
                if each is not shape or lane is own or lane is not each.lanes[VARIANTS]:
                    lane.waste //= 4
            if each.is_trap:
                each.is_trap = False
                cleared.append(each)
        return cleared

    def note_barren(
        self, shape: Shape, trail: Trail | None, *, is_disowned: bool, is_spared: bool
    ) -> list[Shape]:
        """Count a barren page, and return the shapes that prove to be traps.

        A page is disowned if it says itself that it is a copy, or not worth an index. One that is
        spared counts for the order alone, and keeps its shape and its ancestors from being traps.
        """
        self._count(shape)
        if trail is None:  # The spider may have its reasons to fetch it.
            return []
        shape.tried += 1
        shape.streak += 1
        shape.lanes[trail.lane].fetched += 1
        shape.lanes[trail.lane].waste += 1 + is_disowned
        self.barren += 1
        self.is_ordered |= self.barren >= WASTEFUL
        if is_spared:
            for each in self._credited(shape, trail):
                each.dry_since = self.barren
        return [] if self.barren % REVIEW else self._review()

    def _count(self, shape: Shape) -> None:
        self.fetched += 1
        shape.fetched += 1
        if not (self.is_ordered or shape.fetched % BURYING):
            self.is_ordered = any(s.queued and not s.fetched for s in self.shapes.values())

    def _credited(self, shape: Shape, trail: Trail | None) -> list[Shape]:
        ancestors = trail.ancestors if trail else ()
        others = (self.shapes.get(each) for each in ancestors if each != shape.pattern)
        return [shape, *filter(None, others)]

    def _review(self) -> list[Shape]:
        traps = []
        for shape in self.shapes.values():
            tries = max(LEAST_TRIES, min(TRIES / (shape.queued or 1), MOST_TRIES))
            is_dry = self.barren - shape.dry_since >= PATIENCE and shape.streak >= tries
            if is_dry and not (shape.drains or shape.is_trap):
                shape.is_trap = True
                traps.append(shape)
            # A long list of single items drains as soon as it is whole. Filters never are.
            if not (shape.is_filtered and shape.streak):
                shape.tried = shape.got = shape.gave = 0
        return traps


def trail_for(
    shape: Shape,
    parts: Parts,
    ancestors: tuple[str, ...],
    is_new: Callable[[Hashable], bool],
    *,
    is_nofollow: bool,
) -> Trail:
    """Rate a link. ``is_new`` remembers the parts of URLs, and says whether each was unseen."""
    is_variant = not _has_new_part(shape, parts, is_new)
    hints = NOFOLLOW * is_nofollow + BARREN * bool(ancestors) + VARIANT * is_variant
    if parts.parameters and (is_variant or not shape.is_named_by_path):
        hints += PARAMETER * min(len(parts.parameters), MOST_PARAMETERS)
    lane = VARIANTS if is_variant else DOUBTFUL if ancestors or is_nofollow else SURE
    return Trail(shape.pattern, hints, lane, ancestors)


def _has_new_part(shape: Shape, parts: Parts, is_new: Callable[[Hashable], bool]) -> bool:
    place = parts.host, parts.path
    is_new_place = is_new(place) or not parts.parameters
    if not parts.parameters or shape.is_named_by_path:
        return is_new_place
    values = parts.without_tokens().parameters
    # A lone parameter is a page of its own, whatever has been seen together with others.
    keys = [(place, *value, len(values) > 1) for value in values[:MOST_PARAMETERS]]
    return any([is_new_place, *map(is_new, keys)])


def lineage(shape: Shape, trail: Trail) -> tuple[str, ...]:
    """The ancestors of a barren page's links."""
    others = [each for each in trail.ancestors if each != shape.pattern]
    return (*others, shape.pattern)[-ANCESTORS:]
