"""The options that choose URLs and entries of the crawl log."""

import re
from argparse import Namespace
from string import punctuation
from urllib.parse import quote

from ...core.crawl_log import LogFilter
from ...core.origins import normalize_pattern, target_of_url
from ..errors import Misuse
from ..job.job import Job


def log_filter(options: Namespace, job: Job) -> LogFilter:
    pattern = options.match and spelled_as_request(options.match)
    # A pattern that names its host need not be tried on the others.
    is_one_host = pattern and re.match(r"https?://[^/*@]+/", pattern)
    since, until = (
        moment and moment(job.archive.date()) for moment in (options.since, options.until)
    )
    return LogFilter(
        host=(target_of_url(pattern).host or None) if is_one_host else None,
        statuses=tuple(options.status or ()),
        outcomes=tuple(each for named in options.outcome or () for each in named),
        pattern=pattern,
        task=options.task,
        since=since,
        until=until,
        only_final=getattr(options, "final", False),
    ).within(options.host)


def spelled_as_request(glob: str) -> str:
    """Only ``*`` is special in it. It is spelled as ``Request`` would."""
    glob = re.sub(r"(?<=://)[^/:?#]+", lambda host: _host_pattern(host[0]), glob, count=1)
    return quote(glob, safe=punctuation, errors="replace")


def pattern_hint(pattern: str | None) -> str:
    """For when nothing has matched."""
    if not pattern or pattern.startswith(("*", "http")):
        return ""
    return f" A pattern must match the whole URL, as '*{pattern.rstrip('*')}*' would."


def _host_pattern(text: str) -> str:
    try:
        return text if text.isascii() else normalize_pattern(text)
    except ValueError as error:
        raise Misuse(f"{text!r} cannot match a host: {error}.") from None
