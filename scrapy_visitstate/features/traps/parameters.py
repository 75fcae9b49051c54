"""Learns the parameters that do not change a page, as DustBuster does: from pairs of its URLs."""

from dataclasses import dataclass, field

from ...common.containers import RecentCache
from .shapes import Parts
from .text import Novelty, PageText

#: The different pages that must have stayed the same, for a token and for any other value.
TOKEN_PAGES = 4
WORD_PAGES = 30

MOST_PARAMETERS = 32
REMEMBERED_URLS = 1000


@dataclass
class Votes:
    same: int = 0
    changed: int = 0
    #: Whether all its values have looked random, as a session's id does.
    is_token: bool = True

    @property
    def is_idle(self) -> bool:
        if self.is_token:  # A page may change by itself between two visits.
            return self.same >= TOKEN_PAGES + 10 * self.changed
        return self.same >= WORD_PAGES and not self.changed


@dataclass
class _FirstVisit:
    value: str | None
    signature: int
    #: Only a page with text of its own can vote, since empty ones are alike whatever their URLs.
    may_vote: bool


@dataclass
class Parameters:
    votes: dict[str, Votes] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._first = RecentCache[tuple[str, int], _FirstVisit](REMEMBERED_URLS)
        self._visits = 0

    @property
    def size(self) -> int:
        return min(self._visits, 2 * REMEMBERED_URLS)

    @property
    def idle(self) -> list[str]:
        return [name for name, votes in self.votes.items() if votes.is_idle]

    def learn(
        self, parts: Parts, text: PageText, novelty: Novelty, canonical: Parts | None
    ) -> None:
        signature = text.signature() if parts.parameters else 0
        tokens = {name for name, value in parts.parameters if _is_token(value)}
        for name, value in parts.parameters[:MOST_PARAMETERS]:
            # A page's number often changes nothing on short lists, and everything on long ones.
            if (value.isdigit() and name not in tokens) or len(name) > 40:
                continue
            rest = parts.without({name, *self.idle})
            key = name, hash(rest)
            if (first := self._first.get(key)) is None:
                first = _FirstVisit(value, signature, may_vote=novelty is Novelty.NEW)
                self._first.put(key, first)
                self._visits += 1
                if first.may_vote and canonical is not None and canonical == rest:
                    self._vote(name, is_token=name in tokens, is_same=True)
            elif first.value != value and novelty > Novelty.MIX:
                self._vote(name, is_token=name in tokens, is_same=False)
            elif first.value != value and first.signature == signature and first.may_vote:
                first.may_vote = False
                self._vote(name, is_token=name in tokens, is_same=True)

    def _vote(self, name: str, *, is_token: bool, is_same: bool) -> None:
        if name in self.votes or len(self.votes) < MOST_PARAMETERS:
            votes = self.votes.setdefault(name, Votes())
            votes.is_token = votes.is_token and is_token
            if is_same:
                votes.same += 1
            else:
                votes.changed += 1


def _is_token(value: str) -> bool:
    return len(value) >= 8 and "/" not in value and (len(value) >= 20 or not value.isalpha())
