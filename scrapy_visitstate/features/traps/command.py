"""``traps``: lists the rules that the crawl has learned, and takes the operator's verdicts."""

import heapq
import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from ...control.cli.arguments import LIMIT, TIMEOUT
from ...control.cli.orders import give
from ...control.cli.subcommand import Argument, Call, sub_command
from ...control.errors import CommandError, Misuse
from ...control.job.editor import at_once, each
from ...control.job.job import Job, open_job
from .orders import JudgeTrap
from .rules import CLEARED, CONFIRMED, Rule, list_rules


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
        rules, has_more = _top_rules(job, options.limit)

    def show() -> None:
        for rule in rules:
            call.terminal.facts(
                [
                    ("Rule", f"{rule.id}: {rule.name}"),
                    ("Evidence", rule.evidence),
                    *(("Example", url) for url in rule.examples),
                    ("Skipped", rule.skipped),
                    ("Let through", rule.let_through or None),
                    ("Verdict", rule.verdict),
                ]
            )
            call.terminal.say()
        if has_more:
            call.terminal.say_there_are_more()

    facts = [_rule_facts(rule) for rule in rules]
    call.answer(facts, show if rules else "The crawl has found no trap.")


def _judge(call: Call, wanted: str, verdict: str) -> None:
    with open_job(call.backend) as job:
        rule = next((one for one in _rules_in(job) if one.id == wanted.strip().lower()), None)
        if rule is None:
            raise CommandError(f"There is no rule {wanted!r}. scrapy visitstate traps lists them.")
        give(call, job, JudgeTrap(None, [rule.domain, rule.id, verdict]))
    rule.verdict = verdict
    text = f"The {rule}, is {verdict}."
    if verdict == CLEARED:
        text += " To fetch what it has skipped, run scrapy visitstate retry --outcome trap."
    call.answer(_rule_facts(rule), text)


def dashboard_panels(job: Job, rows: int) -> dict[str, Any]:
    rules, has_more = _top_rules(job, rows)
    return {"traps": {"rules": [_rule_facts(rule) for rule in rules], "has_more": has_more}}


def _rules_in(job: Job) -> Iterator[Rule]:
    return each(list_rules(job.archive, at_once))


def _top_rules(job: Job, limit: int) -> tuple[list[Rule], bool]:
    """Return the rules that have met most requests, and whether there are more. 0 is no limit."""
    room = limit + 1 if limit else sys.maxsize
    rules = heapq.nlargest(room, _rules_in(job), key=lambda rule: rule.skipped + rule.let_through)
    return rules[: limit or None], 0 < limit < len(rules)


def _rule_facts(rule: Rule) -> dict[str, Any]:
    return {"id": rule.id, "name": rule.name, "evidence": rule.evidence, **asdict(rule)}


COMMANDS = [traps]
