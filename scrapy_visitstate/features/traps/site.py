"""What the shapes of one site's URLs have yielded, and what to do with the next URL.

A page is *barren* if it has no new text. A shape yields when one of its pages is not barren, or
leads to one that is not. As with IRLbot's budgets, a suspect only waits until there is proof.
"""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field
from typing import Any, NamedTuple

from ...frontier.crawl_log import for_log
from .parameters import Parameters, Votes
from .rules import CHAIN, CLEARED, CONFIRMED, COPIES, PARAMETER, Rule
from .shapes import REPEATS, Parts, Shape, Shapes
from .text import Novelty, PageText, SeenText

#: After so many barren pages in a row, a shape's requests wait behind the others.
SUSPECT = 8
#: So many prove a trap. The first allows a site's calendar five empty years in each direction.
DATES_PROOF = 130
CHAIN_PROOF = 64
COPIES_PROOF = 40
REPEATS_PROOF = 24
#: A shape that has yielded after a long gap is given twice that, up to this.
MOST_PROOF = 1000
#: A shape with more yields than this is never refused for its copies.
FEW_YIELDS = 5
#: A shape with so many pages like "Product 7", each linked from elsewhere, is a catalogue.
CATALOGUE = 20
#: URLs with so many parameters multiply without end, whichever page they are found on.
MANY_PARAMETERS = 3
#: A trap's request of this number is let through as a sample, and so is each at twice the last.
FIRST_SAMPLE = 16
#: So many samples in a row that yield clear a rule.
CLEARING = 3
MOST_SHAPES = 200
#: How many shapes a lineage has, and how many URLs a rule gives as examples.
ANCESTORS = 3
EXAMPLES = 3


class Lineage(NamedTuple):
    """The barren pages that have led to a request. As a list, it travels with the request."""

    length: int = 0
    #: The shapes of the last few.
    shapes: Sequence[Sequence[str]] = ()


class Advice(NamedTuple):
    rule: Rule | None = None
    is_suspect: bool = False
    is_sample: bool = False


@dataclass
class _Yield:
    #: The barren pages since its last yield, and those that were copies and found on good pages.
    streak: int = 0
    copies: int = 0
    longest_gap: int = 0
    yields: int = 0
    items: int = 0

    def proof(self, least: int) -> int:
        return min(max(least, 2 * self.longest_gap), MOST_PROOF)

    def reset(self) -> None:
        self.longest_gap = max(self.longest_gap, self.streak)
        self.streak = 0
        self.copies = 0
        self.yields += 1


@dataclass(eq=False)
class SiteTraps:
    """What is known of one registered domain's traps. A trap may be made of subdomains."""

    domain: str
    rules: dict[tuple[str, str], Rule] = field(default_factory=dict)
    #: CLEARED or CONFIRMED, by the id of each rule that the operator has judged.
    judgements: Mapping[str, str] = field(default_factory=dict)
    judgements_expire: float = 0.0

    def __post_init__(self) -> None:
        self._shapes = Shapes(self.domain, [], [])
        self._text = SeenText()
        self._parameters = Parameters()
        self._yields: dict[str, _Yield] = {}
        self._examples: dict[str, list[str]] = {}
        self._good_samples: dict[str, int] = {}

    @property
    def weight(self) -> int:
        """About the bytes that it takes."""
        return 2000 + 70 * len(self._text) + 400 * (len(self._yields) + self._parameters.size)

    @property
    def is_worth_saving(self) -> bool:
        return bool(self.rules) or any(each.streak >= SUSPECT for each in self._yields.values())

    def to_json(self) -> dict[str, Any]:
        """Return what is stored of the site, which leaves out the text that it has seen."""
        return {
            "rules": [astuple(rule)[1:-1] for rule in self.rules.values()],
            "yields": {name: astuple(each) for name, each in self._yields.items()},
            "votes": {name: astuple(each) for name, each in self._parameters.votes.items()},
            "names": [self._shapes.sections, self._shapes.subdomains, self._shapes.endings],
        }

    @classmethod
    def from_json(cls, domain: str, state: dict[str, Any]) -> "SiteTraps":
        rules = (Rule(domain, *fields) for fields in state["rules"])
        site = cls(domain, {(rule.kind, rule.subject): rule for rule in rules})
        site._yields = {name: _Yield(*each) for name, each in state["yields"].items()}
        site._parameters = Parameters({name: Votes(*each) for name, each in state["votes"].items()})
        site._shapes = Shapes(domain, *state["names"])
        return site

    def variant(self, url: str) -> tuple[str, Rule | None] | None:
        """If the site has idle parameters, the URL without them, and the rule of one in it."""
        rules = {n: r for n in self._parameters.idle if (r := self._in_force(PARAMETER, n))}
        if not rules:
            return None
        parts = Parts.of(url)
        used = (rules[name] for name, _ in parts.parameters if name in rules)
        return str(parts.without(list(rules))), next(used, None)

    def advise(self, url: str, lineage: Lineage, *, is_known_variant: bool = False) -> Advice:
        if is_known_variant and (variant := self.variant(url)) and variant[1]:
            return self._by_rule(variant[1])
        parts = Parts.of(url).without(self._parameters.idle)
        shape = self._shapes.of(parts)
        own, family = (self._yields.get(name, _Yield()) for name in (shape.pattern, shape.family))
        if not _is_chained(parts, lineage):
            rule = self._in_force(COPIES, shape.pattern)
            return self._by_rule(rule) if rule else Advice(is_suspect=own.copies >= SUSPECT)
        # A part of the site may have good shapes beside its trap.
        if own.yields > 2 and own.streak < min(5 * own.yields, own.proof(_least_proof(shape))):
            return Advice(is_suspect=own.streak >= SUSPECT)
        rule = self._in_force(CHAIN, shape.family)
        return self._by_rule(rule) if rule else Advice(is_suspect=family.streak >= SUSPECT)

    def observe(
        self,
        url: str,
        text: PageText,
        lineage: Lineage,
        canonical: str | None = None,
        task: str = "",
    ) -> tuple[Lineage, list[Rule]]:
        """Return the lineage of the page's links, and the rules that it has proved."""
        parts = Parts.of(url)
        if self._is_second_reading(url, parts, task):
            return Lineage(), []
        self._shapes.learn(parts)
        shape = self._shape(parts)
        known = set(self.rules)
        novelty = self._text.take(text, parts, shape.pattern)
        self._parameters.learn(parts, text, novelty, Parts.of(canonical) if canonical else None)
        self._review_parameters(url, parts)
        parts = parts.without(self._parameters.idle)
        ancestors = lineage.shapes
        is_chained = _is_chained(parts, lineage)
        is_endless = REPEATS in shape.family or shape.family.startswith("*")
        if novelty in (Novelty.MIX, Novelty.ECHO) and parts.may_name_an_item and not is_endless:
            own = self._yield_of(shape.pattern)
            if all(family != shape.family for family, _ in ancestors):
                own.items += 1
            if own.items >= CATALOGUE:
                novelty = Novelty.NEW
        if novelty is Novelty.NEW:
            self._yielded(shape, is_chained=is_chained)
            for family, pattern in ancestors:
                if pattern != shape.pattern:
                    self._yielded(Shape(family, pattern), is_chained=True)
            following = Lineage()
        else:
            self._was_barren(url, shape, novelty, is_chained=is_chained)
            others = [each for each in ancestors if each[1] != shape.pattern]
            following = Lineage(lineage.length + 1, [*others, list(shape[:2])][-ANCESTORS:])
        return following, [rule for key, rule in self.rules.items() if key not in known]

    def _is_second_reading(self, url: str, parts: Parts, task: str) -> bool:
        """Whether the page has been read before, as by another task. It is no copy of itself."""
        page = str(parts.without(self._parameters.idle))
        is_ours, is_anyones = self._text.is_known("task", task, page), self._text.is_known(page)
        return self._text.is_known("url", url) or (is_anyones and not is_ours)

    def _shape(self, parts: Parts) -> Shape:
        return self._shapes.of(parts.without(self._parameters.idle))

    def _in_force(self, kind: str, subject: str) -> Rule | None:
        rule = self.rules.get((kind, subject))
        return rule if rule and self.judgements.get(rule.id) != CLEARED else None

    def _by_rule(self, rule: Rule) -> Advice:
        number = rule.skipped + rule.let_through + 1
        is_due = number >= FIRST_SAMPLE and number.bit_count() == 1
        return Advice(rule, is_sample=is_due and self.judgements.get(rule.id) != CONFIRMED)

    def _yield_of(self, name: str) -> _Yield:
        if name not in self._yields and len(self._yields) >= MOST_SHAPES:
            del self._yields[min(self._yields, key=lambda each: sum(astuple(self._yields[each])))]
        return self._yields.setdefault(name, _Yield())

    def _yielded(self, shape: Shape, *, is_chained: bool) -> None:
        own = self._yield_of(shape.pattern)
        if (CHAIN, shape.family) in self.rules and own.streak >= CHAIN_PROOF:
            if self._clears(CHAIN, shape.family):
                own.reset()
                self._yield_of(shape.family).reset()
            return
        if self._clears(COPIES, shape.pattern):
            own.reset()
        if is_chained and self._clears(CHAIN, shape.family):
            self._yield_of(shape.family).reset()

    def _clears(self, kind: str, subject: str) -> bool:
        """Count a good sample. One is not enough, as a trap seems new after a restart."""
        if (rule := self.rules.get((kind, subject))) is None:
            return True
        self._good_samples[subject] = self._good_samples.get(subject, 0) + 1
        if self._good_samples[subject] < CLEARING or self.judgements.get(rule.id) == CONFIRMED:
            return False
        del self.rules[kind, subject], self._good_samples[subject]
        return True

    def _was_barren(self, url: str, shape: Shape, novelty: Novelty, *, is_chained: bool) -> None:
        own = self._yield_of(shape.pattern)
        own.streak += 1
        if is_chained:
            family = self._yield_of(shape.family)
            family.streak += 1
            proof = family.proof(_least_proof(shape))
            self._weigh(CHAIN, shape.family, url, family.streak, proof)
        elif novelty is Novelty.NONE and own.yields <= FEW_YIELDS:
            own.copies += 1
            self._weigh(COPIES, shape.pattern, url, own.copies, COPIES_PROOF)
        else:
            own.copies = 0

    def _weigh(self, kind: str, subject: str, url: str, pages: int, proof: int) -> None:
        self._good_samples.pop(subject, None)
        if pages > proof - EXAMPLES and (kind, subject) not in self.rules:
            self._examples.setdefault(subject, []).append(for_log(url, 200))
            if pages >= proof and len(self.rules) < MOST_SHAPES:
                examples = self._examples.pop(subject)[-EXAMPLES:]
                self.rules[kind, subject] = Rule(self.domain, kind, subject, pages, examples)
            elif len(self._examples) > EXAMPLES * MOST_SHAPES or pages >= proof:
                self._examples.clear()

    def _review_parameters(self, url: str, parts: Parts) -> None:
        for name, _ in parts.parameters:
            votes = self._parameters.votes.get(name)
            rule = self.rules.get((PARAMETER, name))
            if votes and votes.is_idle and rule is None:
                rule = Rule(self.domain, PARAMETER, name, votes.same, [for_log(url, 200)])
                self.rules[PARAMETER, name] = rule
            elif votes and rule and not votes.is_idle and self.judgements.get(rule.id) != CONFIRMED:
                del self.rules[PARAMETER, name]


def _is_chained(parts: Parts, lineage: Lineage) -> bool:
    return bool(lineage.length) or (len(parts.parameters) >= MANY_PARAMETERS and not parts.has_date)


def _least_proof(shape: Shape) -> int:
    if shape.is_dated:
        return DATES_PROOF
    return REPEATS_PROOF if REPEATS in shape.family else CHAIN_PROOF
