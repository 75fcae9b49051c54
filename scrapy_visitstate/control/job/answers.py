"""The answers that the command and the dashboard both give, as JSON data."""

import json
from dataclasses import asdict
from itertools import chain, islice
from typing import Any

from ...common.masking import masked_data
from ...common.origins import Target
from ...frontier.records import Record
from ...frontier.status.explanation import Explanation
from .job import Job
from .limits import limits_of
from .rows import host_rows


def host_detail(job: Job, target: Target, limit: int, skip: int = 0) -> dict[str, Any]:
    queues = job.known_queues(target)
    under_way = {url for snapshot in queues for url in snapshot.in_process}
    waiting = (r for r in chain.from_iterable(job.batches(target)) if r.url not in under_way)
    first = list(islice(waiting, skip, skip + limit + 1 if limit else None))
    now = job.archive.clock()
    return {
        "queues": host_rows(job, queues),
        "requests": [request_facts(record, now) for record in first[: limit or None]],
        "has_more": 0 < limit < len(first),
        "limits": limits_of(job, queues[0]),
    }


def request_facts(record: Record, now: float) -> dict[str, Any]:
    return {
        "url": record.url,
        "priority": record.priority,
        "due_in": round(max(0.0, record.not_before - now), 1) if record.not_before else None,
        "failures": list(record.failures),
    }


def explained(explanation: Explanation, note: str = "") -> dict[str, Any]:
    return {**asdict(explanation), "text": str(explanation), "note": note}


def to_json(data: Any) -> str:
    """Encode the data with its secrets masked, and in ASCII, so with no control characters."""
    return json.dumps(masked_data(data))
