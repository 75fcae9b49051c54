"""``traps``: lists the rules that the crawl has learned, and takes the operator's verdicts."""

from ...features.traps.orders import JudgeTrap
from ...features.traps.rules import CLEARED, CONFIRMED
from ..errors import CommandError, Misuse
from ..job.answers import rule_facts, rules_in, top_rules
from ..job.job import open_job
from .orders import give
from .terminal import Call


def traps(call: Call) -> None:
    options = call.options
    if options.clear and options.confirm:
        raise Misuse("Give either --clear or --confirm.")
    if options.clear or options.confirm:
        _judge(call, options.clear or options.confirm, CLEARED if options.clear else CONFIRMED)
        return
    with open_job(call.backend) as job:
        rules, has_more = top_rules(job, options.limit)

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
            call.terminal.say("There are more. --limit 0 shows all.", "dim")

    call.answer([*map(rule_facts, rules)], show if rules else "The crawl has found no trap.")


def _judge(call: Call, wanted: str, verdict: str) -> None:
    with open_job(call.backend) as job:
        rule = next((each for each in rules_in(job) if each.id == wanted.strip().lower()), None)
        if rule is None:
            raise CommandError(f"There is no rule {wanted!r}. scrapy visitstate traps lists them.")
        give(call, job, JudgeTrap(None, [rule.domain, rule.id, verdict]))
    rule.verdict = verdict
    again = " To fetch what it has skipped, run scrapy visitstate retry --outcome trap."
    call.answer(rule_facts(rule), f"The {rule}, is {verdict}.{again * (verdict == CLEARED)}")
