"""What a job keeps when it starts afresh: what it has learned of sites, and what it was ordered."""

import json
from collections import Counter
from typing import Any

from .hosts.record import Health, HostRecord
from .tables import ROUND, SUMMARY_TABLE, UNLOGGED

#: The tables whose rows stay. A store starts afresh before any feature is installed, so the
#: features' stored names are listed here.
KEPT_TABLES = (
    SUMMARY_TABLE,
    "feeds",
    "inbox",
    "cookies",
    "terms",
    "exclusions",
    "trap verdicts",
    "warc",
)
#: The keys of the rows that are deleted even from those tables.
DROPPED_ROWS = "summary", UNLOGGED, ROUND


def fresh_host(state: str, counters: Counter[str]) -> dict[str, Any]:
    """Return a saved host with its budget unspent and its failures forgotten, and count it."""
    record = HostRecord.from_json(json.loads(state))
    record.pages = 0
    record.display.live = {}
    for visit in record.visits.values():
        old = visit.health
        visit.last_queued = visit.last_dequeued = ""
        visit.robots.failures = 0
        # A site that has refused the crawler is still left alone for as long as it was to be.
        visit.health = old if old.purged_by_order else Health(not_before=old.not_before)
        counters["visit_states"] += 1
        if old.purged_by_order:
            counters["purged_visit_states"] += 1
        if visit.orders.frozen:
            counters["frozen_visit_states"] += 1
    return record.to_json()
