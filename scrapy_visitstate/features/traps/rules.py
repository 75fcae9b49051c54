"""The rules that a crawl has learned, as they are stored and as anyone may read them."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from ...common.text import digest_of
from ...frontier.store import Archive, Await
from ...frontier.tables import ReadOnlyTable

#: The table of what has been learned, by registered domain.
TRAPS = "traps"
#: The table of the rules that the operator has cleared or confirmed, by domain and then by id.
JUDGEMENTS = "trap verdicts"
#: Among the store's counters. While it is 0, there is nothing to read.
HAS_TRAPS = "sites_with_traps"
CHAIN, COPIES, PARAMETER = "chain", "copies", "parameter"
CLEARED, CONFIRMED = "cleared", "confirmed"


@dataclass
class Rule:
    domain: str
    kind: str
    #: A shape of URLs, or a parameter's name.
    subject: str
    #: The pages that have shown it.
    pages: int
    examples: list[str] = field(default_factory=list)
    #: The requests that it has refused, and those that it has let through while in force.
    skipped: int = 0
    let_through: int = 0
    #: CLEARED or CONFIRMED, if the operator has judged it. Users see it under this name.
    verdict: str | None = None

    @property
    def id(self) -> str:
        return digest_of(f"{self.domain} {self.kind} {self.subject}")[:6]

    @property
    def evidence(self) -> str:
        return {
            CHAIN: "{} pages in a row had no new text, and neither had the pages that led to them",
            COPIES: "{} pages in a row were copies of pages that were seen before",
            PARAMETER: "{} pages were the same whatever its value",
        }[self.kind].format(self.pages)

    @property
    def name(self) -> str:
        is_parameter = self.kind == PARAMETER
        return f"the parameter {self.subject} on {self.domain}" if is_parameter else self.subject

    def __str__(self) -> str:
        return f"rule {self.id}, {self.name}"


async def list_rules(archive: Archive, wait: Await) -> AsyncIterator[Rule]:
    table = ReadOnlyTable(archive, JUDGEMENTS)
    async for domain, site in ReadOnlyTable(archive, TRAPS).items(wait):
        async with table.loaded([domain], wait):
            judgements = table.get(domain, {})
        for fields in site["rules"]:
            rule = Rule(domain, *fields)
            rule.verdict = judgements.get(rule.id)
            yield rule
