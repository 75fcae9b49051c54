"""Finds the request that a URL stands for, though it be masked or have no scheme."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice

from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings
from scrapy.utils.misc import build_from_crawler, load_object
from scrapy.utils.python import global_object_name

from ...common.masking import MASK
from ...common.origins import has_scheme, target_of_url
from ...frontier.outcomes import Outcome
from ...frontier.status.explanation import Explanation
from ...frontier.status.history import alike, attempts_at, chain_to, is_shown_as
from ...frontier.status.queries import BATCH
from ...seeds.urls import seed_url, unquoted
from ..errors import CommandError, Misuse
from .editor import at_once, complete
from .hosts import network_in
from .job import Job

_SETTING = "REQUEST_FINGERPRINTER_CLASS"


class Fingerprints:
    """Tells a URL's fingerprint as the job's crawl does."""

    def __init__(self, settings: BaseSettings) -> None:
        self._settings = settings

    def of(self, job: Job, text: str) -> tuple[str, bytes]:
        """Return the URL as a GET request has it, and that request's fingerprint.

        With no scheme, or with a mask, it is the one that the job knows.
        """
        if self._is_masked(job, text := unquoted(text)):
            text = _only_url_behind(job, text)
        url, fingerprint = self._of(job, text)
        if not has_scheme(text) and not _is_known(job, url, fingerprint):
            plain = self._of(job, url.replace("https", "http", 1))
            return plain if _is_known(job, *plain) else (url, fingerprint)
        return url, fingerprint

    def _of(self, job: Job, text: str) -> tuple[str, bytes]:
        try:
            request = Request(text if has_scheme(text) else seed_url(text))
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
        """Say what became of a URL. For a masked one, take the entry's request, or the first."""
        if self._is_masked(job, text := unquoted(text)):
            url = next(_urls_behind(job, text, entry_id), None)
            if url is None:
                return _explain_from_log(job, text)
            text = url
        url, fingerprint = self.of(job, text)
        return complete(job.queries.why(url, target_of_url(url), fingerprint))

    def is_url(self, job: Job, text: str) -> bool:
        """Tell a URL from a search for hosts. 10.0.0.1/8 is a range, unless it is a known page."""
        text = unquoted(text)
        if network_in(text) is None:
            return "/" in text or "?" in text
        return "/" in text and ":" not in text and _is_known(job, *self.of(job, text))

    def _is_masked(self, job: Job, text: str) -> bool:
        """Tell a masked URL from a real one, which may have asterisks too."""
        return MASK in text and has_scheme(text) and not _is_known(job, *self._of(job, text))

    def _check(self, job: Job, ours: str) -> None:
        # The job's class is not simply imported: reading a job runs no code that the job names.
        theirs = job.setup.get("fingerprinter", ours)
        if theirs != ours:
            raise CommandError(
                f"The job tells URLs apart with {theirs}, but {_SETTING} is {ours} here. "
                f"Run this in the job's project, or add -s {_SETTING}={theirs}."
            )


def _only_url_behind(job: Job, shown: str) -> str:
    urls = list(islice(_urls_behind(job, shown), 2))
    if len(urls) != 1:
        found = "several requests" if urls else "no request that is queued or has failed"
        raise CommandError(f"{shown} is masked, and stands for {found}. Give the whole URL.")
    return urls[0]


def _is_known(job: Job, url: str, fingerprint: bytes) -> bool:
    return complete(job.queries.why(url, target_of_url(url), fingerprint)).status != "never_seen"


def _urls_behind(job: Job, shown: str, entry_id: str | None = None) -> Iterator[str]:
    """Yield the URLs that look like this when masked: the entry's, failed ones, queued ones."""
    failed = sorted(_failed(job, shown), key=lambda found: str(found[0]) != entry_id)
    queued = (record.url for batch in job.batches(target_of_url(shown)) for record in batch)
    seen = set()
    for url in chain((url for _, url in failed), queued):
        if url not in seen and is_shown_as(url, shown):
            seen.add(url)
            yield url


def _explain_from_log(job: Job, shown: str) -> Explanation:
    """Explain a masked URL from the log, the only place that has it once it has ended well."""
    queue = next(iter(job.queues(target_of_url(shown))), None)
    attempts = complete(attempts_at(job.archive, at_once, shown))
    if not attempts:
        return Explanation(shown, "never_seen", "it is masked, so try the whole URL", queue=queue)
    last = attempts[-1]
    # Downloads that were never queued, such as those of sitemaps, have no final entry.
    outcome = last.outcome if last.final else Outcome.SUCCEEDED
    found_via = complete(chain_to(job.archive, at_once, last))
    return Explanation(
        shown,
        outcome.status,
        last.detail or "",
        queue=queue,
        attempts=attempts,
        found_via=found_via,
    )


def _failed(job: Job, shown: str) -> Iterator[tuple[int, str]]:
    """Yield the id of each final entry that may have this masked URL, and its request's URL."""
    after = 0
    while batch := complete(at_once(partial(job.archive.list_failed, alike(shown), BATCH, after))):
        after = batch[-1][1].id
        yield from ((entry.id, record.url) for entry, record in batch)
