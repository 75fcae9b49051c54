"""The changes to stored values that the migrations of both SQL stores make."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..common.masking import masked
from ..common.text import digest_of
from .log_columns import join_url, split_url, url_hash

#: The rows that a migration reads at a time.
PAGE = 5000
#: The columns of the crawl log that hold URLs, or are worked out from them.
LOG_TEXTS = "prefix, host, rest, url_hash, found_on, redirect, detail"
#: Chooses the rows in which format 2 kept what it knew of traps.
TRAP_ROWS = "book IN ('traps', 'trap verdicts')"


def mask_log_rows(rows: Iterable[Sequence[Any]]) -> Iterator[tuple[Any, ...]]:
    """Yield the rows that have a secret in them, masked. Each has ``LOG_TEXTS``, then its id.

    Format 2 took fewer names for secret, and an entry is found by the hash of its masked URL.
    """
    for prefix, host, rest, _, *others, number in rows:
        texts = [join_url(prefix, host, rest), *others]
        masked_texts = [text and masked(text) for text in texts]
        if masked_texts != texts:
            url, found_on, redirect, detail = masked_texts
            new_prefix, new_rest = split_url(url, host)
            yield new_prefix, host, new_rest, url_hash(url), found_on, redirect, detail, number


def complete_task_rows(rows: Iterable[Sequence[Any]]) -> Iterator[tuple[str, Any]]:
    """Yield the tasks that lack a counter, with it at 0. Each row has the JSON, then its key.

    Format 1 had neither of these counters.
    """
    for text, key in rows:
        task = json.loads(text)
        counters = {"reachable": 0, "redirected": 0} | task["counters"]
        if counters != task["counters"]:
            yield json.dumps(task | {"counters": counters}, separators=(",", ":")), key


def convert_trap_rows(rows: Iterable[Sequence[Any]]) -> Iterator[tuple[str, str, str]]:
    """Yield the rows that replace ``TRAP_ROWS``. Each has its table, its key and its JSON.

    Format 2 had rules, and verdicts by their ids. Each rule becomes a shape of its own.
    """
    old = {(table, domain): json.loads(text) for table, domain, text in rows}
    for (table, domain), site in old.items():
        if table != "traps" or not site["rules"]:
            continue
        judged, verdicts, shapes = old.get(("trap verdicts", domain), {}), {}, []
        for kind, subject, pages, examples, skipped, _ in site["rules"]:
            pattern = _pattern_of_rule(domain, kind, subject)
            counts = [pages, 0, pages, 0, True, skipped, True, 0, 0, 0]
            shapes.append([pattern, examples[0], *counts, [[0] * 5] * 3])
            if verdict := judged.get(digest_of(f"{domain} {kind} {subject}")[:6]):
                verdicts[pattern] = verdict
        yield (
            "shapes",
            domain,
            json.dumps({"shapes": shapes, "names": [], "state": [0, 0, 0, True, []]}),
        )
        yield "flooded sites", domain, "true"
        yield "trap verdicts", domain, json.dumps(verdicts)


def _pattern_of_rule(domain: str, kind: str, subject: str) -> str:
    """Spell a rule's subject, such as ``a.test/shop/*?sort&page``, with asterisks."""
    if kind == "parameter":
        return f"*{domain}*{subject}=*"
    place, _, query = subject.partition(" ")[0].partition("?")
    host, slash, path = place.partition("/")
    names = "".join(f"*{name}=" for name in query.split("&")[:1] if name)
    return re.sub(r"\*+", "*", f"*://{host}*{slash}{path.replace('…', '*')}{names}*")
