"""The changes to stored values that the migrations of both SQL stores make."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..common.masking import masked
from .log_columns import join_url, split_url, url_hash

#: The rows that a migration reads at a time.
PAGE = 5000
#: The columns of the crawl log that hold URLs, or are worked out from them.
LOG_TEXTS = "prefix, host, rest, url_hash, found_on, redirect, detail"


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
