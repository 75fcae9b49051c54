"""The answers that the command and the dashboard both give, as JSON data."""

import heapq
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from itertools import chain, islice
from typing import Any

from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings
from scrapy.utils.misc import build_from_crawler, load_object
from scrapy.utils.python import global_object_name

from ...common.masking import MASK, masked_data
from ...common.origins import Target, target_of_url
from ...features.traps.rules import Rule, list_rules
from ...frontier.records import Record
from ...frontier.status.queries import Explanation
from ...seeds.urls import seed_url
from ...tasks.progress import TaskProgress, list_tasks
from ..errors import CommandError, Misuse
from .editor import at_once, complete, each
from .job import Job
from .limits import limits_of
from .masked_urls import explain_from_log, urls_behind

_SETTING = "REQUEST_FINGERPRINTER_CLASS"


class Fingerprints:
    """Tells a URL's fingerprint as the job's crawl does."""

    def __init__(self, settings: BaseSettings) -> None:
        self._settings = settings

    def of(self, job: Job, text: str) -> tuple[str, bytes]:
        """Return the URL as a GET request has it, and that request's fingerprint.

        With no scheme, or with a mask, it is the one that the job knows.
        """
        if self._is_masked(job, text):
            text = _only_url_behind(job, text.strip())
        url, fingerprint = self._of(job, text)
        if "://" not in text and not _is_known(job, url, fingerprint):
            plain = self._of(job, url.replace("https", "http", 1))
            return plain if _is_known(job, *plain) else (url, fingerprint)
        return url, fingerprint

    def _of(self, job: Job, text: str) -> tuple[str, bytes]:
        try:
            request = Request(text.strip() if "://" in text else seed_url(text))
        except ValueError as error:
            raise Misuse(f"{text!r} cannot be requested: {error}.") from None
        try:
            fingerprinter = load_object(self._settings[_SETTING])
            self._check(job, global_object_name(fingerprinter))
            crawler = Crawler(Spider, self._settings.copy_to_dict())
            return request.url, build_from_crawler(fingerprinter, crawler).fingerprint(request)
        except CommandError:
            raise
        except Exception as error:  # The class is the project's own.
            raise CommandError(f"{_SETTING} gives no fingerprint for {text!r}: {error}") from error

    def explain(self, job: Job, text: str, entry_id: str | None = None) -> Explanation:
        """Of the requests behind a masked URL, it takes that of the log entry, or the first."""
        if self._is_masked(job, text):
            url = next(urls_behind(job, text.strip(), entry_id), None)
            if url is None:
                return explain_from_log(job, text.strip())
            text = url
        url, fingerprint = self.of(job, text)
        return complete(job.queries.why(url, target_of_url(url), fingerprint))

    def _is_masked(self, job: Job, text: str) -> bool:
        """A real URL may have asterisks too."""
        return MASK in text and "://" in text and not _is_known(job, *self._of(job, text))

    def _check(self, job: Job, ours: str) -> None:
        # The job's class is not simply imported: reading a job runs no code that the job names.
        theirs = job.setup.get("fingerprinter", ours)
        if theirs != ours:
            raise CommandError(
                f"The job tells URLs apart with {theirs}, but {_SETTING} is {ours} here. "
                f"Run this in the job's project, or add -s {_SETTING}={theirs}."
            )


def _only_url_behind(job: Job, shown: str) -> str:
    urls = list(islice(urls_behind(job, shown), 2))
    if len(urls) != 1:
        found = "several requests" if urls else "no request that is queued or has failed"
        raise CommandError(f"{shown} is masked, and stands for {found}. Give the whole URL.")
    return urls[0]


def _is_known(job: Job, url: str, fingerprint: bytes) -> bool:
    return complete(job.queries.why(url, target_of_url(url), fingerprint)).status != "never_seen"


def host_detail(job: Job, target: Target, limit: int, skip: int = 0) -> dict[str, Any]:
    queues = job.known_queues(target)
    under_way = {url for snapshot in queues for url in snapshot.in_process}
    waiting = (r for r in chain.from_iterable(job.batches(target)) if r.url not in under_way)
    first = list(islice(waiting, skip, skip + limit + 1 if limit else None))
    now = job.archive.clock()
    return {
        "queues": queues,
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


def tasks_in(job: Job, state: str | None) -> Iterator[TaskProgress]:
    return (task for task in each(list_tasks(job.archive, at_once)) if state in (None, task.state))


def task_facts(task: TaskProgress) -> dict[str, Any]:
    return {**asdict(task), "open": task.open}


def rules_in(job: Job) -> Iterator[Rule]:
    return each(list_rules(job.archive, at_once))


def top_rules(job: Job, limit: int) -> tuple[list[Rule], bool]:
    """Those that have met most requests, and whether there are more. A limit of 0 is none."""
    room = limit + 1 if limit else sys.maxsize
    rules = heapq.nlargest(room, rules_in(job), key=lambda rule: rule.skipped + rule.let_through)
    return rules[: limit or None], 0 < limit < len(rules)


def rule_facts(rule: Rule) -> dict[str, Any]:
    return {"id": rule.id, "name": rule.name, "evidence": rule.evidence, **asdict(rule)}


def to_json(data: Any) -> str:
    """Masked, and in ASCII, so that it has no control characters."""
    return json.dumps(masked_data(data))
