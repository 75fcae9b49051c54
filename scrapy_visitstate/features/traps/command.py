"""``patterns`` lists the shapes of a job's URLs. ``traps`` lists its traps, and takes verdicts."""

import heapq
import sys
from collections.abc import Iterable
from dataclasses import asdict
from itertools import islice
from typing import Any

from ...common.origins import parse_target
from ...common.text import plural, printable
from ...control.cli.arguments import LIMIT, TIMEOUT
from ...control.cli.orders import give
from ...control.cli.subcommand import Argument, Call, sub_command
from ...control.errors import CommandError, Misuse
from ...control.job.editor import at_once, each
from ...control.job.job import Job, open_job
from ...control.job.status import ReportPart, StatusPart
from .orders import JudgeTrap
from .stored import CLEARED, CONFIRMED, Pattern, list_floods, list_patterns, list_rules, rule_name

HEADINGS = "Pattern", "Fetched", "New", "Queued", "Set aside", "State", "Example"
#: The dashboard asks often, so it reads only so many shapes beside those that flood.
GLANCE = 2000


@sub_command(
    "patterns",
    "list the shapes of the URLs, and how much each has brought",
    arguments=[Argument("--host", help="only those of this host's site"), LIMIT],
)
def patterns(call: Call) -> None:
    host = call.options.host and parse_target(call.options.host).host
    with open_job(call.backend) as job:
        found, has_more = _top(each(list_patterns(job.archive, at_once, host)), call.options.limit)

    def show() -> None:
        for pattern in found:  # In a table, a terminal would break the patterns, to be copied.
            counts = {"fetched": pattern.fetched, "new": pattern.new, "queued": pattern.queued}
            words = [f"{count:,} {name}" for name, count in counts.items()]
            if pattern.skipped:
                words.append(f"{pattern.skipped:,} set aside")
            call.terminal.write(printable(pattern.pattern, 2000))
            call.terminal.say(f"  {', '.join(filter(None, [*words, pattern.state]))}")
            call.terminal.write(f"  for example {pattern.example}")
        if has_more:
            call.terminal.say_there_are_more()

    call.answer(found, show if found else "The job has no patterns.")


@sub_command(
    "traps",
    "list the crawler traps that were found, and clear or confirm one",
    arguments=[
        LIMIT,
        Argument("--clear", metavar="RULE", help="it is no trap: fetch its URLs"),
        Argument("--confirm", metavar="RULE", help="skip it, even if the crawl only warns"),
        TIMEOUT,
    ],
)
def traps(call: Call) -> None:
    options = call.options
    if options.clear and options.confirm:
        raise Misuse("Give either --clear or --confirm.")
    if options.clear or options.confirm:
        _judge(call, options.clear or options.confirm, CLEARED if options.clear else CONFIRMED)
        return
    with open_job(call.backend) as job:
        rules, has_more = _top(each(list_rules(job.archive, at_once)), options.limit)

    def show() -> None:
        for rule in rules:
            call.terminal.facts(
                [
                    ("Rule", f"{rule.id}: {rule.pattern}"),
                    ("Evidence", rule.evidence),
                    ("Example", rule.example),
                    ("Skipped", rule.skipped),
                    ("Verdict", rule.verdict),
                ]
            )
            call.terminal.say()
        if has_more:
            call.terminal.say_there_are_more()

    facts = [_rule_facts(rule) for rule in rules]
    call.answer(facts, show if rules else "No URL pattern is a trap at present.")


def _judge(call: Call, wanted: str, verdict: str) -> None:
    with open_job(call.backend) as job:
        rules = each(list_rules(job.archive, at_once))
        rule = next((one for one in rules if one.id == wanted.strip().lower()), None)
        if rule is None:
            raise CommandError(f"There is no rule {wanted!r}. scrapy visitstate traps lists them.")
        give(call, job, JudgeTrap(None, [rule.domain, rule.pattern, verdict]))
    text = f"The {rule_name(rule.pattern)}, is {verdict}."
    if verdict == CLEARED:
        text += " To fetch what it has skipped, run scrapy visitstate retry --outcome trap."
    call.answer(_rule_facts(rule) | {"verdict": verdict}, text)


def status_part(job: Job) -> StatusPart:
    floods = [one for one in each(list_floods(job.archive, at_once)) if one.state and one.queued]
    queued = sum(one.queued for one in floods)
    if not floods:
        return StatusPart("Floods", "", {"flooding": 0})
    worst = max(floods, key=lambda one: one.queued).pattern
    text = f"{plural(queued, 'queued request')} in shapes that bring nothing new, such as {worst}"
    advice = "See scrapy visitstate patterns, and exclude what you do not need"
    return StatusPart("Floods", text, {"flooding": queued}, queued, advice)


def report_part(job: Job, host: str | None, limit: int) -> ReportPart:
    found, has_more = _top(each(list_patterns(job.archive, at_once, host)), limit)
    rows = [(p.pattern, p.fetched, p.new, p.queued, p.skipped, p.state, p.example) for p in found]
    return ReportPart("patterns", found, "URL patterns in the whole job", HEADINGS, rows, has_more)


def dashboard_panels(job: Job, rows: int) -> dict[str, Any]:
    rules, has_more = _top(each(list_rules(job.archive, at_once)), rows)
    glanced = list(islice(each(list_patterns(job.archive, at_once)), GLANCE))
    found, has_others = _top({*glanced, *each(list_floods(job.archive, at_once))}, rows)
    return {
        "traps": {"rules": [_rule_facts(rule) for rule in rules], "has_more": has_more},
        "patterns": {"rows": found, "has_more": has_others},
    }


def _top(found: Iterable[Pattern], limit: int) -> tuple[list[Pattern], bool]:
    """Return those with most requests, and whether there are more. 0 is no limit."""
    room = limit + 1 if limit else sys.maxsize
    top = heapq.nsmallest(room, found, key=lambda p: (-p.fetched - p.queued - p.skipped, p.pattern))
    return top[: limit or None], 0 < limit < len(top)


def _rule_facts(rule: Pattern) -> dict[str, Any]:
    shown = {"name": rule.pattern, "evidence": rule.evidence, "examples": [rule.example]}
    return asdict(rule) | shown


COMMANDS = [patterns, traps]
