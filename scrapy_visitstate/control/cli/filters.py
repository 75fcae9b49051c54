"""The options that choose URLs and entries of the crawl log."""

import re
from argparse import Namespace

from ...common.masking import masked
from ...common.origins import target_of_url
from ...frontier.crawl_log import LogFilter
from ...frontier.runs import runs_of
from ..errors import CommandError
from ..job.hosts import read_url_pattern
from ..job.job import Job


def log_filter(options: Namespace, job: Job) -> LogFilter:
    pattern = options.match and read_url_pattern(options.match)
    # A pattern that names its host need not be tried on the others.
    is_one_host = pattern and re.match(r"https?://[^/*@]+/", pattern)
    since, until = (
        moment and moment(job.archive.date()) for moment in (options.since, options.until)
    )
    if options.run is not None:
        began, ended = _span_of_run(job, options.run)
        since = max(since or began, began)
        until = min(filter(None, (until, ended)), default=None)
    return LogFilter(
        host=(target_of_url(pattern).host or None) if is_one_host else None,
        statuses=tuple(options.status or ()),
        outcomes=tuple(each for named in options.outcome or () for each in named),
        pattern=pattern,
        task=options.task and masked(options.task),
        since=since,
        until=until,
        only_final=getattr(options, "final", False),
        changes=tuple(getattr(options, "change", None) or ()),
    ).within(options.host)


def pattern_hint(pattern: str | None) -> str:
    """For when nothing has matched."""
    if not pattern or pattern.startswith(("*", "http")):
        return ""
    return f" A pattern must match the whole URL, as '*{pattern.rstrip('*')}*' would."


def _span_of_run(job: Job, number: int) -> tuple[float, float | None]:
    """From its start to that of the next."""
    runs = runs_of(job.archive)
    for run, following in zip(runs, [*runs[1:], None], strict=False):
        if run.number == number or (not number and following is None):
            return run.date, following and following.date
    known = f"runs {runs[0].number} to {runs[-1].number}" if runs else "no run"
    raise CommandError(f"The job has the times of {known}.")
