"""Empties a crawl for a fresh start. The caller has locked its row, and no worker is running."""

import json
from collections import Counter
from collections.abc import Callable
from typing import Any

from ...frontier.fresh_start import DROPPED_ROWS, KEPT_TABLES, fresh_counters, fresh_host
from ...frontier.tables import SUMMARY_TABLE
from .. import host_index
from .session import Session

_SAVED = f"trouble, state, {host_index.COLUMNS}"
#: For ``Session.run_on``, with the rows of ``host_row``.
HOST_ROW = f"name text, trouble text, state text, {host_index.TYPES}"
SAVE_HOSTS = f"UPDATE hosts SET ({_SAVED}) = (given.{_SAVED.replace(', ', ', given.')}) FROM given"


def host_row(name: str, state: dict[str, Any]) -> tuple[Any, ...]:
    text = json.dumps(state, separators=(",", ":"))
    return name, state.get("trouble"), text, *host_index.facts_of(state)


def rewrite_hosts(db: Session, change: Callable[[str], dict[str, Any]]) -> None:
    """``change`` takes the JSON of a saved host."""
    read = """
        SELECT id, name, state FROM hosts WHERE id > %(after)s AND state IS NOT NULL
        ORDER BY id LIMIT 5000
    """
    after = 0
    while page := db.run(read, after=after):
        after, rows = page[-1][0], [host_row(name, change(state)) for _, name, state in page]
        db.run_on(HOST_ROW, rows, f"{SAVE_HOSTS} WHERE hosts.name = given.name")


def start_afresh(db: Session) -> None:
    db.run("SET LOCAL lock_timeout = 0")
    db.run("TRUNCATE requests, seen, log, mail, holds")
    db.run(
        """
        DELETE FROM notes WHERE book <> ALL(%(tables)s)
        OR (book = %(summaries)s AND key = ANY(%(dropped)s))
        """,
        tables=list(KEPT_TABLES),
        summaries=SUMMARY_TABLE,
        dropped=[key.encode() for key in DROPPED_ROWS],
    )
    for table in ("entries", "hosts"):
        db.run(f"UPDATE {table} SET due = NULL, worker = 0 WHERE due IS NOT NULL OR worker <> 0")
    counters = fresh_counters(Counter(json.loads(db.one("SELECT counters FROM crawl"))))
    rewrite_hosts(db, lambda state: fresh_host(state, counters))
    db.run("UPDATE crawl SET counters = %(text)s, has_stopped = true", text=json.dumps(counters))
