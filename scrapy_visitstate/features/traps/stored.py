"""The shapes and the operator's verdicts as they are stored, and as anyone may read them."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

from ...common.domains import registered_domain
from ...common.text import digest_of
from ...frontier.store import Archive, Await
from ...frontier.tables import ReadOnlyTable
from .site import Shape, Site

#: The table of the sites. Each is under its key.
SITES = "shapes"
#: Has the keys of the sites with a trap or an exploding queue, so that few rows need be read.
FLOODED = "flooded sites"
#: The table of CLEARED or CONFIRMED, by domain and then by pattern.
VERDICTS = "trap verdicts"
CLEARED, CONFIRMED = "cleared", "confirmed"


@dataclass(frozen=True)
class Pattern:
    """A shape, as users see it."""

    id: str
    pattern: str
    domain: str
    fetched: int
    new: int
    queued: int
    skipped: int
    example: str
    #: Its barren pages since its last new one.
    streak: int
    #: "trap", "exploding" or None.
    state: str | None
    verdict: str | None

    @classmethod
    def of(cls, shape: Shape, key: str, verdict: str | None = None) -> "Pattern":
        state = "trap" if shape.is_trap else "exploding" if shape.is_exploding else None
        counts = shape.fetched, shape.new, shape.queued, shape.skipped
        names = id_of(shape.pattern), shape.pattern, key.partition(" ")[0]
        return cls(*names, *counts, shape.example, shape.streak, state, verdict)

    @property
    def evidence(self) -> str:
        return f"{self.streak} pages in a row had nothing new, and its queue did not drain"


def id_of(pattern: str) -> str:
    return digest_of(pattern)[:6]


def rule_name(pattern: str) -> str:
    return f"rule {id_of(pattern)}, {pattern}"


async def list_patterns(
    archive: Archive, wait: Await, host: str | None = None
) -> AsyncIterator[Pattern]:
    """Yield the shapes of all sites, or of a host's."""
    domain = host and registered_domain(host)
    async for key, state in ReadOnlyTable(archive, SITES).items(wait, domain or ""):
        if domain in (None, key.partition(" ")[0]):
            for shape in Site.from_json(key, state).shapes.values():
                yield Pattern.of(shape, key)


async def list_floods(archive: Archive, wait: Await) -> AsyncIterator[Pattern]:
    """Yield the shapes that are traps, that explode, or that have had requests set aside."""
    sites = ReadOnlyTable(archive, SITES)
    async for key, _ in ReadOnlyTable(archive, FLOODED).items(wait):
        async with sites.loaded([key], wait):
            site = Site.from_json(key, sites.get(key))
        for shape in site.shapes.values():
            if shape.is_flooded:
                yield Pattern.of(shape, key)


async def list_rules(archive: Archive, wait: Await) -> AsyncIterator[Pattern]:
    """Yield the traps, and each other pattern that the operator has judged."""
    verdicts = {
        pattern: (domain, verdict)
        async for domain, judged in ReadOnlyTable(archive, VERDICTS).items(wait)
        for pattern, verdict in judged.items()
    }
    unlisted = dict(verdicts)
    async for each in list_floods(archive, wait):
        if each.state == "trap" or each.skipped:
            unlisted.pop(each.pattern, None)
            yield replace(each, verdict=verdicts.get(each.pattern, (None, None))[1])
    for pattern, (domain, verdict) in unlisted.items():
        yield Pattern.of(Shape(pattern, ""), domain, verdict)
