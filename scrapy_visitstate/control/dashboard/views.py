"""The data behind each of the page's views."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any

from ...common.origins import Target
from ...feature_list import feature_modules
from ...frontier.crawl_log import LogEntry, LogFilter, parse_outcome, parse_status
from ...frontier.outcomes import FAILED
from ...frontier.status.live import CONDITIONS, TROUBLES
from ...stores.backend import Backend
from ..errors import Misuse
from ..job import wording
from ..job.answers import explained, host_detail
from ..job.fingerprints import Fingerprints
from ..job.hosts import SORTS, STATES, find_hosts, read_search, read_url_search
from ..job.job import Job, open_job
from ..job.remedies import remark_on
from ..job.rows import host_rows
from ..job.status import Status, history, read_status
from .orders import words_of

Question = Mapping[str, str]
#: The rows of a panel of the overview, and of a page of a list.
PANEL_ROWS, PAGE_ROWS, LAST_PAGE = 8, 25, 400
#: A host's pace is drawn from so many of its latest entries, in so many steps at most.
_PACE_ENTRIES, _PACE_STEPS = 3000, 60
#: However many pages are open, overviews take at most this share of the time.
_SHARE = 0.1
_LONGEST_PAUSE = 60.0


class Views:
    def __init__(
        self, backend: Backend, fingerprints: Fingerprints, run: Callable[[str, list[str]], str]
    ) -> None:
        """``run`` takes a sub-command's name and arguments, and returns what that says."""
        self._run = run
        self._backend = backend
        self._fingerprints = fingerprints
        self._lock = threading.Lock()
        self._latest: tuple[Status, dict[str, Any]] | None = None
        self._expires = 0.0
        #: How many orders have been given, now and when the latest was read.
        self._orders = self._orders_read = 0

    def status(self) -> Status:
        return self._read_if_stale()[0]

    def overview(self, _: Question) -> dict[str, Any]:
        return self._read_if_stale()[1]

    def hosts(self, question: Question) -> dict[str, Any]:
        search, port = read_search(question.get("q", ""))
        state, sort = question.get("state", ""), question.get("sort", SORTS[0])
        if state not in ("", "trouble", *STATES) or sort not in SORTS:
            raise Misuse(f"The states are {', '.join(STATES)}, and the sorts {', '.join(SORTS)}.")
        states: Sequence[str] = [state] if state else []
        if state == "trouble":
            states = TROUBLES
        search, skip = search._replace(states=states, sort=sort), (_page(question) - 1) * PAGE_ROWS
        with open_job(self._backend) as job:
            found = find_hosts(job, search, PAGE_ROWS + 1, skip=skip, port=port)
        return {"queues": found[:PAGE_ROWS], "has_more": len(found) > PAGE_ROWS}

    def host(self, question: Question) -> dict[str, Any]:
        with open_job(self._backend) as job:
            target = job.resolve(question.get("q", ""))
            detail = host_detail(job, target, PAGE_ROWS, skip=(_page(question) - 1) * PAGE_ROWS)
            newest = job.log(LogFilter().within(target), newest_first=True, batch=_PACE_ENTRIES)
            entries = list(islice(newest, _PACE_ENTRIES))
            pace = _pace(entries, job.archive.date(), until_now=job.condition == "running")
            return {**detail, "log": entries[:PAGE_ROWS], "pace": pace, "note": job.log_gap}

    def failed(self, question: Question) -> dict[str, Any]:
        skip = (_page(question) - 1) * PAGE_ROWS
        with open_job(self._backend) as job:
            chosen = _failed_filter(job, question)
            newest = job.log(chosen, newest_first=True, batch=skip + PAGE_ROWS + 1)
            found = list(islice(newest, skip, skip + PAGE_ROWS + 1))
            has_more = len(found) > PAGE_ROWS
            return {"entries": found[:PAGE_ROWS], "has_more": has_more, "note": job.log_gap}

    def why(self, question: Question) -> dict[str, Any]:
        with open_job(self._backend) as job:
            url, entry = question.get("q", ""), question.get("entry")
            found = self._fingerprints.explain(job, url, entry)
            queues = host_rows(job, [found.queue] if found.queue else [])
            return explained(found, remark_on(job, found)) | {"queues": queues}

    def find(self, question: Question) -> dict[str, Any]:
        """Name the view for what has been typed in the box."""
        with open_job(self._backend) as job:
            is_url = self._fingerprints.is_url(job, question.get("q", ""))
        return {"view": "why" if is_url else "hosts"}

    def order(self, fields: Question) -> dict[str, Any]:
        """Run a sub-command. Return what it says, and the line that would do the same."""
        name, words = words_of(fields)
        try:
            text = self._run(name, words)
        finally:
            self._orders += 1
        with open_job(self._backend) as job:
            return {"text": text, "command": job.command(name, *words)}

    def _read_if_stale(self) -> tuple[Status, dict[str, Any]]:
        """Return the latest status and overview, which all pages and scrapers share."""
        with self._lock:
            is_stale = time.monotonic() >= self._expires or self._orders != self._orders_read
            if self._latest is None or is_stale:
                self._orders_read = self._orders
                began = time.monotonic()  # Not this thread's time: a database may do the work.
                with open_job(self._backend) as job:
                    status = read_status(job)
                    self._latest = status, _overview(job, status)
                self._expires = began + min((time.monotonic() - began) / _SHARE, _LONGEST_PAUSE)
            return self._latest


def _overview(job: Job, status: Status) -> dict[str, Any]:
    now = job.archive.clock()
    by_trouble = [
        [
            queue
            for name in job.archive.newest_troubled(trouble, PANEL_ROWS)
            for queue in job.listed(Target(name))
            if queue.condition in TROUBLES
        ]
        for trouble in TROUBLES
    ]
    # Each kind of trouble gets a row before any gets a second.
    turns = [(turn, queue) for queues in by_trouble for turn, queue in enumerate(queues)]
    troubled = [queue for _, queue in sorted(turns, key=lambda pair: pair[0])[:PANEL_ROWS]]
    overview = {
        "status": status.as_data(),
        "words": {
            "state": wording.state_of(status),
            "tone": wording.tone_of(status),
            "finish": wording.finish_remark(status),
            "no_bottleneck": wording.without_bottleneck(status),
            "causes": [wording.cause_of_bound(bound) for bound in status.bounds],
        },
        "names": {"conditions": CONDITIONS, "troubles": TROUBLES, "failed": FAILED},
        "history": [point._replace(time=round(point.time - now, 2)) for point in history(job)],
        "troubled": host_rows(job, troubled),
    }
    for module in feature_modules("command"):
        if hasattr(module, "dashboard_panels"):
            overview.update(module.dashboard_panels(job, PANEL_ROWS))
    return overview


def _failed_filter(job: Job, question: Question) -> LogFilter:
    status, outcome, host = (
        question.get(each, "").strip() for each in ("status", "outcome", "host")
    )
    try:
        return LogFilter(
            statuses=tuple(map(parse_status, status.split(","))) if status else (),
            outcomes=parse_outcome(outcome or "failed"),
            only_final=True,
            search=read_url_search(question.get("q", "")),
        ).within(job.resolve(host) if host else None)
    except ValueError as error:
        raise Misuse(f"{error}.") from None


def _page(question: Question) -> int:
    text = question.get("page", "1")
    if not (text.isascii() and text.isdigit() and len(text) < 9 and 1 <= int(text) <= LAST_PAGE):
        raise Misuse(f"Lists have up to {LAST_PAGE} pages. Narrow the search, or use the command.")
    return int(text)


def _pace(entries: list[LogEntry], now: float, *, until_now: bool) -> list[tuple[float, float]]:
    """Return the points of a chart: seconds from now, and fetches per second."""
    starts = [entry.start - now for entry in entries if entry.duration is not None]
    if len(starts) < 2:
        return []
    first, last = min(starts), 0.0 if until_now else max(starts)
    steps = max(1, min(_PACE_STEPS, len(starts) // 8))
    step = (last - first) / steps or 1.0
    counts = Counter(
        min(int((start - first) / step), steps - 1) for start in starts if start > first
    )
    return [(first + step * n, counts[max(0, n - 1)] / step) for n in range(steps + 1)]
