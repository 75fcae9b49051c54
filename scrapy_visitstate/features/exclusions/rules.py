"""The rules as they are stored, and which of them keeps a URL out."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, partial

from ...common.masking import masked
from ...common.patterns import regex_of, spell_url_pattern
from ...frontier.outcomes import Ending, Outcome
from ...frontier.records import INTERNAL, Place, Record
from ...frontier.status.explanation import Explanation
from ...frontier.store import Archive, Await, Then

#: It has a row for each rule, so that workers that add rules at once lose none.
TABLE = "exclusions"
#: The counter by which the workers of a shared crawl notice that the table has changed.
CHANGES = "exclusion_changes"
_ALL = 2**31 - 1
_URL_START = re.compile(r"\*|http.{0,3}\*|[^/*]+://.")


def read_pattern(text: str) -> str:
    """Spell a rule's pattern, or raise ValueError if it could match no URL."""
    if not isinstance(text, str):
        raise TypeError(f"The pattern must be a text such as '*/calendar/*', not {text!r}.")
    if not (text := text.strip()):
        raise ValueError("The pattern is empty. To exclude all URLs, write '*'.")
    if not _URL_START.match(pattern := spell_url_pattern(text)):
        raise ValueError(
            f"A pattern must match the whole URL, as '*{masked(text).rstrip('*')}*' would."
        )
    return pattern


class Rules:
    def __init__(self, patterns: Iterable[str] = ()) -> None:
        self.patterns = tuple(sorted(patterns))
        self._regexes = [(pattern, _compiled(pattern)) for pattern in self.patterns]

    def rule_for(self, url: str) -> str | None:
        """Return the first pattern that matches. A fragment is not sent, so it hides no URL."""
        sent, _, fragment = url.partition("#")
        if sent.endswith("/robots.txt") and sent.count("/") == 3:
            return None
        for pattern, regex in self._regexes:
            if regex.match(sent) or (fragment and regex.match(url)):
                return pattern
        return None

    def refusal(self, record: Record) -> Ending | None:
        pattern = None if record.queue.group == INTERNAL else self.rule_for(record.url)
        return None if pattern is None else Ending(Outcome.EXCLUDED, _by(pattern), Place.EXCLUDED)

    def excludes(self, record: Record) -> bool:
        return self.refusal(record) is not None

    def meant_by(self, pattern: str) -> list[str]:
        """Return the rule with this pattern, or else those that are shown so when masked."""
        if pattern in self.patterns:
            return [pattern]
        return [each for each in self.patterns if masked(each) == pattern]


def ask_for_rules(archive: Archive, then: Then[Rules]) -> None:
    archive.list_rows(TABLE, "", _ALL, lambda rows: then(Rules(json.loads(t) for _, t in rows)))


async def read_rules(archive: Archive, wait: Await) -> Rules:
    rules: Rules = await wait(partial(ask_for_rules, archive))
    return rules


async def name_the_rule(archive: Archive, wait: Await, found: Explanation) -> Explanation:
    """Have ``why`` name the rule that holds now, even before the URL has had its turn."""
    if found.status not in ("never_seen", "queued", Outcome.EXCLUDED.value):
        return found
    if (pattern := (await read_rules(archive, wait)).rule_for(found.url)) is None:
        return found
    if found.status == "never_seen":
        return replace(found, detail=f"it would be excluded {_by(pattern)}")
    return Explanation(found.url, Outcome.EXCLUDED.value, _by(pattern), queue=found.queue)


def _by(pattern: str) -> str:
    return f"by the rule {masked(pattern)}"


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(regex_of(pattern, has_masks=True))
